package segment

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millpond-log/millpond/internal/wait"
)

const defaultSegmentBytes = 64 << 20

// SmallStateBytes is the most state that costs little more to save than a checkpoint's syncs do.
const SmallStateBytes = 64 << 10

// Log is one Raft log. All methods are safe for concurrent use.
//
// After a failed write or sync the log is failed for good: every later write
// and sync returns that error, while what was synced stays readable.
type Log struct {
	pool         *Pool
	dir          directory
	segmentBytes atomic.Int64
	// largeStateBytes is the size of the last checkpoint's state, or 0 if that was small. Each
	// segment is sealed with a copy of the state, so it grows to that size whatever segmentBytes is.
	largeStateBytes atomic.Int64
	cached          cachedRun

	// Locks are taken in the order below.

	// historyMu serialises changes to what has been written: checkpoints,
	// retention, truncation, repair and reset.
	historyMu wait.Lock

	// writeMu serialises writes to segment files, and guards these fields.
	writeMu wait.Lock
	// writtenBytes is how far writes to the active file may have reached.
	writtenBytes int64
	// lost is the damaged tail that Open found, until it is removed.
	lost *lostTail
	// tainted says that unsynced bytes could not be taken back after a failure.
	tainted bool

	// mu guards the rest, and is never held across I/O.
	mu sync.Mutex
	// These five change only under writeMu as well, so either lock may read them.
	id     uint64
	salt   uint32
	last   Position
	active *residentSegment
	closed bool

	base  Checkpoint
	terms termTable
	// firsts holds each segment's first index, and never changes in place.
	firsts []uint64
	// resident holds the segments whose layout no sidecar has in full.
	resident map[uint64]*residentSegment
	// checkpointed is the highest index that a checkpoint, or the base, may hold.
	checkpointed uint64
	// generation changes whenever bytes that a reader may be reading change.
	generation uint64
	cursors    cursors
	// uncached is how far Uncache last went.
	uncached mark

	// synced follows the last durable entry, and flushed the last that is durable without the
	// journal. flushed <= synced <= active.end, and all lie in the active segment.
	synced, flushed mark
	// recent is what the journal would be given next.
	recent recentFrames
	// A sync of the file and a commit to the journal may overlap, but not two of either.
	syncing, committing bool
	syncEnded           sync.Cond
	// unsynced keeps the active file open while it has unsynced writes, so
	// that the kernel reports a failure to write them back.
	unsynced *handle
	failure  error
}

type residentSegment struct {
	layout
	// saved is the index of the checkpoint in its sidecar, or 0.
	saved uint64
}

func (p *Pool) newLog(dir directory, base Checkpoint, salt uint32) *Log {
	l := &Log{pool: p, dir: dir}
	l.syncEnded.L = &l.mu
	l.segmentBytes.Store(defaultSegmentBytes)
	l.startAfterLocked(base, salt)
	return l
}

// startAfterLocked makes the log empty in memory.
func (l *Log) startAfterLocked(base Checkpoint, salt uint32) {
	l.id, l.salt = l.pool.lastLogID.Add(1), salt
	l.base, l.last, l.checkpointed = base, base.Position(), base.Index
	l.terms = termTable{base.Position()}
	l.firsts = []uint64{base.Index + 1}
	l.resident = map[uint64]*residentSegment{}
	l.activateLocked(&residentSegment{layout: emptyLayout(base.Index + 1)})
	l.pool.tail.clear(&l.cached)
	l.invalidateReadsLocked()
}

// activateLocked makes appends go to the end of a segment that is all durable.
func (l *Log) activateLocked(segment *residentSegment) {
	l.active, l.resident[segment.first()] = segment, segment
	l.synced, l.flushed, l.writtenBytes = segment.end, segment.end, segment.end.offset
	l.recent = recentFrames{from: segment.end.offset}
}

func (l *Log) invalidateReadsLocked() {
	l.generation++
	l.cursors = cursors{}
}

// Last returns the position of the last entry, or the base's if there is none.
func (l *Log) Last() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.last
}

// Base returns the checkpoint that the first entry follows, without a Lookup.
func (l *Log) Base() Checkpoint {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.base
}

// BasePosition returns the position that the first entry follows.
func (l *Log) BasePosition() Position { return l.Base().Position() }

// Term returns the term of an index from the base's to the last, without I/O.
func (l *Log) Term(index uint64) (uint64, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if index < l.base.Index || index > l.last.Index {
		return 0, false
	}
	return l.terms.at(index), true
}

// SetSegmentBytes sets the size from which a segment takes no more entries.
// A size that is not positive restores the default of 64 MiB.
func (l *Log) SetSegmentBytes(n int64) {
	if n <= 0 {
		n = defaultSegmentBytes
	}
	l.segmentBytes.Store(n)
}

// Segments returns the first index of each segment, ascending. The last is the
// active one and may be empty. The caller must not change the slice.
func (l *Log) Segments() []uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clip(l.firsts)
}

// StartsSegment reports whether index is the first of a segment.
func (l *Log) StartsSegment(index uint64) bool {
	_, found := slices.BinarySearch(l.Segments(), index)
	return found
}

// Close syncs the log, unless it has failed, and releases what it holds.
func (l *Log) Close() error {
	l.historyMu.Lock()
	defer l.historyMu.Unlock()
	l.writeMu.Lock()
	defer l.writeMu.Unlock()
	var err error
	if l.writable() == nil {
		err = l.syncAll()
	}
	l.rollBack()

	l.mu.Lock()
	l.closed = true
	l.pool.tail.clear(&l.cached)
	l.invalidateReadsLocked()
	l.mu.Unlock()
	l.forgetFiles(l.id)
	return err
}

func (l *Log) acquire(key segmentKey) (*handle, error) {
	return l.pool.files.acquire(key, func() string { return l.dir.segmentPath(key.first) })
}

func (l *Log) forgetFile(key segmentKey) {
	l.pool.files.forget(func(other segmentKey) bool { return other == key })
}

func (l *Log) forgetFiles(logID uint64) {
	l.pool.files.forget(func(key segmentKey) bool { return key.logID == logID })
}

// activeKey needs writeMu or mu.
func (l *Log) activeKey() segmentKey { return segmentKey{logID: l.id, first: l.active.first()} }
