package stream

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/pipelinelog"
	"github.com/millpond-log/millpond/internal/watermark"
)

const (
	// entryOverheadBytes stands for the memory that holding an entry takes.
	entryOverheadBytes = 64
	maxEntryBytes      = 1 << 20
)

// state is the open windows of a pipeline. It cannot undo a batch: after a failure it is loaded again.
type state struct {
	windows []time.Duration // by table
	open    map[windowID]map[string][]byte
	entries int64
	bytes   int64
	// changed holds the keys to write, and for each whether the cluster has it.
	changed map[pipelinelog.EntryKey]bool
}

type windowID struct {
	table   uint32
	startMs int64
}

type entry struct {
	pipelinelog.EntryKey
	value []byte
}

func newState(windows []time.Duration) *state {
	return &state{windows: windows, open: map[windowID]map[string][]byte{}, changed: map[pipelinelog.EntryKey]bool{}}
}

func (s *state) get(k pipelinelog.EntryKey) ([]byte, bool) {
	value, ok := s.open[windowID{k.Table, k.StartMs}][k.Key]
	return value, ok
}

func (s *state) put(k pipelinelog.EntryKey, value []byte) {
	if old, ok := s.get(k); !ok || !bytes.Equal(old, value) {
		s.touch(k)
		s.set(k, value, true)
	}
}

func (s *state) touch(k pipelinelog.EntryKey) {
	if _, noted := s.changed[k]; !noted {
		_, s.changed[k] = s.get(k)
	}
}

// set stores or removes an entry without counting it as a change.
func (s *state) set(k pipelinelog.EntryKey, value []byte, present bool) {
	id := windowID{k.Table, k.StartMs}
	window := s.open[id]
	if old, ok := window[k.Key]; ok {
		s.entries, s.bytes = s.entries-1, s.bytes-int64(len(k.Key)+len(old)+entryOverheadBytes)
	}
	if !present {
		if delete(window, k.Key); len(window) == 0 {
			delete(s.open, id)
		}
		return
	}
	if window == nil {
		window = map[string][]byte{}
		s.open[id] = window
	}
	window[k.Key] = value
	s.entries, s.bytes = s.entries+1, s.bytes+int64(len(k.Key)+len(value)+entryOverheadBytes)
}

// anyCloses reports whether a watermark closes an open window.
func (s *state) anyCloses(watermarkMs int64) bool {
	for id := range s.open {
		if watermark.Late(id.startMs, watermarkMs, s.windows[id.table]) {
			return true
		}
	}
	return false
}

// closeWindows removes the entries of a table that a watermark has passed, and returns them by time and key.
func (s *state) closeWindows(table uint32, watermarkMs int64) (closed []entry) {
	var starts []int64
	for id := range s.open {
		if id.table == table && watermark.Late(id.startMs, watermarkMs, s.windows[table]) {
			starts = append(starts, id.startMs)
		}
	}
	slices.Sort(starts)
	for _, start := range starts {
		window := s.open[windowID{table, start}]
		for _, key := range slices.Sorted(maps.Keys(window)) {
			k := pipelinelog.EntryKey{Table: table, StartMs: start, Key: key}
			closed = append(closed, entry{k, window[key]})
			s.touch(k)
			s.set(k, nil, false)
		}
	}
	return closed
}

// takeChanges returns the records that bring the cluster's copy up to date. An
// entry that came and went since the last call needs none.
func (s *state) takeChanges() (records []pipelinelog.Record, _ error) {
	for k, stored := range s.changed {
		if value, ok := s.get(k); ok {
			r, err := k.Put(value)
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
