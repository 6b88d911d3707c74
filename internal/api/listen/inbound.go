package listen

import (
	"fmt"
	"net"
	"sync/atomic"
)

// maxHandshakeBytes fits any client's hello and chain of certificates.
// crypto/tls alone would hold 256 KiB for each caller that stalls.
const maxHandshakeBytes = 32 << 10

var errLongHandshake = fmt.Errorf("the caller's TLS handshake is over %d KiB", maxHandshakeBytes>>10)

// inbound is a connection to a port. On a secured port it lies beneath the tls.Conn.
type inbound struct {
	*net.TCPConn
	// allowance is what the TLS handshake may still read, and negative outside it.
	allowance int
	// anonymous is set from the TLS handshake of a client until it logs in.
	anonymous atomic.Bool
}

func (c *inbound) Read(p []byte) (int, error) {
	switch {
	case c.allowance < 0:
		return c.TCPConn.Read(p)
	case c.allowance == 0:
		return 0, errLongHandshake
	}
	n, err := c.TCPConn.Read(p[:min(len(p), c.allowance)])
	c.allowance -= n
	return n, err
}

// inboundAddr leads back to the connection, of which gRPC shows its handlers nothing else.
type inboundAddr struct {
	net.Addr
	inbound *inbound
}

func (c *inbound) RemoteAddr() net.Addr { return inboundAddr{c.TCPConn.RemoteAddr(), c} }

// LoggedIn takes the RemoteAddr of a connection whose client has logged in. A secured port that
// is full closes connections that have not, to make room. Any other address is ignored.
func LoggedIn(remote net.Addr) {
	if address, ok := remote.(inboundAddr); ok {
		address.inbound.anonymous.Store(false)
	}
}

func (c *inbound) isClosed() bool {
	raw, err := c.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}
