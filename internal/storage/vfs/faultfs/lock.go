package faultfs

import "io"

// heldLock is the medium's lock on a directory, which goes with its process.
type heldLock struct {
	owner *FS
	real  io.Closer
}

// Lock implements vfs.FS.
func (f *FS) Lock(dir string) (io.Closer, error) {
	return ask(f, OpLock, dir, func(dir string) (io.Closer, error) {
		taken, err := f.medium.Lock(dir)
		if err != nil {
			return nil, err
		}
		held := &heldLock{owner: f, real: taken}
		f.locks[held] = struct{}{}
		return held, nil
	})
}

func (l *heldLock) Close() error {
	l.owner.mu.Lock()
	defer l.owner.mu.Unlock()
	if _, held := l.owner.locks[l]; !held {
		return nil
	}
	delete(l.owner.locks, l)
	return l.real.Close()
}

// releaseLocks releases the locks of the processes that are gone.
func (d *device) releaseLocks() {
	for l := range d.locks {
		if l.owner.ended() != nil {
			delete(d.locks, l)
			_ = l.real.Close() // Nothing was written to it.
		}
	}
}
