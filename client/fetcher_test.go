package client

import (
	"errors"
	"iter"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func encode(values ...string) []byte {
	var b batch.Builder
	for _, v := range values {
		b.Add(batch.Record{Value: []byte(v)})
	}
	return b.Finish(batch.Options{Producer: batch.NoProducer})
}

func (f *fakeCluster) append(partition int, batches ...[]byte) {
	f.do(func() {
		for _, data := range batches {
			f.partitions[partition].store(&pb.ProduceRequest{Batch: data})
		}
	})
}

func readValues(t *testing.T, c *Client, cfg ReadConfig) (values []string, err error) {
	for r, err := range c.Read(testkit.Context(t), cfg) {
		if err != nil {
			return values, err
		}
		values = append(values, string(r.Value))
	}
	return values, nil
}

type tail struct {
	t    *testing.T
	next func() (Record, error, bool)
}

func follow(t *testing.T, c *Client, cfg ReadConfig) tail {
	next, stop := iter.Pull2(c.Read(testkit.Context(t), cfg))
	t.Cleanup(stop)
	return tail{t, next}
}

func (r tail) want(values ...string) {
	r.t.Helper()
	for _, want := range values {
		if got, err, _ := r.next(); err != nil || string(got.Value) != want {
			r.t.Fatalf("read %q, %v; want %q", got.Value, err, want)
		}
	}
}

func (r tail) wantError(kind error) error {
	r.t.Helper()
	got, err, _ := r.next()
	if _, _, more := r.next(); !errors.Is(err, kind) || more {
		r.t.Fatalf("read %q, %v (more: %v); want it to end with %q", got.Value, err, more, kind)
	}
	return err
}

func TestAReadFollowsTheLeaderWithoutGapOrRepeat(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		f := newFakeCluster(t, 3, 1)
		f.append(0, encode("a", "b"), encode("c"))
		r := follow(t, f.client(t, 0), ReadConfig{Topic: "t", From: AtOffset(1)})
		r.want("b")
		f.elect(2)
		f.append(0, encode("d"))
		r.want("c", "d")

		// An idle stream to a paused leader gives no sign of trouble.
		f.do(func() { f.paused[2] = true })
		f.elect(3)
		f.append(0, encode("e"))
		r.want("e")
	})
}

func TestAReadEndsWhenItsPartitionIsLostToIt(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		change func(*fakeCluster)
		want   error
	}{
		"no leader": {func(f *fakeCluster) { f.leader = 0 }, ErrUnavailable},
		"no broker": {func(f *fakeCluster) { f.paused[1] = true }, ErrNoBroker},
		"deleted":   {func(f *fakeCluster) { f.topicID = "" }, ErrUnknownTopic},
		"recreated": {func(f *fakeCluster) { f.topicID = "second" }, ErrUnknownTopic},
	} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				f := newFakeCluster(t, 1, 1)
				f.append(0, encode("a"))
				r := follow(t, f.client(t, time.Second), ReadConfig{Topic: "t"})
				r.want("a")
				f.do(func() { tc.change(f) })
				t.Log(r.wantError(tc.want))
			})
		})
	}
}

func TestClosingTheClientEndsARead(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.append(0, encode("a"))
	c := f.client(t, 0)
	r := follow(t, c, ReadConfig{Topic: "t"})
	r.want("a")
	testkit.Must(t, c.Close())
	t.Log(r.wantError(ErrClosed))
}

func TestRecordsRemovedUnderAReadAreCounted(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.append(0, encode("a"))
	var losses []DataLoss
	strict := follow(t, f.client(t, 0), ReadConfig{Topic: "t"})
	lenient := follow(t, f.client(t, 0), ReadConfig{Topic: "t", Reset: ResetEarliest, OnDataLoss: func(l DataLoss) { losses = append(losses, l) }})
	strict.want("a")
	lenient.want("a")
	f.do(func() {
		f.partitions[0].store(&pb.ProduceRequest{Batch: encode("b", "c", "d")})
		f.partitions[0].start = 3
	})
	if e, ok := errors.AsType[*OutOfRangeError](strict.wantError(ErrOutOfRange)); !ok || e.Lost() != 2 {
		t.Errorf("got %v", e)
	}
	lenient.want("d")
	if !slices.Equal(losses, []DataLoss{{Topic: "t", From: 1, To: 3, Lost: 2}}) {
		t.Errorf("reported %+v", losses)
	}
}

func TestEarliestIsNotALossWhenTheStartMovesAsTheReadBegins(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.append(0, encode("a"), encode("b"))
	f.do(func() {
		f.unaryFault = func(req any) *pb.Error {
			if _, listed := req.(*pb.ListOffsetsRequest); listed {
				f.partitions[0].start = 1
			}
			return nil
		}
	})
	follow(t, f.client(t, 0), ReadConfig{Topic: "t"}).want("b")
}

func TestMarkersAreSkippedAndDamageIsNot(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	damaged := encode("c")
	f.append(0, encode("a"), batch.Marker(1, 0, true, 0), encode("b"), damaged, encode("d"))
	f.do(func() { damaged[len(damaged)-2] ^= 1 })
	values, err := readValues(t, f.client(t, 0), ReadConfig{Topic: "t", StopAtEnd: true})
	if !slices.Equal(values, []string{"a", "b"}) || !errors.Is(err, ErrDamaged) {
		t.Errorf("read %q, %v", values, err)
	}
}

func TestReadAheadIsBoundedAndFair(t *testing.T) {
	// With many partitions, credit alone would let each send a batch.
	const batchBytes, batchesEach = 512 << 10, 3
	data := encode(string(make([]byte, batchBytes)))
	const partitions = 100
	f := newFakeCluster(t, 1, partitions)
	for i := range partitions {
		f.append(i, slices.Repeat([][]byte{data}, batchesEach)...)
	}
	seen := map[int32]bool{}
	read := 0
	for r, err := range f.client(t, 0).Read(testkit.Context(t), ReadConfig{Topic: "t", StopAtEnd: true}) {
		testkit.Must(t, err)
		read++
		if read == 1 {
			f.waitFor(t, "read-ahead", func() bool { return f.fetchedBytes >= readAheadBytes })
		}
		var aheadBytes int
		f.do(func() { aheadBytes = f.fetchedBytes - read*len(data) })
		if aheadBytes > streamWindowBytes+4*batchBytes {
			t.Fatalf("the broker is %d bytes ahead", aheadBytes)
		}
		seen[r.Partition] = true
		if read == 2*partitions && len(seen) < partitions {
			t.Fatalf("two rounds served only %d partitions", len(seen))
		}
	}
	if read != partitions*batchesEach {
		t.Errorf("read %d records", read)
	}
}

func TestBatchesAreCutAtOffsetsThatCanBeCommitted(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.append(0, encode(make([]string, maxBatchRecords+10)...))
	var sizes []int
	for b, err := range f.client(t, 0).ReadBatches(testkit.Context(t), ReadConfig{Topic: "t", StopAtEnd: true}) {
		testkit.Must(t, err)
		sizes = append(sizes, len(b.Records))
		if want := (GroupOffset{"t", "first", 0, b.Records[len(b.Records)-1].Offset + 1}); b.Next != want {
			t.Errorf("next is %+v, want %+v", b.Next, want)
		}
	}
	if !slices.Equal(sizes, []int{maxBatchRecords, 10}) {
		t.Errorf("batches of %v", sizes)
	}
}

func TestAFetcherDropsWhatItFetchedBeforeASeekOrARemoval(t *testing.T) {
	cluster := newFakeCluster(t, 1, 2)
	cluster.append(0, encode("a"), encode("b"), encode("c"))
	f := newFetcher(cluster.client(t, 0), ReadCommitted, 0)
	defer f.close()
	ctx := testkit.Context(t)
	if _, err := f.router.lookup(ctx, "t"); err != nil {
		t.Fatal(err)
	}
	wantSpan := func(partition int32, from int64) {
		t.Helper()
		for {
			cf, err := f.next(ctx)
			testkit.Must(t, err)
			if cf != nil && cf.to > cf.from {
				if cf.Partition != partition || cf.from != from {
					t.Fatalf("got partition %d from %d, want %d from %d", cf.Partition, cf.from, partition, from)
				}
				return
			}
		}
	}
	f.assign(TopicPartition{"t", 0}, 0)
	f.assign(TopicPartition{"t", 1}, 0)
	wantSpan(0, 0)
	wantSpan(0, 1)
	f.assign(TopicPartition{"t", 0}, 0)
	wantSpan(0, 0)
	f.unassign(TopicPartition{"t", 0})
	cluster.append(1, encode("x"))
	wantSpan(1, 0)
}

func TestOnlyAQuickCallerLetsTheLeaderSendAheadAtTheEnd(t *testing.T) {
	for name, tc := range map[string]struct {
		perRecord   time.Duration
		least, most int
	}{"quick": {0, maxSpareResponses / 2, maxSpareResponses + 1}, "slow": {2 * spareTime, 1, 1}} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				f, data := newFakeCluster(t, 1, 1), encode("a")
				r := follow(t, f.client(t, 0), ReadConfig{Topic: "t"})
				const read = 60
				for range read {
					f.append(0, data)
					r.want("a")
					time.Sleep(tc.perRecord)
				}
				f.append(0, slices.Repeat([][]byte{data}, 4*maxSpareResponses)...)
				time.Sleep(time.Second)
				var ahead int
				f.do(func() { ahead = f.fetchedBytes/len(data) - read })
				if ahead < tc.least || ahead > tc.most {
					t.Errorf("the leader sent %d responses ahead, want %d to %d", ahead, tc.least, tc.most)
				}
				r.want(slices.Repeat([]string{"a"}, 4*maxSpareResponses)...)
			})
		})
	}
}
