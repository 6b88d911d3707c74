package peer

import (
	"errors"
	"slices"
)

// location is where a node may be. No one source is always right: the metadata is behind when
// addresses have changed while this node was down, and a command line can be older still. So a
// connection that fails is followed by one to the next candidate, and the hello shows who is there.
type location struct {
	// callers has the advertised address of each stream from the node that is open, oldest first.
	callers               []string
	suggested, registered string
	// failures counts the control connections in a row that did not open.
	failures int
}

func (l *location) registeredCalls() bool { return slices.Contains(l.callers, l.registered) }

// candidates lists the addresses, likeliest first. Of two callers with one id, that is the registered one.
func (l *location) candidates() []string {
	var ordered []string
	add := func(address string) {
		if address != "" && !slices.Contains(ordered, address) {
			ordered = append(ordered, address)
		}
	}
	if l.registeredCalls() {
		add(l.registered)
	}
	for _, address := range slices.Backward(l.callers) {
		add(address)
	}
	add(l.suggested)
	add(l.registered)
	return ordered
}

// SetAddress records where the metadata says that a node is.
func (n *Network) SetAddress(node int32, address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.relocate(node, func(l *location) { l.registered = address })
}

// Forget drops a node that has left the cluster.
func (n *Network) Forget(node int32) {
	n.SetAddress(node, "")
	n.Reset(node)
}

// Suggest replaces the addresses that come from elsewhere than the metadata, and are tried before it.
func (n *Network) Suggest(addresses map[int32]string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for node := range n.locations {
		n.relocate(node, func(l *location) { l.suggested = addresses[node] })
	}
	for node, address := range addresses {
		n.relocate(node, func(l *location) { l.suggested = address })
	}
}

// calledFrom makes a caller's address a candidate until hangUp, since a node whose metadata is
// behind must still be able to answer a new or moved one. One that never registers is then forgotten.
func (n *Network) calledFrom(node int32, address string) (hangUp func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.relocate(node, func(l *location) { l.callers = append(l.callers, address) })
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.relocate(node, func(l *location) {
			i := slices.Index(l.callers, address)
			l.callers = slices.Delete(l.callers, i, i+1)
		})
	}
}

// relocate changes what is known of a node. The caller holds mu.
func (n *Network) relocate(node int32, change func(*location)) {
	if node == n.self.GetMember().GetNode() {
		return
	}
	l := n.locations[node]
	if l == nil {
		l = new(location)
		n.locations[node] = l
	}
	before, registeredCalled := l.candidates(), l.registeredCalls()
	change(l)
	after := l.candidates()
	if !slices.Equal(before, after) {
		l.failures = 0
	}
	if len(after) == 0 && len(l.callers) == 0 {
		delete(n.locations, node)
	}
	// Only when it begins to call: the streams of a broker that lost power stay open for a while after it has moved.
	if reached := n.hello(node); reached != nil && reached.GetAddress() != l.registered && l.registeredCalls() && !registeredCalled {
		n.disconnect(node, errors.New("another broker with its id is the registered one"))
	}
}

// Addresses returns the known nodes other than this one, each where it was reached or is likeliest to be.
func (n *Network) Addresses() map[int32]string {
	n.mu.Lock()
	defer n.mu.Unlock()
	addresses := make(map[int32]string, len(n.locations))
	for node, l := range n.locations {
		if reached := n.hello(node).GetAddress(); reached != "" {
			addresses[node] = reached
		} else if candidates := l.candidates(); len(candidates) > 0 {
			addresses[node] = candidates[0]
		}
	}
	return addresses
}

// nextAddress returns where a new link should go, or "". The control lane does
// the searching, and the others follow it. The caller holds mu.
func (n *Network) nextAddress(node int32, lane Lane) string {
	l, control := n.locations[node], n.links[linkKey{node, Control}]
	if l == nil {
		return ""
	}
	if route, ok := n.routes[node]; ok {
		return route
	}
	switch {
	case control == nil:
	case control.ctx.Err() == nil:
		return control.address
	case lane != Control:
	case control.remote.Load() != nil:
		l.failures = 0
	case control.address == l.current():
		l.failures++
	}
	return l.current()
}

func (l *location) current() string {
	candidates := l.candidates()
	if len(candidates) == 0 {
		return ""
	}
	return candidates[l.failures%len(candidates)]
}
