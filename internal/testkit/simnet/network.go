// Package simnet is a TCP network in memory, for use inside a testing/synctest bubble.
//
// It keeps what a program can tell of TCP: bytes arrive in order and late, a writer
// waits for a reader, a cut is silent, a port without a listener refuses, and a
// machine that loses power says nothing until it is back.
package simnet

import (
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

const (
	connectTimeout = 30 * time.Second
	// keepAlive is Go's default: how long an idle connection takes to learn that its peer has rebooted.
	keepAlive = 15 * time.Second
	// windowBytes may be written and not yet read.
	windowBytes = 1 << 20
	// backlog connections may wait to be accepted.
	backlog = 1024
)

// A Flow is what a link does with the bytes in one direction.
type Flow int

const (
	// Pass delivers them.
	Pass Flow = iota
	// Hold is a cut cable: nothing arrives, not even a close, and nobody is told.
	// TCP retransmits, so it all arrives late once the cable is back.
	Hold
	// Drop loses the bytes for good. The connection is reset when the link heals or the sender closes.
	Drop
)

// A Route is one direction of the connections that one machine opens to another.
type Route struct {
	Dialer, Listener int
	// Replies is the direction from the listener.
	Replies bool
}

// A Network joins machines, which are numbered as the caller likes. It is safe for concurrent use.
type Network struct {
	latency time.Duration
	// changed is broadcast when a dial or a write that waits may be able to go on.
	changed wait.Signal

	mu        sync.Mutex // guards everything in the package
	random    *rand.Rand
	machines  map[int]*machine
	owners    map[string]int // by host name or IP address
	flows     map[Route]Flow
	conns     map[*conn]bool // the ends that are open
	lastPort  uint16
	listeners map[port]*listener
}

type machine struct {
	dark, frozen bool
	lag          time.Duration
}

type port struct {
	machine int
	number  uint16
}

// New returns a network on which bytes take between latency and twice that to arrive.
func New(seed uint64, latency time.Duration) *Network {
	return &Network{
		latency: latency, random: rand.New(rand.NewPCG(seed, 3)), machines: map[int]*machine{}, owners: map[string]int{},
		flows: map[Route]Flow{}, conns: map[*conn]bool{}, listeners: map[port]*listener{},
	}
}

func (n *Network) machine(id int) *machine {
	if n.machines[id] == nil {
		n.machines[id] = new(machine)
	}
	return n.machines[id]
}

// change applies a change, and has everyone who waits look again.
func (n *Network) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apply()
	for c := range n.conns {
		wait.Notify(c.readable)
	}
	n.changed.Broadcast()
}

// Assign has a host name or an IP address lead to a machine.
func (n *Network) Assign(host string, machine int) { n.change(func() { n.owners[host] = machine }) }

// Set changes what happens on a route.
func (n *Network) Set(route Route, flow Flow) { n.change(func() { n.flows[route] = flow }) }

// Heal has every route pass, without lag, but for those of the machines in except.
func (n *Network) Heal(except ...int) {
	n.change(func() {
		maps.DeleteFunc(n.flows, func(route Route, _ Flow) bool {
			return !slices.Contains(except, route.Dialer) && !slices.Contains(except, route.Listener)
		})
		for id, m := range n.machines {
			if !slices.Contains(except, id) {
				m.lag = 0
			}
		}
	})
}

// Lag adds to the time that a machine's bytes take, both ways.
func (n *Network) Lag(machine int, lag time.Duration) {
	n.change(func() { n.machine(machine).lag = lag })
}

// Freeze stops or resumes all traffic of a machine's process. Its kernel still accepts connections.
func (n *Network) Freeze(machine int, frozen bool) {
	n.change(func() { n.machine(machine).frozen = frozen })
}

func (n *Network) flow(route Route) Flow {
	if n.machine(route.Dialer).frozen || n.machine(route.Listener).frozen {
		return Hold
	}
	return n.flows[route]
}

// transit returns how long the next bytes between two machines take.
func (n *Network) transit(a, b int) time.Duration {
	return n.latency + time.Duration(n.random.Int64N(int64(n.latency)+1)) + n.machine(a).lag + n.machine(b).lag
}
