package segment

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

// model is what a log should hold.
type model struct {
	exists  bool
	base    Position
	entries []Entry
	// synced is the least that has to survive.
	synced uint64
	firsts []uint64
	// saved maps a segment to the index of its checkpoint.
	saved map[uint64]uint64
}

func emptyModel(base Position) model {
	return model{exists: true, base: base, synced: base.Index, firsts: []uint64{base.Index + 1}, saved: map[uint64]uint64{}}
}

func (m *model) clone() model {
	c := *m
	c.entries, c.firsts, c.saved = slices.Clone(m.entries), slices.Clone(m.firsts), maps.Clone(m.saved)
	return c
}

func (m *model) lastIndex() uint64 { return m.base.Index + uint64(len(m.entries)) }

func (m *model) at(index uint64) Position {
	if index == m.base.Index {
		return m.base
	}
	return Position{Term: m.entries[index-m.base.Index-1].Term, Index: index}
}

func (m *model) between(from, to uint64) []Entry {
	return m.entries[from-m.base.Index-1 : to-m.base.Index]
}

func (m *model) checkpointed() uint64 {
	return slices.Max(append(slices.Collect(maps.Values(m.saved)), m.base.Index))
}

func (m *model) activeBytes() (size int64) {
	for _, e := range m.between(m.firsts[len(m.firsts)-1], m.lastIndex()) {
		size += e.frameBytes()
	}
	return size
}

// world applies each operation to a log and to its model. An operation returns
// an error only after a power cut or a kill; then recover checks what is left.
type world struct {
	t            testkit.T
	path         string
	config       PoolConfig
	segmentBytes int64
	device       *faultfs.Disk
	disk         *faultfs.FS
	pool         *Pool
	log          *Log
	// journalled says that the pool has a journal, and required that this has been started.
	journalled, required bool
	journal              *journal.Journal
	// term is new after every loss of entries, so that no two entries are alike.
	term uint64
	// lossPending says that a lost tail is still on disk.
	lossPending bool
	// A cut during an operation may leave the state before it or after it.
	before, after model
}

// boot starts a process on a disk that is in memory, since the real one would be most of these tests' time.
func (w *world) boot(device *faultfs.Disk) {
	w.device, w.disk = device, device.Boot()
	w.config.FS = w.disk
	w.pool = NewPool(w.config)
}

const journalDir = "/journal"

// openJournal follows each new pool. Its files are small, so that they fill up.
func (w *world) openJournal() (err error) {
	if !w.journalled {
		return nil
	}
	w.journal, err = w.pool.OpenJournal(filepath.Dir(w.path), journal.Config{Dir: journalDir, Required: w.required, MaxFileBytes: 16 << 10})
	return err
}

// startJournal opens the journal on a new disk, and puts it to use.
func (w *world) startJournal() {
	w.t.Helper()
	testkit.Must(w.t, w.openJournal())
	testkit.Must(w.t, w.recycle())
}

func (w *world) recycle() error {
	if !w.journalled {
		return nil
	}
	return w.step(func(*model) {}, func() error {
		return w.journal.Recycle(func() error {
			w.required = true
			return nil
		})
	})
}

func (w *world) step(expect func(*model), do func() error) error {
	w.t.Helper()
	w.after = w.before.clone()
	expect(&w.after)
	err := do()
	if err == nil {
		w.before = w.after.clone()
	} else if !w.disk.IsCut() && !errors.Is(err, errKilled) {
		w.t.Fatalf("%v", err)
	}
	return err
}

func (w *world) close() {
	if w.log != nil {
		_ = w.log.Close() // It fails after a cut.
		w.log = nil
	}
}

func (w *world) adopt(l *Log) {
	w.log = l
	if l != nil {
		l.SetSegmentBytes(w.segmentBytes)
	}
}

func (w *world) newBase(index uint64) Position {
	w.term++
	w.lossPending = false
	return Position{Term: w.term, Index: index}
}

func (w *world) create(index uint64) error {
	base := w.newBase(index)
	return w.step(func(m *model) { *m = emptyModel(base) }, func() error {
		w.close()
		// A cut can also leave no log at all.
		w.before.exists = false
		l, err := w.pool.Create(w.path, makeCheckpoint(base.Index, base.Term))
		w.adopt(l)
		return err
	})
}

func (w *world) remove() error {
	return w.step(func(m *model) { *m = model{} }, func() error {
		w.close()
		return w.pool.Remove(w.path)
	})
}

func (w *world) reset(index uint64) error {
	base := w.newBase(index)
	return w.step(func(m *model) { *m = emptyModel(base) },
		func() error { return w.log.Reset(makeCheckpoint(base.Index, base.Term)) })
}

func (m *model) roll() {
	m.firsts, m.synced = append(m.firsts, m.lastIndex()+1), m.lastIndex()
}

func (w *world) append(sizes ...int) error {
	var entries []Entry
	w.lossPending = false
	return w.step(func(m *model) {
		for _, size := range sizes {
			if m.activeBytes() >= w.segmentBytes {
				m.roll()
			}
			entries = append(entries, makeEntry(m.lastIndex()+1, w.term, size))
			m.entries = append(m.entries, entries[len(entries)-1])
		}
	}, func() error { return w.log.Append(entries) })
}

func (w *world) sync(index uint64) error {
	return w.step(func(m *model) { m.synced = max(m.synced, min(index, m.lastIndex())) },
		func() error { return w.log.SyncTo(index) })
}

func (w *world) roll() error {
	return w.step(func(m *model) {
		if m.activeBytes() > 0 && !w.lossPending {
			m.roll()
		}
	}, w.log.Roll)
}

func (w *world) truncate(index uint64) error {
	w.term++
	w.lossPending = false
	w.before.synced = min(w.before.synced, index-1)
	return w.step(func(m *model) {
		m.entries, m.synced = m.between(m.base.Index+1, index-1), index-1
		m.firsts = slices.DeleteFunc(m.firsts, func(first uint64) bool { return first > index })
	}, func() error { return w.log.TruncateFrom(index) })
}

func (w *world) checkpoint(index uint64) error {
	return w.step(func(m *model) {
		i, _ := slices.BinarySearch(m.firsts, index+1)
		m.saved[m.firsts[i-1]], m.synced = index, max(m.synced, index)
	}, func() error { return w.log.SaveCheckpoint(makeCheckpoint(index, w.before.at(index).Term)) })
}

// drop drops the first n segments.
func (w *world) drop(n int) error {
	first := w.before.firsts[n]
	return w.step(func(m *model) {
		m.base, m.entries, m.firsts = m.at(first-1), m.between(first, m.lastIndex()), m.firsts[n:]
		maps.DeleteFunc(m.saved, func(segment, _ uint64) bool { return segment < first })
	}, func() error { return w.log.DropBefore(first) })
}

// restart is kill -9 and a new process: nothing is synced, and nothing is lost.
func (w *world) restart() error {
	return w.step(func(m *model) { m.synced = m.lastIndex() }, func() error {
		killed := w.log
		defer killed.abandon()
		w.pool = NewPool(w.config)
		if err := w.openJournal(); err != nil {
			w.log = nil
			return err
		}
		l, recovery, err := w.pool.Open(w.path)
		w.adopt(l)
		if err == nil && (recovery.Loss != nil) != w.lossPending {
			w.t.Fatalf("loss after a restart = %+v", recovery.Loss)
		}
		return err
	})
}

// abandon closes the log's descriptors without any other I/O.
func (l *Log) abandon() {
	l.mu.Lock()
	l.failLocked(errKilled)
	l.releaseUnsyncedLocked()
	l.mu.Unlock()
	l.forgetFiles(l.id)
}

var errKilled = errors.New("the process was killed")

// killAtCall stops all I/O from the nth call on, and loses nothing. It lets a
// sync pass, because failing one would lose data.
func (w *world) killAtCall(n int) {
	w.disk.FailWhen(func(op faultfs.Op, _ string) error {
		n--
		if n > 0 || op == faultfs.OpSync {
			return nil
		}
		return errKilled
	})
}

func (w *world) recoverFromKill() {
	w.t.Helper()
	if w.log != nil {
		w.log.abandon()
		w.log = nil
	}
	w.disk.FailWhen(nil)
	w.pool = NewPool(w.config)
	w.reopen()
	if w.lossPending {
		w.t.Fatalf("a kill was reported as a loss")
	}
}

// recover cuts the power if it is still on, and boots.
func (w *world) recover() {
	w.t.Helper()
	nothingUnsynced := !w.disk.IsCut() && w.log != nil && w.log.Synced() == w.log.Last().Index && !w.lossPending
	testkit.Must(w.t, w.disk.PowerCut())
	w.close()
	w.boot(w.device.Clone()) // which has none of the faults
	w.reopen()
	if nothingUnsynced && w.lossPending {
		w.t.Fatalf("a power cut with nothing unsynced was reported as a loss")
	}
}

// reopen checks that everything synced has survived and nothing was invented.
func (w *world) reopen() {
	w.t.Helper()
	w.term++
	held, err := journal.Read(w.device.Raw(), journalDir, w.required)
	testkit.Must(w.t, err)
	if held[0].Damaged || held[1].Damaged || held[0].Incomplete || held[1].Incomplete {
		w.t.Fatalf("a crash passes for damage to the journal")
	}
	report, inspectErr := Inspect(Overlay(w.device.Raw(), filepath.Dir(w.path), held[:]), w.path)
	testkit.Must(w.t, w.openJournal())
	l, recovery, err := w.pool.Open(w.path)
	if errors.Is(err, fs.ErrNotExist) && (!w.before.exists || !w.after.exists) {
		w.before, w.after = model{}, model{}
		return
	}
	testkit.Must(w.t, err, inspectErr)
	w.adopt(l)
	w.lossPending = recovery.Loss != nil
	if w.lossPending && recovery.Loss.Synced {
		w.t.Fatalf("a power cut was reported as damage: %+v", recovery.Loss)
	}
	if report.Last != l.Last() || len(report.Damaged) > 0 || (report.Loss != nil) != w.lossPending {
		w.t.Fatalf("Inspect = %+v, but Open ends at %+v", report, l.Last())
	}
	w.before = w.survivor(recovery.Checkpoint)
	w.after = w.before.clone()
	w.check()
}

// survivor returns the model of what Open found, if that is allowed.
func (w *world) survivor(newest Checkpoint) model {
	w.t.Helper()
	last := w.log.Last()
	for _, m := range []model{w.after, w.before} {
		if m.firsts == nil || m.base != w.log.BasePosition() || last.Index > m.lastIndex() ||
			last != m.at(last.Index) || newest.Index != m.checkpointed() {
			continue
		}
		if last.Index < min(w.before.synced, m.lastIndex()) {
			w.t.Fatalf("the log ends at %d, but %d was synced", last.Index, w.before.synced)
		}
		if !bytes.Equal(newest.State, makeCheckpoint(newest.Index, m.at(newest.Index).Term).State) {
			w.t.Fatalf("the checkpoint at %d has the wrong state", newest.Index)
		}
		m.exists, m.entries, m.synced = true, m.between(m.base.Index+1, last.Index), last.Index
		m.firsts = slices.Clone(w.log.Segments())
		if w.savedAs(m) {
			return m
		}
	}
	w.t.Fatalf("the log from %+v to %+v with checkpoint %d never existed", w.log.BasePosition(), last, newest.Index)
	return model{}
}

func (w *world) savedAs(m model) bool {
	for _, first := range m.firsts {
		if cp, _ := w.log.LoadCheckpoint(first); cp.Index != m.saved[first] {
			return false
		}
	}
	return true
}

// check compares all that the log shows with the model.
func (w *world) check() {
	w.t.Helper()
	m, l := &w.before, w.log
	if l.BasePosition() != m.base || l.Last() != m.at(m.lastIndex()) || !slices.Equal(l.Segments(), m.firsts) {
		w.t.Fatalf("the log is %+v to %+v in %v, want %+v to %d in %v",
			l.BasePosition(), l.Last(), l.Segments(), m.base, m.lastIndex(), m.firsts)
	}
	if synced := l.Synced(); synced < m.synced || synced > m.lastIndex() {
		w.t.Fatalf("Synced = %d, want %d to %d", synced, m.synced, m.lastIndex())
	}
	// Whatever it claims, it is held to.
	m.synced = l.Synced()
	if base := l.Base(); base.Lookup != nil || !bytes.Equal(base.State, makeCheckpoint(m.base.Index, m.base.Term).State) {
		w.t.Fatalf("Base = %+v", base)
	}
	for index := max(m.base.Index, 1) - 1; index <= m.lastIndex()+1; index++ {
		inside := m.base.Index <= index && index <= m.lastIndex()
		if term, ok := l.Term(index); ok != inside || ok && term != m.at(index).Term {
			w.t.Fatalf("Term(%d) = %d, %v", index, term, ok)
		}
		if l.StartsSegment(index) != slices.Contains(m.firsts, index) {
			w.t.Fatalf("StartsSegment(%d) is wrong", index)
		}
	}
	wantEntries(w.t, l, m.entries, 1<<20)
	_, err := l.Read(m.base.Index, m.lastIndex(), 1)
	testkit.WantError(w.t, err, ErrDropped)
	_, err = l.Read(m.lastIndex()+1, m.lastIndex()+1, 1)
	testkit.WantError(w.t, err, ErrTruncated)
	w.checkSidecars()
}

func (w *world) checkSidecars() {
	w.t.Helper()
	for _, first := range w.before.firsts {
		got, err := w.log.LoadCheckpoint(first)
		index, saved := w.before.saved[first]
		if !saved {
			testkit.WantError(w.t, err, ErrNoCheckpoint)
			continue
		}
		want := makeCheckpoint(index, w.before.at(index).Term)
		if err != nil || got.Position() != want.Position() || !bytes.Equal(got.State, want.State) || !bytes.Equal(got.Lookup, want.Lookup) {
			w.t.Fatalf("LoadCheckpoint(%d) = %+v, %v", first, got, err)
		}
	}
}
