package kafka

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/api/listen"
)

// awaitFrame returns once a frame that may be served has arrived, or has filled the read buffer.
// Until then the frame has cost nothing.
func (c *connection) awaitFrame() (preamble, handler, error) {
	for {
		busy := c.unanswered.Load() > 0
		_, err := c.peek(1, c.server.limits.idle)
		if err == nil {
			break
		} else if !busy || !errors.Is(err, os.ErrDeadlineExceeded) {
			return preamble{}, handler{}, err
		}
	}
	stall := c.server.limits.stall
	start, err := c.peek(sizeBytes, stall)
	if err == nil {
		err = checkSize(start)
	}
	if err == nil {
		start, err = c.peek(preambleBytes, stall)
	}
	if err != nil {
		return preamble{}, handler{}, err
	}
	p := parsePreamble(start)
	h, err := c.server.handlerFor(p)
	if err == nil {
		_, err = c.peek(min(p.frameBytes, smallFrameBytes), stall)
	}
	return p, h, err
}

func (c *connection) peek(count int, limit time.Duration) ([]byte, error) {
	if c.reader.Buffered() < count {
		if err := c.socket.SetReadDeadline(time.Now().Add(limit)); err != nil {
			return nil, err
		}
	}
	return c.reader.Peek(count)
}

func (c *connection) read(frame []byte) error {
	return c.reading.inSteps(len(frame), c.server.limits.stall, c.socket.SetReadDeadline, func(at int) (int, error) {
		return io.ReadFull(c.reader, frame[at:min(len(frame), at+admit.StepBytes)])
	})
}

// transfer times one direction of a connection, for the limiter's goroutine to read.
type transfer struct {
	mu    sync.Mutex
	clock admit.Transfer
}

func (t *transfer) longest(d admit.Delay, now time.Time) admit.Delay {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.clock.Longest(d, now)
}

func (t *transfer) update(change func(*admit.Transfer)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.clock)
}

// inSteps moves a frame with a deadline for each part, so that a slow client is served and a stalled one is not waited for.
// move takes the next step from the given place in the frame, and returns how far it got.
func (t *transfer) inSteps(frameBytes int, limit time.Duration, setDeadline func(time.Time) error, move func(at int) (int, error)) error {
	t.update((*admit.Transfer).Start)
	defer t.update((*admit.Transfer).Stop)
	for at, partEnd := 0, 0; at < frameBytes; {
		if at >= partEnd {
			partEnd = at + progressBytes
			if err := setDeadline(time.Now().Add(limit)); err != nil {
				return err
			}
		}
		moved, err := move(at)
		if err != nil {
			return err
		}
		at += moved
		t.update(func(clock *admit.Transfer) { clock.Advance(moved) })
	}
	return nil
}

// maxUnsentBytes is what the kernel may keep for a client beyond what is in flight.
const maxUnsentBytes = 128 << 10

// goodbyeWait bounds TLS's last message, to a client that may not be reading.
const goodbyeWait = 100 * time.Millisecond

var errEvicted = errors.New("it had stalled, and other clients needed its memory")

func (c *connection) Evict()       { c.cancel(errEvicted) }
func (c *connection) Closed() bool { return c.ctx.Err() != nil }

// Delay covers both directions, since a response that is not read also holds up the requests behind it.
func (c *connection) Delay(now time.Time) admit.Delay {
	return c.writing.longest(c.reading.longest(admit.Delay{}, now), now)
}

// answered notes a response that has been written. One to anything but ApiVersions shows
// the client that its settings are right, so it no longer mistakes an orderly end for a refusal.
func (c *connection) answered(key int16) {
	if key != kmsg.ApiVersions.Int16() && !c.established.Swap(true) {
		listen.ResetOnClose(c.socket, false)
	}
}

// hangUp resets a connection whose unsent data is to be dropped, and a new one that its client should try again.
func (c *connection) hangUp(cause error) {
	if errors.Is(cause, errEvicted) || errors.Is(cause, errUnread) || !c.established.Load() && !errors.Is(cause, errBadFrame) {
		reset(c.socket)
		return
	}
	listen.ResetOnClose(c.socket, false)
	defer time.AfterFunc(goodbyeWait, func() { listen.Socket(c.socket).Close() }).Stop()
	c.socket.Close()
}

func reset(conn net.Conn) {
	listen.ResetOnClose(conn, true)
	_ = listen.Socket(conn).Close() // first, or TLS would announce an orderly end
	conn.Close()
}
