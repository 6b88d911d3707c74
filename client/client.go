// Package client is Millpond's Go library: it writes, reads and administers the
// topics of a cluster, and hides leader changes and retries while doing so.
// [Client.JoinGroup] shares reading among processes under a chosen [Guarantee].
//
// The zero value of every setting is the safe choice. Errors match the Err
// variables with [errors.Is]. A failed write was not made, unless its error
// matches [ErrOutcomeUnknown].
package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	defaultBroker  = "127.0.0.1:7420"
	defaultTimeout = 30 * time.Second
	// windDown is how long work that is done may take to be recorded once its context has ended.
	windDown = 2 * time.Second
)

// Config says how to reach a cluster.
type Config struct {
	// Brokers holds the HOST:PORT of one or more brokers, from which the client
	// learns of the rest. The default is 127.0.0.1:7420.
	Brokers []string
	// Timeout is how long the client keeps trying a call, or a read of a
	// partition that it cannot reach. The default is 30 seconds.
	Timeout time.Duration
	// TLS is for a cluster whose brokers have certificates. Its RootCAs hold the cluster's CA.
	// With the admin certificate among its Certificates, no user is needed.
	TLS *tls.Config
	// User and Password log in. They need TLS.
	User, Password string
	// Rack is the client's rack or zone, as brokers are given theirs. Reads and groups then fetch from a replica in
	// that rack while one keeps up, and otherwise from the leader. They get the same records, a moment later.
	Rack string
	// Dial opens the connections to brokers, for instance through a tunnel. The default is TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)
}

// Client holds the connections to one cluster. It is safe for concurrent use.
type Client struct {
	rawCalls
	timeout time.Duration
	rack    string
	brokers *brokerPool
	groups  sync.Map // has each live *Group as a key, for failed transactions to rewind
	// life ends at Close, and every goroutine of the client with it.
	life context.Context
	end  context.CancelFunc
}

// rawCalls is an alias so that the embedded field is not exported.
type rawCalls = rawcall.Retrier

// New checks cfg and returns a client, which connects when it is first used.
func New(cfg Config) (*Client, error) {
	if cfg.Timeout < 0 {
		return nil, invalid("timeout %v is negative", cfg.Timeout)
	}
	if len(cfg.Brokers) == 0 {
		cfg.Brokers = []string{defaultBroker}
	}
	for _, address := range cfg.Brokers {
		_, port, err := net.SplitHostPort(address)
		if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 {
			return nil, invalid("broker address %q is not HOST:PORT, such as %s", address, defaultBroker)
		}
	}
	transport, options, err := securityOptions(cfg)
	if err != nil {
		return nil, err
	}
	if cfg.Dial != nil {
		options = append(options, grpc.WithContextDialer(cfg.Dial))
	}
	c := &Client{timeout: cmp.Or(cfg.Timeout, defaultTimeout), rack: cfg.Rack, brokers: newBrokerPool(cfg.Brokers, transport, options)}
	c.rawCalls = c.callRaw
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

// Close drops the connections. Calls, reads and unacknowledged records fail
// with [ErrClosed], so close producers and groups first.
func (c *Client) Close() error {
	c.end()
	return c.brokers.close()
}

// bound limits ctx to the client's timeout and lifetime.
func (c *Client) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	return wait.Within(ctx, c.life, c.timeout)
}

// either returns a context that also ends with other, and then for other's cause.
func either(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
