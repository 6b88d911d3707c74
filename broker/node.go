// Package broker runs a Millpond node inside a Go program or test.
//
//	node, err := broker.Start(broker.Config{Dir: dir, Listen: "127.0.0.1:0"})
//	if err != nil { ... }
//	defer node.Close()
//	c, err := client.New(client.Config{Brokers: []string{node.Addr()}})
package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"

	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/storage/datadir"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
)

const resignTimeout = 10 * time.Second

// Node is a running broker.
type Node struct {
	options  options
	logger   *slog.Logger
	dir      *datadir.Dir
	votes    *votes.Store
	store    objectstore.Store // nil without one
	listener *listen.Port
	server   *grpc.Server // for clients
	budget   *budget.Budget
	peers    *peer.Server
	health   *health.Server
	chain    *chain.Chain
	certs    *certs.Store // nil on an open node
	// These are nil unless they were asked for.
	kafkaListener net.Listener
	httpListener  *listen.Port

	identity atomic.Pointer[datadir.Identity]
	// member is nil until the node belongs to a cluster, and waiting says why.
	member      atomic.Pointer[member]
	waiting     atomic.Pointer[string]
	becameReady wait.Signal
	mismatches  mismatches
	// hiddenUntil keeps newcomers from a cluster that this node founded alone, until any old peers have called.
	hiddenUntil atomic.Pointer[time.Time]

	ctx      context.Context
	cancel   context.CancelCauseFunc
	tasks    sync.WaitGroup
	closing  sync.Once
	closeErr error
}

var errClosed = errors.New("the broker was closed")

// Start opens the data directory and returns once the node listens. The node
// then forms or joins its cluster; clients that come sooner wait for that.
func Start(config Config) (*Node, error) { return StartIn(Environment{}, config) }

// StartIn is Start on a simulated machine.
func StartIn(environment Environment, config Config) (_ *Node, err error) {
	n := &Node{options: options{config, environment}.withDefaults(), health: health.NewServer(), chain: &chain.Chain{Guard: access.Open()}}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	n.waiting.Store(new("it is starting"))
	defer func() {
		if err != nil {
			_ = n.Close()
		}
	}()
	if err := n.options.check(); err != nil {
		return nil, err
	}
	n.store = n.options.Store
	if n.store == nil && n.options.ObjectStore != "" {
		if n.store, err = objectstore.Open(n.options.ObjectStore, objectstore.WithCRC32C()); err != nil {
			return nil, fmt.Errorf("--object-store: %w", err)
		}
	}
	if err := n.openDirectory(); err != nil {
		return nil, err
	}
	if err := n.listen(); err != nil {
		return nil, err
	}
	// Late, so that a start that fails on its certificate leaves an open directory open.
	if n.options.secured() {
		if err := n.dir.MarkSecured(); err != nil {
			return nil, fmt.Errorf("record that the data directory is secured: %w", err)
		}
	}
	n.warnIfExposed()
	n.serve()
	n.servePeers()
	n.serveKafka()
	n.serveHTTP()
	n.tasks.Go(func() { n.cancel(n.run()) })
	return n, nil
}

// run returns when the node is closed, or with the reason that it cannot go on.
func (n *Node) run() error {
	for {
		addresses, err := n.findCluster()
		if err != nil {
			return err
		}
		m, err := n.newMember()
		if err != nil {
			return err
		}
		err = n.serveAs(m, addresses)
		if d, ok := errors.AsType[*displaced](err); ok {
			err = n.giveWay(m, d)
		} else if errors.Is(err, peer.ErrRolledBack) {
			err = n.renewDisk(m, err)
		}
		if err != nil {
			return err
		}
	}
}

// Addr returns the address that the node listens on.
func (n *Node) Addr() string { return n.listener.Addr().String() }

// Ready waits until the node is a registered member of a cluster that has a majority.
func (n *Node) Ready(ctx context.Context) error {
	for {
		changed := n.becameReady.Next()
		if n.isReady() {
			return nil
		}
		select {
		case <-changed:
		case <-n.ctx.Done():
			return context.Cause(n.ctx)
		case <-ctx.Done():
			return fmt.Errorf("the broker is not ready: %s: %w", *n.waiting.Load(), ctx.Err())
		}
	}
}

// Done is closed when the node is closed, or finds that it cannot go on. It must still be closed then.
func (n *Node) Done() <-chan struct{} { return n.ctx.Done() }

// Err returns why the node cannot go on, or nil.
func (n *Node) Err() error {
	if err := context.Cause(n.ctx); !errors.Is(err, errClosed) {
		return err
	}
	return nil
}

// Close hands the node's leaderships to other nodes, stops it and unlocks its directory.
func (n *Node) Close() error {
	n.closing.Do(func() { n.closeErr = n.close() })
	return n.closeErr
}

func (n *Node) close() (err error) {
	n.health.Shutdown()
	if m := n.member.Load(); m != nil {
		ctx, cancel := context.WithTimeout(context.Background(), resignTimeout)
		m.host.Resign(ctx)
		cancel()
	}
	n.cancel(errClosed)
	if n.server != nil {
		n.peers.Stop()
		n.server.Stop()
	}
	if n.listener != nil {
		_ = n.listener.Close() // in case it was never served
	}
	if n.kafkaListener != nil {
		n.kafkaListener.Close()
	}
	n.tasks.Wait()
	if n.httpListener != nil {
		_ = n.httpListener.Close() // in case it was never served
	}
	if m := n.member.Load(); m != nil {
		n.closeMember(m)
	}
	if n.store != nil && n.options.Store == nil {
		n.store.Close()
	}
	if n.votes != nil {
		err = errors.Join(err, n.votes.Close())
	}
	if n.dir != nil {
		err = errors.Join(err, n.dir.Close())
	}
	return err
}
