package metadata

import (
	"hash/maphash"
	"iter"
	"maps"
)

const cowShards = 256

var cowSeed = maphash.MakeSeed()

// cowMap is a map that is copied on write, one shard at a time. The zero value is empty.
type cowMap[V any] struct {
	shards [cowShards]map[string]V
	// own has the shards that no other map shares.
	own [cowShards]bool
}

// fork returns a copy that can be changed. The original no longer can.
func (m *cowMap[V]) fork() cowMap[V] { return cowMap[V]{shards: m.shards} }

func shardOf(key string) uint64 { return maphash.String(cowSeed, key) % cowShards }

func (m *cowMap[V]) get(key string) V { return m.shards[shardOf(key)][key] }

func (m *cowMap[V]) set(key string, value V) { m.writable(key)[key] = value }

func (m *cowMap[V]) delete(key string) { delete(m.writable(key), key) }

func (m *cowMap[V]) writable(key string) map[string]V {
	i := shardOf(key)
	if m.shards[i] == nil {
		m.shards[i] = map[string]V{}
	} else if !m.own[i] {
		m.shards[i] = maps.Clone(m.shards[i])
	}
	m.own[i] = true
	return m.shards[i]
}

func (m *cowMap[V]) keys() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, shard := range &m.shards {
			for key := range shard {
				if !yield(key) {
					return
				}
			}
		}
	}
}
