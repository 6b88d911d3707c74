package client

import (
	"math/bits"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
)

// batchOverheadBytes is charged to the buffer for a batch's bookkeeping.
const batchOverheadBytes = 512

// pendingBatch is a batch from its first record to its outcome.
type pendingBatch struct {
	queue     *sendQueue
	outcome   *outcome
	count     int32
	heldBytes int
	readyAt   time.Time // when it stops lingering
	deadline  time.Time
	sealed    bool // it takes no more records
	finished  bool
	turn      turn

	// Once the batch is sealed, links use these without the producer's lock.
	// After a change of leader two may do so at once, so data never changes.
	builder batch.Builder
	encode  sync.Once
	data    []byte

	identity  batch.Producer // zero until the batch has a sequence number
	firstSent time.Time      // under this identity
	requestID uint64         // of the attempt in flight, or 0
	attempts  int
	sentFirst bool  // nothing before it was outstanding when it was last sent
	lastErr   error // why the last attempt failed, until the queue has acted on it
	// inDoubt means that some attempt may have been stored. Only success clears it,
	// and until then the batch must keep its identity.
	inDoubt bool
}

// encoded returns the batch as it is sent under the given identity.
func (b *pendingBatch) encoded(p *Producer, identity batch.Producer) []byte {
	b.encode.Do(func() {
		b.data = b.builder.Finish(batch.Options{Codec: p.codec, Producer: identity, Transactional: p.transactional})
	})
	if h, err := batch.ParseHeader(b.data); err == nil &&
		identity == (batch.Producer{ID: h.ProducerID, Epoch: h.ProducerEpoch, Sequence: h.BaseSequence}) {
		return b.data
	}
	data := slices.Clone(b.data)
	batch.SetProducer(data, identity)
	return data
}

// retryAge is the time since the first attempt. The monotonic clock stops while
// a machine sleeps and the wall clock can be set back, so it takes the longer.
func (b *pendingBatch) retryAge(now time.Time) time.Duration {
	return max(now.Sub(b.firstSent), now.Round(0).Sub(b.firstSent.Round(0)), time.Millisecond)
}

// grow makes room for size bytes, and returns how much more memory the batch holds.
func (b *pendingBatch) grow(size int) (addedBytes int) {
	recycleBuffer(b.builder.MoveTo(takeBuffer(size)))
	addedBytes = b.builder.Cap() + batchOverheadBytes - b.heldBytes
	b.heldBytes += addedBytes
	return addedBytes
}

// bufferPools[n] holds buffers of 1<<n bytes. A fresh buffer for every batch
// would cost more, in clearing and collecting, than filling it does.
var bufferPools [bits.UintSize]sync.Pool

const minBufferBytes = 512

func takeBuffer(size int) []byte {
	class := bits.Len(uint(max(size, minBufferBytes) - 1))
	if buf, ok := bufferPools[class].Get().(*[]byte); ok {
		return *buf
	}
	return make([]byte, 0, 1<<class)
}

func recycleBuffer(buf []byte) {
	if cap(buf) >= minBufferBytes {
		bufferPools[bits.Len(uint(cap(buf)))-1].Put(&buf)
	}
}
