package partition

import (
	"errors"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// send appends one record.
func (r *replica) send(id int64, sequence int32, nowMs, retryAgeMs int64) (*statepb.PartitionResult, errcode.Code) {
	return r.commit(appendCommand(nowMs, nowMs, retryAgeMs), encode(batch.Options{Producer: batch.Producer{ID: id, Sequence: sequence}}, 1, nowMs))
}

func TestARetryIsRecognisedAfterRetentionRemovedItsRecord(t *testing.T) {
	r := newReplica(t, nil)
	r.send(8, 0, epochMs, 0)
	r.send(7, 0, epochMs+1, 0)
	r.trim(2)
	r.dropSegments()
	r.restart()
	if r.segments[0] != r.next() {
		t.Fatalf("the log still holds the entries from %d", r.segments[0])
	}
	if got, _ := r.send(7, 0, epochMs+60_000, 59_999); !got.GetDuplicate() || got.GetOffset() != 1 || got.GetAppendTimeMs() != epochMs+1 {
		t.Errorf("the retry got %v, want the original offset 1 and time", got)
	}
	if got, code := r.send(7, 1, epochMs+60_000, 0); code != accepted || got.GetDuplicate() || got.GetOffset() != 2 {
		t.Errorf("the next send got %v (%v), want offset 2", got, code)
	}
}

func TestAMillionShortLivedProducersKeepTheStateBounded(t *testing.T) {
	const count, steady, inTransaction = 1_000_000, 1 << 40, 1 << 41
	r := newReplica(t, nil)
	r.commit(appendCommand(epochMs, 0, 0), encode(batch.Options{Producer: batch.Producer{ID: inTransaction}, Transactional: true}, 1, 0))
	entry := commandEntry(t, r.next(), appendCommand(epochMs, 0, 0), encode(batch.Options{}, 1, 0))
	for id := range int64(count) {
		producer := batch.Producer{ID: id}
		if id%1000 == 0 {
			producer = batch.Producer{ID: steady, Sequence: int32(id / 1000)}
		}
		batch.SetProducer(entry.Body, producer)
		if _, err := r.Apply(entry); err != nil {
			t.Fatalf("%+v: %v", producer, err)
		}
		entry.Index++
	}
	if known, bytes := r.Producers(), len(r.checkpoint().State); known > crowdedProducers || len(r.producers.table.rows) != known+1 || bytes > 1<<20 {
		t.Errorf("%d producers are remembered, in a checkpoint of %d bytes", known, bytes)
	}
	if !r.Remembers(inTransaction) || r.Offsets() != (Offsets{HighWatermark: count + 1}) {
		t.Errorf("the open transaction was forgotten: the offsets are %+v", r.Offsets())
	}
}

func TestNewProducersWaitSoThatNoRecentOneIsForgotten(t *testing.T) {
	r := newReplica(t, nil)
	keeping := func(command *statepb.PartitionCommand) *statepb.PartitionCommand {
		command.KeepRecentProducers = true
		return command
	}
	send := func(id, nowMs int64, want errcode.Code) *statepb.PartitionResult {
		t.Helper()
		foreseen := errcode.CodeOf(r.CheckRoomFor(id, nowMs))
		result, code := r.commit(keeping(appendCommand(nowMs, 0, 0)), encode(batch.Options{Producer: batch.Producer{ID: id}, Transactional: id == 0}, 1, 0))
		if code != want || foreseen != want {
			t.Fatalf("producer %d got %v, and the leader foresaw %v; want %v", id, code, foreseen, want)
		}
		return result
	}
	for id := range int64(maxProducers) {
		send(id, epochMs, accepted)
	}
	r.roll()
	r.restart()
	if bytes := len(r.checkpoint().State); bytes > 40*maxProducers {
		t.Errorf("the checkpoint takes %d bytes", bytes)
	}

	const lastMs = epochMs + retryWindowMs
	send(maxProducers, lastMs, errcode.Unavailable)
	fence := &statepb.PartitionCommand{TimeMs: lastMs, Kind: &statepb.PartitionCommand_Marker{Marker: &statepb.Marker{ProducerId: maxProducers, Serial: 1}}}
	if _, code := r.commit(keeping(fence), batch.Marker(maxProducers, 0, false, lastMs)); code != errcode.Unavailable {
		t.Errorf("a new producer's marker got %v", code)
	}
	if got := send(1, lastMs, accepted); !got.GetDuplicate() || got.GetOffset() != 1 {
		t.Errorf("a retry got {%v}, want the original offset 1", got)
	}

	if got := send(maxProducers, lastMs+1, accepted); got.GetOffset() != maxProducers {
		t.Errorf("the producer that waited got {%v}", got)
	}
	if _, open := r.OpenTransaction(0); !open || r.Producers() != crowdedProducers {
		t.Errorf("%d producers are remembered once the crowd is old, and the transaction is open: %v", r.Producers(), open)
	}
}

func TestAForgottenProducersRetryIsRefusedNotDoubled(t *testing.T) {
	for name, tc := range map[string]struct{ others, laterMs int64 }{
		"by age":      {1, producerWindowMs + 1},
		"by crowding": {crowdedProducers, 60_000},
	} {
		t.Run(name, func(t *testing.T) {
			r, nowMs := newReplica(t, nil), epochMs+tc.laterMs
			r.send(0, 0, epochMs, 0)
			r.send(0, 1, epochMs, 0)
			for id := range tc.others {
				r.send(id+1, 0, nowMs, 0)
			}
			r.roll()
			r.restart()
			end := r.Offsets().HighWatermark
			for sequence := range int32(2) {
				if _, code := r.send(0, sequence, nowMs, tc.laterMs); code != errcode.UnknownProducer || r.Offsets().HighWatermark != end {
					t.Errorf("the retry of sequence %d got %v, and the end went from %d to %d", sequence, code, end, r.Offsets().HighWatermark)
				}
			}
			// This one was first sent long after anyone who is forgotten was active.
			if got, code := r.send(1<<40, 0, nowMs, 1000); code != accepted || got.GetOffset() != end {
				t.Errorf("a new producer's retry got %v (%v), want offset %d", got, code, end)
			}
		})
	}
}

func TestAgeAloneForgetsNoneOfTheLastProducers(t *testing.T) {
	for others, want := range map[int64]errcode.Code{lastingProducers - 1: errcode.OutOfOrderSequence, lastingProducers: accepted} {
		r := newReplica(t, nil)
		send := func(id int64, sequence int32, nowMs int64) errcode.Code {
			command := appendCommand(nowMs, nowMs, 0)
			command.KeepRecentProducers, command.GetAppend().KeepsEpoch = true, true
			_, code := r.commit(command, encode(batch.Options{Producer: batch.Producer{ID: id, Sequence: sequence}}, 1, nowMs))
			return code
		}
		send(0, 0, epochMs)
		const laterMs = epochMs + 2*producerWindowMs
		for id := range others {
			send(id+1, 0, laterMs)
		}
		if got := send(0, 2, laterMs); got != want {
			t.Errorf("after %d other producers, a batch that overtook another got %v, want %v", others, got, want)
		}
	}
}

func TestARecordStampedYearsAheadDoesNotHoldUpRetention(t *testing.T) {
	const futureMs = epochMs + 10*365*86_400_000
	r := newReplica(t, nil)
	r.commit(appendCommand(epochMs, futureMs, 0), encode(batch.Options{Producer: batch.NoProducer}, 1, futureMs))
	r.roll()
	if got, _ := r.send(1, 0, epochMs+5000, 0); got.GetAppendTimeMs() != epochMs+5000 {
		t.Errorf("append time was dragged to %d", got.GetAppendTimeMs())
	}
	if before, err := r.Expired(ctx, r, Policy{MaxAgeMs: 1000, MaxBytes: -1}, epochMs+5000); err != nil || before != 1 {
		t.Errorf("expires before %d (%v), want 1", before, err)
	}
}

func TestCheckingRetentionAgainReadsNothing(t *testing.T) {
	r := newReplica(t, nil)
	r.send(1, 0, epochMs, 0)
	r.roll()
	for range 2 {
		r.reads = 0
		_, err := r.Expired(ctx, r, Policy{MaxAgeMs: 1000, MaxBytes: 1 << 20}, epochMs)
		testkit.Must(t, err)
	}
	if r.reads != 0 {
		t.Errorf("the second check made %d reads", r.reads)
	}
}

func TestWhatALaterVersionWroteStopsTheReplica(t *testing.T) {
	p := New(NewCache(0))
	_, command := p.Apply(segment.Entry{Index: 1, Head: []byte{15<<3 | 2, 0}, Body: encode(batch.Options{}, 1, 0)})
	later := []byte{1 << 3, max(tieredStateVersion, indexVersion) + 1}
	for name, err := range map[string]error{"command": command, "state": p.Restore(later, nil), "index": p.Restore(nil, later)} {
		if !errors.Is(err, statemachine.ErrUnreadable) {
			t.Errorf("an unknown %s gave %v", name, err)
		}
	}
}
