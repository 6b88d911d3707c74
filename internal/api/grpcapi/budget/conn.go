package budget

import (
	"bufio"
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc/credentials"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/wait"
)

const maxKernelUnsentBytes = 512 << 10

// metered wraps connections after their handshake, where the frames are in the clear.
type metered struct {
	credentials.TransportCredentials
	budget *Budget
}

func (m metered) Clone() credentials.TransportCredentials {
	return metered{m.TransportCredentials.Clone(), m.budget}
}

func (m metered) ServerHandshake(raw net.Conn) (net.Conn, credentials.AuthInfo, error) {
	plain, info, err := m.TransportCredentials.ServerHandshake(raw)
	if err != nil {
		return nil, nil, err
	}
	c := &conn{Conn: plain, budget: m.budget, calls: map[uint32]*call{}, initialWindow: defaultWindowBytes}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	client := &admit.Client{Conn: c}
	c.requests, c.responses = m.budget.requests.Account(client), m.budget.responses.Account(client)
	c.items = m.budget.items.Account(client)
	c.in.left, c.in.ahead.from, c.out.behind.to = len(http2.ClientPreface), plain, plain
	if _, secured := info.(credentials.TLSInfo); !secured {
		c.in.ahead.holders, c.out.behind.holders = &m.budget.bulkReads, &m.budget.bulkWrites
	}
	c.in.from = bufio.NewReaderSize(&c.in.ahead, idleReadBytes)
	listen.LimitUnsent(raw, maxKernelUnsentBytes)
	return c, info, nil
}

// defaultWindowBytes is HTTP/2's.
const defaultWindowBytes = 65_535

// conn is a client's connection. gRPC reads it from one goroutine, and writes it from one.
type conn struct {
	net.Conn
	budget              *Budget
	ctx                 context.Context // ends when the connection is closed
	cancel              context.CancelFunc
	requests, responses *admit.Account
	items               *admit.Account
	in                  reader
	out                 writer
	wrote               wait.Signal

	mu               sync.Mutex
	calls            map[uint32]*call // by stream
	slots, anonymous int
	// initialWindow is what the client lets each stream send before it has read any.
	initialWindow int
	// pausedAt is set while the reader waits for the server. The client's clocks stand
	// still then, since neither its data nor its window updates are seen.
	pausedAt time.Time
	writing  bool
	// controlBytes counts the frames other than DATA that have arrived during this write.
	controlBytes int
}

// localAddr carries the connection to openCall: gRPC passes on nothing else of it.
type localAddr struct {
	net.Addr
	conn *conn
}

func (c *conn) LocalAddr() net.Addr { return localAddr{c.Conn.LocalAddr(), c} }

func (c *conn) Close() error {
	c.abort()
	c.in.ahead.close()
	c.out.behind.close()
	return c.Conn.Close()
}

// abort makes every read and write fail, upon which gRPC closes the connection.
// Unlike the Close of a TLS connection, it never waits for the client.
func (c *conn) abort() {
	c.cancel()
	_ = c.SetDeadline(time.Unix(1, 0)) // fails only if the connection is closed
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, call := range c.calls {
		call.closeStream()
	}
}

func (c *conn) Evict() {
	c.abort()
	b := c.budget
	closed := b.closed.Add(1)
	if time.Since(b.loggedAt) >= logInterval {
		b.logger.Warn("closed stalled gRPC connections, because others needed their memory",
			"connections", closed-b.logged, "latest", c.RemoteAddr().String())
		b.logged, b.loggedAt = closed, time.Now()
	}
}

func (c *conn) Closed() bool { return c.ctx.Err() != nil }

func (c *conn) Delay(now time.Time) (d admit.Delay) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now = cmp.Or(c.pausedAt, now)
	for _, call := range c.calls {
		d = call.sending.Longest(call.receiving.Longest(d, now), now)
	}
	return d
}

// takeSlot and freeSlot need the lock.
func (c *conn) takeSlot() bool {
	if c.slots >= ownSlots && c.budget.freeSlots.Add(-1) < 0 {
		c.budget.freeSlots.Add(1)
		return false
	}
	c.slots++
	return true
}

func (c *conn) freeSlot() {
	c.slots--
	if c.slots >= ownSlots {
		c.budget.freeSlots.Add(1)
	}
}
