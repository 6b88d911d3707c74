package segment

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// SaveCheckpoint syncs the log up to cp.Index, which must be committed, and
// atomically replaces the sidecar of the segment that holds it. Failing to
// write the sidecar does not fail the log. A *DamageError means that the end of
// that entry cannot be found until the damage is repaired.
func (l *Log) SaveCheckpoint(cp Checkpoint) error {
	var large int64
	if len(cp.State) > SmallStateBytes {
		large = int64(len(cp.State))
	}
	l.largeStateBytes.Store(large)
	l.historyMu.Lock()
	defer l.historyMu.Unlock()
	if err := l.saveCheckpoint(cp); err != nil {
		return fmt.Errorf("checkpoint log %q at entry %d: %w", l.dir.path, cp.Index, err)
	}
	return nil
}

func (l *Log) saveCheckpoint(cp Checkpoint) error {
	switch term, ok := l.Term(cp.Index); {
	case cp.Index <= l.BasePosition().Index:
		return ErrDropped
	case !ok:
		return ErrTruncated
	case term != cp.Term:
		return fmt.Errorf("the entry has term %d, not %d", term, cp.Term)
	case int64(len(cp.State))+int64(len(cp.Lookup)) > math.MaxUint32:
		return errors.New("the checkpoint is larger than 4 GiB")
	}
	// The journal will not do: a checkpoint that its segment is too short for costs the whole log.
	if err := l.flushTo(cp.Index); err != nil {
		l.settle()
		return err
	}
	v := l.view(cp.Index)
	end, err := l.locate(&v, cp.Index+1)
	if err != nil {
		return err
	}
	// Raised first: even a write that fails may leave the new sidecar in place.
	l.mu.Lock()
	l.checkpointed = max(l.checkpointed, cp.Index)
	l.mu.Unlock()
	s := sidecar{
		Checkpoint: cp, salt: v.salt, sealed: v.sealed && cp.Index == v.last,
		layout: v.layout.upTo(end), terms: v.terms.upTo(cp.Index),
	}
	if err := vfs.WriteFileAtomic(l.dir.fs, l.dir.sidecarPath(v.key.first), s.encode()); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if segment := l.resident[v.key.first]; segment != nil {
		segment.saved = cp.Index
		l.retireLocked(segment)
	}
	return nil
}

// LoadCheckpoint reads the sidecar of the segment that starts at first.
// It fails with ErrNoCheckpoint if that is missing or damaged, or with ErrDropped.
func (l *Log) LoadCheckpoint(first uint64) (Checkpoint, error) {
	cp, err := l.loadCheckpoint(first)
	if errors.Is(err, ErrNoCheckpoint) {
		// Retention or a reset may have been halfway through taking it.
		l.historyMu.Lock()
		defer l.historyMu.Unlock()
		return l.loadCheckpoint(first)
	}
	return cp, err
}

func (l *Log) loadCheckpoint(first uint64) (Checkpoint, error) {
	l.mu.Lock()
	closed, dropped, salt := l.closed, first <= l.base.Index, l.salt
	l.mu.Unlock()
	if closed {
		return Checkpoint{}, ErrClosed
	}
	if dropped {
		return Checkpoint{}, fmt.Errorf("segment %d: %w", first, ErrDropped)
	}
	s, err := l.dir.readSidecar(first, salt)
	if err != nil {
		return Checkpoint{}, err
	}
	return s.Checkpoint, nil
}

// DropBefore removes the segments before the one that starts at first. The
// checkpoint at first-1 becomes the base; without one it fails with
// ErrNoCheckpoint. It needs no free space, and a crash leaves all or none dropped.
func (l *Log) DropBefore(first uint64) error {
	l.historyMu.Lock()
	defer l.historyMu.Unlock()
	if err := l.dropBefore(first); err != nil {
		return fmt.Errorf("drop log %q before entry %d: %w", l.dir.path, first, err)
	}
	return nil
}

func (l *Log) dropBefore(first uint64) error {
	firsts := l.Segments()
	if err := l.writable(); err != nil || first <= firsts[0] {
		return err
	}
	n, found := slices.BinarySearch(firsts, first)
	if !found {
		return errors.New("no segment starts there")
	}
	cp, err := l.loadCheckpoint(firsts[n-1])
	if err != nil {
		return err
	}
	if cp.Index != first-1 {
		return fmt.Errorf("the previous segment is checkpointed only up to entry %d: %w", cp.Index, ErrNoCheckpoint)
	}
	base, err := asBase(cp)
	if err != nil {
		return err
	}
	if err = l.dir.fs.Rename(l.dir.sidecarPath(firsts[n-1]), l.dir.join(baseName)); err == nil {
		err = l.dir.sync()
	}
	if err != nil {
		defer l.settle()
		return l.fail(err)
	}
	// The removals need not be durable: Open sweeps up what lies below the base.
	id := l.advanceBase(base, n)
	for _, gone := range firsts[:n] {
		err = errors.Join(err, l.dir.removeSegment(gone))
	}
	l.pool.files.forget(func(key segmentKey) bool { return key.logID == id && key.first < first })
	return err
}

// advanceBase drops the first n segments from memory, and returns the log's id.
func (l *Log) advanceBase(base Checkpoint, n int) uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, gone := range l.firsts[:n] {
		delete(l.resident, gone)
	}
	l.base, l.firsts, l.terms = base, slices.Clone(l.firsts[n:]), l.terms.from(base.Index)
	l.checkpointed = max(l.checkpointed, base.Index)
	l.pool.tail.keep(&l.cached, base.Index+1, maxIndex)
	return l.id
}

// VerifyBase reads the base file, and rewrites it from memory if it is damaged.
func (l *Log) VerifyBase() (rewritten bool, err error) {
	l.historyMu.Lock()
	defer l.historyMu.Unlock()
	l.mu.Lock()
	want, err := &sidecar{Checkpoint: l.base, salt: l.salt}, l.writableLocked()
	l.mu.Unlock()
	if err != nil {
		return false, err
	}
	got, err := l.dir.readBase()
	if err == nil && got.salt == want.salt && got.Position() == want.Position() && bytes.Equal(got.State, want.State) {
		return false, nil
	}
	if err := l.dir.writeBase(want); err != nil {
		return false, fmt.Errorf("rewrite the base of log %q: %w", l.dir.path, err)
	}
	return true, nil
}
