package kafka

import (
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/millpond-log/millpond/internal/listen"
)

// maxUnsentBytes is what the kernel may keep for a client beyond what is in flight.
// It would otherwise take megabytes for each one that does not read, outside every pool.
const maxUnsentBytes = 128 << 10

// goodbyeWait bounds TLS's last message, to a client that may not be reading.
const goodbyeWait = 100 * time.Millisecond

var errEvicted = errors.New("it had stalled, and other clients needed its memory")

func limitUnsent(conn net.Conn) {
	if socket := listen.Socket(conn); socket != nil {
		if raw, err := socket.SyscallConn(); err == nil {
			// A kernel without the option is served all the same.
			_ = raw.Control(func(fd uintptr) {
				_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsentBytes)
			})
		}
	}
}

// hangUp closes a connection. With reset, the kernel drops what is unsent.
func hangUp(conn net.Conn, reset bool) {
	socket := listen.Socket(conn)
	if socket != nil && reset {
		_ = socket.SetLinger(0)
		_ = socket.Close()
	} else if socket != nil {
		defer time.AfterFunc(goodbyeWait, func() { socket.Close() }).Stop()
	}
	conn.Close()
}
