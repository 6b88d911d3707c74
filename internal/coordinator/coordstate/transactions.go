package coordstate

import (
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/invariants"
)

// Transaction fencing
//
// A transaction (KIP-98) spans several logs. This one holds its participants and the decision, and
// the leader then writes a marker to each participant: a partition, or a coordinator with staged
// offsets. A batch, a commit of offsets or a marker can arrive at any later time, and twice.
//
// The obvious way is for a marker to end whatever its producer has open. It fails twice. A batch that
// arrives after its marker would open a transaction that no marker ends, and hold the last stable offset
// for ever, or be committed with the next one. And a repeated marker would end the next transaction.
//
// So each marker leaves a fence, even where nothing was written. It has two parts:
//
//   - The serial is the log index of the decision, so it rises with each transaction of a producer.
//     A participant ignores a marker unless its serial is later than the last that it has seen.
//   - The next epoch is the least that may still write. Every decision bumps the epoch, as in KIP-890's
//     second protocol, so a late write bears a fenced one. So does a new holder of the transactional id.
//
// A Kafka producer has keeps_epoch. In the first protocol it uses one epoch for many transactions, which
// therefore cannot tell them apart. Before its first write to a participant, that participant's leader
// asks Verify for the serial of the decision before the open transaction, and the write carries it. A
// marker with a later serial is this transaction's, or later still, and refuses the write. Such a producer's
// epoch is bumped only to fence it: for a new holder, a timeout, or an abort that it did not ask for.
//
// In the second protocol its EndTxn asks for the bump. Only that request tells the protocols apart, and a producer may
// change between transactions. So the writes of both carry the serial, and the coordinator stores no protocol.
//
// The invariants, of which checkTransaction and partition's checkInvariants check those on state:
//
//  1. A participant is in this log before it takes a write, so whoever has a write gets a marker.
//  2. A decision never changes, and no transaction of the id opens until all its markers are written.
//  3. No request can name both a decided transaction and a later one: the epoch or the serial differs.
//  4. A participant's fence never goes back, and it has at most one open transaction for a producer.

func checkTransaction(t *statepb.TransactionState) {
	current, last := t.GetCurrent(), t.GetLast()
	reused := last != nil && last.GetTransaction().GetProducerId() == current.GetProducerId() && current.GetEpoch() < NextEpoch(last)
	if reused || (isOpen(t) && isEnding(t)) || current.GetEpoch() >= lastEpoch || last.GetAfterSerial() > last.GetSerial() {
		invariants.Violated("transactional id %q is {%v}", current.GetId(), t)
	}
}

const (
	// An idle transactional id is forgotten after this long, and its producer is then fenced. Beyond crowdedTransactionalIDs,
	// the one idle for longest goes once it is past retryWindowMs. While maxTransactionalIDs are all more recent, new ones wait.
	transactionalIDLifeMs   = int64(7 * 24 * time.Hour / time.Millisecond)
	crowdedTransactionalIDs = 20_000
	maxTransactionalIDs     = 100_000
	// The last epoch is never used, so that a marker can fence the one before it.
	lastEpoch = math.MaxInt16
	// An id remembers this many earlier holders, whose late requests must not take it back. Machine.init keeps more.
	maxReplacedHolders = 8
)

type transactions struct {
	byID map[string]*statepb.TransactionState
	// busy has the ids with a transaction that is open or still lacks markers.
	busy map[string]*statepb.TransactionState
	// idle has the others.
	idle *idleIDs
}

func loadTransactions(states []*statepb.TransactionState) transactions {
	ts := transactions{byID: map[string]*statepb.TransactionState{}, busy: map[string]*statepb.TransactionState{}, idle: &idleIDs{places: map[string]int{}}}
	for _, state := range states {
		ts.store(state)
	}
	return ts
}

func (ts transactions) store(t *statepb.TransactionState) {
	id := t.GetCurrent().GetId()
	ts.byID[id], ts.busy[id] = t, t
	ts.idle.remove(id)
	if !isOpen(t) && !isEnding(t) {
		delete(ts.busy, id)
		ts.idle.add(id, t.GetActiveMs())
	}
	if invariants.Enabled {
		checkTransaction(t)
	}
}

func isOpen(t *statepb.TransactionState) bool { return len(t.GetParticipants()) > 0 }

func isEnding(t *statepb.TransactionState) bool { return len(t.GetLast().GetUnmarked()) > 0 }

// Overdue reports whether a transaction is open past its timeout.
func Overdue(t *statepb.TransactionState, nowMs int64) bool {
	return isOpen(t) && nowMs-t.GetStartedMs() > t.GetTimeoutMs()
}

// TimeoutReason is the abort reason of a transaction that is overdue.
func TimeoutReason(t *statepb.TransactionState) string {
	return fmt.Sprintf("it ran past its timeout of %v", time.Duration(t.GetTimeoutMs())*time.Millisecond)
}

func same(a, b *statepb.TransactionRef) bool {
	return a != nil && a.GetProducerId() == b.GetProducerId() && a.GetEpoch() == b.GetEpoch()
}

func errEnded(ref *statepb.TransactionRef) error {
	return errcode.New(errcode.TransactionEnded, "the transaction of %q in epoch %d has ended", ref.GetId(), ref.GetEpoch())
}

func errFenced(ref *statepb.TransactionRef) error {
	return errcode.New(errcode.ProducerFenced, "transactional id %q has another holder, or has expired: epoch %d is fenced", ref.GetId(), ref.GetEpoch())
}

func errHolderReplaced(id string) error {
	return errcode.New(errcode.ProducerFenced, "another producer has taken transactional id %q from this holder", id)
}

// bumpEpoch moves an id on to a transaction that no earlier request can name.
func bumpEpoch(at step, t *statepb.TransactionState) {
	next := &statepb.TransactionRef{Id: t.GetCurrent().GetId(), ProducerId: t.GetCurrent().GetProducerId(), Epoch: t.GetCurrent().GetEpoch() + 1}
	if next.GetEpoch() >= lastEpoch {
		next.ProducerId, next.Epoch = at.spareID, 0
	}
	t.Current, t.Superseded, t.ActiveMs = next, nil, at.timeMs
}

// decideAndBump ends the current transaction, and its epoch.
func decideAndBump(at step, t *statepb.TransactionState, commit bool, abortReason string) {
	decide(at, t, commit, abortReason)
	bumpEpoch(at, t)
}

// decide ends the current transaction. From this entry on, the outcome is fixed.
func decide(at step, t *statepb.TransactionState, commit bool, abortReason string) {
	var afterSerial uint64
	if t.GetKeepsEpoch() {
		afterSerial = t.GetLast().GetSerial()
	}
	t.Last = &statepb.Decision{
		Transaction: t.GetCurrent(), Committed: commit, AbortReason: abortReason, Holder: t.GetHolder(),
		Serial: at.index, StartedMs: t.GetStartedMs(), Unmarked: t.GetParticipants(), AfterSerial: afterSerial,
	}
	if commit {
		t.Last.CommitTimeMs = at.commitMs
	}
	t.Participants, t.StartedMs = nil, 0
}

func (ts transactions) result(t *statepb.TransactionState) []*statepb.TransactionState {
	ts.store(t)
	return []*statepb.TransactionState{proto.CloneOf(t)}
}

func (ts transactions) init(at step, c *statepb.InitTransactions) ([]*statepb.TransactionState, error) {
	t := ts.byID[c.GetId()]
	switch {
	case t == nil:
		if err := ts.makeRoom(at); err != nil {
			return nil, err
		}
		t = &statepb.TransactionState{Current: &statepb.TransactionRef{Id: c.GetId(), ProducerId: at.spareID}, ActiveMs: at.timeMs}
	case c.GetKeepsEpoch():
		if err := initKeptEpoch(at, t, c.GetHeld()); err != nil {
			return nil, err
		}
	case t.GetHolder() == c.GetHolder(): // a retry
	case slices.Contains(t.GetReplacedHolders(), c.GetHolder()):
		return nil, errHolderReplaced(c.GetId())
	case isOpen(t):
		decideAndBump(at, t, false, "another producer took its transactional id")
	default:
		bumpEpoch(at, t)
	}
	if old := t.GetHolder(); old != 0 && old != c.GetHolder() {
		t.ReplacedHolders = appendBounded(t.GetReplacedHolders(), old, maxReplacedHolders)
	}
	t.Holder, t.KeepsEpoch, t.TimeoutMs = c.GetHolder(), c.GetKeepsEpoch(), c.GetTimeoutMs()
	return ts.result(t), nil
}

// makeRoom precedes a new id.
func (ts transactions) makeRoom(at step) error {
	for len(ts.byID) >= crowdedTransactionalIDs {
		if !ts.forgetOldest(at.forgetBeforeMs()) {
			break
		}
	}
	switch {
	case !at.keepRecent && len(ts.byID) >= crowdedTransactionalIDs:
		return errcode.New(errcode.Unavailable, "a coordinator has at most %d open transactions", crowdedTransactionalIDs)
	case len(ts.byID) >= maxTransactionalIDs:
		return errcode.New(errcode.Unavailable,
			"%d transactional ids of the coordinator have been used in the last 15 minutes, so a new one must wait: reuse them", maxTransactionalIDs)
	}
	return nil
}

// forgetOldest drops the id that has been idle for longest, if that was last active before a time.
func (ts transactions) forgetOldest(beforeMs int64) (found bool) {
	id, found := ts.idle.oldest(beforeMs)
	if found {
		ts.idle.remove(id)
		delete(ts.byID, id)
	}
	return found
}

// current returns the state of an id if ref is its current transaction.
func (ts transactions) current(ref *statepb.TransactionRef) (*statepb.TransactionState, error) {
	t := ts.byID[ref.GetId()]
	switch {
	case t.GetKeepsEpoch():
	case same(t.GetCurrent(), ref):
		if isEnding(t) {
			return nil, errcode.New(errcode.Unavailable, "the previous transaction of %q is still ending: one of its partitions may have no leader", ref.GetId())
		}
		return t, nil
	case same(t.GetLast().GetTransaction(), ref) && t.GetLast().GetHolder() == t.GetHolder():
		return nil, errEnded(ref)
	}
	return nil, errFenced(ref)
}

func comparePartitions(a, b *statepb.PartitionRef) int {
	return metadata.IDOf(a).Compare(metadata.IDOf(b))
}

func (ts transactions) addingTo(c *statepb.AddParticipants) (*statepb.TransactionState, error) {
	if c.GetKeepsEpoch() {
		return ts.keptEpoch(c.GetTransaction())
	}
	return ts.current(c.GetTransaction())
}

func (ts transactions) add(at step, c *statepb.AddParticipants) error {
	t, err := ts.addingTo(c)
	if err != nil {
		return err
	}
	if isEnding(t) {
		return ErrStillEnding
	}
	if !isOpen(t) {
		t.StartedMs = at.timeMs
	}
	addParticipants(t, c.GetParticipants())
	ts.store(t)
	return nil
}

// addParticipants merges from the back, since partitions often come one at a time and a sort for each would be quadratic.
func addParticipants(t *statepb.TransactionState, asked []*statepb.PartitionRef) {
	added := slices.DeleteFunc(slices.SortedFunc(slices.Values(asked), comparePartitions), func(p *statepb.PartitionRef) bool { return participates(t, p) })
	added = slices.CompactFunc(added, func(a, b *statepb.PartitionRef) bool { return metadata.IDOf(a) == metadata.IDOf(b) })
	unmoved := len(t.Participants)
	t.Participants = append(t.Participants, added...)
	for i, p := range slices.Backward(added) {
		place, _ := slices.BinarySearchFunc(t.Participants[:unmoved], p, comparePartitions)
		copy(t.Participants[place+i+1:], t.Participants[place:unmoved])
		t.Participants[place+i], unmoved = p, place
	}
}

func (ts transactions) end(at step, c *statepb.EndTransaction) ([]*statepb.TransactionState, error) {
	ref := c.GetTransaction()
	if c.GetBumpsEpoch() {
		return ts.endAndBump(at, c)
	}
	if t := ts.byID[ref.GetId()]; c.GetKeepsEpoch() || (t.GetKeepsEpoch() && same(t.GetCurrent(), ref) && c.GetAbortReason() != "") {
		return ts.endKeptEpoch(at, c)
	} else if same(t.GetLast().GetTransaction(), ref) {
		return ts.result(t), nil
	}
	t, err := ts.current(ref)
	switch {
	case err != nil:
		return nil, err
	case c.GetAbortReason() != "" && !isOpen(t):
		return nil, errcode.New(errcode.UnknownTransaction, "%q has no open transaction", ref.GetId())
	case c.GetCommit() && Overdue(t, at.timeMs):
		decideAndBump(at, t, false, TimeoutReason(t))
	default:
		decideAndBump(at, t, c.GetCommit(), c.GetAbortReason())
	}
	return ts.result(t), nil
}

func (ts transactions) complete(c *statepb.Completed) {
	if t := ts.busy[c.GetId()]; t != nil && t.GetLast().GetSerial() == c.GetSerial() {
		t.Last.Unmarked = nil
		ts.store(t)
	}
}

// Includes reports whether a transaction is open with all these participants.
// They are then certain to get its marker, even if this state is out of date.
func (m *Machine) Includes(c *statepb.AddParticipants) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	t, err := m.transactions.addingTo(c)
	return err == nil && !slices.ContainsFunc(c.GetParticipants(), func(p *statepb.PartitionRef) bool { return !participates(t, p) })
}

func participates(t *statepb.TransactionState, p *statepb.PartitionRef) bool {
	_, found := slices.BinarySearchFunc(t.GetParticipants(), p, comparePartitions)
	return found
}
