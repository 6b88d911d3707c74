// Package coordinator is the service of consumer groups, their offsets, and transactions.
//
// A name belongs to one of the coordinators, each a Raft group whose state machine is coordstate. Groups,
// Offsets, Lag, Transactions and OffsetBackups take a request on any broker, and get it to that
// coordinator's leader. There it meets the runtime, which lives for one term.
package coordinator

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/forward"
)

// Metadata is this node's view of the cluster. See cluster.Metadata.
type Metadata interface {
	View() *metadata.View
	Sync(context.Context) (*metadata.View, error)
	QuickSync(context.Context) (*metadata.View, bool)
	RecentView(context.Context) (*metadata.View, error)
	Topic(ctx context.Context, name, id string, partition int32) (*metadata.Topic, error)
	TopicByID(ctx context.Context, id string, partition int32) (*metadata.Topic, error)
	StagedTopic(ctx context.Context, id string, partition int32) (*metadata.Topic, error)
	FindAll(context.Context, []metadata.TopicPartition) ([]*metadata.Topic, []error)
}

// Partitions is what coordinators ask of the partition service.
type Partitions struct {
	Writes interface {
		WriteMarker(context.Context, metadata.PartitionID, *statepb.Marker) error
		LastAppendMs(context.Context, forward.Leader) (int64, error)
	}
	Reads interface {
		Flow(context.Context, metadata.PartitionID, *statepb.FlowQuery) (*statepb.Flow, error)
	}
	Retention interface {
		CancelRemovals(context.Context, *metadata.View, []metadata.PartitionID) error
	}
}

// Config is the parts of a node that the service uses.
type Config struct {
	forward.Node
	Metadata   Metadata
	Partitions Partitions
}

// env finds the coordinators and talks to them, for all the jobs and runtimes of a node.
type env struct {
	Config
	terms             *forward.Terms[runtime]
	changeCoordinator forward.Method[*statepb.CoordinatorCommand, *statepb.CoordinatorResult]
	queryCoordinator  forward.Method[*statepb.CoordinatorQuery, *statepb.CoordinatorResult]
	clock             forward.Method[*statepb.ClockQuery, *statepb.ClockResult]
	// These take a group's name.
	changeGroup forward.Method[*statepb.CoordinatorCommand, *statepb.CoordinatorResult]
	queryGroup  forward.Method[*statepb.CoordinatorQuery, *statepb.CoordinatorResult]
}

// Service holds the jobs of the coordinator service.
type Service struct {
	Groups       *Groups
	Offsets      *Offsets
	Lag          *Lag
	Transactions *Transactions
	Backups      *OffsetBackups
}

// New registers with the router what a coordinator's leader does, and runs the coordinators that the node comes to lead.
func New(config Config) *Service {
	e := &env{Config: config}
	e.terms = forward.NewTerms(config.Node, e.startRuntime)
	e.changeCoordinator = forward.Serve(e.terms, forward.Once, (*runtime).serveCommand)
	e.queryCoordinator = forward.Serve(e.terms, forward.Reads, (*runtime).serveQuery)
	e.changeGroup = byName(e, "group name", e.changeCoordinator)
	e.queryGroup = byName(e, "group name", e.queryCoordinator)
	e.clock = forward.Register(e.Router, forward.Reads, e.serveClock)
	transactions := newTransactions(e)
	s := &Service{newGroups(e), &Offsets{env: e, transactions: transactions}, &Lag{e}, transactions, newOffsetBackups(e)}
	e.Tasks.Go(e.watchLeadership)
	return s
}
