// Package listen decides which connections a broker takes, and whether each is a client's or another broker's.
package listen

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
)

// ErrExposed refuses an address that other machines can reach.
var ErrExposed = errors.New("it is not a loopback address")

// Bind listens on the address that a flag gave. Unless anywhere is set, it fails with
// ErrExposed if the address, once resolved, is not on loopback. Nothing is bound then.
func Bind(ctx context.Context, flag, address string, anywhere bool) (*net.TCPListener, error) {
	config := net.ListenConfig{Control: func(_, resolved string, _ syscall.RawConn) error { return permit(resolved, anywhere) }}
	socket, err := config.Listen(ctx, "tcp", address)
	if errors.Is(err, ErrExposed) {
		return nil, fmt.Errorf("%s %s is refused: %w", flag, address, ErrExposed)
	} else if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w; free the port, or choose another with %s", address, err, flag)
	}
	return socket.(*net.TCPListener), nil
}

func permit(resolved string, anywhere bool) error {
	if anywhere || IsLoopback(resolved) {
		return nil
	}
	return ErrExposed
}

// IsLoopback reports whether only this machine can reach an IP address and port.
func IsLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsLoopback()
}
