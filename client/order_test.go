package client_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// load writes records to their own partitions, in large batches.
func (c *cluster) load(count int, record func(i int) client.Record) {
	c.T.Helper()
	p, err := c.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	testkit.Must(c.T, err)
	for i := range count {
		_, err := p.Enqueue(c.Ctx, record(i))
		testkit.Must(c.T, err)
	}
	testkit.Must(c.T, p.Close(c.Ctx))
}

func TestRekeyingABacklogMakesNoRecordLate(t *testing.T) {
	t.Parallel()
	const records = 3000
	c := startCluster(t, 1)
	c.Create("in", 7) // one stays empty
	c.Create("out", 3)
	c.load(records, func(i int) client.Record { // more than one response for each partition
		return client.Record{Topic: "in", Partition: int32(i % 6), EventTime: time.Unix(int64(i), 0), Value: make([]byte, 4<<10)}
	})
	var handled int64
	g := c.join(client.GroupConfig{Guarantee: client.ExactlyOnce, StopAtEnd: true})
	testkit.Must(t, g.Run(c.Ctx, func(ctx context.Context, b client.Batch) error {
		for _, r := range b.Records {
			if r.EventTime.Unix() != handled || r.Watermark.After(r.EventTime) {
				return fmt.Errorf("record %d came in place %d, at the watermark %v", r.EventTime.Unix(), handled, r.Watermark)
			}
			handled++
			if _, err := b.Txn().Enqueue(ctx, client.Record{Topic: "out", Key: fmt.Append(nil, handled%10), EventTime: r.EventTime}); err != nil {
				return err
			}
		}
		return nil
	}))
	latest, read := map[int32]time.Time{}, 0
	for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: "out", StopAtEnd: true}) {
		testkit.Must(t, err)
		if r.EventTime.Before(latest[r.Partition]) {
			t.Fatalf("the output goes back from %v to %v", latest[r.Partition], r.EventTime)
		}
		latest[r.Partition] = r.EventTime
		read++
	}
	if read != records {
		t.Errorf("the output has %d records", read)
	}
}

func TestTimeOrderKeepsBatchesAsLargeAsASlice(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("in", 4)
	c.load(5000, func(i int) client.Record {
		return client.Record{Topic: "in", Partition: int32(i % 4), EventTime: time.UnixMilli(int64(i))}
	})
	calls, records, second := 0, 0, int64(0)
	testkit.Must(t, c.join(client.GroupConfig{StopAtEnd: true}).Run(c.Ctx, func(_ context.Context, b client.Batch) error {
		calls, records = calls+1, records+len(b.Records)
		for _, r := range b.Records {
			if r.EventTime.Unix() < second {
				return fmt.Errorf("second %d came after %d", r.EventTime.Unix(), second)
			}
			second = r.EventTime.Unix()
		}
		return nil
	}))
	if records != 5000 || calls > 4*5 {
		t.Errorf("%d records of 5 seconds and 4 partitions came in %d batches", records, calls)
	}
}

func TestAPartitionWithoutALeaderDoesNotHoldUpTheRest(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startCluster(t, 3)
		_, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: "in", Partitions: 3, ReplicationFactor: 1})
		testkit.Must(t, err)
		c.load(30, func(i int) client.Record {
			return client.Record{Topic: "in", Partition: int32(i % 3), EventTime: time.Unix(int64(i), 0)}
		})
		g := c.join(client.GroupConfig{})
		c.Nodes[c.describe().Coordinator%3+1].Stop()
		seen := make(chan int64, 30)
		c.run(g, func(_ context.Context, b client.Batch) error {
			for _, r := range b.Records {
				seen <- r.EventTime.Unix()
			}
			return nil
		})
		last := int64(-1)
		for range 20 {
			second := receive(c, seen)
			if second < last {
				t.Fatalf("second %d came after %d", second, last)
			}
			last = second
		}
	})
}

func TestAReaderThatIsBehindGetsWhatHasPiledUpInOneBatch(t *testing.T) {
	t.Parallel()
	for name, follow := range followers(0) {
		t.Run(name, func(t *testing.T) {
			c := pipeline(t, "a")
			next := follow(c)
			wantText(t, next(), "a")
			c.Send(letters("in", 0, strings.Repeat("b", 50))...)
			batches := 0
			for read := 0; read < 50; read += len(next().Records) {
				batches++
			}
			if batches > 2 {
				t.Errorf("50 records that were waiting came in %d batches", batches)
			}
		})
	}
}

// BenchmarkRunBacklog works off 300,000 records of 100 bytes on 6 partitions, whose event times are a given step apart.
func BenchmarkRunBacklog(b *testing.B) {
	const records = 300_000
	for _, step := range []time.Duration{100 * time.Microsecond, time.Second} {
		b.Run(step.String(), func(b *testing.B) {
			c := startCluster(b, 1)
			c.Create("in", 6)
			c.load(records, func(i int) client.Record {
				return client.Record{Topic: "in", Partition: int32(i % 6), EventTime: time.Unix(1, 0).Add(time.Duration(i) * step), Value: make([]byte, 100)}
			})
			for b.Loop() {
				g := c.join(client.GroupConfig{StopAtEnd: true})
				testkit.Must(b, g.Run(c.Ctx, func(context.Context, client.Batch) error { return nil }))
				testkit.Must(b, g.Close(c.Ctx))
				testkit.Must(b, c.DeleteGroup(c.Ctx, "g"))
			}
			b.ReportMetric(float64(b.N*records)/b.Elapsed().Seconds(), "records/s")
		})
	}
}

func TestAtMostOnceDoesNotCommitASparseBacklogRecordByRecord(t *testing.T) {
	t.Parallel()
	const records = 600
	c := startCluster(t, 1)
	c.Create("in", 3)
	c.load(records, func(i int) client.Record {
		return client.Record{Topic: "in", Partition: int32(i % 3), EventTime: time.Unix(int64(i), 0)}
	})
	member, w := c.another(0)
	handled := int64(0)
	testkit.Must(t, member.join(client.GroupConfig{Guarantee: client.AtMostOnce, StopAtEnd: true}).Run(c.Ctx, func(_ context.Context, b client.Batch) error {
		return b.Each(func(r client.Record) error {
			if r.EventTime.Unix() != handled {
				return fmt.Errorf("record %d came in place %d", r.EventTime.Unix(), handled)
			}
			if handled%100 == 0 && c.describe().Partitions[r.Partition].Committed <= r.Offset {
				return fmt.Errorf("record %d came before its commit", handled)
			}
			handled++
			return nil
		})
	}))
	if commits := w.count("CommitOffsets"); handled != records || commits > records/20 {
		t.Errorf("%d records took %d commits", handled, commits)
	}
}
