package cluster

import (
	"net"
	"sync"
	"time"
)

// connectTimeout ends a connection that was opened into a cut, as the dialer's kernel would.
const connectTimeout = 30 * time.Second

// A direction is one of the two ways that bytes travel on a link.
type direction int

const (
	requests direction = iota // From the side that dials.
	replies
)

// A flow is what a link does with the bytes in one direction.
type flow int

const (
	pass flow = iota
	// hold is a cut cable: nothing arrives, not even a close, and nobody is told.
	// TCP retransmits, so it all arrives late once the cable is back.
	hold
	// drop loses the bytes for good.
	drop
)

// A link is a TCP proxy that carries one party's connections to one broker.
type link struct {
	listener net.Listener
	target   string
	workers  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond // Broadcast when flows or closed changes, or a connection expires.
	flows   [2]flow
	closed  bool
	conns   map[*connection]bool
}

// A connection is one proxied TCP connection. The link's mutex guards its fields.
type connection struct {
	dialer, broker net.Conn // broker is nil until it is dialled.
	torn           [2]bool  // Bytes were dropped, so the stream cannot go on.
	expired        bool
}

func newLink(target string) (*link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &link{listener: listener, target: target, conns: make(map[*connection]bool)}
	l.changed = sync.NewCond(&l.mu)
	l.workers.Go(l.accept)
	return l, nil
}

func (l *link) addr() string { return l.listener.Addr().String() }

func (l *link) set(d direction, f flow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.flows[d] = f
	for c := range l.conns {
		if c.torn[d] && f == pass {
			c.close()
		}
	}
	l.changed.Broadcast()
}

func (l *link) close() {
	l.listener.Close()
	l.mu.Lock()
	l.closed = true
	for c := range l.conns {
		c.close()
	}
	l.changed.Broadcast()
	l.mu.Unlock()
	l.workers.Wait()
}

func (l *link) accept() {
	for {
		dialer, err := l.listener.Accept()
		if err != nil {
			return
		}
		l.workers.Go(func() { l.serve(&connection{dialer: dialer}) })
	}
}

func (l *link) serve(c *connection) {
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.conns, c)
		c.close()
	}()
	if !l.connect(c) {
		return
	}
	var pumps sync.WaitGroup
	pumps.Go(func() { l.pump(c, requests, c.dialer, c.broker) })
	l.pump(c, replies, c.broker, c.dialer)
	pumps.Wait()
}

// connect dials the broker once a handshake could cross the link, which takes both directions.
func (l *link) connect(c *connection) bool {
	timer := time.AfterFunc(connectTimeout, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		c.expired = true
		l.changed.Broadcast()
	})
	defer timer.Stop()

	l.mu.Lock()
	for (l.flows[requests] == hold || l.flows[replies] == hold) && !l.closed && !c.expired {
		l.changed.Wait()
	}
	abandoned := l.closed || c.expired
	l.mu.Unlock()
	if abandoned {
		return false
	}

	broker, err := net.DialTimeout("tcp", l.target, connectTimeout)
	if err != nil {
		// A reset is the nearest thing to "connection refused" that is left after Accept.
		_ = c.dialer.(*net.TCPConn).SetLinger(0)
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	c.broker = broker
	l.conns[c] = true
	return !l.closed
}

// pump copies one direction, and then passes on its end. After a failed write
// it closes nothing: the other pump's read fails too, and that news must wait its turn at a cut.
func (l *link) pump(c *connection, d direction, from, to net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if l.admit(c, d) {
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
		if err != nil {
			to.Close()
			return
		}
	}
}

// admit waits out a cut, and says whether what was just read is to be delivered.
func (l *link) admit(c *connection, d direction) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.flows[d] == hold && !l.closed {
		l.changed.Wait()
	}
	if l.flows[d] == drop {
		c.torn[d] = true
	}
	return !c.torn[d]
}

func (c *connection) close() {
	c.dialer.Close()
	if c.broker != nil {
		c.broker.Close()
	}
}
