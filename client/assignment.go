package client

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// commitGrace is how long a revoked partition waits for the commit of a batch that is finished.
const commitGrace = 500 * time.Millisecond

// assignment is a member's hold on one partition, under one grant. Its methods need the group's lock.
type assignment struct {
	grantKey
	topicID string
	group   *Group
	// owned ends when work on the partition must stop. It is replaced if a lease that ran out is renewed.
	owned  context.Context
	disown context.CancelCauseFunc

	// committed is where a rewind goes on: the group's offset, or else where the assignment began.
	committed int64
	// finished is how far the caller has given every record to Commit, whether or not that succeeded.
	finished int64
	// delivered is the Next of the last batch that was handed out.
	delivered int64
	// scanned is where reading goes on. From delivered up to it there is nothing to hand out.
	scanned int64
	// stagedBy is the open transaction that may move committed. No other may meanwhile.
	stagedBy        *Txn
	commitsInFlight int

	inHand     bool
	finishedAt time.Time // when it was last in hand
	revoked    bool
	gone       error // why it is no longer the member's

	// These are for the reader to act on, between batches.
	rewindDue  bool
	unsure     bool // a transaction with an unknown outcome may have moved the group's offset
	unpinned   bool // where it began depends on when, and has yet to be committed
	outOfRange *OutOfRangeError
	resetID    uint64 // the same in every attempt to commit the reset

	since    time.Time // records from before it are left out
	floating bool      // as in progress
	fetching bool
	buffer   *fetchBuffer // the reader's, and set while it is fetching
	answered bool         // the leader has accepted the offset
	done     bool         // it has reached its stop or Until
}

func (g *Group) newAssignment(granted *pb.Assignment) *assignment {
	a := &assignment{grantKey: grantOf(granted), topicID: granted.GetTopicId(), group: g, committed: granted.GetCommitted()}
	a.owned, a.disown = context.WithCancelCause(g.life)
	if a.committed < 0 {
		from := g.cfg.From
		start, known := g.reader.starts[a.TopicPartition]
		a.committed, a.since = start, from.time
		a.unpinned = known && (from.kind == fromLatest || from.kind == fromLast)
		a.floating = !known || from.kind == fromTime
	}
	a.delivered, a.scanned = a.committed, a.committed
	if g.emptyHanded() && !g.busySince.IsZero() {
		g.startClock() // until now, the caller kept nobody waiting
	}
	g.assignments[a.TopicPartition], g.unprepared = a, true
	return a
}

func (a *assignment) notOwned(why string) error {
	return failure(fmt.Sprintf("topic %q partition %d is no longer this member's: %s", a.Topic, a.Partition, why), ErrNotOwner)
}

// active reports whether more batches may be handed out.
func (a *assignment) active() bool { return a.gone == nil && !a.revoked }

func (a *assignment) drop(why string) {
	a.gone = a.notOwned(why)
	a.disown(a.gone)
	a.stopFetching()
	delete(a.group.assignments, a.TopicPartition)
	*a.group.reader.partitions.of(a.TopicPartition) = absentPartition
}

func (g *Group) dropAll(why string) {
	for _, a := range g.assignments {
		a.drop(why)
	}
	g.leaseUntil = time.Time{}
}

func (a *assignment) stopFetching() {
	if a.fetching {
		a.fetching = false
		a.group.reader.fetcher.unassign(a.TopicPartition)
	}
}

// seek makes offset the place to read from and to rewind to.
func (a *assignment) seek(offset int64) {
	a.stopFetching()
	a.committed, a.finished, a.delivered, a.scanned = offset, offset, offset, offset
	a.answered, a.done, a.outOfRange = false, false, nil
}

func (a *assignment) revoke() {
	if a.revoked {
		return
	}
	a.revoked = true
	a.stopFetching()
	if a.inHand {
		a.group.after(a.group.cfg.RevokeGrace, func() { a.disown(a.notOwned("the group wants it elsewhere, and RevokeGrace has passed")) })
	}
	a.releaseIfFree()
}

// releaseIfFree gives a revoked partition back, unless work on it may still be committed.
func (a *assignment) releaseIfFree() {
	if !a.revoked || a.gone != nil || a.inHand || a.commitsInFlight > 0 {
		return
	}
	g := a.group
	if wait := time.Until(a.finishedAt.Add(commitGrace)); wait > 0 && a.committed < a.delivered && !a.rewindDue {
		g.after(wait, a.releaseIfFree)
		return
	}
	a.drop("it was handed over to another member")
	g.releases = append(g.releases, &pb.Assignment{Topic: a.Topic, TopicId: a.topicID, Partition: a.Partition, Grant: a.grant})
	g.interrupt()
}

// handOut makes b the assignment's next batch.
func (a *assignment) handOut(b Batch) Batch {
	b.assignment, b.owned, b.after, b.first = a, a.owned, a.delivered, b.Records[0].Offset
	a.delivered, a.scanned = b.Next.Offset, b.Next.Offset
	if !a.inHand {
		a.inHand = true
		a.group.hand = append(a.group.hand, a)
	}
	a.group.startClock()
	return b
}

func (a *assignment) putDown() {
	a.inHand, a.finishedAt = false, time.Now()
	a.releaseIfFree()
}

// putDownCommitted frees the partitions of a round that have no work left, so
// that one record's retries keep no other partition from moving.
func (g *Group) putDownCommitted() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.hand {
		if a.committed >= a.delivered {
			a.putDown()
		}
	}
	g.hand = slices.DeleteFunc(g.hand, func(a *assignment) bool { return !a.inHand })
}

// putDown notes that the caller has finished with the batches that it was handed.
func (g *Group) putDown() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.hand {
		a.putDown()
	}
	g.hand = nil
	g.startClock()
	if g.stuck {
		g.stuck = false
		wait.Notify(g.returned)
	}
}

// rewind hands out again whatever is still uncommitted when the next batch is
// asked for. Until then, the caller is free to try again with the batches it has.
func (g *Group) rewind() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.assignments {
		if a.committed < a.delivered {
			a.rewindDue, g.unprepared = true, true
			a.releaseIfFree()
		}
	}
	g.wakeReader()
}
