package partition

import "hash/maphash"

// keyTable holds the latest offset of each key, in a fixed amount of memory. It
// knows a key by 128 bits of hash under seeds that no producer can learn.
type keyTable struct {
	seeds          [2]maphash.Seed
	slots          []keySlot
	used, capacity int
}

type keySlot struct {
	hash [2]uint64
	// next is the latest offset plus one, so that 0 marks a free slot.
	next int64
}

func newKeyTable(keys int) *keyTable {
	return &keyTable{seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, slots: make([]keySlot, keys+keys/4+1), capacity: keys}
}

func (t *keyTable) room() int { return t.capacity - t.used }

func (t *keyTable) find(key []byte) (slot *keySlot, hash [2]uint64) {
	hash = [2]uint64{maphash.Bytes(t.seeds[0], key), maphash.Bytes(t.seeds[1], key)}
	for i := hash[0] % uint64(len(t.slots)); ; i = (i + 1) % uint64(len(t.slots)) {
		if slot = &t.slots[i]; slot.next == 0 || slot.hash == hash {
			return slot, hash
		}
	}
}

// put records a key's offset. There must be room.
func (t *keyTable) put(key []byte, offset int64) {
	slot, hash := t.find(key)
	if slot.next == 0 {
		t.used++
	}
	*slot = keySlot{hash, offset + 1}
}

// superseded reports whether the key has a later offset.
func (t *keyTable) superseded(key []byte, offset int64) bool {
	slot, _ := t.find(key)
	return slot.next > offset+1
}
