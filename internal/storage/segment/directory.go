package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const (
	baseName = "base"
	// lostName is an empty file, which says that entries past the last may have been lost with the journal.
	lostName      = "lost"
	segmentSuffix = ".log"
	sidecarSuffix = ".ckpt"
	nameDigits    = 20
)

// directory names, reads and writes the files of one log.
type directory struct {
	fs   vfs.FS
	path string
}

func (d directory) join(name string) string { return filepath.Join(d.path, name) }

// name is what the journal knows the log by.
func (d directory) name() string { return filepath.Base(d.path) }

func segmentName(first uint64) string { return fmt.Sprintf("%0*d%s", nameDigits, first, segmentSuffix) }
func sidecarName(first uint64) string { return fmt.Sprintf("%0*d%s", nameDigits, first, sidecarSuffix) }

func (d directory) segmentPath(first uint64) string { return d.join(segmentName(first)) }
func (d directory) sidecarPath(first uint64) string { return d.join(sidecarName(first)) }

// parseName returns the first index of the segment that a file belongs to.
func parseName(name string) (first uint64, ok bool) {
	suffix := filepath.Ext(name)
	digits := strings.TrimSuffix(name, suffix)
	first, err := strconv.ParseUint(digits, 10, 63)
	return first, err == nil && len(digits) == nameDigits && (suffix == segmentSuffix || suffix == sidecarSuffix)
}

func (d directory) sync() error { return d.fs.SyncDir(d.path) }

func (d directory) remove(path string) error {
	if err := d.fs.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// createSegment durably creates an empty segment file.
func (d directory) createSegment(first uint64) error { return d.createEmpty(d.segmentPath(first)) }

func (d directory) markLost() error { return d.createEmpty(d.join(lostName)) }

func (d directory) createEmpty(path string) error {
	file, err := d.fs.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if err := file.Close(); err != nil {
		return err
	}
	return d.sync()
}

// removeSegment removes a segment's files, not yet durably.
func (d directory) removeSegment(first uint64) error {
	if err := d.remove(d.sidecarPath(first)); err != nil {
		return err
	}
	return d.remove(d.segmentPath(first))
}

// sweep removes unfinished files, and those of segments that start at or
// before index. Files that are not the log's stay.
func (d directory) sweep(names []string, index uint64) error {
	for _, name := range names {
		finished, isTemp := strings.CutSuffix(name, vfs.TempSuffix)
		first, ok := parseName(finished)
		if ok && first <= index || isTemp && (ok || finished == baseName) {
			if err := d.remove(d.join(name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d directory) readBase() (*sidecar, error) {
	data, err := vfs.ReadFile(d.fs, d.join(baseName))
	if err != nil {
		return nil, err
	}
	base, err := decodeSidecar(data)
	if errors.Is(err, errBadSidecar) {
		return nil, fmt.Errorf("its base file is damaged: %w", ErrUnrepairable)
	}
	return base, err
}

func (d directory) writeBase(base *sidecar) error {
	return vfs.WriteFileAtomic(d.fs, d.join(baseName), base.encode())
}

// startAfter gives a directory with no segments its first one, then its base.
// In that order, a base whose first segment is missing always means damage.
func (d directory) startAfter(base Checkpoint, salt uint32) error {
	if err := d.createSegment(base.Index + 1); err != nil {
		return err
	}
	return d.writeBase(&sidecar{Checkpoint: base, salt: salt})
}

// finishWipe completes a reset whose wiping base is durable.
func (d directory) finishWipe(base Checkpoint, salt uint32) error {
	names, err := d.fs.ReadDir(d.path)
	if err != nil {
		return err
	}
	if err := d.sweep(names, maxIndex); err != nil {
		return err
	}
	if slices.Contains(names, lostName) {
		if err := d.remove(d.join(lostName)); err != nil {
			return err
		}
	}
	return d.startAfter(base, salt)
}

// readSidecar fails with ErrNoCheckpoint if the file is missing, unreadable,
// damaged, or not this segment's.
func (d directory) readSidecar(first uint64, salt uint32) (*sidecar, error) {
	var s *sidecar
	data, err := vfs.ReadFile(d.fs, d.sidecarPath(first))
	if err == nil {
		s, err = decodeSidecar(data)
	}
	if err == nil && (s.salt != salt || len(s.layout.marks) == 0 || s.layout.first() != first) {
		err = errBadSidecar
	}
	if errors.Is(err, errBadSidecar) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.EIO) {
		// The cause stays text: fs.ErrNotExist would read as "there is no log".
		return nil, fmt.Errorf("segment %d: %w: %s", first, ErrNoCheckpoint, err.Error())
	}
	return s, err
}

// HoldsEntries reports whether dir has a segment file that is not known to be empty.
func (p *Pool) HoldsEntries(dir string) bool {
	names, _ := p.fs.ReadDir(dir)
	return slices.ContainsFunc(names, func(name string) bool {
		if _, ok := parseName(name); !ok || filepath.Ext(name) != segmentSuffix {
			return false
		}
		file, err := p.fs.Open(filepath.Join(dir, name), vfs.ReadOnly)
		if err != nil {
			return true
		}
		defer func() { _ = file.Close() }()
		size, err := file.Size()
		return err != nil || size > 0
	})
}
