package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"

	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/replication/peer"
)

// servePeers gives other brokers a server of their own, which no client's connection reaches.
func (n *Node) servePeers() {
	n.peers = peer.NewServer(&peerServer{node: n})
	n.tasks.Go(func() {
		if err := n.peers.Serve(n.listener.Peers()); err != nil {
			n.cancel(fmt.Errorf("accept brokers: %w", err))
		}
	})
}

// dialPeer connects to another broker, and reports one that is up but cannot be talked to.
func (n *Node) dialPeer(ctx context.Context, address string) (net.Conn, error) {
	conn, err := listen.DialPeer(ctx, n.options.Dial, address, n.certs)
	if err == nil {
		n.mismatches.clear(address)
	} else if errors.Is(err, listen.ErrMismatch) {
		n.mismatches.set(address, err)
		n.logger.Warn("cannot connect to another broker", "address", address, "error", err)
	}
	return conn, err
}

// setWaiting records why the node is not ready, with any failed handshakes behind that.
func (n *Node) setWaiting(reason string) {
	n.waiting.Store(new(reason + n.mismatches.describe()))
}

// mismatches has the latest failed handshake with each broker's address, until one succeeds.
type mismatches struct {
	mu        sync.Mutex
	byAddress map[string]error
}

func (m *mismatches) set(address string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.byAddress == nil {
		m.byAddress = map[string]error{}
	}
	m.byAddress[address] = err
}

func (m *mismatches) clear(address string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.byAddress, address)
}

func (m *mismatches) describe() (text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, address := range slices.Sorted(maps.Keys(m.byAddress)) {
		text += fmt.Sprintf("; at %s, %v", address, m.byAddress[address])
	}
	return text
}
