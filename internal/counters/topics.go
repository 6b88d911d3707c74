package counters

import (
	"sync"
	"sync/atomic"
)

// MaxTopics have counts of their own. The rest share one set, which bounds a scrape.
const MaxTopics = 2000

// Topic is what a broker has done for a topic's partitions, those that have since moved away included.
type Topic struct {
	Produced, Fetched Traffic
	// Records, by what removed them; and those that a reader then asked for.
	Expired, Trimmed, Lost atomic.Uint64
	// Resets of a reader's offset in one partition.
	OutOfRange, Seeks, Rewinds, Skips atomic.Uint64
}

// Traffic is an amount of data.
type Traffic struct{ Records, Bytes atomic.Uint64 }

// Add counts one batch or response.
func (t *Traffic) Add(records, bytes int) {
	t.Records.Add(uint64(records))
	t.Bytes.Add(uint64(bytes))
}

// Topics holds the counts of each topic. Its zero value is ready to use.
type Topics struct {
	// Others is shared by the topics that came when MaxTopics were counted.
	Others Topic

	mu   sync.Mutex
	byID map[string]*Topic
	own  int
}

// Of returns the same counts for a topic as long as it exists. Hot paths keep the result.
func (t *Topics) Of(id string) *Topic {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[string]*Topic{}
	}
	if t.byID[id] == nil {
		t.byID[id] = &t.Others
		if t.own < MaxTopics {
			t.byID[id] = new(Topic)
			t.own++
		}
	}
	return t.byID[id]
}

// Prune forgets the topics that have been deleted.
func (t *Topics) Prune(deleted func(id string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, counts := range t.byID {
		if deleted(id) {
			delete(t.byID, id)
			if counts != &t.Others {
				t.own--
			}
		}
	}
}
