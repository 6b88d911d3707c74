package faultfs

import (
	"errors"
	"maps"
	"path/filepath"
	"slices"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// sectorBytes is the unit that a disk writes whole or not at all.
const sectorBytes = 512

// survival returns a function that says, for each of n changes in turn, whether
// it reached the disk. Tossing a coin for each would almost never give the
// common cases, so one of four fates is chosen first: none, all, a prefix, any.
func (d *device) survival(n int) func() bool {
	switch d.random.IntN(4) {
	case 0:
		n = 0
	case 1:
	case 2:
		n = d.random.IntN(n + 1)
	default:
		return func() bool { return d.random.IntN(2) == 0 }
	}
	return func() bool {
		n--
		return n >= 0
	}
}

// crashDir rewrites a directory and all that is known below it.
func (d *device) crashDir(dir *node, path string) error {
	if exists, err := d.medium.Exists(path); !exists {
		return err
	}
	survivors := d.survivingNames(dir)
	var errs []error
	for name, n := range dir.children {
		if survivors[name] != n {
			errs = append(errs, d.takeAway(n, filepath.Join(path, name)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(survivors)) {
		n, childPath := survivors[name], filepath.Join(path, name)
		if dir.children[name] != n {
			errs = append(errs, d.putBack(n, childPath))
		}
		if n.isDir() {
			errs = append(errs, d.crashDir(n, childPath))
		} else {
			errs = append(errs, d.crashFile(n, childPath))
		}
	}
	dir.commitLinks(d.clock)
	return errors.Join(errs...)
}

// survivingNames undoes a directory's unsynced changes, and redoes some.
func (d *device) survivingNames(dir *node) map[string]*node {
	if len(dir.links) == 0 {
		return dir.children
	}
	names := maps.Clone(dir.children)
	for _, l := range slices.Backward(dir.links) {
		setName(names, l.name, l.before)
		if l.from != "" {
			names[l.from] = l.after
		}
	}
	survives := d.survival(len(dir.links))
	for _, l := range dir.links {
		// A create or a remove cannot overtake an earlier change to its name.
		if !survives() || l.from == "" && names[l.name] != l.before {
			continue
		}
		maps.DeleteFunc(names, func(_ string, n *node) bool { return n == l.after })
		setName(names, l.name, l.after)
	}
	return names
}

// takeAway removes a name. A file is kept, as it may return under an older one.
func (d *device) takeAway(n *node, path string) error {
	if !n.isDir() && d.isStillAt(n, path) {
		var err error
		if n.kept, err = d.medium.Open(path, vfs.ReadOnly); err != nil {
			return err
		}
	}
	return d.medium.RemoveAll(path)
}

func (d *device) putBack(n *node, path string) error {
	if n.isDir() {
		return d.medium.MkdirAll(path)
	}
	if n.kept == nil {
		return nil // It was removed behind our back.
	}
	data, err := vfs.ReadAll(n.kept, nil)
	if err != nil {
		return err
	}
	restored, err := d.medium.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if err = restored.WriteAt([][]byte{data}, 0); err == nil {
		n.identity, _, err = d.medium.identify(path)
	}
	return errors.Join(err, restored.Close(), n.kept.Close())
}

func (d *device) isStillAt(n *node, path string) bool {
	id, _, err := d.medium.identify(path)
	return err == nil && id == n.identity
}

// crashFile undoes a file's unsynced edits, and redoes some of their sectors.
func (d *device) crashFile(n *node, path string) error {
	if len(n.edits)+len(n.stale) == 0 || !d.isStillAt(n, path) {
		return nil
	}
	file, err := d.medium.Open(path, vfs.ReadWrite)
	if err != nil {
		return err
	}
	fullSize, err := file.Size()
	errs := []error{err}
	for _, e := range slices.Backward(n.edits) {
		errs = append(errs, e.undo(file))
	}
	for _, e := range slices.Backward(n.stale) {
		errs = append(errs, file.WriteAt([][]byte{e.data}, e.offset))
	}
	pieces := splitAtSectors(n.edits)
	survives := d.survival(len(pieces))
	for _, piece := range pieces {
		if survives() && !piece.lost {
			errs = append(errs, piece.redo(file))
		}
	}
	// The size can reach the disk ahead of the data, which then reads as zeros.
	size, err := file.Size()
	if err == nil && size < fullSize && d.random.IntN(3) == 0 {
		err = file.Truncate(fullSize)
	}
	return errors.Join(append(errs, err, file.Close())...)
}

func splitAtSectors(edits []edit) []edit {
	var pieces []edit
	for _, e := range edits {
		for {
			piece := e
			piece.data = e.data[:min(int64(len(e.data)), sectorBytes-e.offset%sectorBytes)]
			pieces = append(pieces, piece)
			e.offset, e.data = piece.end(), e.data[len(piece.data):]
			if len(e.data) == 0 {
				break
			}
		}
	}
	return pieces
}
