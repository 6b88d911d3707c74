package objectstore

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// maxKnownFolders bounds directory.durable. Forgetting a folder costs a few syncs.
const maxKnownFolders = 256

// directory keeps each object in a file under root.
type directory struct {
	fs   vfs.FS
	root string
	url  string

	mu sync.Mutex
	// durable holds the folders whose whole path this process has synced.
	durable map[string]bool
}

func newDirectory(fs vfs.FS, root, url string) *directory {
	return &directory{fs: fs, root: root, url: url, durable: map[string]bool{}}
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
	if err := d.makeFolder(folder); err != nil {
		return err
	}
	// No object's name starts with a dot, and writers of one name must not share a file.
	temp := filepath.Join(folder, "."+rand.Text()+vfs.TempSuffix)
	err := d.writeSynced(temp, parts)
	if err == nil {
		err = d.fs.Rename(temp, path)
	}
	if err != nil {
		_ = d.fs.Remove(temp) // Only to give the space back.
		d.forgetFolders()     // The cause may be that one is gone.
		return err
	}
	return d.fs.SyncDir(folder)
}

func (d *directory) writeSynced(path string, parts [][]byte) error {
	file, err := d.fs.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if err = file.WriteAt(parts, 0); err == nil {
		err = file.Sync()
	}
	if err == nil {
		// A backup is seldom read, and must not push a broker's data out of the cache.
		file.Uncache(totalBytes(parts))
	}
	return errors.Join(err, file.Close())
}

// makeFolder syncs every ancestor, and not only those that it makes: one that
// exists may come from a call that failed, or a process that died, before its sync.
func (d *directory) makeFolder(folder string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.durable[folder] {
		return nil
	}
	if err := d.fs.MkdirAll(folder); err != nil {
		return err
	}
	for child := folder; child != filepath.Dir(child); child = filepath.Dir(child) {
		parent := filepath.Dir(child)
		err := d.fs.SyncDir(parent)
		// Above the root are other people's folders, and file systems that cannot sync.
		if len(parent) < len(d.root) && isAny(err, fs.ErrPermission, errors.ErrUnsupported, syscall.EINVAL, syscall.EROFS) {
			continue
		}
		if err != nil {
			return err
		}
	}
	if len(d.durable) == maxKnownFolders {
		clear(d.durable)
	}
	d.durable[folder] = true
	return nil
}

func (d *directory) forgetFolders() {
	d.mu.Lock()
	defer d.mu.Unlock()
	clear(d.durable)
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
		// Only a folder has ".".
		isFolder, err := d.fs.Exists(filepath.Join(d.root, name) + "/.")
		switch {
		case isFolder:
			waiting = append(waiting, name+"/")
		case err != nil && !errors.Is(err, syscall.ENOTDIR):
			return err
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
