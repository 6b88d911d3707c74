package simnet

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// A conn is one end of a connection. One goroutine at a time may read it.
type conn struct {
	process *Process
	address netip.AddrPort
	peer    *conn
	// route is the way by which bytes come to this end.
	route    Route
	readable chan struct{}

	// incoming is what the peer has written and this end has not read, unread bytes in all.
	incoming []chunk
	unread   int
	// After incoming, and no sooner than endsAt, a read fails with end.
	end    error
	endsAt time.Time
	// torn is set once incoming bytes have been dropped, so that the stream cannot go on.
	torn bool

	closed, vanished, resetOnClose bool
	readDeadline, writeDeadline    time.Time
}

type chunk struct {
	data    []byte
	arrives time.Time
}

func (p *Process) newConn(address netip.AddrPort, route Route) *conn {
	c := &conn{process: p, address: address, route: route, readable: make(chan struct{}, 1)}
	p.network.conns[c] = true
	return c
}

func (c *conn) LocalAddr() net.Addr  { return net.TCPAddrFromAddrPort(c.address) }
func (c *conn) RemoteAddr() net.Addr { return c.peer.LocalAddr() }

func (c *conn) Read(p []byte) (count int, err error) {
	err = c.await(func() {
		for count < len(p) && len(c.incoming) > 0 && !c.incoming[0].arrives.After(time.Now()) {
			first := &c.incoming[0]
			copied := copy(p[count:], first.data)
			count, first.data = count+copied, first.data[copied:]
			if len(first.data) == 0 {
				c.incoming = c.incoming[1:]
			}
		}
		if c.unread >= windowBytes {
			c.process.network.changed.Broadcast()
		}
		c.unread -= count
	})
	return count, err
}

// Peek waits for the next byte and leaves it unread.
func (c *conn) Peek() (first byte, err error) {
	err = c.await(func() { first = c.incoming[0].data[0] })
	return first, err
}

// await calls take, under the network's lock, once some bytes have arrived.
func (c *conn) await(take func()) error {
	for {
		c.process.network.mu.Lock()
		ready, next, err := c.poll()
		if ready {
			take()
		}
		c.process.network.mu.Unlock()
		if ready || err != nil {
			return err
		}
		waitUntil(c.readable, next)
	}
}

// poll says whether a read can go on, or else when to look again: never, if that is zero.
func (c *conn) poll() (ready bool, next time.Time, err error) {
	now, flow := time.Now(), c.process.network.flow(c.route)
	var due time.Time
	switch {
	case c.closed:
		return false, next, opError("read", net.ErrClosed)
	case passed(c.readDeadline):
		return false, next, opError("read", os.ErrDeadlineExceeded)
	case flow == Hold:
	case len(c.incoming) > 0:
		due = c.incoming[0].arrives
		ready = !due.After(now)
	case c.torn && (flow == Pass || c.end != nil):
		return false, next, opError("read", syscall.ECONNRESET)
	case c.end != nil && c.endsAt.After(now):
		due = c.endsAt
	case c.end != nil:
		return false, next, c.end
	}
	if due.IsZero() || !c.readDeadline.IsZero() && c.readDeadline.Before(due) {
		due = c.readDeadline
	}
	return ready, due, nil
}

func (c *conn) Write(p []byte) (int, error) {
	n := c.process.network
	for {
		changed := n.changed.Next()
		n.mu.Lock()
		sent, err := c.send(p)
		deadline := c.writeDeadline
		n.mu.Unlock()
		if err != nil {
			return 0, opError("write", err)
		} else if sent {
			return len(p), nil
		}
		waitUntil(changed, deadline)
	}
}

// send takes all of p or, if the window is full, none.
func (c *conn) send(p []byte) (sent bool, err error) {
	n, peer := c.process.network, c.peer
	switch {
	case c.closed:
		return false, net.ErrClosed
	case passed(c.writeDeadline):
		return false, os.ErrDeadlineExceeded
	case errors.Is(c.end, syscall.ECONNRESET) && passed(c.endsAt) && n.flow(c.route) != Hold && len(c.incoming) == 0:
		// Never before a read would fail too: gRPC spins from its writer's failure until its reader's.
		return false, syscall.EPIPE
	case peer.closed && !n.machine(peer.process.machine).dark:
		if !errors.Is(c.end, io.EOF) {
			c.endAt(c.arrival(), syscall.ECONNRESET)
		}
	case peer.unread >= windowBytes:
		return false, nil
	case peer.torn || n.flow(peer.route) == Drop:
		peer.torn = true
	case len(p) > 0:
		peer.incoming, peer.unread = append(peer.incoming, chunk{bytes.Clone(p), c.arrival()}), peer.unread+len(p)
		if len(peer.incoming) == 1 {
			wait.Notify(peer.readable)
		}
	}
	return true, nil
}

func (c *conn) arrival() time.Time {
	return time.Now().Add(c.process.network.transit(c.process.machine, c.peer.process.machine))
}

// endAt has the stream to this end fail with cause, unless it ends sooner already.
func (c *conn) endAt(at time.Time, cause error) {
	if c.end != nil && c.endsAt.Before(at) {
		return
	}
	c.end, c.endsAt = cause, at
	if !errors.Is(cause, io.EOF) {
		c.end = opError("read", cause)
	}
	wait.Notify(c.readable)
}

func (c *conn) Close() error {
	c.process.network.mu.Lock()
	defer c.process.network.mu.Unlock()
	if c.closed {
		return opError("close", net.ErrClosed)
	}
	c.close()
	return nil
}

func (c *conn) close() {
	if c.closed {
		return
	}
	// As on Linux, closing with bytes unread is a reset too.
	if c.resetOnClose || len(c.incoming) > 0 && passed(c.incoming[0].arrives) {
		c.peer.endAt(c.arrival(), syscall.ECONNRESET)
	} else {
		c.peer.endAt(c.arrival(), io.EOF)
	}
	if max(c.unread, c.peer.unread) >= windowBytes {
		c.process.network.changed.Broadcast()
	}
	c.closed, c.incoming, c.unread = true, nil, 0
	wait.Notify(c.readable)
	delete(c.process.network.conns, c)
}

// Closed reports whether this end has been closed.
func (c *conn) Closed() bool {
	c.process.network.mu.Lock()
	defer c.process.network.mu.Unlock()
	return c.closed
}

// SetLinger with 0 makes Close a reset.
func (c *conn) SetLinger(seconds int) error {
	return c.set(func() { c.resetOnClose = seconds == 0 })
}

func (c *conn) SetDeadline(t time.Time) error {
	return c.set(func() { c.readDeadline, c.writeDeadline = t, t })
}
func (c *conn) SetReadDeadline(t time.Time) error  { return c.set(func() { c.readDeadline = t }) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.set(func() { c.writeDeadline = t }) }

func (c *conn) set(change func()) error {
	c.process.network.mu.Lock()
	defer c.process.network.mu.Unlock()
	change()
	wait.Notify(c.readable)
	if c.peer.unread >= windowBytes {
		c.process.network.changed.Broadcast()
	}
	return nil
}

func passed(t time.Time) bool { return !t.IsZero() && !t.After(time.Now()) }

// waitUntil waits for ch, but not past limit unless that is zero.
func waitUntil(ch <-chan struct{}, limit time.Time) {
	if limit.IsZero() {
		<-ch
		return
	}
	timer := time.NewTimer(time.Until(limit))
	defer timer.Stop()
	select {
	case <-ch:
	case <-timer.C:
	}
}
