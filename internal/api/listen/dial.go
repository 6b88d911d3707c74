package listen

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/millpond-log/millpond/internal/security/certs"
)

// ErrMismatch means that something answers at an address, but one side does not accept the other.
// Unlike a broker that is down, that needs an operator.
var ErrMismatch = errors.New("the handshake failed")

// A Dialer opens a connection.
type Dialer func(ctx context.Context, address string) (net.Conn, error)

// TCP is the Dialer of a real network.
func TCP(ctx context.Context, address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

// DialPeer connects to the peer server of the broker at address. The store is nil on an open node.
func DialPeer(ctx context.Context, dial Dialer, address string, store *certs.Store) (net.Conn, error) {
	socket, err := dial(ctx, address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	conn, err := introduce(socket, address, store)
	if !stop() {
		return nil, ctx.Err()
	}
	if err == nil {
		return conn, nil
	}
	socket.Close()
	if isHangUp(err) {
		return nil, err
	}
	return nil, fmt.Errorf("%w: %w", ErrMismatch, err)
}

func introduce(socket net.Conn, address string, store *certs.Store) (conn net.Conn, err error) {
	conn = socket
	if store == nil {
		_, err = io.WriteString(conn, peerProtocol+"\n")
	} else {
		conn, err = secure(socket, address, store)
	}
	if err != nil {
		return nil, err
	}
	// In TLS 1.3, this is also where a refusal of our certificate arrives.
	line, err := readLine(conn)
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return nil, fmt.Errorf("it refuses this broker's certificate, which must be in date and from a CA in its --tls-ca: %w", err)
	} else if err != nil {
		return nil, err
	}
	if line != welcome {
		return nil, fmt.Errorf("it answers %q", line)
	}
	return conn, nil
}

func secure(socket net.Conn, address string, store *certs.Store) (net.Conn, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	beneath := &gatheringSocket{Conn: socket}
	conn := tls.Client(beneath, store.Client(host, peerProtocol))
	err = conn.Handshake()
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return nil, errors.New("it does not use TLS, and this broker does")
	} else if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return nil, fmt.Errorf("its certificate is not from a CA in this broker's --tls-ca; make every broker's in one `broker certs --dir`: %w", err)
	} else if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return nil, fmt.Errorf("its certificate does not name the host that this broker dials; reissue it with that name too: %w", err)
	} else if err != nil {
		return nil, err
	}
	switch state := conn.ConnectionState(); {
	case !certs.Holds(&state, certs.Broker):
		return nil, fmt.Errorf("its certificate is not a broker's: the subject lacks OU=%s", certs.Broker)
	case state.NegotiatedProtocol != peerProtocol:
		return nil, errors.New("it is not the --listen address of a broker")
	}
	return gatheringTLS{conn, beneath}, nil
}
