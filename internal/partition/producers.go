package partition

import (
	"container/list"
	"math"
	"time"

	"github.com/millpond-log/millpond/internal/batch"
	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/watermark"
)

// These decide which entries count, so changing one needs a new feature level.
const (
	// A retry is recognised among a producer's last recentBatches batches.
	recentBatches = 5
	// A producer is forgotten after this long without a batch, or when maxProducers more recent ones have come.
	producerWindowMs = int64(7 * 24 * time.Hour / time.Millisecond)
	maxProducers     = 10_000
	// retrySlackMs allows for delay in transit, and for two leaders' clocks.
	retrySlackMs = 10_000
)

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
	// afterSerial tells the open transaction from others of the same epoch.
	afterSerial uint64
	// The partition's watermark where the open transaction began, and what its commit would raise that to.
	openWatermarkMs, commitWatermarkMs int64
	element                            *list.Element
}

func (p *producer) transaction() Transaction { return Transaction{p.epoch, p.afterSerial} }

// producers is what a partition remembers of those that write to it.
type producers struct {
	byID map[int64]*producer
	// byActivity holds *producer, least recently active first.
	byActivity list.List
	// open has the first offset of each open transaction, by producer id.
	open map[int64]int64
	// No producer that was active after this time has been forgotten.
	forgottenThroughMs int64
}

func nextSequence(sequence, count int32) int32 {
	return int32((int64(sequence) + int64(count)) % (math.MaxInt32 + 1))
}

// admit decides on a batch that would start at a mark, and remembers it if it is new.
func (ps *producers) admit(h batch.Header, command *statepb.AppendBatch, at Mark, nowMs int64) (*statepb.PartitionResult, error) {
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
			return nil, fault.New(fault.OutOfOrderSequence, "producer %d sent sequence %d before an earlier one was stored", h.ProducerID, h.BaseSequence)
		}
		if (h.BaseSequence != 0 && !command.GetKafka()) || mayBeStored {
			return nil, fault.New(fault.UnknownProducer,
				"the partition has no record of producer %d, so it cannot accept sequence %d", h.ProducerID, h.BaseSequence)
		}
	} else if original, err := ps.check(p, h); original != nil || err != nil {
		return original, err
	} else if command.GetKafka() && h.Transactional() && p.markerSerial > command.GetAfterSerial() {
		// No marker would ever follow this batch, and its epoch is still good.
		return nil, fault.New(fault.TransactionEnded, "the transaction of producer %d ended before the batch arrived", p.id)
	}

	p = ps.touch(h.ProducerID, int32(h.ProducerEpoch), nowMs)
	if len(p.recent) == recentBatches {
		p.recent = append(p.recent[:0], p.recent[1:]...)
	}
	p.recent = append(p.recent, recentBatch{h.BaseSequence, h.Count, at.offset, nowMs})
	if h.Transactional() {
		if _, open := ps.open[p.id]; !open {
			ps.open[p.id], p.afterSerial = at.offset, command.GetAfterSerial()
			p.openWatermarkMs, p.commitWatermarkMs = at.watermarkMs, watermark.None
		}
		p.commitWatermarkMs = max(p.commitWatermarkMs, withinTolerance(command))
	}
	ps.forget(nowMs)
	return result, nil
}

// check returns the original position of a retry, or why a batch is refused.
func (ps *producers) check(p *producer, h batch.Header) (*statepb.PartitionResult, error) {
	epoch := int32(h.ProducerEpoch)
	if epoch < p.epoch {
		return nil, fault.New(fault.ProducerFenced, "producer %d has epoch %d, which fences epoch %d", p.id, p.epoch, epoch)
	}
	if _, open := ps.open[p.id]; open && (epoch != p.epoch || !h.Transactional()) {
		return nil, fault.New(fault.Invalid, "producer %d has a transaction open in epoch %d", p.id, p.epoch)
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
		return nil, fault.New(fault.OutOfOrderSequence,
			"producer %d sent sequence %d in epoch %d, but the next is %d", p.id, h.BaseSequence, epoch, expected)
	}
	return nil, nil
}

// touch makes a producer the most recently active, in at least the given epoch.
func (ps *producers) touch(id int64, epoch int32, nowMs int64) *producer {
	p := ps.byID[id]
	if p == nil {
		p = &producer{id: id}
		p.element = ps.byActivity.PushBack(p)
		ps.byID[id] = p
	}
	ps.byActivity.MoveToBack(p.element)
	if p.activeMs = nowMs; epoch > p.epoch {
		p.epoch, p.recent = epoch, nil
	}
	return p
}

// forget drops the producers outside the window, except those in a transaction.
func (ps *producers) forget(nowMs int64) {
	for element := ps.byActivity.Front(); element != ps.byActivity.Back(); {
		p := element.Value.(*producer)
		if len(ps.byID) <= maxProducers && nowMs-p.activeMs <= producerWindowMs {
			return
		}
		element = element.Next()
		if _, open := ps.open[p.id]; !open {
			ps.drop(p.id)
			ps.forgottenThroughMs = max(ps.forgottenThroughMs, p.activeMs, 1)
		}
	}
}

func (ps *producers) drop(id int64) {
	ps.byActivity.Remove(ps.byID[id].element)
	delete(ps.byID, id)
	delete(ps.open, id)
}

// endTransaction applies a marker. It fences the transaction, by epoch or by
// serial, even where nothing was written, since a write may still be on its way.
func (ps *producers) endTransaction(marker *statepb.Marker, nowMs int64) (firstOffset int64, wasOpen bool) {
	id := marker.GetProducerId()
	if p := ps.byID[id]; p != nil && marker.GetSerial() <= p.markerSerial {
		return 0, false
	}
	firstOffset, wasOpen = ps.open[id]
	delete(ps.open, id)
	ps.touch(id, marker.GetNextEpoch(), nowMs).markerSerial = marker.GetSerial()
	ps.forget(nowMs)
	return firstOffset, wasOpen
}

func (ps *producers) firstOpen(end int64) int64 {
	for _, offset := range ps.open {
		end = min(end, offset)
	}
	return end
}

func (ps *producers) toProto() []*statepb.ProducerState {
	states := make([]*statepb.ProducerState, 0, len(ps.byID))
	for element := ps.byActivity.Front(); element != nil; element = element.Next() {
		p := element.Value.(*producer)
		state := &statepb.ProducerState{Id: p.id, Epoch: p.epoch, ActiveMs: p.activeMs, MarkerSerial: p.markerSerial}
		if offset, open := ps.open[p.id]; open {
			state.OpenOffset, state.AfterSerial = &offset, p.afterSerial
			state.OpenWatermarkMs, state.CommitWatermarkMs = p.openWatermarkMs, p.commitWatermarkMs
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
	ps.byID, ps.open, ps.forgottenThroughMs = make(map[int64]*producer, len(states)), map[int64]int64{}, forgottenThroughMs
	ps.byActivity.Init()
	for _, state := range states {
		p := ps.touch(state.GetId(), state.GetEpoch(), state.GetActiveMs())
		p.markerSerial = state.GetMarkerSerial()
		if state.OpenOffset != nil {
			ps.open[p.id], p.afterSerial = state.GetOpenOffset(), state.GetAfterSerial()
			p.openWatermarkMs, p.commitWatermarkMs = state.GetOpenWatermarkMs(), state.GetCommitWatermarkMs()
		}
		for _, b := range state.GetRecent() {
			p.recent = append(p.recent, recentBatch{b.GetSequence(), b.GetCount(), b.GetOffset(), b.GetAppendTimeMs()})
		}
	}
}
