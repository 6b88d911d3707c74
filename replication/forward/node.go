package forward

import (
	"context"
	"log/slog"
	"time"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Node is what each of a broker's services is built on.
type Node struct {
	Self   statemachine.Member
	Host   Host
	Router *Router
	Tasks  *wait.Tasks
	// Now is this node's own clock. A time that is stored comes from Leader.Now.
	Now    func() time.Time
	Logger *slog.Logger
}

// Host is a node's Raft groups, and what it knows of the others'. See replication.Host.
type Host interface {
	// Leader returns this node's leadership of a group once it is ready, or errcode.NotLeader.
	Leader(ctx context.Context, group string) (Leader, error)
	// Leading is Leader without the wait. It returns nil for a group that the node does not lead.
	Leading(group string) Leader
	Group(id string) *replication.Group
	LeaderOf(group string) (replication.LeaderInfo, bool)
	LeadersChanged() <-chan struct{}
	Alive(statemachine.Member) bool
	ExitedAt(node int32) time.Time
	DiskFull(statemachine.Member) bool
	Counters() *counters.Broker
}

// Leader is one term in which this node leads a group. See replication.Leader.
type Leader interface {
	Term() uint64
	Done() <-chan struct{}
	AfterTerm(func()) (stop func() bool)
	Now() time.Time
	Propose(replication.Proposal)
	ReadIndex(context.Context) error
	Machine() statemachine.Machine
	History() statemachine.History
	Room(ctx context.Context, patience time.Duration) replication.Room
	Copied(node int32) float64
	Progress() (commitIndex uint64, members []replication.MemberProgress)
	TransferTo(context.Context, statemachine.Member) error
	Counters() *counters.Broker
	TopicCounters() *counters.Topic
}

// HostOf returns the Host of a real node.
func HostOf(host *replication.Host, self statemachine.Member) Host { return raftHost{host, self} }

type raftHost struct {
	*replication.Host
	self statemachine.Member
}

func (h raftHost) Leader(ctx context.Context, group string) (Leader, error) {
	g := h.Group(group)
	if g == nil {
		return nil, errcode.New(errcode.NotLeader, "broker %d has no replica of the partition", h.self.Node)
	}
	leader, err := g.Leader(ctx)
	if err != nil {
		return nil, err
	}
	return leader, nil
}

func (h raftHost) Leading(group string) Leader {
	if g := h.Group(group); g != nil {
		if leader := g.Leading(); leader != nil {
			return leader
		}
	}
	return nil
}
