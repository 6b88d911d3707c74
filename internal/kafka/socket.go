package kafka

import (
	"errors"
	"net"
	"time"

	"github.com/millpond-log/millpond/internal/listen"
)

// maxUnsentBytes is what the kernel may keep for a client beyond what is in flight.
const maxUnsentBytes = 128 << 10

// goodbyeWait bounds TLS's last message, to a client that may not be reading.
const goodbyeWait = 100 * time.Millisecond

var errEvicted = errors.New("it had stalled, and other clients needed its memory")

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
