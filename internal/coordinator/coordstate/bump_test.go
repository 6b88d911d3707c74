package coordstate

import (
	"errors"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (r *rig) endAndBump(ref *statepb.TransactionRef, commit bool) (*statepb.TransactionState, error) {
	result, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_End{
		End: &statepb.EndTransaction{Transaction: ref, Commit: commit, KeepsEpoch: true, BumpsEpoch: true},
	}})
	if err != nil {
		return nil, err
	}
	return result.GetTransactions()[0], nil
}

func (r *rig) bump(ref *statepb.TransactionRef, commit bool) *statepb.TransactionRef {
	r.t.Helper()
	state, err := r.endAndBump(ref, commit)
	r.want(ok, err)
	return state.GetCurrent()
}

func (r *rig) wantStanding(state api.TransactionState, of *statepb.TransactionRef) {
	r.t.Helper()
	if got, _ := r.machine.Standing("x", nil); got.State != state || !same(got.Transaction, of) {
		r.t.Fatalf("the standing is %+v, want %v of {%v}", got, state, of)
	}
}

func TestOffsetsThatWereVerifiedBeforeTheBumpAreRefusedAfterItsMarker(t *testing.T) {
	r := newRig(t)
	old := r.kafkaProducer(nil)
	afterSerial := r.open(old)
	next := r.bump(old, false)
	r.writeMarker()
	r.open(next)
	r.want(errcode.ProducerFenced, r.commitKafka("", -1, old, afterSerial, 9))
}

func TestAnEmptyAbortWaitsForTheMarkersOfTheDecisionThatItWouldReplace(t *testing.T) {
	r := newRig(t)
	old := r.kafkaProducer(nil)
	r.wantStanding(api.TransactionState_TRANSACTION_STATE_EMPTY, old)
	r.open(old)
	r.wantStanding(api.TransactionState_TRANSACTION_STATE_OPEN, old)
	next := r.bump(old, true)
	if _, err := r.endAndBump(next, false); !errors.Is(err, ErrStillEnding) || !errors.Is(r.addKafka(next), ErrStillEnding) {
		t.Fatalf("the next transaction did not wait: %v", err)
	}
	r.wantStanding(api.TransactionState_TRANSACTION_STATE_COMMITTING, old)
	r.writeMarker()
	r.wantStanding(api.TransactionState_TRANSACTION_STATE_COMMITTED, old)
	r.bump(next, false)
	r.wantStanding(api.TransactionState_TRANSACTION_STATE_ABORTED, next)
	r.wantStanding(api.TransactionState_TRANSACTION_STATE_EMPTY, r.kafkaProducer(nil))
}

func TestACommitPastTheTimeoutAbortsAndStillBumps(t *testing.T) {
	r := newRig(t)
	slow := r.kafkaProducer(nil)
	r.open(slow)
	r.nowMs += 2 * timeout.Milliseconds()
	state, err := r.endAndBump(slow, true)
	r.want(ok, err)
	if state.GetLast().GetCommitted() || same(state.GetCurrent(), slow) || !same(r.bump(slow, false), state.GetCurrent()) {
		t.Errorf("the state is {%v}", state)
	}
}

func TestTheAbortOfAProducerThatWasReplacedIsNoRetry(t *testing.T) {
	r := newRig(t)
	zombie := r.kafkaProducer(nil)
	r.open(zombie)
	r.kafkaProducer(nil)
	_, err := r.endAndBump(zombie, false)
	r.want(errcode.ProducerFenced, err)
}

func TestTheEndOfTheLastEpochBringsANewProducerID(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	last := r.kafkaProducer(nil)
	for last.GetEpoch() < lastEpoch-1 {
		last = r.bump(last, false)
	}
	r.want(ok, r.commitKafka("", -1, last, r.open(last), 5))
	next := r.bump(last, true)
	if next.GetProducerId() == last.GetProducerId() || next.GetEpoch() != 0 || !same(r.bump(last, true), next) {
		t.Fatalf("{%v} is followed by {%v}", last, next)
	}
	r.wantStanding(api.TransactionState_TRANSACTION_STATE_COMMITTING, last)
	r.writeMarker()
	r.want(errcode.ProducerFenced, r.addKafka(last))
	r.want(ok, r.commitKafka("", -1, next, r.open(next), 6))
	if got := r.machine.Committed(testGroup, input.TopicID, input.Partition); got != 5 {
		t.Errorf("the offset is %d", got)
	}
	r.bump(next, true)
	r.writeMarker()
	if got := r.machine.Committed(testGroup, input.TopicID, input.Partition); got != 6 {
		t.Errorf("under the new id, the offset is %d", got)
	}
}
