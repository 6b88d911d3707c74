package segment

import (
	"errors"
	"fmt"
	"io/fs"
)

// Recovery is what Open found.
type Recovery struct {
	// Checkpoint is the newest valid one, or else the base.
	Checkpoint Checkpoint
	// Loss is nil unless entries that were acknowledged may be missing.
	Loss *Loss
}

// Loss reports a damaged frame after the checkpoint. The log ends before that
// frame. The bytes stay on disk, and Open reports them again, until the first
// Append, TruncateFrom or Reset: a caller that must remember the loss has to
// record it before then.
type Loss struct {
	// Through is the last position that may be lost. If the end of the log is
	// unreadable, both its fields are math.MaxUint64.
	Through Position
	// Synced says that the damage hit synced data, so a power cut cannot explain it.
	Synced bool
	// Presumed says that no frame is damaged, but the journal is, and may have held more entries.
	Presumed bool
}

// Open recovers the log in dir, reading only what follows its newest valid
// checkpoint. All its entries are durable on return. The error matches
// fs.ErrNotExist if dir holds no log, ErrUnrepairable if the base or the
// checkpointed data is inconsistent, or ErrNewerFormat.
func (p *Pool) Open(dir string) (*Log, Recovery, error) {
	l, recovery, err := p.open(p.directory(dir))
	if err != nil {
		return nil, Recovery{}, fmt.Errorf("open log %q: %w", dir, err)
	}
	return l, recovery, nil
}

func (p *Pool) open(d directory) (*Log, Recovery, error) {
	if err := p.restore(d); err != nil {
		return nil, Recovery{}, err
	}
	base, err := d.readBase()
	if err != nil {
		return nil, Recovery{}, err
	}
	// A process that was killed may have left names that are not durable yet.
	if err := d.sync(); err != nil {
		return nil, Recovery{}, err
	}
	if base.wiping {
		if err := d.finishWipe(base.Checkpoint, base.salt); err != nil {
			return nil, Recovery{}, err
		}
	}
	names, err := p.fs.ReadDir(d.path)
	if err != nil {
		return nil, Recovery{}, err
	}
	l, found, err := p.load(d, base, names)
	if err != nil {
		return nil, Recovery{}, err
	}
	if err = l.syncRecovered(found); err == nil {
		err = d.sweep(names, base.Index)
	}
	if err != nil {
		l.forgetFiles(l.id)
		return nil, Recovery{}, err
	}
	return l, found.Recovery, nil
}

// syncRecovered drops a torn frame and makes the rest durable. Only the active
// file can have unsynced bytes.
func (l *Log) syncRecovered(found findings) error {
	file, err := l.acquire(l.activeKey())
	if errors.Is(err, fs.ErrNotExist) && found.Loss != nil {
		return nil
	} else if err != nil {
		return err
	}
	defer l.pool.files.release(file)
	if found.tornBytes > 0 {
		if err := file.Truncate(l.active.end.offset); err != nil {
			return err
		}
	}
	if _, suspect := l.pool.suspects.Load(l.dir.path); suspect {
		if err := writeAgain(file, found.scannedFrom, l.active.end.offset); err != nil {
			return err
		}
	}
	if err := file.Sync(); err != nil {
		l.pool.suspects.Store(l.dir.path, true)
		return err
	}
	l.pool.suspects.Delete(l.dir.path)
	return nil
}

// writeAgain writes a range of a file over itself. After a failed sync the
// kernel counts those pages as clean, and another sync would pass them over.
func writeAgain(file *handle, from, to int64) error {
	buffer := make([]byte, min(to-from, 1<<20))
	for from < to {
		chunk := buffer[:min(to-from, int64(len(buffer)))]
		if _, err := file.ReadAt(chunk, from); err != nil {
			return err
		}
		if err := file.WriteAt([][]byte{chunk}, from); err != nil {
			return err
		}
		from += int64(len(chunk))
	}
	return nil
}
