package partition

import (
	"context"
	"maps"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/millpond-log/millpond/replication/statemachine"
)

// Cache holds the indexes of recently read segments, for all partitions of a node.
type Cache struct {
	maxBytes int

	mu      sync.Mutex
	bytes   int
	indexes *simplelru.LRU[cacheKey, segmentIndex]
}

type cacheKey struct {
	owner *sealedIndexes
	first uint64
}

// NewCache returns a cache of about maxBytes.
func NewCache(maxBytes int) *Cache {
	// The bound is in bytes, and put keeps it.
	indexes, _ := simplelru.NewLRU[cacheKey, segmentIndex](math.MaxInt, nil) // only a size below 1 is an error
	return &Cache{maxBytes: maxBytes, indexes: indexes}
}

func (c *Cache) get(key cacheKey) (segmentIndex, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.indexes.Get(key)
}

func (c *Cache) put(key cacheKey, s segmentIndex) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.indexes.Contains(key) {
		return
	}
	c.indexes.Add(key, s)
	c.bytes += s.memoryBytes()
	for c.bytes > c.maxBytes && c.indexes.Len() > 1 {
		_, oldest, _ := c.indexes.RemoveOldest()
		c.bytes -= oldest.memoryBytes()
	}
}

// sealedIndexes loads the indexes of a log's sealed segments on demand, so that a
// restart reads none. It is replaced when the log is, which orphans its cache entries.
type sealedIndexes struct {
	cache *Cache

	mu        sync.Mutex
	summaries map[uint64]summary // of the retained segments that a search has touched
}

func (ss *sealedIndexes) segmentIndex(ctx context.Context, history statemachine.History, first uint64) (segmentIndex, error) {
	key := cacheKey{ss, first}
	if s, ok := ss.cache.get(key); ok {
		return s, nil
	}
	lookup, err := history.Lookup(ctx, first)
	if err != nil {
		return segmentIndex{}, err
	}
	s, err := decodeIndex(lookup)
	if err != nil {
		return segmentIndex{}, err
	}
	ss.cache.put(key, s)
	return s, nil
}

func (ss *sealedIndexes) summary(ctx context.Context, history statemachine.History, first uint64) (summary, error) {
	ss.mu.Lock()
	known, ok := ss.summaries[first]
	ss.mu.Unlock()
	if ok {
		return known, nil
	}
	s, err := ss.segmentIndex(ctx, history, first)
	if err != nil {
		return summary{}, err
	}
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.summaries[first] = s.summary
	return s.summary, nil
}

func (ss *sealedIndexes) forgetBefore(first uint64) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	maps.DeleteFunc(ss.summaries, func(segment uint64, _ summary) bool { return segment < first })
}
