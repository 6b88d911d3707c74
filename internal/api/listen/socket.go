package listen

import (
	"crypto/tls"
	"net"

	"golang.org/x/sys/unix"
)

// Socket returns the socket beneath a connection, with or without TLS, or nil if it has none.
func Socket(conn net.Conn) *net.TCPConn {
	switch conn := conn.(type) {
	case *tls.Conn:
		return Socket(conn.NetConn())
	case *inbound:
		return conn.TCPConn
	case *net.TCPConn:
		return conn
	}
	return nil
}

// ResetOnClose chooses how the connection ends when it is closed or the process dies:
// with a reset, which drops what is unsent, or in order.
func ResetOnClose(conn net.Conn, reset bool) {
	linger := -1
	if reset {
		linger = 0
	}
	if socket := Socket(conn); socket != nil {
		_ = socket.SetLinger(linger) // It fails only once the connection has ended.
	}
}

// LimitUnsent keeps the kernel from taking megabytes for each client that does not read.
// What is on its way does not count, so the limit does not slow a long link.
// A kernel without the option still has its own limit on a socket's buffer.
func LimitUnsent(conn net.Conn, maxBytes int) {
	socket := Socket(conn)
	if socket == nil {
		return
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxBytes)
		})
	}
}
