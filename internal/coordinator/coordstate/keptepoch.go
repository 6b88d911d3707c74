package coordstate

import (
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// This file is for Kafka's producers, which keep their epoch unless they ask for the next. See "Transaction fencing" in transactions.go.

// ErrStillEnding refuses such a holder's next transaction while the last lacks markers.
var ErrStillEnding = errcode.New(errcode.Unavailable, "the previous transaction is still ending: one of its partitions may have no leader")

func errNotOpen(ref *statepb.TransactionRef) error {
	return errcode.New(errcode.TransactionEnded, "%q has no such open transaction", ref.GetId())
}

// initKeptEpoch gives an id that is already known its next epoch.
func initKeptEpoch(at step, t *statepb.TransactionState, held *statepb.TransactionRef) error {
	switch {
	case held != nil && same(t.GetSuperseded(), held):
		return nil // a retry, or the producer has noticed a timeout
	case held != nil && (!t.GetKeepsEpoch() || !same(t.GetCurrent(), held)):
		return errFenced(held)
	case isOpen(t):
		decideAndBump(at, t, false, "another producer took its transactional id")
	default:
		bumpEpoch(at, t)
	}
	t.Superseded = held
	return nil
}

// keptEpoch returns the state of an id if ref is the epoch that its holder keeps.
func (ts transactions) keptEpoch(ref *statepb.TransactionRef) (*statepb.TransactionState, error) {
	t := ts.byID[ref.GetId()]
	switch {
	case t == nil || (t.GetCurrent().GetProducerId() != ref.GetProducerId() && !same(t.GetSuperseded(), ref)):
		return nil, errcode.New(errcode.UnknownTransaction, "transactional id %q does not belong to producer %d, or has expired", ref.GetId(), ref.GetProducerId())
	case !t.GetKeepsEpoch() || !same(t.GetCurrent(), ref):
		return nil, errFenced(ref)
	}
	return t, nil
}

// endKeptEpoch ends such a holder's transaction, at its own request or someone else's.
func (ts transactions) endKeptEpoch(at step, c *statepb.EndTransaction) ([]*statepb.TransactionState, error) {
	ref := c.GetTransaction()
	t, err := ts.keptEpoch(ref)
	imposed := c.GetAbortReason() != ""
	switch last := t.GetLast(); {
	case err != nil:
		return nil, err
	case imposed && (!isOpen(t) || (c.AfterSerial != nil && c.GetAfterSerial() != last.GetSerial())):
		return nil, errcode.New(errcode.UnknownTransaction, "%q has no open transaction", ref.GetId())
	case !isOpen(t):
		if !same(last.GetTransaction(), ref) || last.GetCommitted() != c.GetCommit() {
			return nil, errNotOpen(ref)
		}
	case imposed:
		// The producer does not know, so it must be fenced, or it would commit the rest as if it were the whole.
		decideAndBump(at, t, false, c.GetAbortReason())
		t.Superseded = ref
	case c.GetCommit() && Overdue(t, at.timeMs):
		decideAndBump(at, t, false, TimeoutReason(t))
		t.Superseded = ref
	default:
		decide(at, t, c.GetCommit(), "")
		t.Last.KeepsEpoch, t.ActiveMs = true, at.timeMs
	}
	return ts.result(t), nil
}

// endAndBump ends such a holder's transaction, and its epoch too (KIP-890).
func (ts transactions) endAndBump(at step, c *statepb.EndTransaction) ([]*statepb.TransactionState, error) {
	ref := c.GetTransaction()
	if t := ts.byID[ref.GetId()]; !isOpen(t) && endedWithItsEpoch(t) && same(t.GetSuperseded(), ref) {
		// A retry, or the producer has noticed a timeout. Nobody else has taken the id, so the next epoch is its own.
		return ts.result(t), nil
	}
	t, err := ts.keptEpoch(ref)
	switch {
	case err != nil:
		return nil, err
	case isEnding(t):
		return nil, ErrStillEnding
	case !isOpen(t) && c.GetCommit():
		return nil, errNotOpen(ref)
	case !isOpen(t):
		// A write may be on its way. Without the bump it would open the next transaction.
		t.StartedMs = at.timeMs
		decideAndBump(at, t, false, "")
	case c.GetCommit() && Overdue(t, at.timeMs):
		decideAndBump(at, t, false, TimeoutReason(t))
	default:
		decideAndBump(at, t, c.GetCommit(), "")
	}
	t.Superseded = ref
	return ts.result(t), nil
}

// endedWithItsEpoch reports whether such a holder got its present epoch from the last decision.
func endedWithItsEpoch(t *statepb.TransactionState) bool {
	last := t.GetLast()
	return last != nil && !last.GetKeepsEpoch() && same(t.GetSuperseded(), last.GetTransaction())
}

// Verify returns the serial that such a holder's open transaction follows, if the
// participant is in it. Any marker with a later serial is that transaction's, or later still.
func (m *Machine) Verify(v *statepb.VerifyParticipant) (afterSerial uint64, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	t, err := m.transactions.keptEpoch(v.GetTransaction())
	if err != nil {
		return 0, err
	}
	if !participates(t, v.GetParticipant()) {
		return 0, errNotOpen(v.GetTransaction())
	}
	return t.GetLast().GetSerial(), nil
}

// Ending returns the decision of a transactional id that still lacks markers, or nil.
func (m *Machine) Ending(id string) *statepb.Decision {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if t := m.transactions.busy[id]; isEnding(t) {
		return proto.CloneOf(t.GetLast())
	}
	return nil
}

// NextEpoch returns the first epoch that a decision's markers do not fence.
func NextEpoch(d *statepb.Decision) int32 {
	if d.GetKeepsEpoch() {
		return d.GetTransaction().GetEpoch()
	}
	return d.GetTransaction().GetEpoch() + 1
}
