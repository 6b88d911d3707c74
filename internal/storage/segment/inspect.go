package segment

import (
	"errors"
	"fmt"
	"slices"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Report is the result of checking every byte of a log.
type Report struct {
	// Base and Last are the positions that Open would recover.
	Base, Last Position
	Segments   int
	// Entries and Bytes measure the log between them, damaged entries included.
	Entries uint64
	Bytes   int64
	// Damaged lists the unreadable entries up to Last, ascending.
	Damaged []DamageError
	// BadSidecars lists, by first index, the segments whose sidecar is damaged,
	// or is missing or unfinished although a later one exists.
	BadSidecars []uint64
	// TornBytes is the size of an unfinished last write. It is harmless.
	TornBytes int64
	// Loss is what Open would report about the entries past Last.
	Loss *Loss
}

// Inspect checks a log that is not open, and writes nothing. It fails as Open would.
func Inspect(fs vfs.FS, dir string) (Report, error) {
	p := NewPool(PoolConfig{FS: fs, MaxOpenFiles: 4})
	p.files.openMode = vfs.ReadOnly
	report, err := p.inspect(p.directory(dir))
	if err != nil {
		return Report{}, fmt.Errorf("inspect log %q: %w", dir, err)
	}
	return report, nil
}

func (p *Pool) inspect(d directory) (Report, error) {
	base, err := d.readBase()
	if err != nil {
		return Report{}, err
	}
	if base.wiping {
		return Report{Base: base.Position(), Last: base.Position(), Segments: 1}, nil
	}
	names, err := p.fs.ReadDir(d.path)
	if err != nil {
		return Report{}, err
	}
	l, found, err := p.load(d, base, names)
	if err != nil {
		return Report{}, err
	}
	defer l.forgetFiles(l.id)
	report := Report{
		Base: base.Position(), Last: l.last, Segments: len(l.firsts), Entries: l.last.Index - base.Index,
		TornBytes: found.tornBytes, Loss: found.Loss,
	}
	for _, first := range l.firsts {
		v := l.view(first)
		if err := errors.Join(l.inspectSidecar(&v, names, &report), l.inspectFrames(&v, &report)); err != nil {
			return Report{}, err
		}
	}
	return report, nil
}

func (l *Log) inspectSidecar(v *view, names []string, report *Report) error {
	_, present := slices.BinarySearch(names, sidecarName(v.key.first))
	s, err := l.dir.readSidecar(v.key.first, v.salt)
	if err != nil && !errors.Is(err, ErrNoCheckpoint) {
		return err
	}
	damaged := err != nil && present
	unfinished := (err != nil || s.Index != v.last) && v.last < l.checkpointed
	if damaged || unfinished {
		report.BadSidecars = append(report.BadSidecars, v.key.first)
	}
	return nil
}

func (l *Log) inspectFrames(v *view, report *Report) error {
	const stepBytes = 4 << 20
	if err := l.loadLayout(v); err != nil {
		return err
	}
	report.Bytes += v.layout.end.offset
	for next := v.key.first; next <= v.last; {
		var err error
		next, err = l.Verify(next, stepBytes)
		if damage, ok := errors.AsType[*DamageError](err); ok {
			report.addDamage(*damage)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (r *Report) addDamage(damage DamageError) {
	if n := len(r.Damaged); n > 0 && r.Damaged[n-1].Last+1 >= damage.First {
		r.Damaged[n-1].Last = damage.Last
	} else {
		r.Damaged = append(r.Damaged, damage)
	}
}
