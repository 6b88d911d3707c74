package httpapi

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
)

// maxUnsentBytes bounds the responses that wait for their clients to take them.
const maxUnsentBytes = 32 << 20

// crowd bounds the connections, and the responses that they hold. It makes room by closing
// the connection that has gone longest without progress, so stalled clients keep nobody out.
type crowd struct {
	maxSeats, maxBytes int

	mu     sync.Mutex
	seats  map[net.Conn]*seat
	order  list.List // of *seat, least recent progress first
	unsent int
}

// seat is one connection's place in the crowd.
type seat struct {
	crowd *crowd
	conn  net.Conn
	place *list.Element // nil once it has left
	// working means that it waits for the node, and not the node for it.
	working bool
	unsent  int
}

type seatKey struct{}

func newCrowd(maxSeats, maxBytes int) *crowd {
	return &crowd{maxSeats: maxSeats, maxBytes: maxBytes, seats: map[net.Conn]*seat{}}
}

// admit returns a context for seatOf.
func (c *crowd) admit(ctx context.Context, conn net.Conn) context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.seats) >= c.maxSeats && !c.evict(func(s *seat) bool { return !s.working }) {
		c.evict(func(*seat) bool { return true })
	}
	s := &seat{crowd: c, conn: conn}
	s.place, c.seats[conn] = c.order.PushBack(s), s
	return context.WithValue(ctx, seatKey{}, s)
}

func seatOf(ctx context.Context) *seat { return ctx.Value(seatKey{}).(*seat) }

func (c *crowd) observe(conn net.Conn, state http.ConnState) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.seats[conn]; s != nil && state == http.StateClosed {
		c.remove(s)
	}
}

// dismiss closes every connection.
func (c *crowd) dismiss() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.evict(func(*seat) bool { return true }) {
		continue
	}
}

// evict closes the first connection that is eligible, if there is one.
func (c *crowd) evict(eligible func(*seat) bool) bool {
	for e := c.order.Front(); e != nil; e = e.Next() {
		if s := e.Value.(*seat); eligible(s) {
			c.remove(s)
			if secured, ok := s.conn.(*tls.Conn); ok {
				secured.NetConn().Close() // TLS's own goodbye would wait for the client
			} else {
				s.conn.Close()
			}
			return true
		}
	}
	return false
}

func (c *crowd) remove(s *seat) {
	c.order.Remove(s.place)
	delete(c.seats, s.conn)
	c.unsent -= s.unsent
	s.place = nil
}

// progress notes that the connection has moved on, and what it holds now.
func (s *seat) progress(working bool, unsent int) {
	c := s.crowd
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.place == nil {
		return
	}
	c.order.MoveToBack(s.place)
	c.unsent += unsent - s.unsent
	s.working, s.unsent = working, unsent
	for c.unsent > c.maxBytes && c.evict(func(other *seat) bool { return other != s && other.unsent > 0 }) {
		continue
	}
}
