package cluster_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

// A stage copies one topic to others, exactly once, as the group of its input's name.
type stage struct {
	from string
	to   []string
}

var stages = []stage{{"in", []string{"left", "right"}}, {"left", []string{"out"}}}

func (s stage) run(ctx context.Context, c *client.Client, copied *atomic.Int64) error {
	tp, err := c.NewTransactionalProducer(ctx, client.TransactionConfig{ID: s.from})
	if err != nil {
		return err
	}
	defer tp.Close()
	for b, err := range c.ReadBatches(ctx, client.ReadConfig{Topic: s.from}) {
		for again := err == nil; again; again = errors.Is(err, client.ErrAborted) && ctx.Err() == nil {
			err = tp.Transact(ctx, func(tx *client.Txn) error {
				for _, r := range b.Records {
					for _, topic := range s.to {
						if _, err := tx.Enqueue(ctx, client.Record{Topic: topic, Key: r.Value, Value: r.Value}); err != nil {
							return err
						}
					}
				}
				return tx.CommitGroupOffsets(ctx, s.from, b.Next)
			})
		}
		if err != nil {
			return err
		}
		copied.Add(int64(len(b.Records)))
	}
	return nil
}

func readWhole(ctx context.Context, t *testing.T, c *client.Client, topic string) (records []client.Record) {
	t.Helper()
	for r, err := range c.Read(ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		testkit.Must(t, err)
		records = append(records, r)
	}
	return records
}

func sortedTexts(records []client.Record, text func(client.Record) (string, bool)) (texts []string) {
	for _, r := range records {
		if s, ok := text(r); ok {
			texts = append(texts, s)
		}
	}
	slices.Sort(texts)
	return texts
}

// wantConsistent checks that a stage's outputs are exactly what its offsets say that it has read.
func (s stage) wantConsistent(ctx context.Context, t *testing.T, c *client.Client, cuts []backup.Cut) (count int) {
	t.Helper()
	offsets, err := c.FetchOffsets(ctx, s.from)
	testkit.Must(t, err)
	next := map[int32]int64{}
	for _, o := range offsets {
		next[o.Partition] = o.Offset
	}
	for _, cut := range cuts {
		if cut.Topic == s.from && next[cut.Partition] > cut.EndOffset {
			t.Fatalf("group %s is at %d, past %+v", s.from, next[cut.Partition], cut)
		}
	}
	read := sortedTexts(readWhole(ctx, t, c, s.from), func(r client.Record) (string, bool) { return string(r.Value), r.Offset < next[r.Partition] })
	for _, topic := range s.to {
		testkit.WantEqual(t, topic, sortedTexts(readWhole(ctx, t, c, topic), func(r client.Record) (string, bool) { return string(r.Value), true }), read...)
	}
	return len(read)
}

// Not parallel: its hundreds of transactions run in turn, and each would queue behind the other tests' syncs.
func TestEveryCutIsConsistentThoughClocksDisagreeAndABrokerDies(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	f := newFixture(t, cluster.Config{Machine: &cluster.Machine{Seed: seed}}, nil)
	f.SkewClock(1, -400*time.Millisecond)
	f.SkewClock(3, 400*time.Millisecond)
	for _, name := range []string{"in", "left", "right", "out"} {
		_, err := f.client.CreateTopic(f.ctx, client.TopicSpec{Name: name, Partitions: 3})
		testkit.Must(t, err)
	}
	url, quiet := "file://"+t.TempDir(), testkit.Quiet

	ctx, stop := context.WithCancel(f.ctx)
	defer stop()
	var work errgroup.Group
	var copied [2]atomic.Int64
	for i, s := range stages {
		work.Go(func() error {
			if err := s.run(ctx, f.client, &copied[i]); ctx.Err() == nil {
				return err
			}
			return nil
		})
	}
	work.Go(func() error {
		_, err := backup.Run(ctx, f.client, backup.RunConfig{To: url, Follow: true, Interval: 300 * time.Millisecond, Logger: quiet})
		return err
	})
	const records = 300
	victim := 1 + random.IntN(3)
	for i := range records {
		_, err := f.producer.Send(f.ctx, client.Record{Topic: "in", Key: fmt.Append(nil, i), Value: fmt.Append(nil, i)})
		testkit.Must(t, err)
		switch i {
		case records / 3:
			f.Kill(victim)
		case 2 * records / 3:
			testkit.Must(t, f.Restart(f.ctx, victim))
		}
	}
	eventually(t, "the stages", func() error {
		if n := copied[1].Load(); n < records {
			return fmt.Errorf("%d records are through", n)
		}
		return nil
	})
	stop()
	testkit.Must(t, work.Wait())
	status, err := backup.Run(f.ctx, f.client, backup.RunConfig{To: url, Logger: quiet})
	testkit.Must(t, err)
	if status.BlindSpotCount > 0 {
		t.Fatalf("the backup has blind spots: %+v", status.BlindSpots)
	}

	target := embedded.NewCluster(t, 1).Client
	input := readWhole(f.ctx, t, f.client, "in")
	// The cuts that can go wrong are those within a few milliseconds of a commit.
	times, written := []time.Time{status.Newest}, slices.Concat(readWhole(f.ctx, t, f.client, "left"), readWhole(f.ctx, t, f.client, "out"))
	for range 10 {
		at := written[random.IntN(len(written))].AppendTime.Add(time.Duration(random.IntN(8)) * time.Millisecond)
		times = append(times, slices.MinFunc([]time.Time{at, status.Newest}, time.Time.Compare))
	}
	for _, at := range times {
		result, err := backup.Restore(f.ctx, target, backup.RestoreConfig{From: url, ToTime: at})
		testkit.Must(t, err)
		t.Log("restored as of", at.Format(time.StampMilli))
		placed := func(r client.Record) string {
			return fmt.Sprint(r.Partition, r.Offset, string(r.Value), r.AppendTime, r.EventTime)
		}
		testkit.WantEqual(t, "in", sortedTexts(readWhole(f.ctx, t, target, "in"), func(r client.Record) (string, bool) { return placed(r), true }),
			sortedTexts(input, func(r client.Record) (string, bool) { return placed(r), !r.AppendTime.After(at) })...)
		first, second := stages[0].wantConsistent(f.ctx, t, target, result.Cuts), stages[1].wantConsistent(f.ctx, t, target, result.Cuts)
		t.Logf("the stages had done %d and %d", first, second)
		if at.Equal(status.Newest) && cmp.Or(first-records, second-records) != 0 {
			t.Fatal("the newest time lacks acknowledged work")
		}
		for _, cut := range result.Cuts {
			if cut.Partition == 0 {
				testkit.Must(t, target.DeleteTopic(f.ctx, cut.Topic))
			}
		}
	}
}

func TestTheDiskOfARestoreThatDiedIsFreed(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Brokers: 1, Machine: &cluster.Machine{}}, nil)
	id := uuid.NewString()
	restore := &millpondv1.Restore{Id: 1, Topics: []*millpondv1.CatalogTopic{{Name: "copy", Id: id, PartitionsMs: []int64{0}}}}
	_, err := f.API(1).BeginRestore(f.ctx, &millpondv1.BeginRestoreRequest{Restore: restore})
	testkit.Must(t, err)
	awaitReplica := func(want bool) {
		eventually(t, "the replica to come or go", func() error {
			if _, err := os.Stat(filepath.Join(f.Dir(1), "logs", id+"-0")); (err == nil) != want {
				return fmt.Errorf("the replica exists: %t", !want)
			}
			return nil
		})
	}
	awaitReplica(true)
	f.SkewClock(1, 11*time.Minute)
	awaitReplica(false)
}
