package testkit

import (
	"net"
	"testing"
)

func TestReservedPortIsFreeToListenOnButNotToReserve(t *testing.T) {
	first, release, err := LockPorts(2)
	Must(t, err)
	defer release()

	if release, err := lockPorts(first+1, 1); err == nil {
		release()
		t.Error("the port was reserved twice")
	}
	listener, err := net.Listen("tcp", Loopback(first+1))
	Must(t, err)
	defer listener.Close()
	if probePort(first+1) == nil {
		t.Error("a port with a listener passed for free")
	}
}
