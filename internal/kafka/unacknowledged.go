package kafka

import (
	"sync"

	"github.com/millpond-log/millpond/internal/batch"
)

const maxUnacknowledged = 10_000

// unacknowledged has the sequence of each producer's first batch on a connection
// that is not yet stored. Kafka lets a producer that a partition does not know
// start anywhere, so without this its second batch could overtake a refused first.
type unacknowledged struct {
	mu    sync.Mutex
	first map[producerKey]int32
}

type producerKey struct {
	partitionKey
	id    int64
	epoch int16
}

// enter reports whether an earlier batch must be stored before this one. Call stored if this one is.
func (u *unacknowledged) enter(at partitionKey, header batch.Header) (follows bool, stored func()) {
	if header.ProducerID < 0 {
		return false, func() {}
	}
	key := producerKey{at, header.ProducerID, header.ProducerEpoch}
	u.mu.Lock()
	defer u.mu.Unlock()
	first, waiting := u.first[key]
	if !waiting {
		if u.first == nil || len(u.first) >= maxUnacknowledged {
			u.first = map[producerKey]int32{}
		}
		first, u.first[key] = header.BaseSequence, header.BaseSequence
	}
	return first != header.BaseSequence, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.first, key)
	}
}
