package cluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
)

// Linux and macOS pick ports for outgoing connections and for ":0" from 32768
// up, so neither can take one of these while its broker is down.
const (
	firstPort = 20000
	lastPort  = 32767
)

// Ports is a run of consecutive loopback TCP ports, left free for a child
// process to listen on. No other caller of [ReservePorts] on this machine gets
// them until they are released or the process ends.
type Ports struct {
	// First is the lowest of the ports.
	First int
	// The UDP port with the same number is the lock on each: it needs no file,
	// works across processes, and the kernel frees it when its holder dies.
	locks []net.PacketConn
}

// ReservePorts reserves n ports, from 1 to 1000.
func ReservePorts(n int) (*Ports, error) {
	if n < 1 || n > 1000 {
		return nil, fmt.Errorf("cannot reserve %d ports; ask for 1 to 1000", n)
	}
	var err error
	for range 100 {
		p := &Ports{First: firstPort + rand.IntN(lastPort-firstPort-n)}
		if err = p.lock(n); err == nil {
			return p, nil
		}
		p.Release()
	}
	return nil, fmt.Errorf("found no %d free ports from %d to %d: %w", n, firstPort, lastPort, err)
}

func (p *Ports) lock(n int) error {
	for i := range n {
		lock, err := net.ListenPacket("udp", p.Addr(i))
		if err != nil {
			return err
		}
		p.locks = append(p.locks, lock)
		if err := probePort(p.First + i); err != nil {
			return fmt.Errorf("bind %s: %w", p.Addr(i), err)
		}
	}
	return nil
}

// probePort binds a TCP port as a listener would, and lets it go. No process may be
// forked meanwhile: its copy of the socket would hold the port until it has called exec.
func probePort(port int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	err = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	if err == nil {
		err = syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
	}
	return errors.Join(err, syscall.Close(fd))
}

// Addr returns the address of the i-th port, counting from 0.
func (p *Ports) Addr(i int) string {
	return fmt.Sprintf("127.0.0.1:%d", p.First+i)
}

// Release gives the ports up.
func (p *Ports) Release() {
	for _, lock := range p.locks {
		_ = lock.Close()
	}
}
