package listen

import (
	"crypto/tls"
	"net"

	"github.com/millpond-log/millpond/internal/wait"
)

const (
	tlsRecordBytes = 16 << 10
	gatherBytes    = 256 << 10
)

// gatheringTLS sends the records of a large write together. crypto/tls makes a system call for each.
type gatheringTLS struct {
	*tls.Conn
	socket *gatheringSocket
}

func (c gatheringTLS) Write(p []byte) (int, error) {
	if len(p) <= tlsRecordBytes {
		return c.Conn.Write(p)
	}
	_ = c.socket.setGathering(true) // Nothing is held between writes.
	count, err := c.Conn.Write(p)
	if err := c.socket.setGathering(false); err != nil {
		return 0, err
	}
	return count, err
}

// gatheringSocket is beneath a gatheringTLS.
type gatheringSocket struct {
	net.Conn

	// mu is needed because TLS writes by itself too, when it reads or closes.
	mu        wait.Lock
	gathering bool
	held      []byte
}

func (s *gatheringSocket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.gathering {
		return s.Conn.Write(p)
	}
	s.held = append(s.held, p...)
	if len(s.held) >= gatherBytes {
		if err := s.flush(); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

func (s *gatheringSocket) setGathering(on bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gathering = on
	return s.flush()
}

func (s *gatheringSocket) flush() (err error) {
	if len(s.held) > 0 {
		_, err = s.Conn.Write(s.held)
		s.held = s.held[:0]
	}
	return err
}
