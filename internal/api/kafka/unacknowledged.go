package kafka

import (
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/batch"
)

const (
	maxUnacknowledged = 10_000
	// A refused batch may be stored through another connection, so it holds up the later ones only
	// for followWindow. That is far less than a partition takes to forget a producer that has written.
	followWindow = 5 * time.Minute
)

// unacknowledged has the sequence of each producer's first batch on a connection
// that is not yet stored. Kafka lets a producer that a partition does not know
// start anywhere, so without this its second batch could overtake a refused first.
type unacknowledged struct {
	mu    sync.Mutex
	first map[producerKey]firstBatch
}

type firstBatch struct {
	sequence int32
	came     time.Time
}

type producerKey struct {
	topic     string
	partition int32
	id        int64
	epoch     int16
}

// enter reports whether an earlier batch must be stored before this one. Call stored if this one is.
func (u *unacknowledged) enter(topic string, partition int32, data []byte) (follows bool, stored func()) {
	header, err := batch.ParseHeader(data)
	if err != nil || header.ProducerID < 0 || metadata.CheckName(topic) != nil {
		return false, func() {}
	}
	key := producerKey{strings.Clone(topic), partition, header.ProducerID, header.ProducerEpoch}
	u.mu.Lock()
	defer u.mu.Unlock()
	first, waiting := u.first[key]
	if !waiting || time.Since(first.came) > followWindow {
		if u.first == nil || len(u.first) >= maxUnacknowledged {
			u.first = map[producerKey]firstBatch{}
		}
		first = firstBatch{header.BaseSequence, time.Now()}
	}
	if first.sequence == header.BaseSequence {
		first.came = time.Now()
		u.first[key] = first
	}
	return first.sequence != header.BaseSequence, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.first, key)
	}
}
