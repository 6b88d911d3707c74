package segment

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	defaultMaxOpenFiles = 256
	// maxCachedLayouts comes to 4 MiB with full segments of the default size.
	maxCachedLayouts = 256
)

// PoolConfig holds the bounds that all logs of a node share.
type PoolConfig struct {
	// FS defaults to vfs.OS.
	FS vfs.FS
	// MaxOpenFiles bounds the descriptors of all logs. It defaults to 256.
	MaxOpenFiles int
	// TailCacheBytes bounds the cache of recent entries. Zero turns it off.
	TailCacheBytes int64
	// OnSync, if set, is called after each sync of appended entries, with the time at which it began.
	OnSync func(began time.Time)
}

// Pool opens logs and holds their shared caches. It starts no goroutine.
// A directory must not be created, opened or removed while its log is open.
type Pool struct {
	fs        vfs.FS
	files     *fileCache
	tail      tailCache
	bulk      bulkWriter
	layouts   *lru.Cache[segmentKey, layout] // of the sealed segments last read from any log
	onSync    func(began time.Time)
	lastLogID atomic.Uint64
	// suspects holds the directories where the page cache may show bytes that
	// a failed sync left off the disk.
	suspects sync.Map
	// journal is nil if each log syncs its own file.
	journal   *journal.Journal
	redoLocks [64]wait.Lock
}

// NewPool returns a pool with the given bounds.
func NewPool(config PoolConfig) *Pool {
	if config.FS == nil {
		config.FS = vfs.OS
	}
	if config.MaxOpenFiles <= 0 {
		config.MaxOpenFiles = defaultMaxOpenFiles
	}
	files := newFileCache(config.FS, config.MaxOpenFiles)
	layouts, _ := lru.New[segmentKey, layout](maxCachedLayouts) // only a size below 1 is an error
	return &Pool{
		fs:      slottedFS{FS: config.FS, files: files},
		files:   files,
		onSync:  config.OnSync,
		tail:    tailCache{maxBytes: max(config.TailCacheBytes, 0)},
		layouts: layouts,
	}
}

func (p *Pool) directory(dir string) directory { return directory{fs: p.fs, path: filepath.Clean(dir)} }

// Create durably replaces whatever dir holds with an empty log whose first
// entry will be base.Index+1. A crash leaves the old log, none, or the new.
// If the directory above dir exists, it must be durable.
func (p *Pool) Create(dir string, base Checkpoint) (*Log, error) {
	d, salt := p.directory(dir), newSalt()
	base, err := asBase(base)
	if err == nil {
		err = p.remove(d)
	}
	if err == nil {
		err = p.mkdir(d.path)
	}
	if err == nil {
		err = d.startAfter(base, salt)
	}
	if err != nil {
		return nil, fmt.Errorf("create log %q: %w", dir, err)
	}
	return p.newLog(d, base, salt), nil
}

// mkdir is vfs.MkdirDurable, without the sync that a parent which exists would cost every log.
func (p *Pool) mkdir(dir string) error {
	hasParent, err := p.fs.Exists(filepath.Dir(dir))
	if err != nil {
		return err
	}
	if !hasParent {
		return vfs.MkdirDurable(p.fs, dir)
	}
	if err := p.fs.MkdirAll(dir); err != nil {
		return err
	}
	return p.fs.SyncDir(filepath.Dir(dir))
}

// Remove durably deletes dir. A missing dir is no error.
func (p *Pool) Remove(dir string) error {
	if err := p.remove(p.directory(dir)); err != nil {
		return fmt.Errorf("remove log %q: %w", dir, err)
	}
	return nil
}

func (p *Pool) remove(d directory) error {
	lock := p.redoLock(d)
	lock.Lock()
	defer lock.Unlock()
	if exists, err := p.fs.Exists(d.path); !exists {
		return err
	}
	// Without its base, what is left is no log.
	if err := d.remove(d.join(baseName)); err != nil {
		return err
	}
	if err := d.sync(); err != nil {
		return err
	}
	p.suspects.Delete(d.path)
	if err := p.fs.RemoveAll(d.path); err != nil {
		return err
	}
	return p.fs.SyncDir(filepath.Dir(d.path))
}

// asBase returns the part of a checkpoint that a base keeps in memory.
func asBase(c Checkpoint) (Checkpoint, error) {
	if c.Index >= maxIndex {
		return Checkpoint{}, fmt.Errorf("base index %d is too large", c.Index)
	}
	return Checkpoint{Index: c.Index, Term: c.Term, State: bytes.Clone(clipped(c.State))}, nil
}

func newSalt() uint32 {
	var b [4]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return max(byteOrder.Uint32(b[:]), journal.VoidSalt+1)
}
