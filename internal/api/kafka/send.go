package kafka

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/api/listen"
)

// maxVectors is IOV_MAX on Linux and macOS.
const maxVectors = 1024

var errUnread = errors.New("the client does not read it")

// write sends a frame, and uses up its list of pieces.
func (c *connection) write(pieces ...[]byte) error {
	bytes := 0
	for _, piece := range pieces {
		bytes += len(piece)
	}
	err := c.writing.inSteps(bytes, c.server.limits.unread, c.socket.SetWriteDeadline, func(int) (int, error) {
		n, err := writeSome(c.socket, pieces)
		left := n
		for len(pieces) > 0 && left >= len(pieces[0]) {
			left, pieces = left-len(pieces[0]), pieces[1:]
		}
		if left > 0 {
			pieces[0] = pieces[0][left:]
		}
		return n, err
	})
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return errUnread
	}
	return err
}

// writeSome returns once the socket has taken some of the pieces. net.Buffers would
// return only after all, and so hide from the limiter whether the client is reading.
func writeSome(conn net.Conn, pieces [][]byte) (n int, err error) {
	_, secured := conn.(*tls.Conn)
	socket, hasDescriptor := listen.Socket(conn).(syscall.Conn)
	if secured || !hasDescriptor {
		return conn.Write(pieces[0][:min(len(pieces[0]), admit.StepBytes)])
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var refusal error
	err = raw.Write(func(fd uintptr) (done bool) {
		for refusal = unix.EINTR; errors.Is(refusal, unix.EINTR); {
			n, refusal = unix.Writev(int(fd), pieces[:min(len(pieces), maxVectors)])
		}
		return !errors.Is(refusal, unix.EAGAIN)
	})
	switch {
	case err != nil:
		return 0, err
	case refusal != nil:
		return 0, os.NewSyscallError("writev", refusal)
	case n == 0:
		return 0, io.ErrShortWrite
	}
	return n, nil
}
