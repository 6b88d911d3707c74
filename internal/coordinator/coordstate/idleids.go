package coordstate

import (
	"cmp"
	"container/heap"
)

// idleIDs is a heap of the transactional ids that have no transaction. Its first has been idle for longest.
type idleIDs struct {
	ids    []idleID
	places map[string]int
}

type idleID struct {
	id       string
	activeMs int64
}

func (h *idleIDs) add(id string, activeMs int64) { heap.Push(h, idleID{id, activeMs}) }

func (h *idleIDs) remove(id string) {
	if i, ok := h.places[id]; ok {
		heap.Remove(h, i)
	}
}

// oldest returns the id that has been idle for longest, if that was last active before a time.
func (h *idleIDs) oldest(beforeMs int64) (id string, found bool) {
	if len(h.ids) == 0 || h.ids[0].activeMs >= beforeMs {
		return "", false
	}
	return h.ids[0].id, true
}

// The rest implements heap.Interface.

func (h *idleIDs) Len() int { return len(h.ids) }

func (h *idleIDs) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h.ids[i].activeMs, h.ids[j].activeMs), cmp.Compare(h.ids[i].id, h.ids[j].id)) < 0
}

func (h *idleIDs) Swap(i, j int) {
	h.ids[i], h.ids[j] = h.ids[j], h.ids[i]
	h.places[h.ids[i].id], h.places[h.ids[j].id] = i, j
}

func (h *idleIDs) Push(value any) {
	added := value.(idleID)
	h.places[added.id] = len(h.ids)
	h.ids = append(h.ids, added)
}

func (h *idleIDs) Pop() any {
	last := h.ids[len(h.ids)-1]
	h.ids = h.ids[:len(h.ids)-1]
	delete(h.places, last.id)
	return last
}
