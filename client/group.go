package client

import (
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

var errGroupClosed = failure("the group member is closed", ErrClosed)

// Group is one member of a consumer group, which shares the partitions of its
// topics among its members. One Run or Batches loop may read it at a time; its
// other methods are safe for concurrent use.
type Group struct {
	client *Client
	cfg    GroupConfig
	reader *groupReader

	life       context.Context // its cause is why the member is finished
	end        context.CancelCauseFunc
	goroutines sync.WaitGroup
	news       chan struct{} // wakes the reader
	returned   chan struct{} // a caller that was stuck is back
	skipped    chan struct{} // there may be a stretch without records to commit

	// mu also guards every assignment.
	mu sync.Mutex
	membership
	assignments map[TopicPartition]*assignment
	// unprepared means that some assignment needs the reader's attention before the next batch.
	unprepared bool
	loop       loopKind
	partner    *TransactionalProducer // the last to commit for this member
	// commitsAlone means that the caller has used Commit, and so needs no transaction.
	commitsAlone bool

	hand []*assignment // have a batch that the caller is working on
	// busySince is zero while the caller waits, for a batch or for a retry.
	busySince time.Time
	watchdog  *time.Timer
}

type loopKind int

const (
	noLoop loopKind = iota
	batchesLoop
	runLoop
)

// JoinGroup returns a new member of a group, which must be closed. ctx bounds
// only the joining. Heartbeats go on in the background, and the member is given
// its share of the partitions as their owners release them.
func (c *Client) JoinGroup(ctx context.Context, cfg GroupConfig) (*Group, error) {
	if err := cfg.complete(); err != nil {
		return nil, err
	}
	if cfg.DeadLetterTopic != "" {
		if err := c.confirm(ctx, []subject{{topic: cfg.DeadLetterTopic}}); err != nil {
			return nil, err
		}
	}
	g := &Group{
		client: c, cfg: cfg, assignments: map[TopicPartition]*assignment{}, membership: membership{id: rand.Text()}, busySince: time.Now(),
		news: make(chan struct{}, 1), returned: make(chan struct{}, 1), skipped: make(chan struct{}, 1),
	}
	var err error
	if g.reader, err = newGroupReader(ctx, g); err != nil {
		return nil, err
	}
	g.life, g.end = context.WithCancelCause(c.life)
	g.watchdog, g.leaseTimer = g.stoppedTimer(g.checkStuck), g.stoppedTimer(g.checkLease)
	c.groups.Store(g, nil)
	g.goroutines.Go(func() {
		g.commitSkippedOften()
		g.shutDown()
	})
	if err := g.join(ctx); err != nil {
		// The join may have been made, and would then hold partitions for a whole session.
		parting, cancel := context.WithTimeout(context.WithoutCancel(ctx), windDown)
		defer cancel()
		_ = g.Close(parting)
		return nil, err
	}
	g.goroutines.Go(g.keepAlive)
	return g, nil
}

// Batches yields the batches of the member's partitions, each partition's in
// order, as they arrive. It commits no record: use [Group.Commit] or [Txn.CommitOffsets]. What
// is not committed comes again after a failed [TransactionalProducer.Transact],
// or to the partition's next owner.
//
// A partition is not given up while the loop body has a batch of it, and then
// waits up to half a second for the commit. An error is the last thing yielded. A
// later loop goes on where this one stopped.
func (g *Group) Batches(ctx context.Context) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		if err := g.beginLoop(batchesLoop); err != nil {
			yield(Batch{}, err)
			return
		}
		defer g.endLoop()
		for {
			b, err := g.reader.next(ctx)
			if errors.Is(err, errEndReached) || !yield(b, err) || err != nil {
				return
			}
		}
	}
}

func (g *Group) beginLoop(kind loopKind) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.loop != noLoop {
		return invalid("this member of group %q is already being read; join again for a second loop", g.cfg.Group)
	}
	g.loop = kind
	return nil
}

func (g *Group) endLoop() {
	g.putDown()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.loop = noLoop
}

// MemberID returns the member's id, which changes if it has to join again.
func (g *Group) MemberID() string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.id
}

// Assignment returns the partitions that the member owns at the moment, sorted.
func (g *Group) Assignment() []TopicPartition {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.leased() {
		return nil
	}
	return slices.SortedFunc(maps.Keys(g.assignments), TopicPartition.compare)
}

// Close leaves the group, which moves the member's partitions at once. A static
// member does not leave: its partitions wait for it until SessionTimeout. A loop
// that is still running ends with [ErrClosed] and cannot commit, so for a clean
// stop cancel its context and let it return first.
func (g *Group) Close(ctx context.Context) error {
	ctx, cancel := g.client.bound(ctx)
	defer cancel()
	if g.life.Err() != nil {
		g.goroutines.Wait()
		if errors.Is(g.failure(), ErrClosed) {
			return nil
		}
	}
	g.commitSkipped(ctx)
	g.end(errGroupClosed)
	g.goroutines.Wait()
	if g.cfg.StaticID != "" {
		return nil
	}
	return g.leave(ctx)
}

func (g *Group) leave(ctx context.Context) error {
	_, err := call(ctx, g.client, writing, pb.BrokerServiceClient.LeaveGroup, &pb.LeaveGroupRequest{Group: g.cfg.Group, MemberId: g.MemberID()})
	return err
}

func (g *Group) shutDown() {
	g.client.groups.Delete(g)
	g.mu.Lock()
	g.dropAll("the member has stopped")
	g.watchdog.Stop()
	g.leaseTimer.Stop()
	g.mu.Unlock()
	g.reader.close()
}

// failure returns why the member is finished, or nil.
func (g *Group) failure() error {
	if g.client.life.Err() != nil {
		return errClientClosed
	}
	return context.Cause(g.life)
}

// after calls f with the lock held, once d has passed.
func (g *Group) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		f()
	})
}

func (g *Group) stoppedTimer(f func()) *time.Timer {
	t := g.after(time.Hour, f)
	t.Stop()
	return t
}

func (g *Group) wakeReader() {
	wait.Notify(g.news)
	g.reader.fetcher.interrupt()
}
