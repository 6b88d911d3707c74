package simnet

import (
	"context"
	"errors"
	"maps"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// A Process owns sockets on a machine. Once it has ended, it can reach nobody.
type Process struct {
	network *Network
	machine int
	ended   bool
}

// Start starts a process, and its machine if that has lost power.
func (n *Network) Start(machine int) *Process {
	n.change(func() {
		n.machine(machine).dark, n.machine(machine).frozen = false, false
		for c := range n.conns {
			if c.peer.process.machine != machine || !c.peer.vanished {
				continue
			}
			// The new kernel resets a connection that it does not know, when that next sends something.
			if len(c.peer.incoming) > 0 {
				c.endAt(time.Now(), syscall.ECONNRESET)
			} else {
				c.endAt(time.Now().Add(keepAlive), syscall.ECONNRESET)
			}
		}
	})
	return &Process{network: n, machine: machine}
}

// ResetConnections resets all the connections of a process, at both ends, as a firewall does to idle ones.
func (p *Process) ResetConnections() {
	p.network.change(func() {
		for c := range p.network.conns {
			if c.process == p {
				c.endAt(time.Now(), syscall.ECONNRESET)
				c.peer.endAt(time.Now(), syscall.ECONNRESET)
			}
		}
	})
}

// Kill ends the process. The kernel closes its sockets.
func (p *Process) Kill() { p.end((*conn).close) }

// PowerOff ends the process and its machine, and nobody is told.
func (p *Process) PowerOff() {
	p.end(func(c *conn) {
		c.closed, c.vanished, c.incoming, c.unread = true, true, nil, 0
		wait.Notify(c.readable)
		delete(p.network.conns, c)
	})
	p.network.change(func() { p.network.machine(p.machine).dark = true })
}

func (p *Process) end(drop func(*conn)) {
	n := p.network
	n.change(func() {
		if p.ended {
			return
		}
		p.ended, n.machine(p.machine).frozen = true, false
		for c := range n.conns {
			if c.process == p {
				drop(c)
			}
		}
		maps.DeleteFunc(n.listeners, func(_ port, l *listener) bool {
			if l.process == p {
				close(l.done)
			}
			return l.process == p
		})
	})
}

// Listen binds an IP address and port of the process's machine.
func (p *Process) Listen(address string) (net.Listener, error) {
	bound, err := netip.ParseAddrPort(address)
	if err != nil {
		return nil, err
	}
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &listener{process: p, address: bound, accepted: make(chan *conn, backlog), done: make(chan struct{})}
	if owner, assigned := n.owners[bound.Addr().String()]; p.ended || !assigned || owner != p.machine {
		return nil, opError("listen", syscall.EADDRNOTAVAIL)
	}
	if n.listeners[l.port()] != nil {
		return nil, opError("listen", syscall.EADDRINUSE)
	}
	n.listeners[l.port()] = l
	return l, nil
}

// Dial connects once a handshake can cross the link, which takes both directions.
func (p *Process) Dial(ctx context.Context, address string) (net.Conn, error) {
	host, portText, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	number, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return nil, err
	}
	n := p.network
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	var c *conn
	wait.Sleep(ctx, 2*n.latency)
	if timeout := n.changed.Until(ctx, func() bool {
		c, err = p.connect(host, uint16(number))
		return c != nil || err != nil
	}); timeout != nil {
		return nil, opError("dial", timeout)
	}
	if err != nil {
		return nil, opError("dial", err)
	}
	return c, nil
}

// connect returns neither a connection nor an error while nobody answers.
func (p *Process) connect(host string, number uint16) (*conn, error) {
	n := p.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.ended {
		return nil, syscall.ENETDOWN
	}
	target, assigned := n.owners[host]
	out, back := Route{p.machine, target, false}, Route{p.machine, target, true}
	if !assigned || n.machine(target).dark || n.machine(p.machine).frozen || n.flows[out] == Hold || n.flows[back] == Hold {
		return nil, nil
	}
	l := n.listeners[port{target, number}]
	if l == nil || len(l.accepted) == backlog {
		return nil, syscall.ECONNREFUSED
	}
	n.lastPort++
	own := netip.AddrPortFrom(netip.AddrFrom4([4]byte{192, 0, 2, byte(p.machine)}), n.lastPort)
	near, far := p.newConn(own, back), l.process.newConn(l.address, out)
	near.peer, far.peer = far, near
	l.accepted <- far
	return near, nil
}

type listener struct {
	process  *Process
	address  netip.AddrPort
	accepted chan *conn
	done     chan struct{}
}

func (l *listener) port() port     { return port{l.process.machine, l.address.Port()} }
func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.address) }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.accepted:
		return c, nil
	case <-l.done:
		return nil, opError("accept", net.ErrClosed)
	}
}

func (l *listener) Close() error {
	n := l.process.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners[l.port()] != l {
		return opError("close", net.ErrClosed)
	}
	delete(n.listeners, l.port())
	close(l.done)
	for {
		select {
		case c := <-l.accepted:
			c.resetOnClose = true
			c.close()
		default:
			return nil
		}
	}
}

// opError wraps an error as package net does, since clients decide by that whether to retry.
func opError(op string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: "tcp", Err: err}
}
