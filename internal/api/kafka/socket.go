package kafka

import (
	"errors"
	"net"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/api/listen"
)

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
	if socket := listen.Socket(c.socket); socket != nil {
		defer time.AfterFunc(goodbyeWait, func() { socket.Close() }).Stop()
	}
	c.socket.Close()
}

func reset(conn net.Conn) {
	listen.ResetOnClose(conn, true)
	if socket := listen.Socket(conn); socket != nil {
		_ = socket.Close() // first, or TLS would announce an orderly end
	}
	conn.Close()
}
