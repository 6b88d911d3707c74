// Package faultfs is a file system for tests that can lose power, fail calls
// and fill up. It works on the real disk, so it can run inside a broker process
// and its files can be inspected, and it remembers what has not been synced.
//
// What is on disk when it first sees a path counts as durable. Files that are
// written behind its back are left alone, unless a power cut undoes the
// creation of their directory.
package faultfs

import (
	"errors"
	"io/fs"
	"math/rand/v2"
	"sync"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// ErrPowerCut is the error of every call once the power is cut.
var ErrPowerCut = errors.New("the power is cut")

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
	OpStat     Op = "stat" // Exists, Size and FreeBytes
	OpMkdir    Op = "mkdir"
	OpReadDir  Op = "readdir"
	OpRemove   Op = "remove"
	OpRename   Op = "rename" // reported with the new path
	OpSyncDir  Op = "syncdir"
)

// Option configures New.
type Option func(*FS)

// SkipRealSync leaves out the sync system calls, for speed. What survives a
// PowerCut does not depend on them.
func SkipRealSync() Option { return func(f *FS) { f.skipRealSync = true } }

// FS is a vfs.FS with faults, safe for concurrent use. It lasts for one boot:
// after a power cut, go on with a new one.
type FS struct {
	skipRealSync bool

	// mu is held across each change to the disk, so that a cut falls between two.
	mu     sync.Mutex
	random *rand.Rand
	root   *node
	// clock orders changes and syncs.
	clock     uint64
	calls     int
	cutAtCall int
	cut       bool
	cutErr    error
	fault     func(Op, string) error
	limited   bool
	freeBytes int64
}

var _ vfs.FS = (*FS)(nil)

// New returns a working file system. The same seed and the same calls give the
// same state after a power cut.
func New(seed uint64, options ...Option) *FS {
	f := &FS{random: rand.New(rand.NewPCG(seed, 0)), root: newDir()}
	for _, option := range options {
		option(f)
	}
	return f
}

// PowerCut fails all later calls, and rewrites the real files to a state that
// a power loss could leave. The error says that the rewriting failed; calling
// it again only returns that error.
func (f *FS) PowerCut() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cutLocked()
	return f.cutErr
}

func (f *FS) cutLocked() {
	if !f.cut {
		f.cut = true
		f.cutErr = f.crashDir(f.root, "/")
	}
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
	return f.cut
}

// FailWhen has fault consulted before each call, which fails if it returns an
// error. It runs concurrently and under no lock, so it may block to hold a call
// back. Nil ends the faults.
//
// A failed write may have written a prefix. A failed sync may lose unsynced
// writes as Linux does: they stay readable, later syncs succeed, and only a
// power cut shows that they never reached the disk.
func (f *FS) FailWhen(fault func(op Op, path string) error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fault = fault
}

// SetFreeBytes shrinks or grows the disk so that n bytes are free now. Files
// take from that as they grow and give back as they shrink or go, and a write
// that does not fit stops with ENOSPC. A negative n lifts the limit.
func (f *FS) SetFreeBytes(n int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.limited, f.freeBytes = n >= 0, n
}

// FreeBytes returns the space left under SetFreeBytes, or else on the real disk.
func (f *FS) FreeBytes(dir string) (int64, error) {
	return ask(f, OpStat, dir, func(dir string) (int64, error) {
		free, err := vfs.OS.FreeBytes(dir)
		if err == nil && f.limited {
			return f.freeBytes, nil
		}
		return free, err
	})
}

// admit counts a call and returns the fault that it is to suffer.
func (f *FS) admit(op Op, path string) error {
	f.mu.Lock()
	f.calls++
	if f.calls == f.cutAtCall {
		f.cutLocked()
	}
	cut, fault := f.cut, f.fault
	f.mu.Unlock()
	switch {
	case cut:
		return pathError(op, path, ErrPowerCut)
	case fault != nil:
		return pathError(op, path, fault(op, path))
	}
	return nil
}

// powered runs action under the lock, unless the power is cut.
func (f *FS) powered(op Op, path string, action func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.cut {
		return pathError(op, path, ErrPowerCut)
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

func (f *FS) tick() uint64 {
	f.clock++
	return f.clock
}

func pathError(op Op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(op), Path: path, Err: err}
}
