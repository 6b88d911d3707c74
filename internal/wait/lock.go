package wait

import (
	"sync"
	"sync/atomic"
)

// A Lock is a mutex that may be held across a disk sync, a network call or a sleep.
// The zero value is unlocked.
//
// Virtual time (testing/synctest) stands still while a goroutine waits for a
// sync.Mutex, so a holder that needs time to pass would never finish. It does pass
// for one that waits on a sync.Cond.
type Lock struct {
	// wanted counts the holder and the waiters.
	wanted atomic.Int32

	mu       sync.Mutex
	released sync.Cond
	// Waiters take tickets in order, and each Unlock that has a waiter serves the next.
	tickets, served uint64
}

// Lock waits for the lock.
func (l *Lock) Lock() {
	if l.wanted.Add(1) == 1 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.released.L == nil {
		l.released.L = &l.mu
	}
	l.tickets++
	for ticket := l.tickets; l.served < ticket; {
		l.released.Wait()
	}
}

// TryLock takes the lock if it is free, and reports whether it did.
func (l *Lock) TryLock() bool { return l.wanted.CompareAndSwap(0, 1) }

// Unlock hands the lock to the goroutine that has waited longest.
func (l *Lock) Unlock() {
	waiters := l.wanted.Add(-1)
	if waiters < 0 {
		panic("wait: unlock of an unlocked Lock")
	}
	if waiters > 0 {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.served++
		l.released.Broadcast()
	}
}
