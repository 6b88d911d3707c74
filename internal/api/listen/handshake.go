package listen

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/millpond-log/millpond/internal/security/certs"
)

// A broker that dials another names peerProtocol: by ALPN with TLS, and as its first line
// without. The other answers with one line, welcome or the reason why not. Package peer takes over from there.
const (
	peerProtocol = "millpond-peer/1"
	welcome      = "ok"
	maxLineBytes = 256
)

// tlsHandshakeRecord is the first byte of TLS. As the first of a Kafka request, it would mean over 350 MiB.
const tlsHandshakeRecord = 0x16

var (
	errSilent        = errors.New("the caller has sent nothing")
	errUnexpectedTLS = errors.New("the caller uses TLS, and this broker was started without --tls-cert")
	errPlaintext     = errors.New("TLS is required on this port, and the caller does not use it")
	errNotBroker     = fmt.Errorf("the caller has no certificate with OU=%s", certs.Broker)
)

func (c Config) serverTLS() *tls.Config {
	switch {
	case c.Certs == nil:
		return nil
	case c.Protocol == GRPC:
		return c.Certs.Server(tls.VerifyClientCertIfGiven, peerProtocol, "h2")
	case c.Protocol == HTTP:
		return c.Certs.Server(tls.VerifyClientCertIfGiven, "http/1.1")
	}
	return c.Certs.Server(tls.NoClientCert)
}

// identify returns the connection as its server should see it, and the way to that server.
func (p *Port) identify(c *inbound) (net.Conn, *acceptQueue, error) {
	socket := c.Conn
	first, err := peek(socket)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, nil, errSilent
	case err != nil:
		return nil, nil, err
	case p.tls != nil:
		return p.identifySecured(c)
	case first == tlsHandshakeRecord:
		// Any text makes the caller's TLS library say that this is not TLS. Closing with its hello unread would reset the text.
		_, _ = socket.Read(make([]byte, 4<<10))
		return nil, nil, answer(socket, errUnexpectedTLS)
	case p.config.Protocol != GRPC || first != peerProtocol[0]: // HTTP/2 begins with "PRI".
		return socket, &p.clients, nil
	}
	line, err := readLine(socket)
	if err != nil {
		return nil, nil, err
	}
	if line != peerProtocol {
		return nil, nil, answer(socket, errors.New("the caller does not speak "+peerProtocol))
	}
	return socket, &p.peers, answer(socket, nil)
}

func (p *Port) identifySecured(c *inbound) (net.Conn, *acceptQueue, error) {
	socket, conn := c.Conn, tls.Server(c, p.tls)
	c.allowance = maxHandshakeBytes
	err := conn.Handshake()
	c.allowance = -1
	if header, ok := errors.AsType[tls.RecordHeaderError](err); ok && header.Conn != nil {
		if strings.HasPrefix(peerProtocol, string(header.RecordHeader[:])) {
			return nil, nil, answer(socket, errPlaintext)
		}
		if p.config.Protocol == HTTP {
			_, _ = io.WriteString(socket, "HTTP/1.0 400 Bad Request\r\nContent-Type: text/plain\r\n\r\nThis port needs TLS: use https://.\n")
		}
		return nil, nil, errPlaintext
	} else if err != nil {
		return nil, nil, err
	}
	state := conn.ConnectionState()
	if state.NegotiatedProtocol != peerProtocol {
		c.anonymous.Store(true)
		return conn, &p.clients, nil
	}
	if !certs.Holds(&state, certs.Broker) {
		return nil, nil, answer(conn, errNotBroker)
	}
	return conn, &p.peers, answer(conn, nil)
}

// answer tells a caller of its refusal, or welcomes it if there is none.
func answer(conn net.Conn, refusal error) error {
	if refusal != nil {
		_, _ = io.WriteString(conn, refusal.Error()+"\n")
		return refusal
	}
	_, err := io.WriteString(conn, welcome+"\n")
	return err
}

// readLine takes a byte at a time, to leave what follows for package peer.
func readLine(conn net.Conn) (string, error) {
	line := make([]byte, maxLineBytes)
	for i := range line {
		if _, err := io.ReadFull(conn, line[i:i+1]); err != nil {
			return "", err
		}
		if line[i] == '\n' {
			return string(line[:i]), nil
		}
	}
	return "", errors.New("the other end does not speak " + peerProtocol)
}

// peek waits for the first byte and leaves it in the socket.
func peek(socket net.Conn) (byte, error) {
	if socket, ok := socket.(simulated); ok {
		return socket.Peek()
	}
	raw, err := socket.(syscall.Conn).SyscallConn()
	if err != nil {
		return 0, err
	}
	var first [1]byte
	var count int
	var peekErr error
	err = raw.Read(func(fd uintptr) bool {
		for peekErr = syscall.EINTR; errors.Is(peekErr, syscall.EINTR); {
			count, _, peekErr = syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK)
		}
		return !errors.Is(peekErr, syscall.EAGAIN)
	})
	switch {
	case err != nil:
		return 0, err
	case peekErr == nil && count == 0:
		return 0, io.EOF
	}
	return first[0], peekErr
}
