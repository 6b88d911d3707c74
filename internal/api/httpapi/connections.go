package httpapi

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/admit"
)

// maxUnsentBytes bounds the responses that wait for their clients to take them.
const maxUnsentBytes = 32 << 20

// connections bounds the open connections, and the responses that they hold. It makes room by
// closing the one that has gone longest without progress, so stalled clients keep nobody out.
type connections struct {
	limit     int
	responses *admit.Pool

	mu   sync.Mutex
	open map[net.Conn]*connection
}

type connection struct {
	all       *connections
	socket    net.Conn
	responses *admit.Account

	// These are guarded by the lock of all. Working means that it waits for the node, and not the node for it.
	movedAt time.Time
	working bool
}

type connectionKey struct{}

func newConnections(limit int) *connections {
	// A response is built before its size is known, so nobody ever waits for this pool.
	responses := admit.NewLimiter().NewPool(admit.Limits{Spare: maxUnsentBytes})
	return &connections{limit: limit, responses: responses, open: map[net.Conn]*connection{}}
}

// add returns a context for connectionOf.
func (all *connections) add(ctx context.Context, socket net.Conn) context.Context {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.open) >= all.limit {
		var victim *connection
		for _, c := range all.open {
			if victim == nil || c.closesBefore(victim) {
				victim = c
			}
		}
		victim.close()
	}
	c := &connection{all: all, socket: socket, movedAt: time.Now()}
	c.responses = all.responses.Account(&admit.Client{Conn: c})
	all.open[socket] = c
	return context.WithValue(ctx, connectionKey{}, c)
}

func connectionOf(ctx context.Context) *connection { return ctx.Value(connectionKey{}).(*connection) }

func (all *connections) observe(socket net.Conn, state http.ConnState) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if state == http.StateClosed {
		delete(all.open, socket)
	}
}

func (all *connections) closeAll() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, c := range all.open {
		c.close()
	}
}

func (c *connection) closesBefore(other *connection) bool {
	if c.working != other.working {
		return other.working
	}
	return c.movedAt.Before(other.movedAt)
}

// close needs the lock.
func (c *connection) close() {
	delete(c.all.open, c.socket)
	if secured, ok := c.socket.(*tls.Conn); ok {
		secured.NetConn().Close() // TLS's own goodbye would wait for the client
	} else {
		c.socket.Close()
	}
}

// progress notes that the connection has moved on.
func (c *connection) progress(working bool) {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.movedAt, c.working = time.Now(), working
}

func (c *connection) Delay(now time.Time) admit.Delay {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	return admit.Delay{Stalled: now.Sub(c.movedAt)}
}

func (c *connection) Evict() {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	c.close()
}

func (c *connection) Closed() bool {
	c.all.mu.Lock()
	defer c.all.mu.Unlock()
	return c.all.open[c.socket] == nil
}
