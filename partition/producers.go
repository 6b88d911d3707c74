package partition

import (
	"math"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// These decide which entries count, so changing one needs a new feature level.
const (
	// A retry is recognised among a producer's last recentBatches batches.
	recentBatches = 5
	// A producer is forgotten after producerWindowMs without a batch. Once crowdedProducers more recent
	// ones have come, it is forgotten after retryWindowMs, which outlasts clients' delivery timeouts.
	producerWindowMs = int64(7 * 24 * time.Hour / time.Millisecond)
	retryWindowMs    = int64(15 * time.Minute / time.Millisecond)
	crowdedProducers = 10_000
	// While maxProducers are all within retryWindowMs, new ones wait.
	maxProducers = 100_000
	// retrySlackMs allows for delay in transit, and for two leaders' clocks.
	retrySlackMs = 10_000
)

var errTooManyProducers = errcode.New(errcode.Unavailable,
	"%d producers have written to the partition in the last %d minutes, so a new one must wait: keep producers open and reuse them",
	maxProducers, retryWindowMs/time.Minute.Milliseconds())

type recentBatch struct {
	sequence, count int32
	offset          int64
	appendTimeMs    int64
}

type producer struct {
	id           int64
	epoch        int32
	activeMs     int64
	recent       []recentBatch // oldest first, all of the current epoch
	markerSerial uint64
	// older and newer link the producers in order of activity.
	older, newer *producer
}

type openTransaction struct {
	Transaction
	firstOffset int64
	// The partition's watermark where the open transaction began, and what its commit would raise that to.
	openWatermarkMs, commitWatermarkMs int64
}

// producers is the producer state of KIP-98: sequences, which make writes idempotent, and the fences and open
// transactions that "Transaction fencing" in internal/coordinator/coordstate/transactions.go explains.
type producers struct {
	byID map[int64]*producer
	// ring is no producer, and closes their links: its newer is the least recently active, and its older the most.
	ring producer
	// open has the open transactions, by producer id.
	open map[int64]*openTransaction
	// No producer that was active after this time has been forgotten.
	forgottenThroughMs int64
}

func nextSequence(sequence, count int32) int32 {
	return int32((int64(sequence) + int64(count)) % (math.MaxInt32 + 1))
}

// admit decides on a batch that would start at a mark, and remembers it if it is new.
func (ps *producers) admit(h batch.Header, command *statepb.AppendBatch, at Mark, nowMs int64, keepRecent bool) (*statepb.PartitionResult, error) {
	result := &statepb.PartitionResult{Offset: at.offset, AppendTimeMs: nowMs}
	if h.ProducerID < 0 {
		return result, nil
	}
	p := ps.byID[h.ProducerID]
	if p == nil {
		// The first batch of a forgotten producer looks like the first batch of a new one.
		mayBeStored := command.GetRetryAgeMs() > 0 && ps.forgottenThroughMs > 0 &&
			nowMs-command.GetRetryAgeMs()-retrySlackMs <= ps.forgottenThroughMs
		if h.BaseSequence != 0 && command.GetFollows() {
			return nil, errcode.New(errcode.OutOfOrderSequence, "producer %d sent sequence %d before an earlier one was stored", h.ProducerID, h.BaseSequence)
		}
		if (h.BaseSequence != 0 && !command.GetKeepsEpoch()) || mayBeStored {
			return nil, errcode.New(errcode.UnknownProducer,
				"the partition has no record of producer %d, so it cannot accept sequence %d", h.ProducerID, h.BaseSequence)
		}
		if keepRecent && !ps.hasRoomFor(h.ProducerID, nowMs) {
			return nil, errTooManyProducers
		}
	} else if original, err := ps.check(p, h); original != nil || err != nil {
		return original, err
	} else if command.GetKeepsEpoch() && h.Transactional() && p.markerSerial > command.GetAfterSerial() {
		// No marker would ever follow this batch, and its epoch is still good.
		return nil, errcode.New(errcode.TransactionEnded, "the transaction of producer %d ended before the batch arrived", p.id)
	}

	p = ps.touch(h.ProducerID, int32(h.ProducerEpoch), nowMs)
	if len(p.recent) == recentBatches {
		p.recent = append(p.recent[:0], p.recent[1:]...)
	}
	p.recent = append(p.recent, recentBatch{h.BaseSequence, h.Count, at.offset, nowMs})
	if h.Transactional() {
		t := ps.open[p.id]
		if t == nil {
			t = &openTransaction{Transaction{p.epoch, command.GetAfterSerial()}, at.offset, at.watermarkMs, watermark.None}
			ps.open[p.id] = t
		}
		t.commitWatermarkMs = max(t.commitWatermarkMs, withinTolerance(command))
	}
	ps.forget(nowMs, keepRecent)
	return result, nil
}

// check returns the original position of a retry, or why a batch is refused.
func (ps *producers) check(p *producer, h batch.Header) (*statepb.PartitionResult, error) {
	epoch := int32(h.ProducerEpoch)
	if epoch < p.epoch {
		return nil, errcode.New(errcode.ProducerFenced, "producer %d has epoch %d, which fences epoch %d", p.id, p.epoch, epoch)
	}
	if ps.open[p.id] != nil && (epoch != p.epoch || !h.Transactional()) {
		return nil, errcode.New(errcode.Invalid, "producer %d has a transaction open in epoch %d", p.id, p.epoch)
	}
	var expected int32
	if epoch == p.epoch {
		for _, b := range p.recent {
			if b.sequence == h.BaseSequence && b.count == h.Count {
				return &statepb.PartitionResult{Offset: b.offset, AppendTimeMs: b.appendTimeMs, Duplicate: true}, nil
			}
			expected = nextSequence(b.sequence, b.count)
		}
	}
	if h.BaseSequence != expected {
		return nil, errcode.New(errcode.OutOfOrderSequence,
			"producer %d sent sequence %d in epoch %d, but the next is %d", p.id, h.BaseSequence, epoch, expected)
	}
	return nil, nil
}

// touch makes a producer the most recently active, in at least the given epoch.
func (ps *producers) touch(id int64, epoch int32, nowMs int64) *producer {
	p := ps.byID[id]
	if p == nil {
		p = &producer{id: id}
		ps.byID[id] = p
	} else {
		p.unlink()
	}
	p.older, p.newer = ps.ring.older, &ps.ring
	p.older.newer, p.newer.older = p, p
	p.activeMs = nowMs
	if epoch > p.epoch {
		p.epoch, p.recent = epoch, nil
	}
	return p
}

func (p *producer) unlink() {
	p.older.newer, p.newer.older = p.newer, p.older
}

// hasRoomFor reports whether a producer is known, fits, or can take the place of one that may be forgotten.
func (ps *producers) hasRoomFor(id, nowMs int64) bool {
	if len(ps.byID) < maxProducers || ps.byID[id] != nil {
		return true
	}
	for p := ps.ring.newer; p != &ps.ring && nowMs-p.activeMs > retryWindowMs; p = p.newer {
		if ps.open[p.id] == nil {
			return true
		}
	}
	return false
}

// CheckRoomFor returns the refusal that a new producer's batch would get, so that a leader can spare the log its retries.
func (p *Partition) CheckRoomFor(producerID, nowMs int64) error {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if producerID >= 0 && !p.producers.hasRoomFor(producerID, max(nowMs, p.active.end.appendTimeMs)) {
		return errTooManyProducers
	}
	return nil
}

// forget drops the producers outside the window, except those in a transaction. An entry
// without keepRecent is from before metadata.LevelRecentProducers, when a crowd displaced any.
func (ps *producers) forget(nowMs int64, keepRecent bool) {
	for p := ps.ring.newer; p != ps.ring.older; p = p.newer {
		idleMs := nowMs - p.activeMs
		displaced := len(ps.byID) > crowdedProducers && (idleMs > retryWindowMs || !keepRecent)
		if !displaced && idleMs <= producerWindowMs {
			return
		}
		if ps.open[p.id] == nil {
			ps.drop(p.id)
			ps.forgottenThroughMs = max(ps.forgottenThroughMs, p.activeMs, 1)
		}
	}
}

// drop leaves the producer's own links, so that a walk can go on from it.
func (ps *producers) drop(id int64) {
	ps.byID[id].unlink()
	delete(ps.byID, id)
	delete(ps.open, id)
}

// endTransaction applies a marker. It fences the transaction, by epoch or by
// serial, even where nothing was written, since a write may still be on its way.
// Such a fence takes a producer's room. The coordinator repeats a marker that is refused.
func (ps *producers) endTransaction(marker *statepb.Marker, nowMs int64, keepRecent bool) (ended *openTransaction, _ error) {
	id := marker.GetProducerId()
	if p := ps.byID[id]; p != nil && marker.GetSerial() <= p.markerSerial {
		return nil, nil
	}
	if keepRecent && !ps.hasRoomFor(id, nowMs) {
		return nil, errTooManyProducers
	}
	ended = ps.open[id]
	delete(ps.open, id)
	ps.touch(id, marker.GetNextEpoch(), nowMs).markerSerial = marker.GetSerial()
	ps.forget(nowMs, keepRecent)
	return ended, nil
}

func (ps *producers) lastStableOffset(highWatermark int64) int64 {
	stable := highWatermark
	for _, t := range ps.open {
		stable = min(stable, t.firstOffset)
	}
	return stable
}

func (ps *producers) toProto() []*statepb.ProducerState {
	states := make([]*statepb.ProducerState, 0, len(ps.byID))
	for p := ps.ring.newer; p != &ps.ring; p = p.newer {
		state := &statepb.ProducerState{Id: p.id, Epoch: p.epoch, ActiveMs: p.activeMs, MarkerSerial: p.markerSerial}
		if t := ps.open[p.id]; t != nil {
			state.OpenOffset, state.AfterSerial = &t.firstOffset, t.AfterSerial
			state.OpenWatermarkMs, state.CommitWatermarkMs = t.openWatermarkMs, t.commitWatermarkMs
		}
		for _, b := range p.recent {
			state.Recent = append(state.Recent,
				&statepb.RecentBatch{Sequence: b.sequence, Count: b.count, Offset: b.offset, AppendTimeMs: b.appendTimeMs})
		}
		states = append(states, state)
	}
	return states
}

func (ps *producers) load(states []*statepb.ProducerState, forgottenThroughMs int64) {
	*ps = producers{byID: make(map[int64]*producer, len(states)), open: map[int64]*openTransaction{}, forgottenThroughMs: forgottenThroughMs}
	ps.ring.older, ps.ring.newer = &ps.ring, &ps.ring
	for _, state := range states {
		p := ps.touch(state.GetId(), state.GetEpoch(), state.GetActiveMs())
		p.markerSerial = state.GetMarkerSerial()
		if state.OpenOffset != nil {
			ps.open[p.id] = &openTransaction{Transaction{p.epoch, state.GetAfterSerial()}, state.GetOpenOffset(), state.GetOpenWatermarkMs(), state.GetCommitWatermarkMs()}
		}
		for _, b := range state.GetRecent() {
			p.recent = append(p.recent, recentBatch{b.GetSequence(), b.GetCount(), b.GetOffset(), b.GetAppendTimeMs()})
		}
	}
}
