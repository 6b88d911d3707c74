package client

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (f *fakeCluster) producer(t testing.TB, cfg ProducerConfig) *Producer {
	p, err := f.client(t, 0).NewProducer(cfg)
	testkit.Must(t, err)
	return p
}

func enqueue(t *testing.T, p *Producer, values ...string) (acks []Ack) {
	t.Helper()
	for _, v := range values {
		ack, err := p.Enqueue(testkit.Context(t), Record{Topic: "t", Value: []byte(v)})
		testkit.Must(t, err)
		acks = append(acks, ack)
	}
	return acks
}

// enqueueBatches makes a batch of each value, and does not wait for them.
func enqueueBatches(t *testing.T, p *Producer, values ...string) (acks []Ack) {
	t.Helper()
	for _, v := range values {
		acks = append(acks, enqueue(t, p, v)...)
		p.mu.Lock()
		for q := range p.busyQueues() {
			q.seal()
			q.advance()
		}
		p.mu.Unlock()
	}
	return acks
}

func ended() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func wantOffsets(t *testing.T, acks []Ack, first int64) {
	t.Helper()
	for i, ack := range acks {
		if pos, err := ack.Wait(testkit.Context(t)); err != nil || pos.Offset != first+int64(i) {
			t.Fatalf("record %d: offset %d, %v; want %d", i, pos.Offset, err, first+int64(i))
		}
	}
}

func wantFailure(t *testing.T, ack Ack, kind error, unknown bool) {
	t.Helper()
	select {
	case <-ack.Done():
	case <-testkit.Context(t).Done():
		t.Fatal("the record has no outcome")
	}
	if _, err := ack.Wait(t.Context()); !errors.Is(err, kind) || errors.Is(err, ErrOutcomeUnknown) != unknown {
		t.Fatalf("got %v; want %q with unknown=%v", err, kind, unknown)
	}
}

func (f *fakeCluster) wantLog(t *testing.T, want ...string) {
	t.Helper()
	if got := f.values(t, 0); !slices.Equal(got, want) {
		t.Fatalf("the log holds %q, want %q", got, want)
	}
}

func (f *fakeCluster) request(t *testing.T, n int) (req *pb.ProduceRequest, h batch.Header) {
	t.Helper()
	f.waitForRequests(t, n+1)
	f.do(func() { req = f.requests[n] })
	h, err := batch.ParseHeader(req.Batch)
	testkit.Must(t, err)
	return req, h
}

func TestRecordsFillTheNextBatchWhileOneIsInFlight(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.faults(map[int]fault{0: {withhold: true}})
	p := f.producer(t, ProducerConfig{})
	acks := enqueue(t, p, "a")
	f.waitForRequests(t, 1)
	acks = append(acks, enqueue(t, p, "b", "c", "d")...)
	f.release()
	wantOffsets(t, acks, 0)
	if _, h := f.request(t, 1); h.Count != 3 || h.BaseSequence != 1 || h.ProducerID <= 0 {
		t.Errorf("the second batch is %+v", h)
	}
}

func TestAtMostFiveBatchesFollowTheOldestUnansweredOne(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.faults(map[int]fault{0: {withhold: true, disguise: outcomeUnknown}})
	acks := enqueueBatches(t, f.producer(t, ProducerConfig{}), "a", "b", "c", "d", "e", "f", "g")
	wantOffsets(t, acks[1:5], 1)
	f.release()
	wantOffsets(t, acks, 0)
	if req, h := f.request(t, 5); h.BaseSequence != 0 || req.RetryAgeMs < 1 {
		t.Errorf("the sixth request has sequence %d and age %d; want the retry of the first", h.BaseSequence, req.RetryAgeMs)
	}
	f.wantLog(t, "a", "b", "c", "d", "e", "f", "g")
}

func TestStuckPartitionsDoNotHoldUpTheRest(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		f := newFakeCluster(t, 1, 4)
		f.faults(map[int]fault{0: {withhold: true}, 1: {withhold: true}, 2: {withhold: true}})
		p := f.producer(t, ProducerConfig{Partitioner: ExplicitPartition})
		for partition := range int32(3) {
			if _, err := p.Enqueue(testkit.Context(t), Record{Topic: "t", Partition: partition, Value: make([]byte, earlyBytes*2/5)}); err != nil {
				t.Fatal(err)
			}
		}
		f.waitForRequests(t, 3)
		if _, err := p.Send(testkit.Context(t), Record{Topic: "t", Partition: 3, Value: []byte("passes")}); err != nil {
			t.Fatal(err)
		}
		f.release()
	})
}

func TestLingerEndsByItselfAndAtFlush(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	wantOffsets(t, enqueue(t, f.producer(t, ProducerConfig{Linger: 10 * time.Millisecond}), "a"), 0)

	p := f.producer(t, ProducerConfig{Linger: time.Hour})
	enqueue(t, p, "b", "c", "d")
	testkit.Must(t, p.Flush(testkit.Context(t)))
	if _, h := f.request(t, 1); h.Count != 3 {
		t.Errorf("the lingering batch has %d records", h.Count)
	}
}

func TestAFullBufferBlocksUntilThereIsRoom(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		f := newFakeCluster(t, 1, 1)
		p := f.producer(t, ProducerConfig{BufferBytes: 64 << 10})
		record := Record{Topic: "t", Value: make([]byte, 1000)}
		wantOffsets(t, enqueue(t, p, "first"), 0)
		f.do(func() { f.paused[1] = true })

		var acks []Ack
		for {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			ack, err := p.Enqueue(ctx, record)
			cancel()
			if err != nil {
				if !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrOutcomeUnknown) {
					t.Fatal(err)
				}
				break
			}
			if acks = append(acks, ack); len(acks) > 64+16 {
				t.Fatal("the buffer took more than its limit and a batch")
			}
		}
		f.do(func() { f.paused[1] = false })
		wantOffsets(t, append(acks, enqueue(t, p, slices.Repeat([]string{string(record.Value)}, 200)...)...), 1)
	})
}

func TestASmallBufferServesManyPartitionsAndHugeRecords(t *testing.T) {
	f := newFakeCluster(t, 1, 1000)
	f.do(func() { f.maxMessageBytes = 16 << 20 })
	p := f.producer(t, ProducerConfig{BufferBytes: 64 << 10, Linger: time.Hour})
	ctx := testkit.Context(t)
	for i := range 3000 {
		r := Record{Topic: "t", Key: fmt.Append(nil, i)}
		if i%1500 == 700 {
			r = Record{Topic: "t", Value: make([]byte, 16<<20)}
		}
		if _, err := p.Enqueue(ctx, r); err != nil {
			t.Fatal(err)
		}
	}
	testkit.Must(t, p.Close(ctx))
	stored := 0
	for i := range 1000 {
		stored += len(f.values(t, i))
	}
	if stored != 3000 || p.heldBytes != 0 {
		t.Errorf("%d records are stored and %d bytes held", stored, p.heldBytes)
	}
}

func TestAnOversizedRecordIsRefusedWithTheLimit(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.do(func() { f.maxMessageBytes = 1000 })
	p := f.producer(t, ProducerConfig{})
	over := Record{Topic: "t", Key: make([]byte, 500), Value: make([]byte, 499), Headers: []Header{{"h", []byte("v")}}}
	for _, r := range []Record{over, {Topic: "t", Headers: make([]Header, 1100)}} {
		if _, err := p.Enqueue(testkit.Context(t), r); !errors.Is(err, ErrTooLarge) || !strings.Contains(err.Error(), "limit of 1000") {
			t.Errorf("got %v", err)
		}
	}
	f.do(func() { f.maxMessageBytes = 1001 })
	if pos, err := p.Send(testkit.Context(t), over); err != nil || pos.Offset != 0 {
		t.Errorf("at a limit that was just raised: %+v, %v", pos, err)
	}
}

func TestKeysGoWhereKafkaPutsThem(t *testing.T) {
	kafka := kgo.StickyKeyPartitioner(nil).ForTopic("t")
	rapid.Check(t, func(t *rapid.T) {
		key := append([]byte{}, rapid.SliceOf(rapid.Byte()).Draw(t, "key")...)
		n := rapid.IntRange(1, 10000).Draw(t, "partitions")
		if got, want := PartitionForKey(key, n), kafka.Partition(&kgo.Record{Key: key}, n); int(got) != want {
			t.Fatalf("partition %d, want %d", got, want)
		}
	})
}

func TestRecordsWithoutAKeyTakeThePartitionsInTurn(t *testing.T) {
	f := newFakeCluster(t, 1, 3)
	p := f.producer(t, ProducerConfig{Linger: time.Hour})
	for range 3 {
		enqueue(t, p, "a", "b")
		testkit.Must(t, p.Flush(testkit.Context(t)))
	}
	for i := range 3 {
		if got := f.values(t, i); !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("partition %d holds %q", i, got)
		}
	}
}

func TestAnExplicitPartitionMustExistButMayBeNew(t *testing.T) {
	f := newFakeCluster(t, 1, 2)
	p := f.producer(t, ProducerConfig{Partitioner: ExplicitPartition})
	r := Record{Topic: "t", Partition: 2, Key: []byte("k")}
	if _, err := p.Send(testkit.Context(t), r); !errors.Is(err, ErrUnknownPartition) {
		t.Fatalf("got %v", err)
	}
	f.do(func() { f.addPartitions(1) })
	if pos, err := p.Send(testkit.Context(t), r); err != nil || pos.Partition != 2 {
		t.Fatalf("got %+v, %v", pos, err)
	}
}

func TestGivingUpOnAWaitDoesNotWithdrawTheRecord(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.faults(map[int]fault{0: {withhold: true}})
	p := f.producer(t, ProducerConfig{})
	acks := enqueue(t, p, "a")
	_, err := acks[0].Wait(ended())
	for _, err := range []error{err, p.Flush(ended())} {
		if !errors.Is(err, ErrOutcomeUnknown) || !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	}
	f.waitForRequests(t, 1)
	f.release()
	wantOffsets(t, acks, 0)
}

func TestFlushReturnsOnlyFailuresThatNobodyHasSeen(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.do(func() { f.script = func(int) fault { return fault{refuse: diskFull} } })
	p := f.producer(t, ProducerConfig{Linger: time.Hour})
	wantFailure(t, enqueueBatches(t, p, "seen")[0], ErrDiskFull, false)
	if err := p.Flush(testkit.Context(t)); err != nil {
		t.Fatalf("a failure that was seen came again: %v", err)
	}
	enqueue(t, p, "unseen")
	wantFailure(t, enqueueBatches(t, p, "seen, in the same batch")[0], ErrDiskFull, false)
	if err := p.Flush(testkit.Context(t)); !errors.Is(err, ErrDiskFull) {
		t.Fatalf("got %v", err)
	}
	if err := p.Close(testkit.Context(t)); err != nil {
		t.Fatalf("Close repeats what Flush returned: %v", err)
	}
}

func TestClosingFailsWhatIsLeftAndSaysWhatWasSent(t *testing.T) {
	for name, stop := range map[string]func(*Producer) error{
		"producer": func(p *Producer) error { return p.Close(ended()) },
		"client":   func(p *Producer) error { return errors.Join(p.client.Close(), p.Close(testkit.Context(t))) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeCluster(t, 1, 1)
			f.do(func() { f.script = func(int) fault { return fault{withhold: true} } })
			p := f.producer(t, ProducerConfig{})
			acks := enqueueBatches(t, p, "a", "b", "c", "d", "e", "never sent")
			f.waitForRequests(t, 5)
			if err := stop(p); !errors.Is(err, ErrOutcomeUnknown) {
				t.Errorf("Close: %v", err)
			}
			wantFailure(t, acks[4], ErrClosed, true)
			wantFailure(t, acks[5], ErrClosed, false)
			if _, err := p.Enqueue(t.Context(), Record{Topic: "t"}); !errors.Is(err, ErrClosed) {
				t.Errorf("Enqueue: %v", err)
			}
		})
	}
}

func BenchmarkProduce(b *testing.B) {
	for _, size := range []int{100, 1024} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			f := newFakeCluster(b, 1, 6)
			f.do(func() {
				f.script = func(int) fault {
					f.requests = nil
					for _, p := range f.partitions {
						p.batches = nil
					}
					return fault{}
				}
			})
			p := f.producer(b, ProducerConfig{})
			r := Record{Topic: "t", Value: make([]byte, size)}
			_, _ = rand.NewChaCha8([32]byte{}).Read(r.Value)
			b.SetBytes(int64(size))
			for range b.N {
				if _, err := p.Enqueue(b.Context(), r); err != nil {
					b.Fatal(err)
				}
			}
			testkit.Must(b, p.Close(b.Context()))
		})
	}
}
