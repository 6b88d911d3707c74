package partition

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/internal/testkit"
)

// stored is a batch in the model, which keeps everything and searches linearly.
type stored struct {
	data            []byte
	offset, end     int64
	appendTimeMs    int64
	eventTimesMs    []int64 // none for a marker
	sequence        int64
	marker, aborted bool
	// limitMs is the latest event time that the tolerance allowed when the batch was sent.
	limitMs int64
	// counts has the batches whose records count from this one on: itself, or those that it commits.
	counts []*stored
}

type modelProducer struct {
	known  bool
	epoch  int16
	sent   []*stored // in this epoch
	open   []*stored
	serial uint64
}

// following returns the sequence of the producer's next batch.
func (p *modelProducer) following() int64 {
	if len(p.sent) == 0 {
		return 0
	}
	last := p.sent[len(p.sent)-1]
	return (last.sequence + last.end - last.offset) % (1 << 31)
}

type model struct {
	replica   *replica
	batches   []*stored
	producers [3]modelProducer
	start     int64
	clockMs   int64
	resume    Mark
}

// newModel starts with producer 0 a few records before its sequence wraps.
func newModel(t *rapid.T) *model {
	const nearWrap = math.MaxInt32 - 4
	genesis, err := proto.Marshal(&statepb.PartitionState{Version: stateVersion, MaxEventTimeMs: noTime, WatermarkMs: watermark.None, Producers: []*statepb.ProducerState{
		{ActiveMs: epochMs, Recent: []*statepb.RecentBatch{{Sequence: nearWrap, Count: 1, Offset: -1}}},
	}})
	testkit.Must(t, err)
	m := &model{replica: newReplica(t, genesis), clockMs: epochMs}
	m.producers[0] = modelProducer{known: true, sent: []*stored{{sequence: nearWrap, offset: -1}}}
	return m
}

func (m *model) offsets() Offsets {
	o := Offsets{LogStart: m.start}
	if n := len(m.batches); n > 0 {
		o.HighWatermark = m.batches[n-1].end
	}
	o.LastStable = o.HighWatermark
	for _, p := range m.producers {
		if len(p.open) > 0 {
			o.LastStable = min(o.LastStable, p.open[0].offset)
		}
	}
	return o
}

// watermarkAt goes through every record that had been committed before an offset.
func (m *model) watermarkAt(offset int64) int64 {
	ms := watermark.None
	for _, b := range m.batches {
		if b.end > offset {
			break
		}
		for _, counted := range b.counts {
			for _, eventMs := range counted.eventTimesMs {
				if eventMs <= counted.limitMs {
					ms = max(ms, eventMs)
				}
			}
		}
	}
	return ms
}

// tick moves the leader's clock, which may go back.
func (m *model) tick(t *rapid.T) int64 {
	m.clockMs += rapid.Int64Range(-20, 60).Draw(t, "tick")
	return m.clockMs
}

func (m *model) store(b *stored) {
	b.offset, b.appendTimeMs = m.offsets().HighWatermark, m.clockMs
	b.end = b.offset + int64(max(len(b.eventTimesMs), 1))
	if n := len(m.batches); n > 0 {
		b.appendTimeMs = max(b.appendTimeMs, m.batches[n-1].appendTimeMs)
	}
	m.batches = append(m.batches, b)
}

func (m *model) send(t *rapid.T, options batch.Options, count int) (*stored, *statepb.PartitionResult, errcode.Code) {
	options.Codec = rapid.SampledFrom([]batch.Codec{batch.None, batch.None, batch.Snappy, batch.Zstd}).Draw(t, "codec")
	b := &stored{sequence: int64(options.Producer.Sequence), eventTimesMs: rapid.SliceOfN(rapid.Int64Range(-50, 500), count, count).Draw(t, "events")}
	// The limit rises as the log grows, or the watermark would stop after a few batches.
	b.limitMs = rapid.Int64Range(-60, 10*int64(len(m.batches))).Draw(t, "limit")
	if !options.Transactional {
		b.counts = []*stored{b}
	}
	b.data = encode(options, rapid.SampledFrom([]int{200, markBytes / 3}).Draw(t, "size"), b.eventTimesMs...)
	_, times, err := batch.Validate(b.data, b.limitMs)
	testkit.Must(t, err)
	command := appendCommand(m.tick(t), 0, 0)
	SetEventTimes(command.GetAppend(), times)
	result, code := m.replica.commit(command, b.data)
	return b, result, code
}

func expectAt(t *rapid.T, result *statepb.PartitionResult, code errcode.Code, b *stored, duplicate bool) {
	if want := (&statepb.PartitionResult{Offset: b.offset, AppendTimeMs: b.appendTimeMs, Duplicate: duplicate}); code != accepted || !proto.Equal(result, want) {
		t.Fatalf("got %v (%v), want %v", result, code, want)
	}
}

func (m *model) appendPlain(t *rapid.T) {
	b, result, code := m.send(t, batch.Options{Producer: batch.NoProducer}, rapid.IntRange(1, 4).Draw(t, "count"))
	m.store(b)
	expectAt(t, result, code, b, false)
}

func (m *model) appendSequenced(t *rapid.T) {
	id := rapid.IntRange(0, len(m.producers)-1).Draw(t, "producer")
	p := &m.producers[id]
	epoch, sequence, count := p.epoch, p.following(), int64(rapid.IntRange(1, 4).Draw(t, "count"))
	transactional := len(p.open) > 0 || rapid.IntRange(0, 2).Draw(t, "begin") == 2
	switch rapid.SampledFrom([]string{"next", "next", "next", "next", "retry", "retry", "gap", "bump", "bump with gap", "stale", "leave"}).Draw(t, "intent") {
	case "retry":
		if len(p.sent) > 0 {
			original := rapid.SampledFrom(p.sent).Draw(t, "original")
			sequence, count = original.sequence, original.end-original.offset
		}
	case "gap":
		sequence = (sequence + 1) % (1 << 31)
	case "bump":
		epoch, sequence = epoch+1, 0
	case "bump with gap":
		epoch, sequence = epoch+1, 1
	case "stale":
		epoch = max(epoch-1, 0)
	case "leave":
		transactional = false
	}
	producer := batch.Producer{ID: int64(id), Epoch: epoch, Sequence: int32(sequence)}
	b, result, code := m.send(t, batch.Options{Producer: producer, Transactional: transactional}, int(count))

	recent := p.sent[max(0, len(p.sent)-5):]
	retried := slices.IndexFunc(recent, func(b *stored) bool { return b.sequence == sequence && b.end-b.offset == count })
	want := accepted
	switch {
	case !p.known && sequence != 0:
		want = errcode.UnknownProducer
	case epoch < p.epoch:
		want = errcode.ProducerFenced
	case len(p.open) > 0 && (epoch > p.epoch || !transactional):
		want = errcode.Invalid
	case epoch == p.epoch && retried >= 0:
		expectAt(t, result, code, recent[retried], true)
	case epoch == p.epoch && sequence != p.following(), epoch > p.epoch && sequence != 0:
		want = errcode.OutOfOrderSequence
	default:
		m.store(b)
		expectAt(t, result, code, b, false)
		if epoch > p.epoch {
			p.sent = nil
		}
		p.known, p.epoch, p.sent = true, epoch, append(p.sent, b)
		if transactional {
			p.open = append(p.open, b)
		}
	}
	if code != want {
		t.Fatalf("%+v got %v, want %v", producer, code, want)
	}
}

func (m *model) endTransaction(t *rapid.T) {
	id := rapid.IntRange(0, len(m.producers)-1).Draw(t, "producer")
	p := &m.producers[id]
	commit, repeated := rapid.Bool().Draw(t, "commit"), p.serial > 0 && rapid.IntRange(0, 3).Draw(t, "repeated") == 3
	nextEpoch := p.epoch + rapid.SampledFrom([]int16{0, 0, 1}).Draw(t, "fence")
	if !repeated {
		p.serial++
	}
	data := batch.Marker(int64(id), p.epoch, commit, m.tick(t))
	marker := &statepb.Marker{ProducerId: int64(id), NextEpoch: int32(nextEpoch), Commit: commit, Serial: p.serial}
	marker.WatermarkMs = watermark.Optional(m.replica.CommitWatermark(int64(id)))
	if _, code := m.replica.commit(&statepb.PartitionCommand{TimeMs: m.clockMs, Kind: &statepb.PartitionCommand_Marker{Marker: marker}}, data); code != accepted {
		t.Fatalf("the marker got %v", code)
	}
	if repeated {
		return
	}
	end := &stored{data: data, marker: true}
	if len(p.open) > 0 {
		m.store(end)
	}
	for _, b := range p.open {
		b.aborted = !commit
		if commit {
			end.counts = append(end.counts, b)
		}
	}
	p.known, p.open = true, nil
	if nextEpoch > p.epoch {
		p.epoch, p.sent = nextEpoch, nil
	}
}

func (m *model) trim(t *rapid.T) {
	o := m.offsets()
	before := rapid.Int64Range(max(o.LogStart-1, 0), o.HighWatermark+1).Draw(t, "before")
	result, code := m.replica.trim(before)
	if before > o.HighWatermark {
		if code != errcode.OutOfRange {
			t.Fatalf("a trim past the end got %v", code)
		}
	} else if m.start = max(o.LogStart, min(before, o.LastStable)); code != accepted || result.GetOffset() != m.start {
		t.Fatalf("got %v (%v), want start %d", result, code, m.start)
	}
}

// from returns the batches that end after offset.
func (m *model) from(offset int64) []*stored {
	return slices.DeleteFunc(slices.Clone(m.batches), func(b *stored) bool { return b.end <= offset })
}

// read follows the log to its end. The first read gets a mark from some earlier one.
func (m *model) read(t *rapid.T) {
	o := m.offsets()
	request := ReadRequest{
		Offset: rapid.Int64Range(o.LogStart-1, o.HighWatermark+1).Draw(t, "offset"), Committed: rapid.Bool().Draw(t, "committed"),
		MaxBytes: rapid.SampledFrom([]int{1, 1000, 100_000, 1 << 20}).Draw(t, "maxBytes"), Resume: m.resume,
	}
	want := slices.DeleteFunc(m.from(request.Offset), func(b *stored) bool { return request.Committed && b.offset >= o.LastStable })
	for {
		result, err := m.replica.Partition.Read(ctx, m.replica, request)
		if request.Offset < o.LogStart || request.Offset > o.HighWatermark {
			if errcode.CodeOf(err) != errcode.OutOfRange {
				t.Fatalf("offset %d of %+v got %v", request.Offset, o, err)
			}
			return
		}
		testkit.Must(t, err)
		if len(result.Batches) > len(want) || (len(result.Batches) == 0 && len(want) > 0) || result.Offsets != o {
			t.Fatalf("offset %d gave %d batches of the %d left, and %+v for %+v", request.Offset, len(result.Batches), len(want), result.Offsets, o)
		}
		m.checkWatermarks(t, request, result)
		if len(want) == 0 {
			return
		}
		checkRead(t, request, result, want)
		want, request.Offset, request.Resume = want[len(result.Batches):], result.Next, result.Resume
		if rapid.Bool().Draw(t, "keep the mark") {
			m.resume = result.Resume
		}
	}
}

func (m *model) checkWatermarks(t *rapid.T, request ReadRequest, result ReadResult) {
	for _, b := range result.Batches {
		if before, after := b.Watermarks(); before != m.watermarkAt(b.Offset) || after != m.watermarkAt(b.End()) {
			t.Fatalf("offset %d has watermarks %d and %d, want %d and %d", b.Offset, before, after, m.watermarkAt(b.Offset), m.watermarkAt(b.End()))
		}
	}
	next := result.Next
	if request.Committed {
		next = min(next, result.LastStable)
	}
	if result.WatermarkMs != m.watermarkAt(next) || result.StableWatermarkMs != m.watermarkAt(result.LastStable) {
		t.Fatalf("the watermark is %d at offset %d and %d at offset %d, want %d and %d",
			result.WatermarkMs, next, result.StableWatermarkMs, result.LastStable, m.watermarkAt(next), m.watermarkAt(result.LastStable))
	}
}

func checkRead(t *rapid.T, request ReadRequest, result ReadResult, want []*stored) {
	size := 0
	for i, got := range result.Batches {
		b := want[i]
		if got.Offset != b.offset || got.End() != b.end || got.AppendTimeMs != b.appendTimeMs || !bytes.Equal(got.Data, b.data) {
			t.Fatalf("got offsets %d to %d at %d, want %d to %d at %d, or the data differs",
				got.Offset, got.End(), got.AppendTimeMs, b.offset, b.end, b.appendTimeMs)
		}
		if hidden := b.marker || (request.Committed && b.aborted); result.Visible(got) == hidden {
			t.Fatalf("offset %d should be hidden: %v; the aborted ranges are %v", b.offset, hidden, result.Aborted)
		}
		size += len(b.data)
		if i > 0 && size > request.MaxBytes {
			t.Fatalf("%d batches take %d bytes, over %d", i+1, size, request.MaxBytes)
		}
	}
	if end := want[len(result.Batches)-1].end; result.Next != end {
		t.Fatalf("next is %d, want %d", result.Next, end)
	}
}

func (m *model) firstAt(clock Clock, timeMs int64) Hit {
	for _, b := range m.from(m.start) {
		if clock == AppendTime && b.appendTimeMs >= timeMs {
			return Hit{true, max(b.offset, m.start), b.appendTimeMs}
		}
		for i, eventMs := range b.eventTimesMs {
			if offset := b.offset + int64(i); clock == EventTime && offset >= m.start && eventMs >= timeMs {
				return Hit{true, offset, eventMs}
			}
		}
	}
	return Hit{}
}

// seek tries the times at which the answer can change.
func (m *model) seek(t *rapid.T) {
	timesMs := []int64{math.MinInt64, math.MaxInt64}
	if len(m.batches) > 0 {
		b := rapid.SampledFrom(m.batches).Draw(t, "near")
		for _, timeMs := range append([]int64{b.appendTimeMs}, b.eventTimesMs...) {
			timesMs = append(timesMs, timeMs, timeMs+1)
		}
	}
	for _, clock := range []Clock{AppendTime, EventTime} {
		for _, timeMs := range timesMs {
			got, err := m.replica.Seek(ctx, m.replica, clock, timeMs)
			testkit.Must(t, err)
			if want := m.firstAt(clock, timeMs); got != want && (got.Found || want.Found) {
				t.Fatalf("clock %d at %d gave %+v, want %+v", clock, timeMs, got, want)
			}
		}
	}
}

func (m *model) expire(t *rapid.T) {
	retained, nowMs := m.from(m.start), m.clockMs+rapid.Int64Range(0, 50).Draw(t, "later")
	after := make([]int64, len(retained)) // the bytes written after each
	for i := len(retained) - 2; i >= 0; i-- {
		after[i] = after[i+1] + int64(len(retained[i+1].data))
	}
	ages, sizes := []int64{-1}, []int64{-1}
	if len(retained) > 0 {
		i, j := rapid.IntRange(0, len(retained)-1).Draw(t, "by age"), rapid.IntRange(0, len(retained)-1).Draw(t, "by bytes")
		ages, sizes = append(ages, nowMs-retained[i].appendTimeMs, nowMs-retained[i].appendTimeMs-1), append(sizes, after[j], after[j]+1)
	}
	policy := Policy{MaxAgeMs: rapid.SampledFrom(ages).Draw(t, "age"), MaxBytes: rapid.SampledFrom(sizes).Draw(t, "bytes")}
	want := m.start
	for i, b := range retained {
		if (policy.MaxAgeMs >= 0 && nowMs-b.appendTimeMs > policy.MaxAgeMs) || (policy.MaxBytes >= 0 && after[i] >= policy.MaxBytes) {
			want = min(b.end, m.offsets().LastStable)
		}
	}
	got, err := m.replica.Expired(ctx, m.replica, policy, nowMs)
	testkit.Must(t, err)
	// A batch in the object store goes with its block, of which the largest here has one large batch and some small ones.
	if waiting := len(m.from(got)) - len(m.from(want)); got != want && (got > want || got < m.start || got >= m.replica.Tiers().LocalStart || waiting > 25) {
		t.Fatalf("%+v expires before %d, want %d", policy, got, want)
	}
	if rapid.IntRange(0, 3).Draw(t, "act") == 3 {
		m.replica.trim(got)
		m.start = got
	}
}

func (m *model) restart(t *rapid.T) {
	before := m.replica.checkpoint()
	m.replica.restart()
	if after := m.replica.checkpoint(); !bytes.Equal(before.State, after.State) || !bytes.Equal(before.Lookup, after.Lookup) {
		t.Fatalf("the replayed partition's checkpoint differs")
	}
}

// checkRetained checks that no more is kept than is needed. The reads check that no less is.
func (m *model) checkRetained(t *rapid.T) {
	r := m.replica
	r.dropSegments()
	if len(r.segments) == 1 || m.start == 0 {
		return
	}
	oldest, err := decodeIndex(r.lookups[r.segments[0]])
	testkit.Must(t, err)
	if oldest.end.offset <= r.Tiers().LocalStart {
		t.Fatalf("a segment that ends at %d is kept, with the log start at %d", oldest.end.offset, m.start)
	}
}

func (m *model) steps() []func(*rapid.T) {
	return []func(*rapid.T){
		m.appendSequenced, m.appendSequenced, m.appendSequenced, m.appendSequenced, m.appendSequenced, m.appendSequenced,
		m.read, m.read, m.appendPlain, m.endTransaction, m.endTransaction, m.seek, m.expire, m.restart, m.checkRetained, m.trim, m.stepBack,
		func(*rapid.T) { m.replica.roll() },
		func(*rapid.T) { m.replica.noop() },
		func(*rapid.T) {
			if r := m.replica; r.next() > r.segments[len(r.segments)-1] {
				r.saved = r.checkpoint()
			}
		},
	}
}

func (m *model) run(t *rapid.T, steps []func(*rapid.T)) {
	for range rapid.SampledFrom([]int{10, 60, 200, 300}).Draw(t, "steps") {
		// The remainder spreads the choice: rapid favours small numbers.
		steps[rapid.Uint32().Draw(t, "step")%uint32(len(steps))](t)
		if got, want := m.replica.Offsets(), m.offsets(); got != want {
			t.Fatalf("the offsets are %+v, want %+v", got, want)
		}
	}
}

func TestPartitionAgreesWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		m.run(t, m.steps())
	})
}
