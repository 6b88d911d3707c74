package tier

import (
	"container/list"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
)

const (
	// A node is not evicted for this long after it was wanted, or fetched ahead, unless it is released.
	// Otherwise readers that wait for memory would evict each other's nodes before those were read.
	wantedFor     = 2 * time.Second
	prefetchedFor = 10 * time.Second
	// failedFor is how long a failure is told to readers before the store is asked again.
	failedFor = time.Second
	// starvedPause is how often readers that wait for memory try again, if none is released.
	starvedPause = 250 * time.Millisecond
	// maxLoads bounds a pool's requests to the store.
	maxLoads = 64
)

// Waker is told when it is worth asking for a node again. It must be comparable, and must not wait.
type Waker interface{ Broadcast() }

type nodeKey struct {
	object   string
	position int64
}

func keyOf(e *statepb.Extent) nodeKey { return nodeKey{e.GetObject(), e.GetPosition()} }

// slot is a node that is being fetched, or has been.
type slot struct {
	key   nodeKey
	bytes int
	place *list.Element
	// Until the fetch ends, node and err are nil and wakers has those who wait.
	node   *Node
	err    error
	wakers map[Waker]bool
	// keepUntil is when the node may be evicted, or the failure is forgotten.
	keepUntil time.Time
	// window is how many blocks were being fetched ahead when this one was.
	window int
	// buffer has a block's bytes. It is used again once holders is 0: the pool is
	// one, and so is each lease. A reader without a lease is one for good.
	buffer  segment.Lease
	holders int
}

func (s *slot) loading() bool { return s.node == nil && s.err == nil }

func (s *slot) kept(now time.Time) bool {
	return s.loading() || s.node != nil && now.Before(s.keepUntil)
}

// pool is nodes within a budget, which counts those being fetched. It starts no fetch itself.
type pool struct {
	maxBytes int

	mu           sync.Mutex
	bytes, loads int
	slots        map[nodeKey]*slot
	recent       list.List // of *slot, the least recently used first
	// starved has those who found no room, and retry is set while it has any.
	starved map[Waker]bool
	retry   *time.Timer
}

func newPool(maxBytes int) *pool {
	return &pool{maxBytes: maxBytes, slots: map[nodeKey]*slot{}, starved: map[Waker]bool{}}
}

// want returns a node or its failure. With neither, the waker will be told, and the caller must fetch into fresh if that is set.
func (p *pool) want(e *statepb.Extent, waker Waker, lease *segment.Lease) (node *Node, fresh *slot, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	s := p.find(e, now)
	if s == nil {
		if s = p.admit(e, now, p.maxBytes, maxLoads); s == nil {
			p.starved[waker] = true
			if p.retry == nil {
				p.retry = time.AfterFunc(starvedPause, p.wakeStarved)
			}
			return nil, nil, nil
		}
		fresh = s
	}
	if s.loading() {
		s.wakers[waker] = true
	} else if s.node != nil {
		s.keepUntil = now.Add(wantedFor)
		p.recent.MoveToBack(s.place)
		s.holders++
		if lease != nil {
			lease.Borrow(int(e.GetLength()), func() {
				p.mu.Lock()
				defer p.mu.Unlock()
				s.letGo()
			})
		}
	}
	return s.node, fresh, s.err
}

// wantAhead is want for a node that nobody waits for. It leaves a quarter of the pool to those that are, and reports whether there was room.
func (p *pool) wantAhead(e *statepb.Extent, window int) (node *Node, fresh *slot, room bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	s := p.find(e, now)
	if s == nil && len(p.starved) == 0 {
		s = p.admit(e, now, p.maxBytes*3/4, maxLoads*3/4)
		fresh = s
	}
	if s == nil {
		return nil, nil, false
	}
	s.window = max(s.window, window)
	return s.node, fresh, s.err == nil
}

func (p *pool) find(e *statepb.Extent, now time.Time) *slot {
	s := p.slots[keyOf(e)]
	if s != nil && s.err != nil && now.After(s.keepUntil) {
		p.evict(s)
		return nil
	}
	return s
}

// admit makes a slot if the kept ones leave room for it within the limits. A node of any size fits alone.
func (p *pool) admit(e *statepb.Extent, now time.Time, maxKeptBytes, maxLoads int) *slot {
	s := &slot{key: keyOf(e), bytes: memoryBytes(e), wakers: map[Waker]bool{}, holders: 1}
	// The kept ones are counted from the newest, until it is plain that they cannot be too many.
	kept, unseen := 0, p.bytes
	for place := p.recent.Back(); place != nil && kept+unseen+s.bytes > maxKeptBytes; place = place.Prev() {
		other := place.Value.(*slot)
		unseen -= other.bytes
		if other.kept(now) {
			kept += other.bytes
		}
	}
	if p.loads >= maxLoads || kept > 0 && kept+s.bytes > maxKeptBytes {
		return nil
	}
	for place := p.recent.Front(); place != nil && p.bytes+s.bytes > p.maxBytes; {
		other := place.Value.(*slot)
		place = place.Next()
		if !other.kept(now) {
			p.evict(other)
		}
	}
	p.slots[s.key], s.place = s, p.recent.PushBack(s)
	p.bytes, p.loads = p.bytes+s.bytes, p.loads+1
	return s
}

func (p *pool) evict(s *slot) {
	delete(p.slots, s.key)
	p.recent.Remove(s.place)
	p.bytes -= s.bytes
	s.letGo()
}

func (s *slot) letGo() {
	s.holders--
	if s.holders == 0 {
		s.buffer.Release()
	}
}

// fill ends a fetch.
func (p *pool) fill(s *slot, node *Node, buffer segment.Lease, err error) {
	p.mu.Lock()
	wakers, keepFor := s.wakers, wantedFor
	if err != nil {
		keepFor = failedFor
		p.bytes, s.bytes, buffer = p.bytes-s.bytes+itemBytes, itemBytes, segment.Lease{}
	} else if len(wakers) == 0 {
		keepFor = prefetchedFor
	}
	s.node, s.buffer, s.err, s.wakers, s.keepUntil = node, buffer, err, nil, time.Now().Add(keepFor)
	p.loads--
	p.mu.Unlock()
	for waker := range wakers {
		waker.Broadcast()
	}
	p.wakeStarved()
}

// release lets a node be evicted, and returns its window.
func (p *pool) release(e *statepb.Extent) (window int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.slots[keyOf(e)]; s != nil && s.node != nil {
		s.keepUntil, window = time.Time{}, s.window
	}
	return window
}

func (p *pool) wakeStarved() {
	p.mu.Lock()
	if p.retry == nil {
		p.mu.Unlock()
		return
	}
	starved := p.starved
	p.retry.Stop()
	p.starved, p.retry = map[Waker]bool{}, nil
	p.mu.Unlock()
	for waker := range starved {
		waker.Broadcast()
	}
}
