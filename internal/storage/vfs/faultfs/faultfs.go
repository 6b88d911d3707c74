// Package faultfs is a file system for tests that can lose power, fail calls
// and fill up. It remembers what has not been synced, over one of two media.
// [New] works on the real disk, so it can run inside a broker process whose files
// others inspect. A [Disk] is in memory, lasts for many boots, and makes no call
// that waits, so it can run on virtual time.
//
// What is on disk when it first sees a path counts as durable. Files that are
// written behind its back are left alone, unless a power cut undoes the
// creation of their directory.
package faultfs

import (
	"errors"
	"io/fs"
	"math"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// ErrPowerCut is the error of every call once the power is cut.
var ErrPowerCut = errors.New("the power is cut")

// ErrKilled is the error of every call after Kill.
var ErrKilled = errors.New("the process is killed")

// Op is a kind of call.
type Op string

// The calls that are counted and can be failed: all but Close.
const (
	OpOpen     Op = "open"
	OpCreate   Op = "create"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpSync     Op = "sync"
	OpStat     Op = "stat" // Exists, Stat, Size and FreeBytes
	OpMkdir    Op = "mkdir"
	OpReadDir  Op = "readdir"
	OpRemove   Op = "remove"
	OpRename   Op = "rename" // reported with the new path
	OpSyncDir  Op = "syncdir"
	OpLock     Op = "lock"
)

// Option configures New.
type Option func(*FS)

// SkipRealSync leaves out the sync system calls, for speed. What survives a
// PowerCut does not depend on them.
func SkipRealSync() Option { return func(f *FS) { f.skipRealSync = true } }

// FS is one process's view of a disk: a vfs.FS with faults, safe for concurrent
// use. It lasts until it is killed or the power is cut.
type FS struct {
	*device
	skipRealSync bool
	// raw marks the view of Disk.Raw.
	raw bool
	// boot is the number of power cuts that preceded this process.
	boot int

	// The device's mutex guards these.
	calls     int
	cutAtCall int
	killed    bool
}

var _ vfs.FS = (*FS)(nil)

// New returns a working file system on the real disk. The same seed and the same
// calls give the same state after a power cut. After one, go on with a new FS.
func New(seed uint64, options ...Option) *FS {
	f := &FS{device: newDevice(realDisk{vfs.OS}, seed)}
	for _, option := range options {
		option(f)
	}
	return f
}

// PowerCut fails all later calls, and rewrites the files to a state that
// a power loss could leave. The error says that the rewriting failed; calling
// it again only returns that error.
func (f *FS) PowerCut() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.boot == f.cuts {
		f.cut()
	}
	return f.cutErr
}

// Kill fails all later calls, and releases the process's locks. What it wrote
// stays readable, and what it did not sync stays at the mercy of a power cut.
func (f *FS) Kill() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.killed = true
	f.releaseLocks()
}

// ended returns the error of a process that is gone. The caller holds the mutex.
func (f *FS) ended() error {
	switch {
	case f.raw:
		return nil
	case f.boot != f.cuts:
		return ErrPowerCut
	case f.killed:
		return ErrKilled
	}
	return nil
}

// PowerCutAtCall cuts the power in place of the nth call from now, counting from 1.
func (f *FS) PowerCutAtCall(n int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cutAtCall = f.calls + n
}

// IsCut reports whether the power is cut.
func (f *FS) IsCut() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.boot != f.cuts
}

// FreeBytes returns the space left under SetFreeBytes, or else on the medium.
func (f *FS) FreeBytes(dir string) (int64, error) {
	return ask(f, OpStat, dir, func(dir string) (int64, error) {
		free, err := f.medium.FreeBytes(dir)
		if err == nil && f.limited {
			return max(f.freeBytes, 0), nil
		}
		return free, err
	})
}

// TotalBytes returns the size of the medium.
func (f *FS) TotalBytes(dir string) (int64, error) { return ask(f, OpStat, dir, f.medium.TotalBytes) }

// room returns how many bytes files may grow by. The caller holds the mutex.
func (f *FS) room() int64 {
	if !f.limited || f.raw {
		return math.MaxInt64 / 2
	}
	return max(f.freeBytes, 0)
}

// admit counts a call and returns the fault that it is to suffer.
func (f *FS) admit(op Op, path string) error {
	f.mu.Lock()
	f.calls++
	if f.calls == f.cutAtCall && f.ended() == nil {
		f.cut()
	}
	ended, fault := f.ended(), f.fault
	f.mu.Unlock()
	if ended != nil || fault == nil || f.raw {
		return pathError(op, path, ended)
	}
	return pathError(op, path, fault(op, path))
}

// powered runs action under the lock, unless the process is gone.
func (f *FS) powered(op Op, path string, action func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.ended(); err != nil {
		return pathError(op, path, err)
	}
	return action()
}

// do performs a call that has no effect when it fails.
func (f *FS) do(op Op, path string, action func() error) error {
	if err := f.admit(op, path); err != nil {
		return err
	}
	return f.powered(op, path, action)
}

// ask is do for a call that has a result.
func ask[T any](f *FS, op Op, path string, query func(path string) (T, error)) (result T, err error) {
	err = f.do(op, path, func() (err error) {
		result, err = query(path)
		return err
	})
	return result, err
}

// sync makes durable what preceded the call, and not what is changed while it
// runs. A cut meanwhile finds none of it durable.
func (f *FS) sync(op Op, path string, realSync func() error, commit func(upTo uint64) error) error {
	f.mu.Lock()
	began := f.clock
	f.mu.Unlock()
	if err := f.admit(op, path); err != nil {
		return err
	}
	if !f.skipRealSync {
		if err := realSync(); err != nil {
			return err
		}
	}
	return f.powered(op, path, func() error { return commit(began) })
}

func pathError(op Op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(op), Path: path, Err: err}
}
