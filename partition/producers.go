package partition

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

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
	// Age alone forgets none of the last lastingProducers. Kafka's protocol lets a forgotten producer start
	// at any sequence, so one whose connection breaks as it resumes could have its batches stored out of order.
	lastingProducers = 1000
	// While maxProducers are all within retryWindowMs, new ones wait.
	maxProducers = 100_000
	// retrySlackMs allows for delay in transit, and for two leaders' clocks.
	retrySlackMs = 10_000
)

var errTooManyProducers = errcode.New(errcode.Unavailable,
	"%d producers have written to the partition in the last %d minutes, so a new one must wait: keep producers open and reuse them",
	maxProducers, retryWindowMs/time.Minute.Milliseconds())

// producers is the producer state of KIP-98: sequences, which make writes idempotent, and the fences and open
// transactions that "Transaction fencing" in internal/coordinator/coordstate/transactions.go explains.
type producers struct {
	table producerTable
	open  openTransactions
	// No producer that was active after this time has been forgotten.
	forgottenThroughMs int64
	// The producers up to pinned, in order of activity, all have a transaction open, and none was active
	// after pinnedMs. That only saves forget from passing them again for each entry, and is not replicated.
	pinned, pinnedMs int64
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
	p, known := ps.table.get(h.ProducerID)
	if !known {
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
	} else if original, err := ps.check(&p, h); original != nil || err != nil {
		return original, err
	} else if command.GetKeepsEpoch() && h.Transactional() && p.markerSerial > command.GetAfterSerial() {
		// No marker would ever follow this batch, and its epoch is still good.
		return nil, errcode.New(errcode.TransactionEnded, "the transaction of producer %d ended before the batch arrived", p.id)
	}

	p.raiseEpoch(int32(h.ProducerEpoch))
	p.remember(recentBatch{h.BaseSequence, h.Count, at.offset, nowMs})
	ps.touch(&p, nowMs)
	if h.Transactional() {
		t := ps.open.byProducer[p.id]
		if t == nil {
			t = &openTransaction{Transaction: Transaction{p.epoch, command.GetAfterSerial()}, firstOffset: at.offset, openWatermarkMs: at.watermarkMs, commitWatermarkMs: watermark.None}
			ps.open.begin(p.id, t)
		}
		t.commitWatermarkMs = max(t.commitWatermarkMs, withinTolerance(command))
	}
	ps.forget(nowMs, crowdedProducers, keepRecent)
	return result, nil
}

// check returns the original position of a retry, or why a batch is refused.
func (ps *producers) check(p *producer, h batch.Header) (*statepb.PartitionResult, error) {
	epoch := int32(h.ProducerEpoch)
	if epoch < p.epoch {
		return nil, errcode.New(errcode.ProducerFenced, "producer %d has epoch %d, which fences epoch %d", p.id, p.epoch, epoch)
	}
	if ps.open.byProducer[p.id] != nil && (epoch != p.epoch || !h.Transactional()) {
		return nil, errcode.New(errcode.Invalid, "producer %d has a transaction open in epoch %d", p.id, p.epoch)
	}
	var expected int32
	if epoch == p.epoch {
		for _, b := range p.recent[:p.batches] {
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

func (p *producer) raiseEpoch(epoch int32) {
	if epoch > p.epoch {
		p.epoch, p.batches = epoch, 0
	}
}

// touch stores a producer as the most recently active.
func (ps *producers) touch(p *producer, nowMs int64) {
	ps.unpin(p.id)
	p.activeMs = nowMs
	ps.table.put(p)
}

func (ps *producers) drop(id int64) {
	ps.unpin(id)
	ps.table.remove(id)
	ps.open.end(id)
}

// unpin precedes a producer's leaving its place in the order.
func (ps *producers) unpin(id int64) {
	if id == ps.pinned && id != noProducer {
		ps.pinned = ps.table.before(id)
	}
}

// skippable returns the pinned producers' last, if each of them is idle enough for a walk to go past it.
func (ps *producers) skippable(idle func(activeMs int64) bool) int64 {
	if idle(ps.pinnedMs) {
		return ps.pinned
	}
	return noProducer
}

// hasRoomFor reports whether a producer is known, fits, or can take the place of one that may be forgotten.
func (ps *producers) hasRoomFor(id, nowMs int64) bool {
	return ps.table.size() < maxProducers || ps.table.has(id) || ps.canForget(nowMs)
}

// canForget reports whether a producer is past the retry window, and in no transaction.
func (ps *producers) canForget(nowMs int64) bool {
	idle := func(activeMs int64) bool { return nowMs-activeMs > retryWindowMs }
	for id, activeMs := range ps.table.after(ps.skippable(idle)) {
		if !idle(activeMs) || ps.open.byProducer[id] == nil {
			return idle(activeMs)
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

// Producers returns how many producers the partition remembers.
func (p *Partition) Producers() int {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.producers.table.size()
}

// Remembers reports whether a producer is one of those.
func (p *Partition) Remembers(producerID int64) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.producers.table.has(producerID)
}

// CanForgetProducers reports whether a ForgetProducers command would forget any.
func (p *Partition) CanForgetProducers(keep int, nowMs int64) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.producers.table.size() > max(keep, 1) && p.producers.canForget(max(nowMs, p.active.end.appendTimeMs))
}

// forget drops the producers outside the window, except the newest and those in a transaction. An entry
// without keepRecent is from before metadata.LevelRecentProducers, when a crowd displaced any.
func (ps *producers) forget(nowMs int64, crowd int, keepRecent bool) {
	idle := func(activeMs int64) bool {
		displaced := ps.table.size() > crowd && (nowMs-activeMs > retryWindowMs || !keepRecent)
		expired := nowMs-activeMs > producerWindowMs && (ps.table.size() > lastingProducers || !keepRecent)
		return displaced || expired
	}
	ps.pinned = ps.skippable(idle)
	if ps.pinned == noProducer {
		ps.pinnedMs = 0
	}
	for id, activeMs := range ps.table.after(ps.pinned) {
		if !idle(activeMs) || id == ps.table.newest() {
			return
		}
		if ps.open.byProducer[id] != nil {
			ps.pinned, ps.pinnedMs = id, max(ps.pinnedMs, activeMs)
		} else {
			ps.drop(id)
			ps.forgottenThroughMs = max(ps.forgottenThroughMs, activeMs, 1)
		}
	}
}

// endTransaction applies a marker. It fences the transaction, by epoch or by
// serial, even where nothing was written, since a write may still be on its way.
// Such a fence takes a producer's room. The coordinator repeats a marker that is refused.
func (ps *producers) endTransaction(marker *statepb.Marker, nowMs int64, keepRecent bool) (ended *openTransaction, _ error) {
	p, known := ps.table.get(marker.GetProducerId())
	if known && marker.GetSerial() <= p.markerSerial {
		return nil, nil
	}
	if keepRecent && !ps.hasRoomFor(p.id, nowMs) {
		return nil, errTooManyProducers
	}
	ended = ps.open.end(p.id)
	p.raiseEpoch(marker.GetNextEpoch())
	p.markerSerial = marker.GetSerial()
	ps.touch(&p, nowMs)
	ps.forget(nowMs, crowdedProducers, keepRecent)
	return ended, nil
}

func (ps *producers) lastStableOffset(highWatermark int64) int64 {
	if t := ps.open.oldest(); t != nil {
		return t.firstOffset
	}
	return highWatermark
}

// appendTo adds the field of a PartitionState that lists the producers. It
// encodes one at a time, since messages for all would take several times the table's memory.
func (ps *producers) appendTo(encoded []byte) (_ []byte, err error) {
	state := new(statepb.ProducerState)
	one := &statepb.PartitionState{Producers: []*statepb.ProducerState{state}}
	var recent [recentBatches]*statepb.RecentBatch
	for i := range recent {
		recent[i] = new(statepb.RecentBatch)
	}
	for id := range ps.table.after(noProducer) {
		p, _ := ps.table.get(id)
		*state = statepb.ProducerState{Id: id, Epoch: p.epoch, ActiveMs: p.activeMs, MarkerSerial: p.markerSerial, Recent: recent[:p.batches]}
		if t := ps.open.byProducer[id]; t != nil {
			state.OpenOffset, state.AfterSerial = &t.firstOffset, t.AfterSerial
			state.OpenWatermarkMs, state.CommitWatermarkMs = t.openWatermarkMs, t.commitWatermarkMs
		}
		for i, b := range p.recent[:p.batches] {
			*recent[i] = statepb.RecentBatch{Sequence: b.sequence, Count: b.count, Offset: b.offset, AppendTimeMs: b.appendTimeMs}
		}
		if encoded, err = (proto.MarshalOptions{}).MarshalAppend(encoded, one); err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

func (ps *producers) load(states []*statepb.ProducerState, forgottenThroughMs int64) {
	*ps = producers{table: newProducerTable(len(states)), forgottenThroughMs: forgottenThroughMs, pinned: noProducer}
	open := map[int64]*openTransaction{}
	for _, state := range states {
		p := producer{id: state.GetId(), epoch: state.GetEpoch(), markerSerial: state.GetMarkerSerial()}
		for _, b := range state.GetRecent() {
			p.remember(recentBatch{b.GetSequence(), b.GetCount(), b.GetOffset(), b.GetAppendTimeMs()})
		}
		ps.touch(&p, state.GetActiveMs())
		if state.OpenOffset != nil {
			open[p.id] = &openTransaction{
				Transaction: Transaction{p.epoch, state.GetAfterSerial()}, firstOffset: state.GetOpenOffset(),
				openWatermarkMs: state.GetOpenWatermarkMs(), commitWatermarkMs: state.GetCommitWatermarkMs(),
			}
		}
	}
	ps.open.byProducer = make(map[int64]*openTransaction, len(open))
	for _, id := range slices.SortedFunc(maps.Keys(open), func(a, b int64) int { return cmp.Compare(open[a].firstOffset, open[b].firstOffset) }) {
		ps.open.begin(id, open[id])
	}
}
