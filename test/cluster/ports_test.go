package cluster

import (
	"net"
	"testing"
)

func TestReservedPortIsFreeToListenOnButNotToReserve(t *testing.T) {
	ports, err := ReservePorts(2)
	check(t, err)
	defer ports.Release()

	rival := &Ports{First: ports.First + 1}
	defer rival.Release()
	if rival.lock(1) == nil {
		t.Error("the port was reserved twice")
	}
	listener, err := net.Listen("tcp", ports.Addr(1))
	check(t, err)
	defer listener.Close()
	if probePort(ports.First+1) == nil {
		t.Error("a port with a listener passed for free")
	}
}
