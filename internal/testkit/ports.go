package testkit

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
)

// AnyPort lets the system pick a loopback port.
const AnyPort = "127.0.0.1:0"

// Linux and macOS pick ports for outgoing connections and for ":0" from 32768
// up, so neither can take one of these while its broker is down.
const (
	firstPort = 20000
	lastPort  = 32767
)

// ReserveAddr returns a free loopback address that stays the test's own while nothing listens
// on it. A port that came from AnyPort can go to any other socket as soon as it is closed.
func ReserveAddr(t testing.TB) string {
	t.Helper()
	port, release, err := LockPorts(1)
	Must(t, err)
	t.Cleanup(release)
	return Loopback(port)
}

// SilentAddr returns an address that accepts connections and never answers.
func SilentAddr(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", AnyPort)
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

// Loopback returns the address of a port.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// LockPorts finds n consecutive free TCP ports, and keeps other callers on this machine from them.
// The UDP port with the same number is the lock on each: it needs no file, works across
// processes, and the kernel frees it when its holder dies.
func LockPorts(n int) (first int, release func(), err error) {
	for range 100 {
		first = firstPort + rand.IntN(lastPort-firstPort-n)
		if release, err = lockPorts(first, n); err == nil {
			return first, release, nil
		}
	}
	return 0, nil, fmt.Errorf("found no %d free ports from %d to %d: %w", n, firstPort, lastPort, err)
}

func lockPorts(first, n int) (release func(), err error) {
	var locks []net.PacketConn
	release = func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
	for port := first; port < first+n; port++ {
		lock, err := net.ListenPacket("udp", Loopback(port))
		if err == nil {
			locks = append(locks, lock)
			err = probePort(port)
		}
		if err != nil {
			release()
			return nil, fmt.Errorf("bind %s: %w", Loopback(port), err)
		}
	}
	return release, nil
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
