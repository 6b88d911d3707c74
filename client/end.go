package client

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// This file defines where a read that stops ends, for lone readers and members alike.
//
// It ends at each partition's end offset (the high watermark) as of its start. The last stable
// offset will not do: records behind an open transaction were acknowledged before the read began,
// and a read that left them out would pass for complete. So a read-committed read takes what it
// can, and then waits for the transactions that keep it from its end. Those that began after the
// read lie past the end, and are never waited for.

const (
	stablePoll = 50 * time.Millisecond
	// An error names at most maxNamed transactions, and spends at most namingTimeout on finding them.
	maxNamed      = 5
	namingTimeout = 2 * time.Second
)

// readEnd is where the read of one partition stops. The offsets below visible are known to be readable.
type readEnd struct {
	TopicPartition
	visible, stop int64
}

var endless = readEnd{visible: math.MaxInt64, stop: math.MaxInt64}

// visibleEnd returns how far a read can see at the moment.
func (i Isolation) visibleEnd(o PartitionOffsets) int64 {
	if i == ReadUncommitted {
		return o.EndOffset
	}
	return o.StableOffset
}

func endsOf(topic string, offsets []PartitionOffsets, isolation Isolation) map[TopicPartition]*readEnd {
	ends := map[TopicPartition]*readEnd{}
	for _, o := range offsets {
		tp := TopicPartition{topic, o.Partition}
		ends[tp] = &readEnd{tp, isolation.visibleEnd(o), o.EndOffset}
	}
	return ends
}

// findEnds returns the ends of a read until q.Time, or to the end if that is zero.
func (c *Client) findEnds(ctx context.Context, q OffsetQuery) (map[TopicPartition]*readEnd, error) {
	if q.Clock == EventClock {
		q.Time = time.Time{} // the last record may have an earlier time
	}
	offsets, err := c.ListOffsets(ctx, q)
	ends := endsOf(q.Topic, offsets, q.Isolation)
	for _, o := range offsets {
		ends[TopicPartition{q.Topic, o.Partition}].stop = o.AtTime
	}
	return ends, err
}

// awaitEnds is given the position in each partition that a read has yet to finish. If open
// transactions hold up all of them, it waits for those. Otherwise it returns at once.
func (c *Client) awaitEnds(ctx context.Context, unfinished iter.Seq2[int64, *readEnd]) error {
	var blocked []*readEnd
	for next, end := range unfinished {
		if next < end.visible || next >= end.stop {
			return nil
		}
		blocked = append(blocked, end)
	}
	return c.awaitVisible(ctx, blocked)
}

// AwaitStable waits until every transaction that was open when [Client.ListOffsets] returned these
// offsets has ended, so that a read-committed read can reach each EndOffset. After the client's
// Timeout it fails with [ErrOpenTransaction].
func (c *Client) AwaitStable(ctx context.Context, topic string, offsets []PartitionOffsets) error {
	return c.awaitVisible(ctx, slices.Collect(maps.Values(endsOf(topic, offsets, ReadCommitted))))
}

func (c *Client) awaitVisible(ctx context.Context, ends []*readEnd) error {
	reached := func(e *readEnd) bool { return e.visible >= e.stop }
	for began := time.Now(); slices.ContainsFunc(ends, func(e *readEnd) bool { return !reached(e) }); {
		if err := c.updateVisible(ctx, ends); err != nil {
			return err
		}
		switch ends = slices.DeleteFunc(ends, reached); {
		case len(ends) == 0:
		case time.Since(began) >= c.timeout:
			return c.stillOpen(ctx, ends, began)
		case !wait.Sleep(ctx, stablePoll):
			return ctx.Err()
		}
	}
	return nil
}

func (c *Client) updateVisible(ctx context.Context, ends []*readEnd) error {
	partitions, byName := map[string][]int32{}, map[TopicPartition]*readEnd{}
	for _, e := range ends {
		partitions[e.Topic], byName[e.TopicPartition] = append(partitions[e.Topic], e.Partition), e
	}
	for topic, numbers := range partitions {
		offsets, err := c.ListOffsets(ctx, OffsetQuery{Topic: topic, Partitions: numbers})
		if err != nil {
			return err
		}
		for _, o := range offsets {
			byName[TopicPartition{topic, o.Partition}].visible = o.StableOffset
		}
	}
	return nil
}

// stillOpen names the transactions that have held up a read since a time, as far as the user may see them.
func (c *Client) stillOpen(ctx context.Context, blocked []*readEnd, since time.Time) error {
	first := slices.MinFunc(blocked, func(a, b *readEnd) int { return a.compare(b.TopicPartition) })
	where := fmt.Sprintf("topic %q partition %d is read only up to offset %d of %d", first.Topic, first.Partition, first.visible, first.stop)
	if len(blocked) > 1 {
		where += fmt.Sprintf(", one of %d partitions that are unfinished", len(blocked))
	}
	isBlocked := map[TopicPartition]bool{}
	for _, e := range blocked {
		isBlocked[e.TopicPartition] = true
	}
	ctx, cancel := context.WithTimeout(ctx, namingTimeout)
	defer cancel()
	open, _ := c.ListTransactions(ctx) // the error below is right without their names
	slices.SortFunc(open, func(a, b TransactionStatus) int { return a.Started.Compare(b.Started) })
	var names []string
	for _, t := range open {
		// Half of the wait allows for the brokers' clocks.
		old := t.Started.Before(since.Add(c.timeout / 2))
		if old && slices.ContainsFunc(t.Partitions, func(tp TopicPartition) bool { return isBlocked[tp] }) {
			names = append(names, fmt.Sprintf("%q", t.ID))
		}
	}
	if len(names) > maxNamed {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	who := "a transaction is"
	if len(names) == 1 {
		who = "transaction " + names[0] + " is"
	} else if len(names) > 1 {
		who = "transactions " + strings.Join(names, ", ") + " are"
	}
	return failure(fmt.Sprintf("%s still open after %v, so %s", who, c.timeout, where), ErrOpenTransaction)
}
