package boltfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/bbolt"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// freshSuffix ends the name of a file that is being filled. A crash can leave one behind.
const freshSuffix = ".new"

// An Opener starts Bolt, or a store that is built on it, with the options as given.
type Opener[DB io.Closer] func(path string, options *bbolt.Options) (DB, error)

// Plain is the Opener for Bolt itself.
func Plain(path string, options *bbolt.Options) (*bbolt.DB, error) {
	return bbolt.Open(path, 0o600, options)
}

// File is an open Bolt file. It is not safe for concurrent use.
//
// After one failure it refuses every transaction. Bolt would go on: when the sync
// of a header fails, it reports that the transaction failed, and builds the next on
// top of it. That one reuses the pages of the last header that is surely on disk.
type File[DB io.Closer] struct {
	fs     vfs.FS
	path   string
	opener Opener[DB]

	// handle is nil once the file is closed.
	handle vfs.BoltFile
	db     DB
	// closable is false after a panic, which can leave Bolt's mutexes locked.
	closable bool
	failure  error
}

func open[DB io.Closer](fs vfs.FS, path string, mode vfs.Mode, opener Opener[DB]) (*File[DB], error) {
	handle, err := fs.OpenBolt(path, mode)
	if err != nil {
		return nil, err
	}
	descriptor, isCopy := handle.Descriptor()
	options := &bbolt.Options{
		PageSize: pageBytes, Timeout: time.Second, ReadOnly: mode == vfs.ReadOnly, NoSync: isCopy, NoGrowSync: isCopy,
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return descriptor, nil },
	}
	f := &File[DB]{fs: fs, path: path, opener: opener, handle: handle}
	err = f.Transact(func(DB) (err error) {
		f.db, err = opener(path, options)
		f.closable = err == nil
		return err
	})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %s: %w", path, err), f.Close())
	}
	return f, nil
}

// Read checks a file's structure, and lets read use it. It changes nothing.
func Read[DB io.Closer](fs vfs.FS, path string, opener Opener[DB], read func(DB) error) error {
	if err := CheckHeaders(fs, path); err != nil {
		return err
	}
	f, err := open(fs, path, vfs.ReadOnly, opener)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	if err := f.Transact(read); err != nil {
		return fmt.Errorf("read %s: %w", path, err)
	}
	return nil
}

// Open opens a file for writing, after Read has verified its values. All that Read
// saw is then durable, even if the last writer was killed or its sync failed.
func Open[DB io.Closer](fs vfs.FS, path string, opener Opener[DB]) (*File[DB], error) {
	if err := renew(fs, path); err != nil {
		return nil, err
	}
	return open(fs, path, vfs.ReadWrite, opener)
}

// Create makes a file with what fill puts in it, and atomically replaces any other.
func Create[DB io.Closer](fs vfs.FS, path string, opener Opener[DB], fill func(*File[DB]) error) (*File[DB], error) {
	f := &File[DB]{fs: fs, path: path, opener: opener}
	if err := f.Replace(fill); err != nil {
		return nil, err
	}
	return f, nil
}

// Replace atomically swaps the file for one with what fill puts in it, which ends
// an earlier failure. If the new one cannot be filled, the old one stays in use.
func (f *File[DB]) Replace(fill func(*File[DB]) error) error {
	fresh, err := fillFresh(f.fs, f.path, f.opener, fill)
	if err != nil {
		return err
	}
	_ = f.Close() // It has nothing unsynced.
	if err := install(f.fs, f.path); err != nil {
		// Either file may have the name after a power cut, so neither may be written to.
		f.failure = err
		return errors.Join(err, fresh.Close())
	}
	fresh.path = f.path
	*f = *fresh
	return nil
}

// fillFresh makes the file that is to replace path, or leaves none.
func fillFresh[DB io.Closer](fs vfs.FS, path string, opener Opener[DB], fill func(*File[DB]) error) (*File[DB], error) {
	path += freshSuffix
	if err := fs.RemoveAll(path); err != nil {
		return nil, err
	}
	fresh, err := open(fs, path, vfs.Create, opener)
	if err == nil {
		if err = fill(fresh); err == nil {
			return fresh, nil
		}
		_ = fresh.Close()
	}
	_ = fs.Remove(path) // Only to give the space back.
	return nil, err
}

func install(fs vfs.FS, path string) error {
	if err := fs.Rename(path+freshSuffix, path); err != nil {
		return err
	}
	return fs.SyncDir(filepath.Dir(path))
}

// renew replaces a file with a fresh copy of its keys and values. Damage that a
// reader cannot see, such as in the free list, would otherwise spread with later
// writes. With no room for the copy, the file stays.
func renew(fs vfs.FS, path string) error {
	source, err := open(fs, path, vfs.ReadOnly, Plain)
	if err != nil {
		return err
	}
	fresh, err := fillFresh(fs, path, Plain, func(target *File[*bbolt.DB]) error {
		return source.Transact(func(from *bbolt.DB) error {
			return target.Transact(func(to *bbolt.DB) error { return bbolt.Compact(to, from, 0) })
		})
	})
	_ = source.Close() // It was only read.
	if errors.Is(err, ErrDamaged) {
		return err
	} else if err != nil {
		return settle(fs, path)
	}
	if err := fresh.Close(); err != nil {
		return err
	}
	return install(fs, path)
}

// settle makes a file durable in place. Bolt syncs pages before it writes the header
// that names them, so only the headers and the name are in doubt. The headers are
// written again because Linux forgets a write whose sync has failed.
func settle(fs vfs.FS, path string) error {
	file, err := fs.Open(path, vfs.ReadWrite)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	headers := make([]byte, 2*pageBytes)
	if _, err := file.ReadAt(headers, 0); err != nil {
		return err
	}
	if err := file.WriteAt([][]byte{headers}, 0); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return fs.SyncDir(filepath.Dir(path))
}

// Transact runs use, which may commit one transaction and no more. A panic or a
// memory fault in it gives ErrDamaged. After an error, the transaction may be in the file or not.
func (f *File[DB]) Transact(use func(DB) error) error {
	if f.failure != nil {
		return f.failure
	}
	f.failure = f.handle.Transact(func() error {
		panicked := true
		err := guard(func() error {
			err := use(f.db)
			panicked = false
			return err
		})
		f.closable = f.closable && !panicked
		return err
	})
	return f.failure
}

// Err returns the failure for which Transact refuses, if any.
func (f *File[DB]) Err() error { return f.failure }

// Close releases the file. It may be called again.
func (f *File[DB]) Close() (err error) {
	if f.handle == nil {
		return nil
	}
	if f.closable {
		err = guard(f.db.Close)
	}
	err = errors.Join(err, f.handle.Close())
	f.handle, f.failure = nil, os.ErrClosed
	return err
}
