package budget

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/errcode"
)

var errNoRoom = errcode.New(errcode.Unavailable, "the broker had no room for the response in time")

// response is a message from when it is built until it is written.
type response struct {
	admit.Loan
	wireBytes int
}

// Build waits until there is room for a response of about maxBytes, and then calls
// build. The result is paid for until it has been sent, or until the call of ctx ends.
// Any other response is paid for only once it exists, so use Build for large ones.
//
// It also waits until the client's window can take the response, if that window is ever
// wide enough. So a client that reads slowly holds nothing, and has no reason to be closed.
func Build[M proto.Message](ctx context.Context, maxBytes int, build func() (M, error)) (m M, err error) {
	call := callOf(ctx)
	if call.promise(ctx, maxBytes) != nil {
		return m, errNoRoom
	}
	var r response
	if r.Loan, err = call.conn.responses.Borrow(ctx, maxBytes+messageCostBytes, false); err != nil {
		err = errNoRoom
	} else {
		m, err = build()
	}
	if err != nil {
		r.Repay()
	} else {
		size := proto.Size(m)
		r = response{call.conn.responses.Resize(r.Loan, size+messageCostBytes), prefixBytes + size}
	}

	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	call.promisedBytes += r.wireBytes - maxBytes
	call.changed.Broadcast()
	if err == nil {
		if call.built == nil {
			call.built = map[proto.Message]response{}
		}
		call.built[m] = r
	}
	return m, err
}

func (call *call) promise(ctx context.Context, bytes int) error {
	c := call.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	// Clients hold back window updates until up to half of the window is used, so only less is sure to come.
	err := call.await(ctx, func() bool {
		return c.initialWindow+call.window-call.promisedBytes >= min(bytes, c.initialWindow/4)
	})
	if err == nil {
		call.promisedBytes += bytes
	}
	return err
}

func (s stream) SendMsg(m any) error {
	s.call.queue(m.(proto.Message))
	return s.ServerStream.SendMsg(m)
}

func (call *call) queue(m proto.Message) {
	c := call.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	r, ok := call.built[m]
	delete(call.built, m)
	if !ok {
		c.mu.Unlock() // Resize may close other connections
		size := proto.Size(m)
		r = response{c.responses.Resize(admit.Loan{}, size+messageCostBytes), prefixBytes + size}
		c.mu.Lock()
		call.promisedBytes += r.wireBytes
	}
	call.unsent = append(call.unsent, r)
	if !call.sending.Running() {
		call.sending.Start()
	}
}

// sent takes note of a stream's data on its way out. It needs the lock.
func (call *call) sent(data []byte) {
	call.window -= len(data)
	call.sending.Advance(len(data))
	for len(data) > 0 {
		var ended bool
		// The response of a unary handler does not pass through stream.
		if data, _, ended = call.outgoing.next(data); !ended || len(call.unsent) == 0 {
			continue
		}
		call.promisedBytes -= call.unsent[0].wireBytes
		call.unsent[0].Moved()
		call.unsent[0].Repay()
		call.unsent = call.unsent[1:]
		if len(call.unsent) == 0 && call.handling {
			call.sending.Stop()
		} else {
			call.sending.Start()
		}
		call.changed.Broadcast()
	}
}
