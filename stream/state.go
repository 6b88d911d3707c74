package stream

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

const (
	// entryOverheadBytes stands for the memory that holding an entry takes.
	entryOverheadBytes = 64
	maxEntryBytes      = 1 << 20
	// maxMemberBytes leaves room for an aggregate of maxEntryBytes, and for what is kept beside it.
	maxMemberBytes = maxEntryBytes * 3 / 2
)

// state is the windows of a pipeline that are not final. It cannot undo a batch: after a failure it is loaded again.
type state struct {
	tables []*table
	// open and closed add up the windows of every table.
	open, closed usage
	// changed holds the keys to write, and for each whether the cluster has it.
	changed map[pipelinelog.EntryKey]bool
}

type usage struct{ entries, bytes int64 }

func (u *usage) add(v usage)      { u.entries, u.bytes = u.entries+v.entries, u.bytes+v.bytes }
func (u *usage) subtract(v usage) { u.add(usage{-v.entries, -v.bytes}) }

// table is the state of one step, or the keyTable.
type table struct {
	tableSpec
	state *state
	index uint32
	// The windows, by their start. One is in closed if and only if it ends at or before watermarkMs.
	// A batch looks through the open ones alone, so its cost does not grow with ReviseFor.
	open, closed map[int64]*window
	watermarkMs  int64
	// memberTimes finds a member by its window alone. A relay cannot call encode for
	// a withdrawal, so that may have another event time than the result that it takes back.
	memberTimes map[string]int64
}

type tableSpec struct {
	size time.Duration
	// neverOpen is for a table that gives no result, so that nothing waits for the watermark to close its windows.
	neverOpen bool
	// settle makes the earliest members of a group a lasting part of its entry.
	settle func(t *table, g group, members []member) error
}

type window struct {
	usage
	startMs int64
	entries map[string]pipelinelog.Entry
	// members and groups hold the same, the latter by the key that the step gave each. They are nil until needed.
	members map[memberID]*statepb.PipelineMember
	groups  map[string]map[memberID]bool
}

// group is one key in one window.
type group struct {
	startMs int64
	key     string
}

func (g group) compare(other group) int {
	return cmp.Or(cmp.Compare(g.startMs, other.startMs), cmp.Compare(g.key, other.key))
}

func (g group) String() string {
	return fmt.Sprintf("key %.100q in the window from %s", g.key, formatMs(g.startMs))
}

func newState(specs []tableSpec, watermarkMs int64) *state {
	s := &state{changed: map[pipelinelog.EntryKey]bool{}}
	for i, spec := range slices.Concat(specs, []tableSpec{keyTable}) {
		s.tables = append(s.tables, &table{
			tableSpec: spec, state: s, index: uint32(i), open: map[int64]*window{}, closed: map[int64]*window{}, watermarkMs: watermarkMs,
			memberTimes: map[string]int64{},
		})
	}
	return s
}

func (s *state) bytes() int64 { return s.open.bytes + s.closed.bytes }

func (t *table) hasClosed(timeMs int64) bool {
	return t.neverOpen || watermark.Late(timeMs, t.watermarkMs, t.size)
}

// windowsFor returns where the window that holds a time belongs.
func (t *table) windowsFor(timeMs int64) (map[int64]*window, *usage) {
	if t.hasClosed(timeMs) {
		return t.closed, &t.state.closed
	}
	return t.open, &t.state.open
}

// windowAt returns the window that holds a time, or nil if that has nothing.
func (t *table) windowAt(timeMs int64) *window {
	windows, _ := t.windowsFor(timeMs)
	return windows[watermark.Floor(timeMs, t.size)]
}

func (t *table) entryKey(g group) pipelinelog.EntryKey {
	return pipelinelog.EntryKey{Table: t.index, TimeMs: g.startMs, Key: g.key}
}

func (t *table) memberKey(id memberID) pipelinelog.EntryKey {
	return pipelinelog.EntryKey{Table: t.index, TimeMs: id.timeMs, Key: id.window, Member: true}
}

func (t *table) get(k pipelinelog.EntryKey) (e pipelinelog.Entry, ok bool) {
	switch w := t.windowAt(k.TimeMs); {
	case w == nil:
	case k.Member:
		e.Member, ok = w.members[memberID{k.TimeMs, k.Key}]
	default:
		e, ok = w.entries[k.Key]
	}
	return e, ok
}

func (t *table) put(k pipelinelog.EntryKey, e pipelinelog.Entry) {
	t.noteChange(k)
	t.set(k, e)
}

func (t *table) remove(k pipelinelog.EntryKey) {
	t.noteChange(k)
	t.unset(k)
}

func (t *table) noteChange(k pipelinelog.EntryKey) {
	if _, noted := t.state.changed[k]; !noted {
		_, t.state.changed[k] = t.get(k)
	}
}

func usageOf(k pipelinelog.EntryKey, e pipelinelog.Entry) usage {
	return usage{1, int64(len(k.Key) + len(e.Aggregate) + proto.Size(e.Member) + entryOverheadBytes)}
}

// set stores an entry without counting it as a change.
func (t *table) set(k pipelinelog.EntryKey, e pipelinelog.Entry) {
	t.unset(k)
	windows, total := t.windowsFor(k.TimeMs)
	w := t.windowAt(k.TimeMs)
	if w == nil {
		w = &window{startMs: watermark.Floor(k.TimeMs, t.size), entries: map[string]pipelinelog.Entry{}}
		windows[w.startMs] = w
	}
	if k.Member {
		w.addMember(memberID{k.TimeMs, k.Key}, e.Member)
		t.memberTimes[k.Key] = k.TimeMs
	} else {
		w.entries[k.Key] = e
	}
	used := usageOf(k, e)
	w.add(used)
	total.add(used)
}

// unset removes an entry, if there is one, without counting it as a change.
func (t *table) unset(k pipelinelog.EntryKey) {
	old, ok := t.get(k)
	if !ok {
		return
	}
	windows, total := t.windowsFor(k.TimeMs)
	w := t.windowAt(k.TimeMs)
	if k.Member {
		w.removeMember(memberID{k.TimeMs, k.Key})
		if t.memberTimes[k.Key] == k.TimeMs { // or else its successor was loaded first
			delete(t.memberTimes, k.Key)
		}
	} else {
		delete(w.entries, k.Key)
	}
	used := usageOf(k, old)
	w.subtract(used)
	total.subtract(used)
	if w.usage.entries == 0 {
		delete(windows, w.startMs)
	}
}

// advance closes the windows that a watermark has passed, and returns them in order.
func (t *table) advance(watermarkMs int64) (closing []*window) {
	t.watermarkMs = watermarkMs
	for start, w := range t.open {
		if t.hasClosed(start) {
			delete(t.open, start)
			t.state.open.subtract(w.usage)
			t.closed[start] = w
			t.state.closed.add(w.usage)
			closing = append(closing, w)
		}
	}
	slices.SortFunc(closing, func(a, b *window) int { return cmp.Compare(a.startMs, b.startMs) })
	return closing
}

// keys returns those that have an entry or a member, in order.
func (w *window) keys() []string {
	keys := slices.AppendSeq(slices.Collect(maps.Keys(w.entries)), maps.Keys(w.groups))
	slices.Sort(keys)
	return slices.Compact(keys)
}

// anyCloses reports whether a watermark closes an open window.
func (s *state) anyCloses(watermarkMs int64) bool {
	for _, t := range s.tables {
		for start := range t.open {
			if watermark.Late(start, watermarkMs, t.size) {
				return true
			}
		}
	}
	return false
}

// lastOpenEnd returns the least watermark that closes every open window.
func (s *state) lastOpenEnd() int64 {
	endMs := watermark.None
	for _, t := range s.tables {
		for start := range t.open {
			endMs = max(endMs, start+t.size.Milliseconds())
		}
	}
	return endMs
}

// takeChanges returns the records that bring the cluster's copy up to date. An
// entry that came and went since the last call needs none.
func (s *state) takeChanges() (records []pipelinelog.Record, _ error) {
	for k, stored := range s.changed {
		if e, ok := s.tables[k.Table].get(k); ok {
			r, err := k.Put(e)
			if err != nil {
				return nil, err
			}
			records = append(records, r)
		} else if stored {
			records = append(records, k.Delete())
		}
	}
	s.changed = map[pipelinelog.EntryKey]bool{}
	return records, nil
}
