package partition

import "hash/maphash"

// keyHasher knows a key by 128 bits of hash, under seeds that no producer can learn.
type keyHasher [2]maphash.Seed

func newKeyHasher() keyHasher { return keyHasher{maphash.MakeSeed(), maphash.MakeSeed()} }

func (h keyHasher) hash(key []byte) [2]uint64 {
	return [2]uint64{maphash.Bytes(h[0], key), maphash.Bytes(h[1], key)}
}

// keyTable holds the latest offset of each key, in a fixed amount of memory.
type keyTable struct {
	hasher         keyHasher
	slots          []keySlot
	used, capacity int
}

type keySlot struct {
	hash [2]uint64
	// next is the latest offset plus one, so that 0 marks a free slot.
	next int64
}

func newKeyTable(keys int) *keyTable {
	return &keyTable{hasher: newKeyHasher(), slots: make([]keySlot, keys+keys/4+1), capacity: keys}
}

func (t *keyTable) find(key []byte) (slot *keySlot, hash [2]uint64) {
	hash = t.hasher.hash(key)
	for i := hash[0] % uint64(len(t.slots)); ; i = (i + 1) % uint64(len(t.slots)) {
		if slot = &t.slots[i]; slot.next == 0 || slot.hash == hash {
			return slot, hash
		}
	}
}

// put records a key's offset, unless the key is new and the table is full.
func (t *keyTable) put(key []byte, offset int64) (fits bool) {
	slot, hash := t.find(key)
	if slot.next == 0 {
		if t.used == t.capacity {
			return false
		}
		t.used++
	}
	*slot = keySlot{hash, offset + 1}
	return true
}

// superseded is a judge.
func (t *keyTable) superseded(key []byte, offset int64) (bool, error) {
	slot, _ := t.find(key)
	return slot.next > offset+1, nil
}
