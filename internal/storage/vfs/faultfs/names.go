package faultfs

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Open implements vfs.FS.
func (f *FS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	opened, err := f.open(path, mode)
	if err != nil {
		return nil, err
	}
	return opened, nil
}

func (f *FS) open(path string, mode vfs.Mode) (*file, error) {
	op := OpOpen
	if mode == vfs.Create {
		op = OpCreate
	}
	opened := &file{fs: f, path: path, writeUnit: 1}
	if mode == vfs.Direct {
		// The medium is also read and written at any offset, to undo edits.
		mode, opened.writeUnit = vfs.ReadWrite, sectorBytes
	}
	if err := f.do(op, path, func() error { return opened.open(mode) }); err != nil {
		if opened.real != nil {
			err = errors.Join(err, opened.real.Close())
		}
		return nil, err
	}
	return opened, nil
}

func (h *file) open(mode vfs.Mode) error {
	p, existing, err := h.fs.find(h.path)
	if err != nil {
		return err
	}
	// Emptying a file is a truncation like any other, which a cut can undo.
	empty := mode == vfs.Create && existing != nil
	if empty {
		mode = vfs.ReadWrite
	}
	if h.real, err = h.fs.medium.Open(h.path, mode); err != nil {
		return err
	}
	if h.node, err = h.fs.nodeAt(p); err != nil {
		return err
	}
	if empty {
		return h.truncate(0)
	}
	if mode == vfs.Create {
		h.fs.link(p.dir, link{name: p.name, after: h.node})
	}
	return nil
}

// Exists implements vfs.FS.
func (f *FS) Exists(path string) (bool, error) { return ask(f, OpStat, path, f.medium.Exists) }

// Stat implements vfs.FS.
func (f *FS) Stat(path string) (vfs.Info, error) { return ask(f, OpStat, path, f.medium.Stat) }

// ReadDir implements vfs.FS.
func (f *FS) ReadDir(dir string) ([]string, error) { return ask(f, OpReadDir, dir, f.medium.ReadDir) }

// MkdirAll implements vfs.FS.
func (f *FS) MkdirAll(dir string) error {
	return f.do(OpMkdir, dir, func() error { return f.mkdirAll(dir) })
}

func (f *FS) mkdirAll(dir string) error {
	p, existing, err := f.find(dir)
	if err != nil {
		return err
	}
	if existing != nil {
		return f.medium.MkdirAll(dir) // It fails if that is a file.
	}
	if err := f.mkdirAll(filepath.Dir(p.path)); err != nil {
		return err
	}
	// Making the parents has replaced their nodes.
	if p, err = f.locate(dir); err != nil {
		return err
	}
	if err := f.medium.MkdirAll(dir); err != nil {
		return err
	}
	f.link(p.dir, link{name: p.name, after: newDir()})
	return nil
}

// Remove implements vfs.FS.
func (f *FS) Remove(path string) error {
	return f.do(OpRemove, path, func() error { return f.remove(path) })
}

func (f *FS) remove(path string) error {
	p, n, err := f.find(path)
	if err != nil {
		return err
	}
	if err := f.displace(n, path, func() error { return f.medium.Remove(path) }); err != nil {
		return err
	}
	f.link(p.dir, link{name: p.name, before: n})
	return nil
}

// RemoveAll implements vfs.FS. A cut can undo each removal separately.
func (f *FS) RemoveAll(path string) error {
	return f.do(OpRemove, path, func() error { return f.removeAll(path) })
}

func (f *FS) removeAll(path string) error {
	err := f.remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !errors.Is(err, fs.ErrExist) { // That is a directory that is not empty.
		return err
	}
	names, err := f.medium.ReadDir(path)
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := f.removeAll(filepath.Join(path, name)); err != nil {
			return err
		}
	}
	return f.remove(path)
}

// link records a change to a directory.
func (f *FS) link(dir *node, l link) {
	f.record(dir, l)
	if f.raw {
		dir.commitLinks(f.clock)
	}
}

// Rename implements vfs.FS, and refuses what that does not promise.
func (f *FS) Rename(oldPath, newPath string) error {
	return f.do(OpRename, newPath, func() error {
		from, moved, fromErr := f.find(oldPath)
		to, replaced, toErr := f.find(newPath)
		switch {
		case fromErr != nil || toErr != nil:
			return errors.Join(fromErr, toErr)
		case moved == nil:
			return pathError(OpRename, oldPath, fs.ErrNotExist)
		case moved.isDir() || from.dir != to.dir:
			return pathError(OpRename, oldPath, errors.New("only a file can be renamed, and only within its directory"))
		case moved == replaced:
			return nil
		}
		if err := f.displace(replaced, newPath, func() error { return f.medium.Rename(oldPath, newPath) }); err != nil {
			return err
		}
		f.link(to.dir, link{name: to.name, from: from.name, before: replaced, after: moved})
		return nil
	})
}

// SyncDir implements vfs.FS.
func (f *FS) SyncDir(dir string) error {
	return f.sync(OpSyncDir, dir, func() error { return f.medium.SyncDir(dir) }, func(upTo uint64) error {
		_, n, err := f.find(dir)
		if err != nil {
			return err
		}
		if n == nil {
			return pathError(OpSyncDir, dir, fs.ErrNotExist)
		}
		n.commitLinks(upTo)
		return nil
	})
}
