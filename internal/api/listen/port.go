package listen

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	handshakeTimeout = 10 * time.Second
	// silenceTimeout is for Kafka's clients without TLS, which have no handshake and may connect long before they ask.
	silenceTimeout = 10 * time.Minute
	acceptPause    = 50 * time.Millisecond
)

// Protocol is what the clients of a port speak.
type Protocol string

// The protocols. Other brokers share the gRPC port.
const (
	GRPC  Protocol = "gRPC"
	Kafka Protocol = "Kafka"
	HTTP  Protocol = "HTTP"
)

// Config describes a port.
type Config struct {
	Protocol Protocol
	// Certs is nil on an open node.
	Certs  *certs.Store
	Limits Limits
	// Logger must limit repeats: anyone who can connect can cause a warning.
	Logger *slog.Logger

	timeout time.Duration // in place of handshakeTimeout
}

func (c Config) handshakeLimit() time.Duration {
	if c.Protocol == Kafka && c.Certs == nil {
		return silenceTimeout
	}
	return cmp.Or(c.timeout, handshakeTimeout)
}

// Port is the net.Listener of a port's clients. Each connection is
// a *tls.Conn after its handshake, or a *net.TCPConn on an open node.
//
// Kafka's connections start with ResetOnClose set. franz-go takes the orderly end of a
// new connection for a mistake in its TLS or SASL settings and gives up, but retries a reset.
type Port struct {
	config         Config
	socket         net.Listener
	tls            *tls.Config
	handshakes     handshakes
	clients, peers acceptQueue

	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
}

// acceptQueue hands connections to one server.
type acceptQueue struct {
	connLimit
	admitted chan net.Conn
}

// Open takes connections from the socket until the port is closed.
func Open(socket net.Listener, config Config) *Port {
	p := &Port{
		config: config, socket: socket, tls: config.serverTLS(), handshakes: handshakes{limit: config.Limits.Waiting},
		clients: acceptQueue{connLimit{limit: config.Limits.Clients}, make(chan net.Conn)},
		peers:   acceptQueue{connLimit{limit: maxPeers}, make(chan net.Conn)},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.tasks.Go(p.acceptAll)
	return p
}

// Accept returns the next client.
func (p *Port) Accept() (net.Conn, error) { return p.next(&p.clients) }

// Addr returns the bound address.
func (p *Port) Addr() net.Addr { return p.socket.Addr() }

// Limits returns those that the port was opened with.
func (p *Port) Limits() Limits { return p.config.Limits }

// Close stops the port, for peers too, and closes the connections that no server has taken.
func (p *Port) Close() error {
	p.cancel()
	_ = p.socket.Close() // It fails only when it is closed already.
	p.tasks.Wait()
	return nil
}

// Peers returns the listener of the connections that come from other brokers.
func (p *Port) Peers() net.Listener { return peerListener{p} }

type peerListener struct{ *Port }

func (l peerListener) Accept() (net.Conn, error) { return l.next(&l.peers) }

func (p *Port) next(queue *acceptQueue) (net.Conn, error) {
	select {
	case conn := <-queue.admitted:
		return conn, nil
	case <-p.ctx.Done():
		return nil, net.ErrClosed
	}
}

func (p *Port) acceptAll() {
	for p.ctx.Err() == nil {
		socket, err := p.socket.Accept()
		if err == nil {
			if p.config.Protocol == Kafka {
				ResetOnClose(socket, true)
			}
			leave := p.handshakes.enter(p.ctx, socket)
			p.tasks.Go(func() { p.receive(socket, leave) })
		} else if p.ctx.Err() == nil {
			// The process is probably out of descriptors, which passes.
			p.config.Logger.Warn("cannot accept a connection", "listener", p.config.Protocol, "error", err)
			wait.Sleep(p.ctx, acceptPause)
		}
	}
}

// receive hands a connection to its server, or closes it.
func (p *Port) receive(socket net.Conn, endHandshake func()) {
	stop := context.AfterFunc(p.ctx, func() { _ = socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(p.config.handshakeLimit()))
	c := &inbound{Conn: socket, allowance: -1}
	conn, queue, err := p.identify(c)
	_ = socket.SetDeadline(time.Time{})
	endHandshake()
	stop()
	switch {
	case err != nil:
		ResetOnClose(socket, false) // The caller is to read why.
		p.config.Logger.Log(p.ctx, levelOf(err), "a connection failed its handshake",
			"listener", p.config.Protocol, "from", socket.RemoteAddr().String(), "error", err)
	case !queue.admit(c):
		p.config.Logger.Warn("refused a connection: the listener is at its limit", "listener", p.config.Protocol, "limit", queue.limit)
	default:
		select {
		case queue.admitted <- conn:
			return
		case <-p.ctx.Done():
		}
	}
	_ = socket.Close()
}

// levelOf keeps the log quiet about port probes, and about connections that this side closed.
func levelOf(err error) slog.Level {
	if isHangUp(err) || errors.Is(err, errSilent) {
		return slog.LevelDebug
	}
	return slog.LevelWarn
}

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}
