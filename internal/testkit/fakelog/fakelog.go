// Package fakelog stands in for replication in the services' tests. A proposal is
// applied at once to a real state machine, and the test decides when barriers fail and terms end.
package fakelog

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Log is one term of a Raft group. It is a forward.Leader and a statemachine.History of one segment.
type Log struct {
	// FailBarrier makes ReadIndex fail, as it does for a leader that is cut off.
	FailBarrier atomic.Bool
	// DiskFull leaves no room for data.
	DiskFull atomic.Bool
	// OnRead, if it is set, is called in the middle of each read of entries.
	OnRead func()

	node    *Node
	machine statemachine.Machine
	term    uint64
	ctx     context.Context
	end     context.CancelFunc
	topic   counters.Topic

	// applying is held until a proposal's Done has returned.
	applying sync.Mutex
	mu       sync.Mutex
	entries  []segment.Entry
}

var errDeposed = errcode.New(errcode.NotLeader, "the test has deposed the leader")

// EndTerm leaves the group without a leader.
func (l *Log) EndTerm() { l.end() }

// Len returns the number of entries.
func (l *Log) Len() int { return len(l.stored()) }

func (l *Log) stored() []segment.Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries
}

// Propose implements forward.Leader.
func (l *Log) Propose(p replication.Proposal) {
	l.applying.Lock()
	defer l.applying.Unlock()
	if l.ctx.Err() != nil {
		p.Done(nil, errDeposed)
		return
	}
	l.mu.Lock()
	entry := segment.Entry{Index: uint64(len(l.entries)) + firstIndex, Term: l.term, Kind: statemachine.KindCommand, Head: p.Head, Body: p.Body}
	l.entries = append(l.entries, entry)
	l.mu.Unlock()
	p.Done(l.machine.Apply(entry))
}

// ReadIndex implements forward.Leader.
func (l *Log) ReadIndex(context.Context) error {
	if l.FailBarrier.Load() || l.ctx.Err() != nil {
		return errDeposed
	}
	return nil
}

// Room implements forward.Leader.
func (l *Log) Room(context.Context, time.Duration) replication.Room {
	if l.DiskFull.Load() {
		return replication.NoRoom
	}
	return replication.Enough
}

// Read implements statemachine.History.
func (l *Log) Read(_ context.Context, from, to uint64, _ int) ([]segment.Entry, error) {
	if l.OnRead != nil {
		l.OnRead()
	}
	return l.stored()[from-firstIndex : to-firstIndex+1], nil
}

// ReadLeased implements statemachine.History.
func (l *Log) ReadLeased(ctx context.Context, _ *segment.Lease, from, to uint64, maxBytes int) ([]segment.Entry, error) {
	return l.Read(ctx, from, to, maxBytes)
}

// Lookup implements statemachine.History. The one segment is never sealed.
func (l *Log) Lookup(context.Context, uint64) ([]byte, error) { return nil, segment.ErrDropped }

// Segments implements statemachine.History.
func (l *Log) Segments() []uint64 { return []uint64{firstIndex} }

// Term implements forward.Leader.
func (l *Log) Term() uint64 { return l.term }

// Done implements forward.Leader.
func (l *Log) Done() <-chan struct{} { return l.ctx.Done() }

// AfterTerm implements forward.Leader.
func (l *Log) AfterTerm(f func()) (stop func() bool) { return context.AfterFunc(l.ctx, f) }

// Now implements forward.Leader.
func (l *Log) Now() time.Time { return time.Now() }

// Machine implements forward.Leader.
func (l *Log) Machine() statemachine.Machine { return l.machine }

// History implements forward.Leader.
func (l *Log) History() statemachine.History { return l }

// Copied implements forward.Leader.
func (l *Log) Copied(int32) float64 { return 1 }

// Progress implements forward.Leader. The log has no followers to report on.
func (l *Log) Progress() (uint64, []replication.MemberProgress) { return 0, nil }

// TransferTo implements forward.Leader.
func (l *Log) TransferTo(_ context.Context, to statemachine.Member) error {
	return errcode.New(errcode.Unavailable, "broker %d has no replica", to.Node)
}

// Counters implements forward.Leader.
func (l *Log) Counters() *counters.Broker { return l.node.counters }

// TopicCounters implements forward.Leader.
func (l *Log) TopicCounters() *counters.Topic { return &l.topic }
