package peer

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// Small messages that are waiting go out together, up to about this size.
	coalesceBytes = 48 << 10
	queueLength   = 256
	// A link is quiet while it has no more calls under way than this, the failure detector's among them.
	quietCalls = 3
)

type message interface{ *peerpb.Call | *peerpb.Reply }

// outbox is one direction of a link. On a quiet link, whoever has a message writes it, and no other goroutine is woken.
// On a busy one the messages queue for run, so that those of many groups share a write here and a read there.
type outbox[M message] struct {
	size func(M) int
	send func([]M) error
	fail func(error)

	queue chan M
	// unsent counts the messages that are queued or being written. A message overtakes none of them.
	unsent  atomic.Int32
	writing wait.Lock
}

func newOutbox[M message](size func(M) int, send func([]M) error, fail func(error)) *outbox[M] {
	return &outbox[M]{size: size, send: send, fail: fail, queue: make(chan M, queueLength)}
}

// post sends a message, unless life or abandon ends while the queue is full. If inline is set it may
// write the message itself, and then only the end of the connection interrupts it.
func (o *outbox[M]) post(life context.Context, abandon <-chan struct{}, m M, inline bool) (posted bool) {
	if o.unsent.Add(1) == 1 && inline && o.writing.TryLock() {
		o.write([]M{m})
		return true
	}
	select {
	case o.queue <- m:
		return true
	default:
	}
	select {
	case o.queue <- m:
		return true
	case <-life.Done():
	case <-abandon:
	}
	o.unsent.Add(-1)
	return false
}

// write releases writing.
func (o *outbox[M]) write(messages []M) {
	err := o.send(messages)
	o.writing.Unlock()
	o.unsent.Add(-int32(len(messages)))
	if err != nil {
		o.fail(err)
	}
}

// run writes what is queued until life ends, and an empty message at each ping.
func (o *outbox[M]) run(life context.Context, ping <-chan time.Time) {
	for life.Err() == nil {
		var messages []M
		select {
		case m := <-o.queue:
			messages = o.gather(m)
		case <-ping:
		case <-life.Done():
			return
		}
		o.writing.Lock()
		o.write(messages)
	}
}

// gather returns first and what can go with it. The scheduler runs this goroutine right after the one that
// woke it, so it yields once, to let the others that are ready add their messages.
func (o *outbox[M]) gather(first M) []M {
	messages, size := []M{first}, o.size(first)
	if size < coalesceBytes {
		runtime.Gosched()
	}
	for size < coalesceBytes && len(o.queue) > 0 {
		m := <-o.queue
		messages, size = append(messages, m), size+o.size(m)
	}
	return messages
}
