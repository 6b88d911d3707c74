package partition

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/internal/testkit"
)

// keyed is a record as a reader sees it. An empty value stands for a tombstone.
type keyed struct {
	offset, eventMs int64
	key, value      string
}

var errCrash = errors.New("the leader died")

func eager() CompactionPolicy {
	return CompactionPolicy{MaxLagMs: math.MaxInt64, TombstoneMs: 1000, MaxKeys: 1000, ChunkBytes: 400}
}

// compact lets steps commands through, and calls between before each.
func (r *replica) compact(policy CompactionPolicy, nowMs int64, steps int, between func()) bool {
	done, err := r.Compact(ctx, Compaction{Policy: policy, History: r, Scratch: r.scratch, NowMs: nowMs, Run: r.next(), Admit: func(int64) error { return nil },
		Commit: func(command *statepb.PartitionCommand, body []byte) error {
			steps--
			if steps < 0 {
				return errCrash
			}
			between()
			if _, code := r.commit(command, body); code != accepted {
				r.t.Fatalf("a compaction's command was refused with %v", code)
			}
			return nil
		}})
	if !errors.Is(err, errCrash) {
		testkit.Must(r.t, err)
	}
	return done && err == nil
}

func (r *replica) write(options batch.Options, nowMs int64, records []keyed) []keyed {
	var builder batch.Builder
	latestMs := int64(noTime)
	for _, record := range records {
		raw := batch.Record{TimeMs: record.eventMs, Key: []byte(record.key)}
		if record.value != "" {
			raw.Value = []byte(record.value)
		}
		builder.Add(raw)
		latestMs = max(latestMs, record.eventMs)
	}
	result, code := r.commit(appendCommand(nowMs, latestMs, 0), builder.Finish(options))
	if code != accepted {
		r.t.Fatalf("the batch was refused with %v", code)
	}
	for i := range records {
		records[i].offset = result.GetOffset() + int64(i)
	}
	return records
}

// readKeyed reads from an offset, and checks that a reader's position gets to the stable offset.
func (r *replica) readKeyed(from int64, maxBytes int) (records []keyed) {
	request := ReadRequest{Offset: from, MaxBytes: maxBytes, Committed: true}
	for request.Offset < r.Offsets().LastStable {
		result, err := r.Partition.Read(ctx, r, request)
		testkit.Must(r.t, err)
		if result.Next <= request.Offset {
			r.t.Fatalf("a reader is stuck at offset %d of %+v", request.Offset, result.Offsets)
		}
		for _, b := range result.Batches {
			for raw, err := range batch.Records(b.Data) {
				testkit.Must(r.t, err)
				if offset := b.Offset + int64(raw.OffsetDelta); result.Visible(b) && offset >= request.Offset {
					records = append(records, keyed{offset, raw.TimeMs, string(raw.Key), string(raw.Value)})
				}
			}
		}
		request.Offset, request.Resume = result.Next, result.Resume
	}
	return records
}

func latestValues(records []keyed) map[string]string {
	values := map[string]string{}
	for _, record := range records {
		values[record.key] = record.value
	}
	maps.DeleteFunc(values, func(_, value string) bool { return value == "" })
	return values
}

// compactionModel holds every committed record that was ever written.
type compactionModel struct {
	*replica
	nowMs     int64
	committed []keyed
	open      []keyed
	epoch     int16
	// watermarks has each batch's, by offset, from when it was first read. That is before it is compacted.
	watermarks map[int64][2]int64
}

func (m *compactionModel) draw(t *rapid.T) (records []keyed) {
	for range rapid.IntRange(1, 5).Draw(t, "records") {
		record := keyed{key: fmt.Sprint("k", rapid.IntRange(0, 9).Draw(t, "key")), eventMs: rapid.Int64Range(0, 50).Draw(t, "time")}
		// The wide values fill several chunks.
		if width := rapid.SampledFrom([]int{0, 1, 1, 150}).Draw(t, "width"); width > 0 {
			record.value = fmt.Sprintf("%*d", width, m.next())
		}
		records = append(records, record)
	}
	return records
}

func (m *compactionModel) append(t *rapid.T) {
	codec := rapid.SampledFrom([]batch.Codec{batch.None, batch.None, batch.Snappy}).Draw(t, "codec")
	m.committed = append(m.committed, m.write(batch.Options{Codec: codec, Producer: batch.NoProducer}, m.nowMs, m.draw(t))...)
}

func (m *compactionModel) endTransaction(commit bool) {
	m.commit(&statepb.PartitionCommand{TimeMs: m.nowMs, Kind: &statepb.PartitionCommand_Marker{
		Marker: &statepb.Marker{ProducerId: 1, NextEpoch: int32(m.epoch) + 1, Commit: commit, Serial: m.next(), WatermarkMs: watermark.Optional(m.CommitWatermark(1))},
	}}, batch.Marker(1, m.epoch+1, commit, m.nowMs))
	if commit {
		m.committed = append(m.committed, m.open...)
		slices.SortFunc(m.committed, func(a, b keyed) int { return int(a.offset - b.offset) })
	}
	m.open, m.epoch = nil, m.epoch+1
}

func (m *compactionModel) retained() []keyed {
	offsets := m.Offsets()
	return slices.DeleteFunc(slices.Clone(m.committed), func(r keyed) bool { return r.offset < offsets.LogStart || r.offset >= offsets.LastStable })
}

func (m *compactionModel) checkWatermarks(t *rapid.T) {
	status := m.Status()
	for offset := status.LogStart; offset < status.LastStable; {
		result, err := m.Partition.Read(ctx, m, ReadRequest{Offset: offset, MaxBytes: 1 << 20, Committed: true})
		testkit.Must(t, err)
		for _, b := range result.Batches {
			before, after := b.Watermarks()
			if first, seen := m.watermarks[b.Offset]; !seen {
				m.watermarks[b.Offset] = [2]int64{before, after}
			} else if result.Visible(b) && first != [2]int64{before, after} {
				t.Fatalf("offset %d has watermarks %d and %d, and had %d", b.Offset, before, after, first)
			}
		}
		if offset = result.Next; offset == status.LastStable && result.WatermarkMs != status.StableWatermarkMs {
			t.Fatalf("a read ends with the watermark %d, want %d", result.WatermarkMs, status.StableWatermarkMs)
		}
	}
}

func (m *compactionModel) check(t *rapid.T) {
	m.checkWatermarks(t)
	offsets, want := m.Offsets(), m.retained()
	got := m.readKeyed(offsets.LogStart, rapid.SampledFrom([]int{1, 1 << 20}).Draw(t, "bytes"))
	for i, record := range got {
		if !slices.Contains(want, record) || (i > 0 && record.offset <= got[i-1].offset) {
			t.Fatalf("offset %d holds a record that was not committed there, or is out of order", record.offset)
		}
	}
	if !maps.Equal(latestValues(got), latestValues(want)) {
		t.Fatalf("the latest values differ: read keys %v, want %v", slices.Sorted(maps.Keys(latestValues(got))), slices.Sorted(maps.Keys(latestValues(want))))
	}
	if offsets.LastStable < offsets.HighWatermark || m.epoch > 0 {
		return // seeks also find uncommitted records and aborted ones
	}
	timeMs := rapid.Int64Range(0, 51).Draw(t, "seek")
	hit, err := m.Seek(ctx, m, EventTime, timeMs)
	testkit.Must(t, err)
	if i := slices.IndexFunc(got, func(r keyed) bool { return r.eventMs >= timeMs }); hit.Found != (i >= 0) || (hit.Found && hit.Offset != got[i].offset) {
		t.Fatalf("a seek to %d found %+v", timeMs, hit)
	}
	hit, err = m.SeekLatestEvent(ctx, m)
	testkit.Must(t, err)
	if hit.Found != (len(got) > 0) || (hit.Found && hit.Offset != slices.MaxFunc(got, func(a, b keyed) int { return int(a.eventMs - b.eventMs) }).offset) {
		t.Fatalf("the latest event was found at %+v", hit)
	}
}

func TestCompactionKeepsTheLatestValueOfEveryKey(t *testing.T) {
	scratch, _ := newScratch(t)
	rapid.Check(t, func(t *rapid.T) {
		m := &compactionModel{replica: newReplica(t, nil), nowMs: epochMs, watermarks: map[int64][2]int64{}}
		m.scratch = scratch
		transactional := rapid.Bool().Draw(t, "transactional")
		t.Repeat(map[string]func(*rapid.T){
			"append": m.append,
			"step":   m.stepBack,
			"transact": func(t *rapid.T) {
				if transactional && len(m.open) > 0 && rapid.Bool().Draw(t, "end") {
					m.endTransaction(rapid.Bool().Draw(t, "commit"))
				} else if transactional {
					options := batch.Options{Transactional: true, Producer: batch.Producer{ID: 1, Epoch: m.epoch, Sequence: int32(len(m.open))}}
					m.open = append(m.open, m.write(options, m.nowMs, m.draw(t))...)
				}
			},
			"compact": func(t *rapid.T) {
				policy := eager()
				policy.MaxKeys, policy.MinLagMs = rapid.IntRange(1, 20).Draw(t, "keys"), rapid.SampledFrom([]int64{0, 500}).Draw(t, "lag")
				m.compact(policy, m.nowMs, rapid.SampledFrom([]int{1, 2, 99}).Draw(t, "steps"), func() {
					m.append(t)
					m.trim(min(m.Offsets().LogStart+rapid.SampledFrom([]int64{0, 0, 0, 2, 9}).Draw(t, "trimmed"), m.Offsets().HighWatermark))
					m.roll()
					m.dropSegments()
				})
			},
			"wait": func(*rapid.T) { m.nowMs += 600 },
			"trim": func(t *rapid.T) {
				m.trim(min(m.Offsets().LogStart+rapid.Int64Range(0, 3).Draw(t, "count"), m.Offsets().HighWatermark))
			},
			"roll":    func(*rapid.T) { m.roll(); m.dropSegments() },
			"restart": func(*rapid.T) { m.restart() },
			"":        m.check,
		})
		// Left alone, a partition ends up with one record for each key that has a value.
		m.endTransaction(false)
		for range 2 {
			m.nowMs += 2000
			m.compact(eager(), m.nowMs, math.MaxInt, func() {})
		}
		m.dropSegments()
		m.check(t)
		if got, want := m.readKeyed(m.Offsets().LogStart, 1<<20), latestValues(m.retained()); len(got) != len(want) {
			t.Fatalf("%d records remain for %d keys", len(got), len(want))
		}
	})
}

func TestATombstoneStaysForItsRetentionAfterItsFirstCompaction(t *testing.T) {
	r, plain := newReplica(t, nil), batch.Options{Producer: batch.NoProducer}
	r.write(plain, epochMs, []keyed{{key: "a", value: "1"}, {key: "a"}})
	for _, step := range []struct {
		afterMs int64
		runs    bool
		records int
	}{{5000, true, 1}, {6000, false, 1}, {6001, true, 0}, {9000, false, 0}} {
		ran := r.compact(eager(), epochMs+step.afterMs, math.MaxInt, func() {})
		if got := r.readKeyed(0, 1); ran != step.runs || len(got) != step.records {
			t.Fatalf("after %d ms: ran = %v, leaving %v", step.afterMs, ran, got)
		}
	}
}

func TestCompactionFreesTheOldSegmentsAndThenRests(t *testing.T) {
	r, plain := newReplica(t, nil), batch.Options{Producer: batch.NoProducer}
	policy := eager()
	policy.MinDirtyRatio = 0.5
	for i := range 200 {
		r.write(plain, epochMs, []keyed{{key: fmt.Sprint(i % 10), value: "v"}})
		r.roll()
	}
	if !r.compact(policy, epochMs, math.MaxInt, func() {}) {
		t.Fatal("nothing was compacted")
	}
	r.dropSegments()
	if len(r.segments) > 2 {
		t.Errorf("%d segments remain", len(r.segments))
	}
	r.write(plain, epochMs, []keyed{{key: "0", value: "w"}})
	r.compact(policy, epochMs, 0, nil)
	reads := r.reads
	if r.compact(policy, epochMs, math.MaxInt, func() {}) || r.reads != reads {
		t.Errorf("a partition below its dirty ratio was compacted, or took %d reads to check", r.reads-reads)
	}
}

func TestLeaderEpochsEndWhereTheNextBegins(t *testing.T) {
	r := newReplica(t, nil)
	for _, term := range []uint64{2, 2, 5} {
		entry := commandEntry(t, r.next(), appendCommand(epochMs, 1, 0), encode(batch.Options{Producer: batch.NoProducer}, 1, 1))
		entry.Term = term
		r.entries = append(r.entries, entry)
		r.restart()
	}
	r.roll()
	r.restart()
	for term, want := range map[uint64][2]int64{1: {1, 0}, 2: {2, 2}, 4: {2, 2}, 5: {5, 3}, 6: {5, 3}} {
		if found, end := r.EpochEnd(term); [2]int64{int64(found), end} != want {
			t.Errorf("epoch %d gives epoch %d, ending at %d; want %v", term, found, end, want)
		}
	}
	if r.EpochAt(1) != 2 || r.EpochAt(2) != 5 {
		t.Errorf("offsets 1 and 2 are in epochs %d and %d", r.EpochAt(1), r.EpochAt(2))
	}
}

func TestARunThatIsNotAdmittedWritesNothing(t *testing.T) {
	r := newReplica(t, nil)
	r.write(batch.Options{Producer: batch.NoProducer}, epochMs, []keyed{{key: "a", value: "1"}, {key: "a", value: "2"}})
	var asked int64
	_, err := r.Compact(ctx, Compaction{Policy: eager(), History: r, NowMs: epochMs, Admit: func(bytes int64) error {
		asked = bytes
		return errCrash
	}})
	if !errors.Is(err, errCrash) || len(r.entries) != 1 {
		t.Fatalf("got %v and %d entries", err, len(r.entries))
	}
	r.compact(eager(), epochMs, math.MaxInt, func() {})
	if int64(len(r.entries[1].Body)) != asked {
		t.Errorf("the run asked for %d bytes and wrote %d", asked, len(r.entries[1].Body))
	}
}

func TestATombstonesRetentionCountsFromTheEndOfALongRun(t *testing.T) {
	r, plain := newReplica(t, nil), batch.Options{Producer: batch.NoProducer}
	r.write(plain, epochMs, []keyed{{key: "a", value: "1"}, {key: "a"}})
	r.compact(eager(), epochMs, math.MaxInt, func() { r.write(plain, epochMs+5000, []keyed{{key: "b", value: "1"}}) })
	r.compact(eager(), epochMs+5001, math.MaxInt, func() {})
	if got := r.readKeyed(0, 1); len(got) != 2 || got[0].key != "a" {
		t.Errorf("read %v, want the tombstone and one value", got)
	}
}

func TestAReplicaKnowsWhatItsBaseHasCostIt(t *testing.T) {
	r := newReplica(t, nil)
	r.write(batch.Options{Producer: batch.NoProducer}, epochMs, []keyed{{key: "a", value: "1"}, {key: "b", value: "1"}})
	if got := r.HeldFrom(1, 2); got != 2 {
		t.Errorf("without its only batch, it holds from %d", got)
	}
	r.compact(eager(), epochMs, math.MaxInt, func() {})
	if with, without := r.HeldFrom(1, 2), r.HeldFrom(2, 2); with != 0 || without != 2 {
		t.Errorf("it holds from %d with its chunk, and from %d without", with, without)
	}
}
