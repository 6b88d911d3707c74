package client_test

import (
	"iter"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

const noWatermark = -1

// events makes records of topic "in", with event times in seconds since the epoch.
func events(partition int32, seconds ...int64) (records []client.Record) {
	for _, s := range seconds {
		records = append(records, client.Record{Topic: "in", Partition: partition, EventTime: time.Unix(s, 0)})
	}
	return records
}

func secondsOf(t time.Time) int64 {
	if t.IsZero() {
		return noWatermark
	}
	return t.Unix()
}

func (c *cluster) wantWatermarks(cfg client.ReadConfig, want ...int64) {
	c.T.Helper()
	cfg.Topic, cfg.StopAtEnd = "in", true
	var got []int64
	for r, err := range c.Read(c.Ctx, cfg) {
		testkit.Must(c.T, err)
		got = append(got, secondsOf(r.Watermark))
	}
	if !slices.Equal(got, want) {
		c.T.Errorf("%+v gave the watermarks %v, want %v", cfg, got, want)
	}
}

func (c *cluster) offsetsOf(partition int32) client.PartitionOffsets {
	c.T.Helper()
	offsets, err := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: "in"})
	testkit.Must(c.T, err)
	return offsets[partition]
}

func TestATransactionMovesTheWatermarkOnlyWhenItCommits(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("in", 1)
	tp := c.transactional(client.TransactionConfig{})
	c.Send(events(0, 10)...)
	wantError(t, tp.Transact(c.Ctx, c.write(events(0, 900), errBoom)), client.ErrAborted)
	testkit.Must(t, tp.Transact(c.Ctx, func(tx *client.Txn) error {
		testkit.Must(t, c.write(events(0, 50, 40), nil)(tx))
		c.Send(events(0, 20)...)
		if got := secondsOf(c.offsetsOf(0).Watermark); got != 10 {
			t.Errorf("the watermark before the open transaction is %d, want 10", got)
		}
		return nil
	}))
	c.Eventually("the commit's marker", func() bool { return secondsOf(c.offsetsOf(0).Watermark) == 50 })
	var last client.Batch
	for b, err := range c.ReadBatches(c.Ctx, client.ReadConfig{Topic: "in", StopAtEnd: true}) {
		testkit.Must(t, err)
		last = b
	}
	head, rest := last.Split(len(last.Records) - 1)
	if secondsOf(head.Watermark) != 10 || secondsOf(rest.Watermark) != 50 {
		t.Errorf("the batches end with the watermarks %v and %v, want 10 and 50", head.Watermark, rest.Watermark)
	}
	c.Send(events(0, 30)...)
	c.wantWatermarks(client.ReadConfig{}, 10, 10, 10, 20, 50)
	c.wantWatermarks(client.ReadConfig{Isolation: client.ReadUncommitted}, 10, 10, 10, 10, 20, 50)
	c.wantWatermarks(client.ReadConfig{Lateness: 3 * time.Second}, 7, 7, 7, 17, 47)
}

// followers returns the two ways to follow topic "in", each as a function that waits for a batch.
func followers(idleAfter time.Duration) map[string]func(*cluster) func() client.Batch {
	return map[string]func(*cluster) func() client.Batch{
		"read": func(c *cluster) func() client.Batch {
			next, stop := iter.Pull2(c.ReadBatches(c.Ctx, client.ReadConfig{Topic: "in", IdleAfter: idleAfter}))
			c.T.Cleanup(stop)
			return func() client.Batch {
				b, err, _ := next()
				testkit.Must(c.T, err)
				return b
			}
		},
		"group": func(c *cluster) func() client.Batch {
			return c.batches(c.join(client.GroupConfig{IdleAfter: idleAfter}))
		},
	}
}

// feedUntil writes rising event times to partition 0 until the reader's watermark passes one of them.
func (c *cluster) feedUntil(next func() client.Batch, from int64, reached func(watermark int64) bool) (last int64) {
	c.T.Helper()
	for last = from; ; last++ {
		c.Send(events(0, last)...)
		b := next()
		for b.Partition != 0 || b.Records[len(b.Records)-1].EventTime.Unix() != last {
			b = next()
		}
		if reached(secondsOf(b.Records[len(b.Records)-1].Watermark)) {
			return last
		}
	}
}

func TestALaggingPartitionHoldsTheWatermarkAndAnEmptyOneDoesNot(t *testing.T) {
	t.Parallel()
	for name, follow := range followers(time.Hour) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 1)
			c.Create("in", 3)
			c.Send(events(1, 5)...)
			if written, empty := c.offsetsOf(1), c.offsetsOf(2); written.IdleFor > time.Hour || empty.IdleFor != math.MaxInt64 || !empty.Watermark.IsZero() {
				t.Fatalf("the offsets are %+v and %+v", written, empty)
			}
			next := follow(c)
			c.feedUntil(next, 100, func(watermark int64) bool {
				if watermark > 5 {
					t.Fatalf("the watermark is %d, past the lagging partition's", watermark)
				}
				return watermark == 5
			})
			c.Send(events(1, 60)...)
			if b := next(); secondsOf(b.Records[0].Watermark) != 60 || secondsOf(b.Watermark) != 60 {
				t.Errorf("the lagging partition came to 60, and the watermark to %v", b.Records[0].Watermark)
			}
		})
	}
}

func TestAPartitionThatFallsIdleLetsGoAndCannotTakeTheWatermarkBack(t *testing.T) {
	t.Parallel()
	for name, follow := range followers(200 * time.Millisecond) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 1)
			c.Create("in", 2)
			c.Send(events(1, 5)...)
			next := follow(c)
			reached := c.feedUntil(next, 100, func(watermark int64) bool { return watermark >= 100 })
			c.Send(events(1, 6)...)
			b := next()
			for b.Records[len(b.Records)-1].EventTime.Unix() != 6 {
				b = next()
			}
			if got := secondsOf(b.Watermark); got != reached {
				t.Errorf("the watermark went from %d to %d", reached, got)
			}
		})
	}
}

func TestATransactionThatOpensInAnIdlePartitionHoldsTheWatermark(t *testing.T) {
	t.Parallel()
	for name, follow := range followers(time.Hour) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 1)
			c.Create("in", 2)
			next := follow(c)
			last := c.feedUntil(next, 100, func(watermark int64) bool { return watermark >= 100 })
			testkit.Must(t, c.transactional(client.TransactionConfig{}).Transact(c.Ctx, func(tx *client.Txn) error {
				testkit.Must(t, c.write(events(1, last), nil)(tx))
				c.feedUntil(next, last+1, func(watermark int64) bool {
					stalled := watermark == last
					last = watermark
					return stalled
				})
				return nil
			}))
		})
	}
}

func TestUnreadRecordsHoldTheWatermarkHoweverOldTheyAre(t *testing.T) {
	t.Parallel()
	for name, follow := range followers(time.Millisecond) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := startCluster(t, 1)
			c.Create("in", 2)
			records := slices.Concat(events(0, 100, 101, 102), events(1, 1, 2, 3))
			for i := range records {
				records[i].Value = make([]byte, 600<<10) // a response each
			}
			c.Send(records...)
			next := follow(c)
			var b client.Batch
			for read := 0; read < len(records); read += len(b.Records) {
				b = next()
				for _, r := range b.Records {
					if r.Watermark.After(r.EventTime) {
						t.Fatalf("the record of %d is late, at %d", r.EventTime.Unix(), r.Watermark.Unix())
					}
				}
			}
			if b.Watermark.IsZero() {
				t.Error("everything is read, and there is no watermark")
			}
		})
	}
}

func TestAFinishedPartitionDoesNotHoldABoundedRead(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("in", 3)
	c.Send(slices.Concat(events(0, 100), events(1, 1))...)
	for name, batches := range map[string]iter.Seq2[client.Batch, error]{
		"read":  c.ReadBatches(c.Ctx, client.ReadConfig{Topic: "in", StopAtEnd: true}),
		"group": c.join(client.GroupConfig{StopAtEnd: true}).Batches(c.Ctx),
	} {
		var got []client.Batch
		for b, err := range batches {
			testkit.Must(t, err)
			got = append(got, b)
		}
		if len(got) != 2 || !got[0].Watermark.IsZero() || !got[1].Records[0].Watermark.Equal(got[1].Records[0].EventTime) || secondsOf(got[1].Watermark) != 100 {
			t.Errorf("the %s gave %+v", name, got)
		}
	}
}

func TestNegativeLatenessAndIdleTimesAreRefused(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("in", 1)
	_, err := c.read(client.ReadConfig{Topic: "in", Lateness: -1})
	wantError(t, err, client.ErrInvalid)
	_, err = c.JoinGroup(c.Ctx, client.GroupConfig{Group: "g", Topics: []string{"in"}, IdleAfter: -1})
	wantError(t, err, client.ErrInvalid)
}
