package liveness

import (
	"sync"
	"time"
)

const (
	// SlowWrite is how long a write or a sync takes on a disk that counts as slow.
	SlowWrite = time.Second
	// A disk stays slow for this long after such a call.
	slowMemory = 5 * time.Second
)

// DiskTimer times a node's writes, those that have not returned included. The zero value is ready for use.
type DiskTimer struct {
	mu sync.Mutex
	// Calls are numbered as they begin. The oldest that is under way is oldestID, or there is none and that is nextID.
	oldestID, nextID uint64
	underWay         map[uint64]time.Time
	// The last slow call took slowTook, and ended at slowEnded.
	slowTook  time.Duration
	slowEnded time.Time
}

// Time runs a write.
func (t *DiskTimer) Time(write func() error) error {
	began := time.Now()
	t.mu.Lock()
	if t.underWay == nil {
		t.underWay = map[uint64]time.Time{}
	}
	id := t.nextID
	t.nextID++
	t.underWay[id] = began
	t.mu.Unlock()

	err := write()

	took := time.Since(began)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.underWay, id)
	for t.oldestID < t.nextID && t.underWay[t.oldestID].IsZero() {
		t.oldestID++
	}
	if took >= SlowWrite {
		t.slowTook, t.slowEnded = took, began.Add(took)
	}
	return err
}

// Delay returns the longer of the oldest call under way and a recent slow one.
func (t *DiskTimer) Delay() (delay time.Duration) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if now.Sub(t.slowEnded) < slowMemory {
		delay = t.slowTook
	}
	if began, ok := t.underWay[t.oldestID]; ok {
		delay = max(delay, now.Sub(began))
	}
	return delay
}

// Slow reports whether the disk counts as slow.
func (t *DiskTimer) Slow() bool { return t.Delay() >= SlowWrite }
