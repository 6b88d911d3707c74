package coordstate

import (
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Standing is how far a transactional id's latest transaction has come. Its references must not be changed.
type Standing struct {
	State api.TransactionState
	// Transaction is the one that State describes, and Current what the id's holder writes with now, or will next.
	Transaction, Current *statepb.TransactionRef
	// StartedMs is 0 if the holder has not begun one.
	StartedMs, TimeoutMs int64
	// Participants are those that have no marker yet.
	Participants []*statepb.PartitionRef
}

// StandingOf reads a state. Marked has the decisions, by serial, that have all their markers though the log does not say so yet.
func StandingOf(t *statepb.TransactionState, marked map[uint64]bool) Standing {
	s := Standing{State: api.TransactionState_TRANSACTION_STATE_EMPTY, Transaction: t.GetCurrent(), Current: t.GetCurrent(), TimeoutMs: t.GetTimeoutMs()}
	last := t.GetLast()
	ended := func(committed, aborted api.TransactionState) {
		s.State, s.Transaction, s.StartedMs = aborted, last.GetTransaction(), last.GetStartedMs()
		if last.GetCommitted() {
			s.State = committed
		}
	}
	switch {
	case isOpen(t):
		s.State, s.StartedMs, s.Participants = api.TransactionState_TRANSACTION_STATE_OPEN, t.GetStartedMs(), t.GetParticipants()
	case isEnding(t) && !marked[last.GetSerial()]:
		ended(api.TransactionState_TRANSACTION_STATE_COMMITTING, api.TransactionState_TRANSACTION_STATE_ABORTING)
		s.Participants = last.GetUnmarked()
	case lastIsOfHolder(t):
		ended(api.TransactionState_TRANSACTION_STATE_COMMITTED, api.TransactionState_TRANSACTION_STATE_ABORTED)
	}
	return s
}

// lastIsOfHolder reports whether there is a decision, and nobody has taken the id or a new epoch since.
func lastIsOfHolder(t *statepb.TransactionState) bool {
	if t.GetKeepsEpoch() {
		return endedWithItsEpoch(t) || same(t.GetLast().GetTransaction(), t.GetCurrent())
	}
	return t.GetLast() != nil && t.GetLast().GetHolder() == t.GetHolder()
}

// Standing reports false for an id that is unknown or has expired.
func (m *Machine) Standing(id string, marked map[uint64]bool) (Standing, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	t := m.transactions.byID[id]
	if t == nil {
		return Standing{}, false
	}
	s := StandingOf(t, marked)
	s.Participants = slices.Clone(s.Participants)
	return s, true
}

// Standings returns that of every id, in no order and without participants.
func (m *Machine) Standings(marked map[uint64]bool) []Standing {
	m.mu.RLock()
	defer m.mu.RUnlock()
	all := make([]Standing, 0, len(m.transactions.byID))
	for _, t := range m.transactions.byID {
		s := StandingOf(t, marked)
		s.Participants = nil
		all = append(all, s)
	}
	return all
}
