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

// claim is a member's hold on one partition, under one grant. Its methods need the group's lock.
type claim struct {
	grantKey
	topicID string
	group   *Group
	// owned ends when work on the partition must stop. It is replaced if a lease that ran out is renewed.
	owned  context.Context
	disown context.CancelCauseFunc

	// committed is where a rewind goes on: the group's offset, or else where the claim began.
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
	inbox    *inbox // the reader's, and set while it is fetching
	answered bool   // the leader has accepted the offset
	done     bool   // it has reached its stop or Until
}

func (g *Group) newClaim(a *pb.Assignment) *claim {
	c := &claim{grantKey: grantOf(a), topicID: a.GetTopicId(), group: g, committed: a.GetCommitted()}
	c.owned, c.disown = context.WithCancelCause(g.life)
	if c.committed < 0 {
		from := g.cfg.From
		start, known := g.reader.starts[c.topicPartition]
		c.committed, c.since = start, from.time
		c.unpinned = known && (from.kind == fromLatest || from.kind == fromLast)
		c.floating = !known || from.kind == fromTime
	}
	c.delivered, c.scanned = c.committed, c.committed
	if g.emptyHanded() && !g.busySince.IsZero() {
		g.startClock() // until now, the caller kept nobody waiting
	}
	g.claims[c.topicPartition], g.unprepared = c, true
	return c
}

func (c *claim) lost(why string) error {
	return failure(fmt.Sprintf("topic %q partition %d is no longer this member's: %s", c.topic, c.partition, why), ErrNotOwner)
}

// active reports whether more batches may be handed out.
func (c *claim) active() bool { return c.gone == nil && !c.revoked }

func (c *claim) drop(why string) {
	c.gone = c.lost(why)
	c.disown(c.gone)
	c.stopFetching()
	delete(c.group.claims, c.topicPartition)
	*c.group.reader.standings.of(c.topicPartition) = absentPartition
}

func (g *Group) dropAll(why string) {
	for _, c := range g.claims {
		c.drop(why)
	}
	g.leaseUntil = time.Time{}
}

func (c *claim) stopFetching() {
	if c.fetching {
		c.fetching = false
		c.group.reader.fetcher.unassign(c.topicPartition)
	}
}

// seek makes offset the place to read from and to rewind to.
func (c *claim) seek(offset int64) {
	c.stopFetching()
	c.committed, c.finished, c.delivered, c.scanned = offset, offset, offset, offset
	c.answered, c.done, c.outOfRange = false, false, nil
}

func (c *claim) revoke() {
	if c.revoked {
		return
	}
	c.revoked = true
	c.stopFetching()
	if c.inHand {
		c.group.after(c.group.cfg.RevokeGrace, func() { c.disown(c.lost("the group wants it elsewhere, and RevokeGrace has passed")) })
	}
	c.releaseIfFree()
}

// releaseIfFree gives a revoked partition back, unless work on it may still be committed.
func (c *claim) releaseIfFree() {
	if !c.revoked || c.gone != nil || c.inHand || c.commitsInFlight > 0 {
		return
	}
	g := c.group
	if wait := time.Until(c.finishedAt.Add(commitGrace)); wait > 0 && c.committed < c.delivered && !c.rewindDue {
		g.after(wait, c.releaseIfFree)
		return
	}
	c.drop("it was handed over to another member")
	g.releases = append(g.releases, &pb.Assignment{Topic: c.topic, TopicId: c.topicID, Partition: c.partition, Grant: c.grant})
	g.interrupt()
}

// handOut makes b the claim's next batch.
func (c *claim) handOut(b Batch) Batch {
	b.claim, b.owned, b.after, b.first = c, c.owned, c.delivered, b.Records[0].Offset
	c.delivered, c.scanned = b.Next.Offset, b.Next.Offset
	if !c.inHand {
		c.inHand = true
		c.group.hand = append(c.group.hand, c)
	}
	c.group.startClock()
	return b
}

func (c *claim) putDown() {
	c.inHand, c.finishedAt = false, time.Now()
	c.releaseIfFree()
}

// putDownCommitted frees the partitions of a round that have no work left, so
// that one record's retries keep no other partition from moving.
func (g *Group) putDownCommitted() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.hand {
		if c.committed >= c.delivered {
			c.putDown()
		}
	}
	g.hand = slices.DeleteFunc(g.hand, func(c *claim) bool { return !c.inHand })
}

// putDown notes that the caller has finished with the batches that it was handed.
func (g *Group) putDown() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.hand {
		c.putDown()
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
	for _, c := range g.claims {
		if c.committed < c.delivered {
			c.rewindDue, g.unprepared = true, true
			c.releaseIfFree()
		}
	}
	g.wakeReader()
}
