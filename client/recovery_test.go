package client

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// faultInRound lets one request pass, applies first to the next, and withholds
// the answers to that one and those after it, so that n are in flight together.
func (f *fakeCluster) faultInRound(first fault, n int) {
	first.withhold = true
	faults := map[int]fault{1: first}
	for i := 2; i <= n; i++ {
		faults[i] = fault{withhold: true}
	}
	f.faults(faults)
}

func TestPassingTroubleIsInvisible(t *testing.T) {
	for name, tc := range map[string]struct {
		fault     fault
		aged      bool // the resend carries a retry age
		nextEpoch bool
	}{
		"lost acknowledgement": {fault: fault{hangUp: true}, aged: true},
		"unknown but stored":   {fault: fault{disguise: outcomeUnknown}, aged: true},
		"unknown and lost":     {fault: fault{refuse: outcomeUnknown}, aged: true},
		"refused":              {fault: fault{refuse: notLeader}},
		"topic not heard of":   {fault: fault{refuse: unknownTopic}},
		"producer forgotten":   {fault: fault{forget: true}, nextEpoch: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeCluster(t, 1, 1)
			if tc.fault.hangUp {
				f.faults(map[int]fault{1: tc.fault})
			} else {
				f.faultInRound(tc.fault, 3)
			}
			p := f.producer(t, ProducerConfig{})
			wantOffsets(t, enqueue(t, p, "a"), 0)
			acks := enqueueBatches(t, p, "b", "c", "d")
			if !tc.fault.hangUp {
				f.waitForRequests(t, 4)
				f.release()
			}
			wantOffsets(t, acks, 1)
			f.wantLog(t, "a", "b", "c", "d")

			resend := 4
			if tc.fault.hangUp {
				resend = 2
			}
			if req, h := f.request(t, resend); (req.RetryAgeMs > 0) != tc.aged || (h.ProducerEpoch == 1) != tc.nextEpoch {
				t.Errorf("the resend has age %d and header %+v", req.RetryAgeMs, h)
			}
		})
	}
}

func TestABatchInDoubtIsNeverResentUnderANewIdentity(t *testing.T) {
	t.Parallel()
	for name, faults := range map[string]map[int]fault{
		"forgotten":               {0: {hangUp: true}, 1: {forget: true}},
		"refused, then forgotten": {0: {hangUp: true}, 1: {refuse: notLeader}, 2: {forget: true}},
		"refused for good":        {0: {hangUp: true}, 1: {refuse: tooLarge}},
	} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				f := newFakeCluster(t, 1, 1)
				f.faults(faults)
				p := f.producer(t, ProducerConfig{})
				wantFailure(t, enqueue(t, p, "a")[0], ErrOutcomeUnknown, true)
				wantOffsets(t, enqueue(t, p, "b"), 1)
				f.wantLog(t, "a", "b")
			})
		})
	}
}

func TestAPartitionRecoversAfterABatchFailsForGood(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.faultInRound(fault{refuse: tooLarge}, 3)
	acks := enqueueBatches(t, f.producer(t, ProducerConfig{}), "a", "b", "c", "d")
	f.waitForRequests(t, 4)
	f.release()
	wantFailure(t, acks[1], ErrTooLarge, false)
	wantOffsets(t, slices.Delete(acks, 1, 2), 0)
	f.wantLog(t, "a", "c", "d")
}

func TestStopOnFailureSendsNothingLater(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.faultInRound(fault{refuse: tooLarge}, 5)
	p := f.producer(t, ProducerConfig{StopOnFailure: true})
	acks := enqueueBatches(t, p, "a", "b", "c", "d", "e", "f", "g", "h")
	f.waitForRequests(t, 6)
	f.release()
	wantFailure(t, acks[1], ErrTooLarge, false)
	for _, ack := range acks[2:] {
		wantFailure(t, ack, ErrStopped, false)
	}
	if _, err := p.Enqueue(t.Context(), Record{Topic: "t"}); !errors.Is(err, ErrStopped) {
		t.Errorf("Enqueue: %v", err)
	}
	f.wantLog(t, "a")
}

func TestDeliveryTimeoutSaysWhetherTheRecordMayBeStored(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		fault   fault
		unknown bool
	}{
		"refused":    {fault{refuse: unavailable}, false},
		"unanswered": {fault{refuse: unavailable, withhold: true}, true},
	} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				f := newFakeCluster(t, 1, 1)
				f.do(func() { f.script = func(int) fault { return tc.fault } })
				p := f.producer(t, ProducerConfig{DeliveryTimeout: 500 * time.Millisecond})
				wantFailure(t, enqueue(t, p, "a")[0], ErrUnavailable, tc.unknown)
				f.faults(nil)
				wantOffsets(t, enqueue(t, p, "b"), 0)
			})
		})
	}
}

func TestAStrayCopyOfAFailedBatchCannotLandAfterANewerOne(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.faults(map[int]fault{0: {refuse: outcomeUnknown}, 1: {refuse: tooLarge}})
	p := f.producer(t, ProducerConfig{})
	wantFailure(t, enqueue(t, p, "a")[0], ErrOutcomeUnknown, true)
	wantOffsets(t, enqueue(t, p, "b"), 0)
	stray, _ := f.request(t, 0)
	f.do(func() { f.partitions[0].store(stray) })
	f.wantLog(t, "b")
}

func TestWeakAcksResendOnlyAfterARefusal(t *testing.T) {
	for _, acks := range []Acks{AcksLeader, AcksNone} {
		f := newFakeCluster(t, 1, 1)
		f.faults(map[int]fault{0: {refuse: notLeader}, 2: {hangUp: true}})
		sent := enqueueBatches(t, f.producer(t, ProducerConfig{Acks: acks}), "a", "b", "c")
		wantFailure(t, sent[1], ErrOutcomeUnknown, true)
		wantOffsets(t, sent[:1], -1)
		wantOffsets(t, sent[2:], -1)
		f.wantLog(t, "a", "b", "c")
		if req, h := f.request(t, 3); req.Acks != wireAcks[acks] || h.ProducerID != -1 || h.BaseSequence != -1 {
			t.Errorf("sent %v with %+v", req.Acks, h)
		}
	}
}

func TestWritesLeaveAPausedLeaderThoughItsViewLivesOn(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		f := newFakeCluster(t, 3, 1)
		p := f.producer(t, ProducerConfig{})
		wantOffsets(t, enqueue(t, p, "a"), 0)
		f.do(func() { f.paused[1], f.stale[2] = true, f.topic() })
		acks := enqueueBatches(t, p, "b", "c")
		f.elect(3)
		wantOffsets(t, acks, 1)
		f.wantLog(t, "a", "b", "c")
	})
}

func TestADeletedTopicFailsItsProducer(t *testing.T) {
	for _, nextID := range []string{"", "second"} {
		f := newFakeCluster(t, 1, 1)
		p := f.producer(t, ProducerConfig{})
		wantOffsets(t, enqueue(t, p, "a"), 0)
		f.do(func() { f.topicID = nextID })
		for range 2 {
			if _, err := p.Send(testkit.Context(t), Record{Topic: "t"}); !errors.Is(err, ErrUnknownTopic) {
				t.Errorf("with the name given to %q: %v", nextID, err)
			}
		}
		f.wantLog(t, "a")
	}
}

func TestSequencesWrap(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	p := f.producer(t, ProducerConfig{Linger: time.Hour})
	wantOffsets(t, enqueueBatches(t, p, "a"), 0)
	p.mu.Lock()
	q := p.topics["t"].queues[0]
	q.next.Sequence = math.MaxInt32
	id := q.next.ID
	p.mu.Unlock()
	f.do(func() { f.partitions[0].producers[id].next = math.MaxInt32 })

	enqueue(t, p, "b", "c")
	wantOffsets(t, enqueueBatches(t, p, "d", "e"), 3)
	if _, h := f.request(t, 2); (batch.Producer{ID: h.ProducerID, Epoch: h.ProducerEpoch, Sequence: h.BaseSequence}) != (batch.Producer{ID: id, Sequence: 2}) {
		t.Errorf("after the wrap the header is %+v", h)
	}
}

func TestEveryOutcomeIsTrueUnderRandomFaults(t *testing.T) {
	t.Parallel()
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	faults := []fault{
		{refuse: notLeader}, {refuse: outcomeUnknown}, {disguise: outcomeUnknown}, {hangUp: true},
		{refuse: unavailable, hangUp: true}, {forget: true}, {refuse: tooLarge}, {refuse: diskFull},
	}
	const partitions, records = 8, 20000
	f := newFakeCluster(t, 3, partitions)
	f.do(func() {
		f.maxMessageBytes = 1000
		f.script = func(int) fault {
			if random.IntN(200) == 0 {
				f.leader, f.epoch = 1+random.Int32N(3), f.epoch+1
			}
			if random.IntN(8) == 0 {
				return faults[random.IntN(len(faults))]
			}
			return fault{}
		}
	})
	p := f.producer(t, ProducerConfig{BufferBytes: 128 << 10, Compression: Snappy})
	ctx := testkit.Context(t)
	acks := make([]Ack, records)
	for i := range acks {
		var err error
		if acks[i], err = p.Enqueue(ctx, Record{Topic: "t", Key: fmt.Append(nil, i), Value: fmt.Append(nil, i)}); err != nil {
			t.Fatal(err)
		}
	}
	closeErr := p.Close(ctx)

	stored := map[int]Position{}
	for partition := range partitions {
		last := -1
		for offset, value := range f.values(t, partition) {
			i, _ := strconv.Atoi(value)
			if i <= last {
				t.Fatalf("partition %d holds %d after %d", partition, i, last)
			}
			stored[i], last = Position{Partition: int32(partition), Offset: int64(offset)}, i
		}
	}
	failed := 0
	for i, ack := range acks {
		pos, err := ack.Wait(ctx)
		actual, present := stored[i]
		switch {
		case err == nil && (!present || actual.Partition != pos.Partition || actual.Offset != pos.Offset):
			t.Fatalf("record %d was acknowledged at %+v, and is at %+v (%v)", i, pos, actual, present)
		case err != nil && present && !errors.Is(err, ErrOutcomeUnknown):
			t.Fatalf("record %d is stored, but failed with %v", i, err)
		case err != nil:
			failed++
		}
	}
	if failed > records*3/4 || (failed > 0) != (closeErr != nil) {
		t.Errorf("%d records failed, and Close returned %v", failed, closeErr)
	}
}

func TestAtMostOnceResendsOnlyWhatWasRefused(t *testing.T) {
	for name, tc := range map[string]struct {
		fault fault
		want  error
		log   []string
	}{
		"unknown but stored": {fault{disguise: outcomeUnknown}, ErrOutcomeUnknown, []string{"a", "b", "c", "d"}},
		"unknown and lost":   {fault{refuse: outcomeUnknown}, ErrOutcomeUnknown, []string{"a", "c", "d"}},
		"refused":            {fault{refuse: notLeader}, nil, []string{"a", "b", "c", "d"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFakeCluster(t, 1, 1)
			f.faultInRound(tc.fault, 2)
			p := f.producer(t, ProducerConfig{Guarantee: AtMostOnce})
			wantOffsets(t, enqueue(t, p, "a"), 0)
			acks := enqueueBatches(t, p, "b", "c")
			f.waitForRequests(t, 3)
			f.release()
			if _, err := acks[0].Wait(testkit.Context(t)); !errors.Is(err, tc.want) {
				t.Errorf("got %v, want %v", err, tc.want)
			}
			wantOffsets(t, enqueue(t, p, "d"), int64(len(tc.log)-1))
			f.wantLog(t, tc.log...)
		})
	}
}

func TestATransactionIsAbortedRatherThanResequenced(t *testing.T) {
	f := newFakeCluster(t, 1, 1)
	f.faults(map[int]fault{1: {hangUp: true}, 4: {forget: true}})
	ctx := testkit.Context(t)
	tp, err := f.client(t, 0).NewTransactionalProducer(ctx, TransactionConfig{ID: "x"})
	testkit.Must(t, err)
	for epoch, want := range []error{nil, ErrAborted, nil} {
		err := tp.Transact(ctx, func(tx *Txn) error {
			for i := range 2 {
				_, _ = tx.Send(ctx, Record{Topic: "t", Value: fmt.Append(nil, epoch, i)})
			}
			return nil
		})
		if !errors.Is(err, want) {
			t.Fatalf("transaction %d: got %v, want %v", epoch, err, want)
		}
	}
	f.wantLog(t, "0 0", "0 1", "1 0", "2 0", "2 1")
	if req, h := f.request(t, 5); req.TransactionalId != "x" || !h.Transactional() || h.ProducerID != 3 || h.BaseSequence != 0 {
		t.Errorf("the last transaction began with %+v", h)
	}
}

func TestABrokerThatGoesOnRefusingIsOfferedLittle(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		const refused = 60
		f := newFakeCluster(t, 1, 1)
		faults := map[int]fault{}
		for request := range refused {
			faults[request] = fault{refuse: unavailable}
		}
		f.faults(faults)
		began := time.Now()
		wantOffsets(t, enqueueBatches(t, f.producer(t, ProducerConfig{}), "a", "b", "c", "d", "e"), 0)
		f.wantLog(t, "a", "b", "c", "d", "e")
		if perSecond := refused / time.Since(began).Seconds(); perSecond > 10 {
			t.Errorf("it was offered %.0f batches a second", perSecond)
		}
	})
}
