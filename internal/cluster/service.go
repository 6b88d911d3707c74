// Package cluster is the service of what the metadata holds: brokers, topics, placement, holds and users.
//
// Metadata reads and changes that Raft group, for the other services too. Topics, Configs, Users, ACLs, Holds, Moves, Leaders,
// Disks, Restores, Surveys and Status answer administrators. The broker that leads the group is the controller.
package cluster

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

// Partitions is what the cluster asks of the partition service.
type Partitions struct {
	Retention interface {
		Expiring(ctx context.Context, topic *metadata.Topic, count int, nowMs int64) ([]*api.ExpiringOffsets, error)
		CancelRemovals(context.Context, *metadata.View, []metadata.PartitionID) error
		SpreadHolds(context.Context, *metadata.Topic) error
	}
	Backups interface {
		Bounds(context.Context, time.Duration, *statepb.BoundsQuery, []metadata.PartitionID) []*api.PartitionBounds
		AwaitBackup(context.Context, *metadata.Topic, []metadata.PartitionID)
		LastWritten(ctx context.Context, topic *metadata.Topic, partitions []metadata.PartitionID, nowMs int64) (writtenMs, endTotal int64)
	}
	Tiers interface {
		CheckStore() error
		Report(context.Context) *peerpb.StoreReport
	}
}

// Coordinators is what the cluster asks of the coordinator service.
type Coordinators struct {
	Groups interface {
		CancelDeletions(context.Context, *metadata.View, *metadata.Topic) error
	}
	Backups interface {
		TickAll(ctx context.Context, coordinators *metadata.Topic, atLeastMs int64) (settledMs, latestMs int64, err error)
	}
}

// env is what the jobs share.
type env struct {
	forward.Node
	Metadata     *Metadata
	partitions   Partitions
	coordinators Coordinators
}

// Service holds the jobs of the cluster service.
type Service struct {
	Topics   *Topics
	Configs  *Configs
	Users    *Users
	ACLs     *ACLs
	Holds    *Holds
	Moves    *Moves
	Restores *Restores
	Surveys  *Surveys
	Status   *Status
	Leaders  *Leaders
	Disks    *Disks
}

// New registers with the router what any Raft group's leader does for a move.
func New(m *Metadata, partitions Partitions, coordinators Coordinators) *Service {
	e := &env{m.Node, m, partitions, coordinators}
	return &Service{
		Topics: &Topics{e}, Configs: &Configs{env: e}, Users: &Users{e}, ACLs: &ACLs{e}, Holds: &Holds{e},
		Moves: &Moves{env: e, copied: forward.Register(e.Router, forward.Reads, serveCopied)}, Leaders: newLeaders(e), Disks: &Disks{env: e},
		Restores: &Restores{e}, Surveys: &Surveys{e}, Status: &Status{env: e},
	}
}

// Control does one round of the controller's work, if this node is the controller.
func (s *Service) Control(ctx context.Context) {
	m := s.Moves.Metadata
	if leader := m.Host.Leading(metadata.GroupID); leader != nil {
		s.Restores.abandonSilentRestore(ctx, m.View(), leader.Now())
		s.Moves.finishMoves(ctx, m.View())
		s.Moves.removeDrained(ctx, m.View())
	}
}
