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

var errExposed = errors.New("it is not a loopback address")

// Bind listens on the address that a flag gave. Unless anywhere is set, it refuses
// an address that, once resolved, is not on loopback. Nothing is bound then.
func Bind(ctx context.Context, flag, address string, anywhere bool) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, resolved string, _ syscall.RawConn) error { return permit(resolved, anywhere) }}
	socket, err := config.Listen(ctx, "tcp", address)
	if errors.Is(err, errExposed) {
		return nil, fmt.Errorf("%s %s is refused: %w; secure the broker with --tls-cert, --tls-key and --tls-ca (`broker certs` makes the files), "+
			"or give --insecure to let anyone who can connect do anything", flag, address, errExposed)
	} else if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w; free the port, or choose another with %s", address, err, flag)
	}
	return socket, nil
}

func permit(resolved string, anywhere bool) error {
	if anywhere || IsLoopback(resolved) {
		return nil
	}
	return errExposed
}

// IsLoopback reports whether only this machine can reach an IP address and port.
func IsLoopback(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && parsed.Addr().IsLoopback()
}
