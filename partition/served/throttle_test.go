package served_test

import (
	"bytes"
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

const (
	// The producer offers this many records for each that the consumer takes.
	speedUp = 30
	// The consumer takes this many at a time.
	step   = 100
	total  = speedUp * step
	maxLag = 200
	// A batch holds at most batchRecords, and a producer bufferRecords.
	batchRecords  = maxLag / 4
	bufferRecords = 300
)

// writer is a producer of either protocol. Enqueue blocks while its buffer is full.
type writer struct {
	enqueue func(ctx context.Context, number int64) error
	flush   func(ctx context.Context) error
	// unbounded means that the client counts a record as sent once it is in the socket.
	unbounded bool
}

func library(acks client.Acks) func(*cluster) writer {
	return func(c *cluster) writer {
		p := c.Producer(client.ProducerConfig{Acks: acks, BufferBytes: bufferRecords * valueBytes})
		return writer{flush: p.Flush, enqueue: func(ctx context.Context, number int64) error {
			_, err := p.Enqueue(ctx, record(number))
			return err
		}}
	}
}

func franz(unbounded bool, options ...kgo.Opt) func(*cluster) writer {
	return func(c *cluster) writer {
		cl := c.kafka(append(options, kgo.MaxBufferedRecords(bufferRecords), kgo.ProducerBatchMaxBytes(batchRecords*valueBytes))...)
		var failure atomic.Pointer[error]
		return writer{
			unbounded: unbounded,
			enqueue: func(ctx context.Context, number int64) error {
				cl.Produce(ctx, &kgo.Record{Value: value(number)}, func(r *kgo.Record, err error) {
					if err == nil && !unbounded && (r.Offset != number || r.ProducerEpoch != 0) {
						err = fmt.Errorf("record %d got offset %d in epoch %d", number, r.Offset, r.ProducerEpoch)
					}
					if err != nil {
						failure.CompareAndSwap(nil, &err)
					}
				})
				return nil
			},
			flush: func(ctx context.Context) error {
				err := cl.Flush(ctx)
				if failed := failure.Load(); failed != nil {
					return *failed
				}
				return err
			},
		}
	}
}

// take reads a step of records from the group's offset, afresh so that none comes
// from a buffer, and commits them. It returns the offset after them.
func (c *cluster) take(due int64, config client.ReadConfig) int64 {
	c.T.Helper()
	config.Topic, config.Group = topic, group
	if onDataLoss := config.OnDataLoss; onDataLoss != nil {
		config.OnDataLoss = func(loss client.DataLoss) {
			due += loss.Lost
			onDataLoss(loss)
		}
	}
	taken := 0
	for r, err := range c.Read(c.Ctx, config) {
		testkit.Must(c.T, err)
		if r.Offset != due || !bytes.Equal(r.Value, value(due)) {
			c.T.Fatalf("offset %d holds record %s, where %d was due", r.Offset, bytes.TrimLeft(r.Value, "0"), due)
		}
		due, taken = due+1, taken+1
		if taken == step {
			break
		}
	}
	c.Commit(group, topic, due)
	return due
}

func TestAFastProducerIsSlowedToItsProtectedGroupAndNothingIsLost(t *testing.T) {
	t.Parallel()
	for name, newWriter := range map[string]func(*cluster) writer{
		"acks=all":        library(client.AcksAll),
		"acks=leader":     library(client.AcksLeader),
		"acks=none":       library(client.AcksNone),
		"franz-go":        franz(false, kgo.StopProducerOnDataLossDetected()),
		"franz-go acks=0": franz(true, kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()),
	} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				// Unprotected, this retention would keep nothing.
				c := start(t, 1, protected, fmt.Sprint("protect.max.lag=", maxLag), "retention.ms=0", "retention.bytes=0")
				w := newWriter(c)
				var enqueued atomic.Int64
				var producing errgroup.Group
				producing.Go(func() error {
					for number := range int64(total) { // all within the consumer's first step
						if err := w.enqueue(c.Ctx, number); err != nil {
							return err
						}
						enqueued.Add(1)
					}
					return w.flush(c.Ctx)
				})
				for committed := int64(0); committed < total; committed = c.take(committed, client.ReadConfig{}) {
					if committed == 0 || committed == total/2 {
						c.expectStart(committed) // meanwhile the producer gets as far ahead as it can
					}
					c.Eventually("the producer is at the limit", func() bool {
						accepted, end := enqueued.Load(), c.Offsets(topic)[0].EndOffset
						if end-committed >= maxLag+batchRecords {
							t.Fatalf("the lag is %d", end-committed)
						}
						// With the weaker acks, records also leave the buffer before they count.
						if !w.unbounded && accepted-end > bufferRecords+maxLag {
							t.Fatalf("the producer holds %d records", accepted-end)
						}
						return end >= min(committed+maxLag, total)
					})
				}
				testkit.Must(t, producing.Wait())
				if end := c.Offsets(topic)[0].EndOffset; end != total {
					t.Errorf("the log ends at %d, want %d", end, total)
				}
			})
		})
	}
}

func TestAnUnprotectedConsumerIsToldExactlyHowManyRecordsRetentionTook(t *testing.T) {
	t.Parallel()
	for name, newWriter := range map[string]func(*cluster) writer{"library": library(client.AcksAll), "franz-go": franz(false)} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				const rounds, keptBytes = 2, 3 * step * valueBytes
				c := start(t, 1)
				c.Commit(group, topic, 0)
				w := newWriter(c)
				var committed, written, lost int64
				for range rounds {
					for goal := written + speedUp*step; written < goal; written++ {
						testkit.Must(t, w.enqueue(c.Ctx, written))
					}
					testkit.Must(t, w.flush(c.Ctx))
					// Retention is on only while nothing is written, so that the log start holds still.
					c.Alter(topic, fmt.Sprint("retention.bytes=", keptBytes))
					c.Eventually("retention overtakes the group", func() bool { return c.Offsets(topic)[0].StartOffset > committed })
					c.Alter(topic, "retention.bytes=")
					want := lost + c.Offsets(topic)[0].StartOffset - committed
					committed = c.take(committed, client.ReadConfig{Reset: client.ResetEarliest, OnDataLoss: func(loss client.DataLoss) { lost += loss.Lost }})
					if lost != want {
						t.Fatalf("the consumer was told of %d lost records, want %d", lost, want)
					}
				}
				if unread := written - committed; lost+rounds*step+unread != written || lost < written/2 {
					t.Errorf("of %d records, %d were lost, %d read and %d are left", written, lost, rounds*step, unread)
				}
			})
		})
	}
}
