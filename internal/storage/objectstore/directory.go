package objectstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// maxFolderAttempts bounds how often a Put makes a folder again that a Delete has just found empty.
const maxFolderAttempts = 100

// directory keeps each object in a file under root. Several processes may share it, so it uses no lock: the kernel
// removes only an empty folder, and a Put's temporary file keeps its folders in place from the moment that it exists.
type directory struct {
	fs   vfs.FS
	root string
	url  string
	// rootDurable says that this process has synced the path to root, which no Delete removes.
	rootDurable atomic.Bool
}

func newDirectory(fs vfs.FS, root, url string) *directory {
	return &directory{fs: fs, root: root, url: url}
}

func (d *directory) String() string { return d.url }

func (d *directory) Close() {}

func (d *directory) Put(ctx context.Context, name string, parts ...[]byte) error {
	err := admit(ctx, name, 0)
	if err == nil {
		err = d.put(filepath.Join(d.root, name), parts)
	}
	return failed("write", name, d, classifyFileError(err))
}

func (d *directory) put(path string, parts [][]byte) error {
	folder := filepath.Dir(path)
	// No object's name starts with a dot, and writers of one name must not share a file.
	temp := filepath.Join(folder, "."+rand.Text()+vfs.TempSuffix)
	file, err := d.create(temp)
	if err != nil {
		return err
	}
	if err = writeSynced(file, parts); err == nil {
		err = d.fs.Rename(temp, path)
	}
	if err != nil {
		_ = d.fs.Remove(temp) // Only to give the space back.
		return err
	}
	if err := d.syncUpToRoot(folder); err != nil {
		return err
	}
	return d.syncAboveRoot()
}

// create makes a file, and its folders if they are missing.
func (d *directory) create(path string) (vfs.File, error) {
	file, err := d.fs.Open(path, vfs.Create)
	if !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	exists, err := d.fs.Exists(d.root)
	if err != nil {
		return nil, err
	}
	if !exists {
		d.rootDurable.Store(false)
	}
	for range maxFolderAttempts {
		if err = d.fs.MkdirAll(filepath.Dir(path)); err == nil {
			file, err = d.fs.Open(path, vfs.Create)
		}
		// MkdirAll gives either error if a folder goes while it works.
		if !isAny(err, fs.ErrNotExist, fs.ErrExist) {
			return file, err
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return nil, fmt.Errorf("its folder cannot be made, or keeps being removed: %s", err.Error())
}

func writeSynced(file vfs.File, parts [][]byte) error {
	err := file.WriteAt(parts, 0)
	if err == nil {
		err = file.Sync()
	}
	if err == nil {
		// An object is seldom read, and must not push a broker's data out of the cache.
		file.Uncache(totalBytes(parts))
	}
	return errors.Join(err, file.Close())
}

// syncUpToRoot syncs a folder and those above it, each time: another call or process may have made or removed
// one of them and not synced that yet. A folder that is gone is covered by the sync of the one that held it.
func (d *directory) syncUpToRoot(folder string) error {
	for ; ; folder = filepath.Dir(folder) {
		if err := d.fs.SyncDir(folder); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if folder == d.root {
			return nil
		}
	}
}

// syncAboveRoot syncs every ancestor, and not only those that this process has made: one that
// exists may come from a call that failed, or a process that died, before its sync.
func (d *directory) syncAboveRoot() error {
	if d.rootDurable.Load() {
		return nil
	}
	for child := d.root; child != filepath.Dir(child); child = filepath.Dir(child) {
		// These are other people's folders, and file systems that cannot sync.
		err := d.fs.SyncDir(filepath.Dir(child))
		if err != nil && !isAny(err, fs.ErrPermission, errors.ErrUnsupported, syscall.EINVAL, syscall.EROFS) {
			return err
		}
	}
	d.rootDurable.Store(true)
	return nil
}

func (d *directory) Delete(ctx context.Context, name string) error {
	err := admit(ctx, name, 0)
	if err == nil {
		err = d.delete(filepath.Join(d.root, name))
	}
	return failed("delete", name, d, classifyFileError(err))
}

func (d *directory) delete(path string) error {
	// A folder that has that name, and holds something, is no object either.
	if err := d.fs.Remove(path); err != nil && !isAny(err, fs.ErrNotExist, fs.ErrExist) {
		return err
	}
	for folder := filepath.Dir(path); folder != d.root; folder = filepath.Dir(folder) {
		// The slash spares a link to a folder, which would go however much is behind it.
		if err := d.fs.Remove(folder + "/"); err != nil && !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return d.syncUpToRoot(filepath.Dir(path))
}

func (d *directory) Get(ctx context.Context, name string, maxBytes int) ([]byte, error) {
	var data []byte
	err := d.read(ctx, name, 0, func(file vfs.File) error {
		size, err := file.Size()
		if err != nil {
			return err
		}
		if size > int64(maxBytes) {
			return tooLarge(maxBytes)
		}
		data = make([]byte, size)
		return fill(file, data, 0)
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

func (d *directory) ReadAt(ctx context.Context, name string, into []byte, offset int64) error {
	return d.read(ctx, name, offset, func(file vfs.File) error { return fill(file, into, offset) })
}

func (d *directory) read(ctx context.Context, name string, offset int64, use func(vfs.File) error) error {
	if err := admit(ctx, name, offset); err != nil {
		return failed("read", name, d, err)
	}
	file, err := d.fs.Open(filepath.Join(d.root, name), vfs.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return failed("read", name, d, errMissing)
	}
	if err == nil {
		defer file.Close()
		err = use(file)
	}
	return failed("read", name, d, classifyFileError(err))
}

func fill(file vfs.File, into []byte, offset int64) error {
	n, err := file.ReadAt(into, offset)
	switch {
	case n == len(into):
		return nil
	case errors.Is(err, io.EOF):
		return errTooShort
	}
	return err
}

// classifyFileError leaves a full or failing disk to be tried again.
func classifyFileError(err error) error {
	if isAny(err, fs.ErrPermission, syscall.EEXIST, syscall.ENOTDIR, syscall.EISDIR, syscall.EROFS, syscall.ENAMETOOLONG, syscall.ELOOP) {
		return permanentError{err}
	}
	return err
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// errStopped unwinds a walk whose caller wants no more names.
var errStopped = errors.New("stopped")

func (d *directory) List(ctx context.Context, prefix, after string) iter.Seq2[string, error] {
	return listing(d, prefix, func(emit func(string) bool) error {
		if err := d.walk(ctx, prefix, after, emit); !errors.Is(err, errStopped) {
			return classifyFileError(err)
		}
		return nil
	})
}

// walk emits the names under prefix. It holds one folder's entries for each level.
func (d *directory) walk(ctx context.Context, prefix, after string, emit func(string) bool) error {
	if err := ctx.Err(); err != nil || whollyBefore(prefix, after) {
		return err
	}
	entries, err := d.fs.ReadDir(filepath.Join(d.root, prefix))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	// The folder "a" is read before the file "a.b", but "a/" sorts after it. So
	// folders wait on a stack, which has the first in order on top.
	var waiting []string
	descendWhile := func(due func(folder string) bool) error {
		for top := len(waiting) - 1; top >= 0 && due(waiting[top]); top-- {
			if err := d.walk(ctx, waiting[top], after, emit); err != nil {
				return err
			}
			waiting = waiting[:top]
		}
		return ctx.Err()
	}
	for _, entry := range entries {
		name := prefix + entry
		if !validName(entry) || whollyBefore(name+"/", after) {
			continue
		}
		if err := descendWhile(func(folder string) bool { return folder < name }); err != nil {
			return err
		}
		info, err := d.fs.Stat(filepath.Join(d.root, name))
		switch {
		case errors.Is(err, fs.ErrNotExist): // It has just been deleted.
		case err != nil:
			return err
		case info.IsDir:
			waiting = append(waiting, name+"/")
		case name > after && !emit(name):
			return errStopped
		}
	}
	return descendWhile(func(string) bool { return true })
}

// whollyBefore reports whether every name that starts with prefix sorts before after.
func whollyBefore(prefix, after string) bool {
	return prefix < after && !strings.HasPrefix(after, prefix)
}
