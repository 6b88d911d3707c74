package partition

import (
	"sync"

	"github.com/millpond-log/millpond/internal/wait"
)

// changes tells of a change both those who wait for this partition, and those who watch many.
type changes struct {
	wait.Signal
	mu       sync.Mutex
	watchers map[*func()]struct{}
}

func (c *changes) Broadcast() {
	c.Signal.Broadcast()
	c.mu.Lock()
	defer c.mu.Unlock()
	for notify := range c.watchers {
		(*notify)()
	}
}

// Watch calls notify whenever the offsets may have moved, until stop returns. notify holds up the next entry, so it must not wait.
func (p *Partition) Watch(notify func()) (stop func()) {
	c := &p.changed
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watchers == nil {
		c.watchers = map[*func()]struct{}{}
	}
	c.watchers[&notify] = struct{}{}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watchers, &notify)
	}
}
