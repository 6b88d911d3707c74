// Package peer carries calls between brokers, over a few connections per pair
// of nodes that all Raft groups share. It is a part of the broker, and carries no promise.
package peer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/millpond-log/millpond/internal/format/peerpb"
)

// The range of protocol versions that this build speaks. Version 2 adds frames (frames.go) and ReadTerms.
const (
	MinVersion = 1
	MaxVersion = 2
)

// Lane is a connection of its own, so that one kind of traffic never queues behind another.
type Lane int

// The lanes.
const (
	Control Lane = iota // liveness, votes and small appends
	Bulk                // large appends, bases and repairs
	Forward             // client requests passed to a leader
	laneCount
)

// ErrNotSent means that a call never left this node.
var ErrNotSent = errors.New("not sent")

// Network is one node's connections to the others.
type Network struct {
	// Dial may be set before the first call.
	Dial Dialer
	// OnStranger, if set before Serve, is told of each caller that is refused for its cluster. It must not block.
	OnStranger func(*peerpb.Hello)
	// Witness may be set before the first call and before Serve. Without one, every run of a member is admitted.
	Witness Witness

	self   *peerpb.Hello
	routes map[int32]string

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	fenced context.Context
	fence  context.CancelCauseFunc

	mu        sync.Mutex
	locations map[int32]*location
	links     map[linkKey]*link
}

type linkKey struct {
	node int32
	lane Lane
}

// NewNetwork returns the network of the node that self describes. Routes
// override the addresses that nodes advertise.
func NewNetwork(self *peerpb.Hello, routes map[int32]string) *Network {
	ctx, cancel := context.WithCancel(context.Background())
	fenced, fence := context.WithCancelCause(context.Background())
	return &Network{
		self: self, routes: routes, ctx: ctx, cancel: cancel, fenced: fenced, fence: fence,
		locations: map[int32]*location{}, links: map[linkKey]*link{},
	}
}

// Reset closes the connections to a node and fails the calls that wait on them.
func (n *Network) Reset(node int32) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.disconnect(node, errors.New("the broker stopped answering"))
}

func (n *Network) disconnect(node int32, cause error) {
	for lane := range laneCount {
		if l := n.links[linkKey{node, lane}]; l != nil {
			l.cancel(cause)
		}
	}
}

// Call sends a call and waits for its reply. The reply may hold an error of the
// recipient's; a returned error is the network's, and wraps ErrNotSent if the
// call cannot have arrived. The call must not be changed or sent again afterwards.
func (n *Network) Call(ctx context.Context, node int32, lane Lane, call *peerpb.Call) (*peerpb.Reply, error) {
	pending, err := n.Send(ctx, node, lane, call)
	if err != nil {
		return nil, err
	}
	return pending.Wait(ctx)
}

// Send is the first half of Call. Calls that one goroutine sends on a lane arrive in that order.
func (n *Network) Send(ctx context.Context, node int32, lane Lane, call *peerpb.Call) (Pending, error) {
	l, err := n.link(node, lane)
	if err != nil {
		return Pending{}, err
	}
	return l.send(ctx, call)
}

// Hello returns how a node described itself on the open control connection, or nil.
func (n *Network) Hello(node int32) *peerpb.Hello {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.hello(node)
}

func (n *Network) hello(node int32) *peerpb.Hello {
	if l := n.links[linkKey{node, Control}]; l != nil && l.ctx.Err() == nil {
		return l.remote.Load()
	}
	return nil
}

// open returns a link that is open, with the hello of its other end, or two nils.
func (n *Network) open(node int32, lane Lane) (*link, *peerpb.Hello) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.links[linkKey{node, lane}]; l != nil && l.ctx.Err() == nil && l.remote.Load() != nil {
		return l, l.remote.Load()
	}
	return nil, nil
}

func (n *Network) link(node int32, lane Lane) (*link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	key := linkKey{node, lane}
	if l := n.links[key]; l != nil && l.ctx.Err() == nil {
		return l, nil
	}
	if n.ctx.Err() != nil {
		return nil, fmt.Errorf("%w: this broker is stopping", ErrNotSent)
	}
	address := n.nextAddress(node, lane)
	if address == "" {
		return nil, fmt.Errorf("%w: no address is known for broker %d", ErrNotSent, node)
	}
	l := newLink(n.ctx, node, address)
	n.links[key] = l
	n.tasks.Go(func() { l.cancel(l.run(n)) })
	return l, nil
}

// Close ends every connection that this node opened.
func (n *Network) Close() {
	n.mu.Lock()
	n.cancel()
	n.mu.Unlock()
	n.tasks.Wait()
}

// Compatible returns an error unless two nodes can talk.
func Compatible(self, other *peerpb.Hello) error {
	node := other.GetMember().GetNode()
	if other.GetMinVersion() > self.GetMaxVersion() || other.GetMaxVersion() < self.GetMinVersion() {
		return fmt.Errorf("broker %d speaks peer protocol %d to %d, and broker %d speaks %d to %d", node,
			other.GetMinVersion(), other.GetMaxVersion(), self.GetMember().GetNode(), self.GetMinVersion(), self.GetMaxVersion())
	}
	if self.GetClusterId() != "" && other.GetClusterId() != "" && self.GetClusterId() != other.GetClusterId() {
		return fmt.Errorf("broker %d belongs to cluster %q, and broker %d to cluster %q",
			node, other.GetClusterId(), self.GetMember().GetNode(), self.GetClusterId())
	}
	return nil
}
