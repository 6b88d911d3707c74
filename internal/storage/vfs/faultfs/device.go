package faultfs

import (
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// medium holds files as a running machine sees them, synced or not. It has no faults.
type medium interface {
	Open(path string, mode vfs.Mode) (vfs.File, error)
	Exists(path string) (bool, error)
	Stat(path string) (vfs.Info, error)
	MkdirAll(dir string) error
	ReadDir(dir string) ([]string, error)
	Remove(path string) error
	RemoveAll(path string) error
	Rename(oldPath, newPath string) error
	SyncDir(dir string) error
	FreeBytes(dir string) (int64, error)
	TotalBytes(dir string) (int64, error)
	Lock(dir string) (io.Closer, error)
	identify(path string) (id identity, isDir bool, err error)
	// usedBytes returns the size of all files, or 0 if the medium is shared with others.
	usedBytes() int64
}

// identity tells a file from every other that exists.
type identity struct{ device, inode uint64 }

type realDisk struct{ vfs.FS }

func (realDisk) identify(path string) (identity, bool, error) {
	info, err := os.Stat(path)
	if err != nil {
		return identity{}, false, err
	}
	stat := info.Sys().(*syscall.Stat_t)
	return identity{uint64(stat.Dev), stat.Ino}, info.IsDir(), nil //nolint:unconvert // Dev is an int32 on macOS.
}

func (realDisk) usedBytes() int64 { return 0 }

// device is what the processes of one machine share: a medium, and the record
// of which changes to it are not yet durable.
type device struct {
	medium medium

	// mu is held across each change to the medium, so that a cut falls between two.
	mu     sync.Mutex
	random *rand.Rand
	root   *node
	// clock orders changes and syncs.
	clock     uint64
	cuts      int
	cutErr    error
	fault     func(Op, string) error
	limited   bool
	freeBytes int64
	locks     map[*heldLock]struct{}
	// copies are the descriptors that Bolt has been given.
	copies map[*os.File]struct{}
}

func newDevice(m medium, seed uint64) *device {
	return &device{
		medium: m, random: rand.New(rand.NewPCG(seed, 0)), root: newDir(),
		locks: map[*heldLock]struct{}{}, copies: map[*os.File]struct{}{},
	}
}

// FailWhen has fault consulted before each call, which fails if it returns an
// error. It runs concurrently and under no lock, so it may block to hold a call
// back. It applies to every boot of a Disk. Nil ends the faults.
//
// A failed write may have written a prefix. A failed sync may lose unsynced
// writes as Linux does: they stay readable, later syncs succeed, and only a
// power cut shows that they never reached the disk.
func (d *device) FailWhen(fault func(op Op, path string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = fault
}

// SetFreeBytes shrinks or grows the disk so that n bytes are free now. Files
// take from that as they grow and give back as they shrink or go, and a write
// that does not fit stops with ENOSPC. A negative n lifts the limit.
func (d *device) SetFreeBytes(n int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.limited, d.freeBytes = n >= 0, n
}

// cut ends every process. Whatever it leaves on the medium is durable.
func (d *device) cut() {
	d.cuts++
	used := d.medium.usedBytes()
	d.cutErr = d.crashDir(d.root, "/")
	d.freeBytes += used - d.medium.usedBytes()
	d.root = newDir()
	d.releaseLocks()
}

func (d *device) tick() uint64 {
	d.clock++
	return d.clock
}
