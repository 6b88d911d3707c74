package broker

import (
	"context"
	"path/filepath"
	"time"

	"github.com/millpond-log/millpond/internal/api/console"
	"github.com/millpond-log/millpond/internal/api/grpcapi"
	"github.com/millpond-log/millpond/internal/api/kafka"
	"github.com/millpond-log/millpond/internal/api/metrics"
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/partition/served"
)

const (
	maintenanceInterval = time.Second
	maintenanceTimeout  = 10 * time.Second
	// registrationWait ends because partitions are served while the metadata has no leader.
	registrationWait = 2 * time.Second
)

// startServices builds the three services, hands each what it needs of the others, and gives each front end the jobs that it uses.
func (n *Node) startServices(m *member) {
	m.metadata = cluster.NewMetadata(m.node, m.replica, n.identity.Load().Cluster, m.network)
	scratch := partition.Scratch{FS: n.options.FS, Dir: filepath.Join(n.dir.Path(), "scratch"), SpareBytes: n.spareBytes}
	partitions := served.New(served.Config{
		Node: m.node, Metadata: m.metadata, Scratch: scratch, MaxProducers: n.options.MaxProducers,
		ObjectStore: served.ObjectStore{
			Store: n.store, Reader: m.remote, ClusterID: m.metadata.ClusterID, RecordAnchor: m.metadata.AnchorStore,
			Pace: n.options.StorePace, ScrubBytesPerSecond: n.options.ScrubBytesPerSecond,
		},
	})
	coordinators := coordinator.New(coordinator.Config{
		Node: m.node, Metadata: m.metadata,
		Partitions: coordinator.Partitions{Writes: partitions.Writes, Reads: partitions.Reads, Retention: partitions.Retention},
	})
	partitions.Start(served.Coordinators{Transactions: coordinators.Transactions, Offsets: coordinators.Offsets, Backups: coordinators.Backups})
	admin := cluster.New(m.metadata,
		cluster.Partitions{Retention: partitions.Retention, Backups: partitions.Backups, Tiers: partitions.Tiers},
		cluster.Coordinators{Groups: coordinators.Groups, Backups: coordinators.Backups})
	// Each round is planned afresh from the state, so a failure only delays the work.
	m.node.Tasks.Go(func(ctx context.Context) {
		for wait.Sleep(ctx, maintenanceInterval) {
			ctx, cancel := context.WithTimeout(ctx, maintenanceTimeout)
			partitions.Maintain(ctx)
			admin.Control(ctx)
			cancel()
		}
	})

	admin.Status.Conflicts = n.dir.Conflicts
	admin.Configs.AutoCreateFlag = n.options.AutoCreateTopics
	admin.Disks.Dir = n.dir
	m.status, m.disks = admin.Status, admin.Disks
	m.grpc = &grpcapi.Services{
		Metadata: m.metadata, Topics: admin.Topics, Configs: admin.Configs, Users: admin.Users, ACLs: admin.ACLs, Holds: admin.Holds, Moves: admin.Moves, Restores: admin.Restores, Surveys: admin.Surveys, Status: admin.Status,
		Leaders: admin.Leaders, Disks: admin.Disks,
		Writes: partitions.Writes, Reads: partitions.Reads, Retention: partitions.Retention, Backups: partitions.Backups,
		Groups: coordinators.Groups, Offsets: coordinators.Offsets, Lag: coordinators.Lag, Transactions: coordinators.Transactions, OffsetBackups: coordinators.Backups,
	}
	m.kafka = &kafka.Services{
		Metadata: m.metadata, Topics: admin.Topics, Configs: admin.Configs, Users: admin.Users, ACLs: admin.ACLs,
		Moves: admin.Moves, Leaders: admin.Leaders, Disks: admin.Disks,
		Writes: partitions.Writes, Reads: partitions.Reads, Retention: partitions.Retention, Tiers: partitions.Tiers,
		Groups: coordinators.Groups, Offsets: coordinators.Offsets, Transactions: coordinators.Transactions,
	}
	m.console = &console.Services{
		Metadata: m.metadata, Status: admin.Status,
		Reads: partitions.Reads,
		Lag:   coordinators.Lag,
	}
	m.metrics = &metrics.Services{
		Metadata: m.metadata, Status: admin.Status,
		Reads: partitions.Reads, Tiers: partitions.Tiers,
		Lag: coordinators.Lag, Transactions: coordinators.Transactions, OffsetBackups: coordinators.Backups,
	}
}

// servicesOf returns what a front end calls for its services. It starts to listen before the node has any.
// A node that has just started may have been removed while it was down, so callers wait for it to register.
func servicesOf[S any](n *Node, pick func(*member) *S) func() (*S, error) {
	return func() (*S, error) {
		if m := n.member.Load(); m != nil && (wait.Closed(m.ready) || wait.For(n.ctx, m.ready, time.Until(m.startedAt.Add(registrationWait)))) {
			return pick(m), nil
		}
		return nil, errcode.New(errcode.Unavailable, "broker %d is not in a cluster yet: %s", n.identity.Load().Node, *n.waiting.Load())
	}
}
