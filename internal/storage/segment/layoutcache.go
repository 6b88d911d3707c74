package segment

import (
	"container/list"
	"sync"
)

// maxCachedLayouts comes to 4 MiB with full segments of the default size.
const maxCachedLayouts = 256

// layoutCache keeps the layouts of the sealed segments last read from any log.
type layoutCache struct {
	mu    sync.Mutex
	byKey map[segmentKey]*list.Element
	order list.List // of cachedLayout, least recently used first
}

type cachedLayout struct {
	key    segmentKey
	layout layout
}

func (c *layoutCache) get(key segmentKey) (layout, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element, ok := c.byKey[key]
	if !ok {
		return layout{}, false
	}
	c.order.MoveToBack(element)
	return element.Value.(cachedLayout).layout, true
}

func (c *layoutCache) put(key segmentKey, y layout) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeLocked(key)
	c.byKey[key] = c.order.PushBack(cachedLayout{key: key, layout: y})
	if c.order.Len() > maxCachedLayouts {
		c.removeLocked(c.order.Front().Value.(cachedLayout).key)
	}
}

func (c *layoutCache) remove(key segmentKey) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeLocked(key)
}

func (c *layoutCache) removeLocked(key segmentKey) {
	if element, ok := c.byKey[key]; ok {
		c.order.Remove(element)
		delete(c.byKey, key)
	}
}
