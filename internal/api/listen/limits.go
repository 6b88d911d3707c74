package listen

import (
	"container/list"
	"context"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

const (
	maxClients = 4096
	maxWaiting = 1024
	// maxPeers is far above the few connections that each other broker opens.
	maxPeers = 1024

	// grace is how long a connection may wait before a newer one can take its place.
	// It makes a burst of sound clients queue, where they would push each other out.
	grace = 100 * time.Millisecond
)

// Limits bound the connections of one port.
type Limits struct {
	// Clients have been handed to the server. Waiting ones have yet to finish their handshake.
	Clients, Waiting int
}

// Within returns the limits of a port that may use so many descriptors.
func Within(descriptors int) Limits {
	waiting := min(max(descriptors/5, 1), maxWaiting)
	return Limits{Clients: min(max(descriptors-waiting, 1), maxClients), Waiting: waiting}
}

// connLimit bounds a set of open connections. It asks them whether they have been closed, since a
// wrapper that saw Close would hide the concrete type by which gRPC and net/http choose their paths.
type connLimit struct {
	limit int

	mu    sync.Mutex
	conns []*inbound // oldest first
}

// admit makes room by closing the oldest anonymous caller, so those who cannot log in keep nobody out.
func (q *connLimit) admit(c *inbound) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.conns) >= q.limit {
		q.conns = slices.DeleteFunc(q.conns, (*inbound).isClosed)
	}
	if len(q.conns) >= q.limit {
		i := slices.IndexFunc(q.conns, func(other *inbound) bool { return other.anonymous.Load() })
		if i < 0 {
			return false
		}
		_ = q.conns[i].Close()
		q.conns = slices.Delete(q.conns, i, i+1)
	}
	q.conns = append(q.conns, c)
	return true
}

// handshakes holds the connections that have not said what they are. When it is
// full the oldest is closed, so stalled ones cannot keep a new one out.
type handshakes struct {
	limit int

	mu      sync.Mutex
	waiters list.List // of waiter, oldest first
}

type waiter struct {
	socket net.Conn
	since  time.Time
}

// enter returns the function that takes the socket out again. Only one goroutine may call it.
func (l *handshakes) enter(ctx context.Context, socket net.Conn) (leave func()) {
	for !l.makeRoom() && wait.Sleep(ctx, grace/50) {
		continue
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	place := l.waiters.PushBack(waiter{socket, time.Now()})
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiters.Remove(place)
	}
}

func (l *handshakes) makeRoom() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.waiters.Len() < l.limit {
		return true
	}
	oldest := l.waiters.Front().Value.(waiter)
	if time.Since(oldest.since) < grace {
		return false
	}
	l.waiters.Remove(l.waiters.Front())
	_ = oldest.socket.Close()
	return true
}
