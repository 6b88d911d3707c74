package listen

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// maxHandshakeBytes fits any client's hello and chain of certificates.
// crypto/tls alone would hold 256 KiB for each caller that stalls.
const maxHandshakeBytes = 32 << 10

var errLongHandshake = fmt.Errorf("the caller's TLS handshake is over %d KiB", maxHandshakeBytes>>10)

// simulated is a connection that has no descriptor to ask the kernel about.
type simulated interface {
	// Peek waits for the next byte and leaves it unread.
	Peek() (byte, error)
	Closed() bool
}

// inbound is a connection to a port. On a secured port it lies beneath the tls.Conn.
type inbound struct {
	net.Conn
	// allowance is what the TLS handshake may still read, and negative outside it.
	allowance int
	// anonymous is set from the TLS handshake of a client until it logs in.
	anonymous atomic.Bool
}

func (c *inbound) Read(p []byte) (int, error) {
	switch {
	case c.allowance < 0:
		return c.Conn.Read(p)
	case c.allowance == 0:
		return 0, errLongHandshake
	}
	n, err := c.Conn.Read(p[:min(len(p), c.allowance)])
	c.allowance -= n
	return n, err
}

// inboundAddr leads back to the connection, of which gRPC shows its handlers nothing else.
type inboundAddr struct {
	net.Addr
	inbound *inbound
}

func (c *inbound) RemoteAddr() net.Addr { return inboundAddr{c.Conn.RemoteAddr(), c} }

// LoggedIn takes the RemoteAddr of a connection whose client has logged in. A secured port that
// is full closes connections that have not, to make room. Any other address is ignored.
func LoggedIn(remote net.Addr) {
	if address, ok := remote.(inboundAddr); ok {
		address.inbound.anonymous.Store(false)
	}
}

func (c *inbound) isClosed() bool {
	if socket, ok := c.Conn.(simulated); ok {
		return socket.Closed()
	}
	raw, err := c.Conn.(syscall.Conn).SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// Socket returns the socket beneath a connection, with or without TLS.
func Socket(conn net.Conn) net.Conn {
	switch conn := conn.(type) {
	case *tls.Conn:
		return Socket(conn.NetConn())
	case *inbound:
		return conn.Conn
	}
	return conn
}

// ResetOnClose chooses how the connection ends when it is closed or the process dies:
// with a reset, which drops what is unsent, or in order.
func ResetOnClose(conn net.Conn, reset bool) {
	linger := -1
	if reset {
		linger = 0
	}
	if socket, ok := Socket(conn).(interface{ SetLinger(seconds int) error }); ok {
		_ = socket.SetLinger(linger) // It fails only once the connection has ended.
	}
}

// CloseWrite tells the other end that nothing more will be sent, and leaves the connection open for reading.
func CloseWrite(conn net.Conn) error {
	if secured, ok := conn.(*tls.Conn); ok {
		if err := secured.CloseWrite(); err != nil {
			return err
		}
	}
	if socket, ok := Socket(conn).(interface{ CloseWrite() error }); ok {
		return socket.CloseWrite()
	}
	return errors.ErrUnsupported
}

// LimitUnsent keeps the kernel from taking megabytes for each client that does not read.
// What is on its way does not count, so the limit does not slow a long link.
// A kernel without the option still has its own limit on a socket's buffer.
func LimitUnsent(conn net.Conn, maxBytes int) {
	socket, ok := Socket(conn).(syscall.Conn)
	if !ok {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxBytes)
		})
	}
}

// Credentials shows a gRPC server's handlers the TLS state that a Port has established, as a credentials.TLSInfo.
func Credentials() credentials.TransportCredentials { return established{insecure.NewCredentials()} }

type established struct {
	credentials.TransportCredentials
}

func (e established) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	secured, ok := conn.(*tls.Conn)
	if !ok {
		return e.TransportCredentials.ServerHandshake(conn)
	}
	info := credentials.TLSInfo{State: secured.ConnectionState()}
	info.SecurityLevel = credentials.PrivacyAndIntegrity
	return conn, info, nil
}

func (e established) Clone() credentials.TransportCredentials { return e }
