package cluster

import (
	"fmt"

	"github.com/millpond-log/millpond/internal/testkit"
)

// Ports is a run of consecutive loopback TCP ports, left free for a child
// process to listen on. No other caller of [ReservePorts] on this machine gets
// them until they are released or the process ends.
type Ports struct {
	// First is the lowest of the ports.
	First   int
	release func()
}

// ReservePorts reserves n ports, from 1 to 1000.
func ReservePorts(n int) (*Ports, error) {
	if n < 1 || n > 1000 {
		return nil, fmt.Errorf("cannot reserve %d ports; ask for 1 to 1000", n)
	}
	first, release, err := testkit.LockPorts(n)
	if err != nil {
		return nil, err
	}
	return &Ports{first, release}, nil
}

// Addr returns the address of the i-th port, counting from 0.
func (p *Ports) Addr(i int) string { return testkit.Loopback(p.First + i) }

// Release gives the ports up.
func (p *Ports) Release() {
	if p.release != nil {
		p.release()
	}
}
