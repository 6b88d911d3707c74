package metadata

import (
	"cmp"
	"iter"

	"github.com/benbjohnson/immutable"
)

// sortedMap is a persistent B+tree: a change to one copy leaves the others as they are, at a cost
// that is logarithmic in its size. The zero value is empty.
type sortedMap[K cmp.Ordered, V any] struct{ tree *immutable.SortedMap[K, V] }

type ascending[K cmp.Ordered] struct{}

func (ascending[K]) Compare(a, b K) int { return cmp.Compare(a, b) }

func (m sortedMap[K, V]) isEmpty() bool { return m.tree == nil || m.tree.Len() == 0 }

// get returns the zero value for a key that is missing.
func (m sortedMap[K, V]) get(key K) (value V) {
	if m.tree != nil {
		value, _ = m.tree.Get(key)
	}
	return value
}

func (m *sortedMap[K, V]) set(key K, value V) {
	if m.tree == nil {
		m.tree = immutable.NewSortedMap[K, V](ascending[K]{})
	}
	m.tree = m.tree.Set(key, value)
}

func (m *sortedMap[K, V]) delete(key K) {
	if m.tree != nil {
		m.tree = m.tree.Delete(key)
	}
}

// from yields in order the entries whose keys are not below first.
func (m sortedMap[K, V]) from(first K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		if m.tree == nil {
			return
		}
		entries := m.tree.Iterator()
		entries.Seek(first)
		for {
			if key, value, ok := entries.Next(); !ok || !yield(key, value) {
				return
			}
		}
	}
}

// valuesFrom returns the values that from yields.
func (m sortedMap[K, V]) valuesFrom(first K) (values []V) {
	for _, value := range m.from(first) {
		values = append(values, value)
	}
	return values
}

// keys is for keys whose least is their zero value.
func (m sortedMap[K, V]) keys() iter.Seq[K] {
	return func(yield func(K) bool) {
		var first K
		for key := range m.from(first) {
			if !yield(key) {
				return
			}
		}
	}
}
