package partition

import (
	"container/list"
	"context"
	"maps"
	"sync"

	"github.com/millpond-log/millpond/replication/statemachine"
)

// Cache holds the indexes of recently read segments, for all partitions of a node.
type Cache struct {
	maxBytes int

	mu      sync.Mutex
	bytes   int
	entries map[cacheKey]*list.Element
	order   list.List // of cacheEntry, least recently used first
}

type cacheKey struct {
	owner *sealedSpans
	first uint64
}

type cacheEntry struct {
	key  cacheKey
	span span
}

// NewCache returns a cache of about maxBytes.
func NewCache(maxBytes int) *Cache {
	return &Cache{maxBytes: maxBytes, entries: map[cacheKey]*list.Element{}}
}

func (c *Cache) get(key cacheKey) (span, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element := c.entries[key]
	if element == nil {
		return span{}, false
	}
	c.order.MoveToBack(element)
	return element.Value.(cacheEntry).span, true
}

func (c *Cache) put(key cacheKey, s span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries[key] != nil {
		return
	}
	c.entries[key] = c.order.PushBack(cacheEntry{key, s})
	for c.bytes += s.memoryBytes(); c.bytes > c.maxBytes && c.order.Len() > 1; {
		oldest := c.order.Remove(c.order.Front()).(cacheEntry)
		delete(c.entries, oldest.key)
		c.bytes -= oldest.span.memoryBytes()
	}
}

// sealedSpans loads the indexes of a log's sealed segments on demand, so that a
// restart reads none. It is replaced when the log is, which orphans its cache entries.
type sealedSpans struct {
	cache *Cache

	mu        sync.Mutex
	summaries map[uint64]summary // of the retained segments that a search has touched
}

func (ss *sealedSpans) span(ctx context.Context, history statemachine.History, first uint64) (span, error) {
	key := cacheKey{ss, first}
	if s, ok := ss.cache.get(key); ok {
		return s, nil
	}
	lookup, err := history.Lookup(ctx, first)
	if err != nil {
		return span{}, err
	}
	s, err := decodeSpan(lookup)
	if err != nil {
		return span{}, err
	}
	ss.cache.put(key, s)
	return s, nil
}

func (ss *sealedSpans) summary(ctx context.Context, history statemachine.History, first uint64) (summary, error) {
	ss.mu.Lock()
	known, ok := ss.summaries[first]
	ss.mu.Unlock()
	if ok {
		return known, nil
	}
	s, err := ss.span(ctx, history, first)
	if err != nil {
		return summary{}, err
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.summaries[first] = s.summary
	return s.summary, nil
}

func (ss *sealedSpans) forgetBefore(first uint64) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	maps.DeleteFunc(ss.summaries, func(segment uint64, _ summary) bool { return segment < first })
}
