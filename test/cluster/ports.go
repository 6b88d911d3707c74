package cluster

import (
	"fmt"
	"math/rand/v2"
	"net"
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
		probe, err := net.Listen("tcp", p.Addr(i))
		if err != nil {
			return err
		}
		probe.Close()
	}
	return nil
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
