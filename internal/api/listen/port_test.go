package listen

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

const (
	patience       = time.Minute
	stalledClients = 1000
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func storeOf(set *certstest.Set) *certs.Store {
	return must(certs.Open(certs.Files{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA}, nil, testkit.Quiet))
}

type testPort struct {
	*Port
	t *testing.T
}

// open returns a port on which nothing times out before the test does, unless the config says so.
func open(t *testing.T, config Config) testPort {
	config.Logger = testkit.Quiet
	if config.Limits == (Limits{}) {
		config.Limits = Limits{Clients: 8, Waiting: 200}
	}
	if config.timeout == 0 {
		config.timeout = 2 * patience
	}
	p := Open(must(Bind(t.Context(), "--listen", "127.0.0.1:0", false)), config)
	watchdog := time.AfterFunc(patience, func() { _ = p.Close() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = p.Close()
	})
	return testPort{p, t}
}

func (p testPort) keep(conn net.Conn, err error) net.Conn {
	p.t.Helper()
	testkit.Must(p.t, err)
	_ = conn.SetDeadline(time.Now().Add(patience))
	p.t.Cleanup(func() { conn.Close() })
	return conn
}

func (p testPort) send(text string) net.Conn {
	p.t.Helper()
	conn := p.keep(net.Dial("tcp", p.Addr().String()))
	must(io.WriteString(conn, text))
	return conn
}

func (p testPort) dialTLS(config *tls.Config) net.Conn {
	p.t.Helper()
	return p.keep(tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", p.Addr().String(), config))
}

func (p testPort) dialPeer(store *certs.Store) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	return DialPeer(ctx, TCP, p.Addr().String(), store)
}

func wantJoined(t *testing.T, a, b net.Conn) {
	t.Helper()
	must(io.WriteString(a, "hello\n"))
	if line, err := readLine(b); line != "hello" {
		t.Fatalf("read %q, %v", line, err)
	}
}

// wantClosed returns what arrived first.
func wantClosed(t *testing.T, conn net.Conn) string {
	t.Helper()
	text, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection stays open")
	}
	return string(text)
}

func TestOnlyLoopbackIsPermittedByDefault(t *testing.T) {
	for address, loopback := range map[string]bool{
		"127.0.0.1:1": true, "127.9.9.9:1": true, "[::1]:1": true, "0.0.0.0:1": false, "[::]:1": false, ":1": false, "192.0.2.1:1": false,
	} {
		if (permit(address, false) == nil) != loopback || permit(address, true) != nil {
			t.Errorf("%s: %v, and %v when any is allowed", address, permit(address, false), permit(address, true))
		}
	}
}

func TestOpenPortSortsBrokersFromClientsAndLeavesThemRaw(t *testing.T) {
	t.Parallel()
	p := open(t, Config{Protocol: GRPC})
	wantJoined(t, p.keep(p.dialPeer(nil)), p.keep(p.Peers().Accept()).(*net.TCPConn))
	p.send("PRI\n")
	if line, err := readLine(p.keep(p.Accept()).(*net.TCPConn)); line != "PRI" {
		t.Errorf("the server read %q, %v", line, err)
	}
}

func TestOnlyABrokersCertificateOpensThePeerDoor(t *testing.T) {
	t.Parallel()
	set, foreign := certstest.New(t), certstest.New(t)
	p := open(t, Config{Protocol: GRPC, Certs: storeOf(set)})
	expired := certs.Template(certs.Broker, "old")
	expired.NotAfter = time.Now().Add(-time.Minute)
	for who, config := range map[string]*tls.Config{
		"anonymous": set.Client(), "admin": set.Admin(), "expired": set.Presenting(set.Issue(expired)),
		"foreign": set.Presenting(foreign.BrokerCert, foreign.BrokerKey),
	} {
		config.NextProtos = []string{peerProtocol}
		if text := wantClosed(t, p.dialTLS(config)); strings.HasPrefix(text, welcome) {
			t.Errorf("%s was welcomed", who)
		}
	}
	wantJoined(t, p.keep(p.dialPeer(storeOf(set))), p.keep(p.Peers().Accept()))
}

func TestMismatchesBetweenBrokersAreNamed(t *testing.T) {
	t.Parallel()
	ours, theirs := storeOf(certstest.New(t)), storeOf(certstest.New(t))
	for want, c := range map[string]struct {
		port   Config
		dialer *certs.Store
	}{
		"it does not use TLS":            {Config{Protocol: GRPC}, ours},
		"TLS is required":                {Config{Protocol: GRPC, Certs: ours}, nil},
		"is not from a CA":               {Config{Protocol: GRPC, Certs: theirs}, ours},
		"it is not the --listen address": {Config{Protocol: Kafka, Certs: ours}, ours},
	} {
		if _, err := open(t, c.port).dialPeer(c.dialer); !errors.Is(err, ErrMismatch) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestStalledConnectionsKeepNobodyOut(t *testing.T) {
	t.Parallel()
	set := certstest.New(t)
	p := open(t, Config{Protocol: GRPC, Certs: storeOf(set)})
	oldest := p.send("")
	for i := range stalledClients {
		p.send("\x16\x03\x01\x01\x00\x01"[:i%7])
	}
	wantClosed(t, oldest)
	wantJoined(t, p.keep(p.dialPeer(storeOf(set))), p.keep(p.Peers().Accept()))
	wantJoined(t, p.dialTLS(set.Client()), p.keep(p.Accept()))
}

func TestSilentKafkaConnectionsTakeNoClientsPlace(t *testing.T) {
	t.Parallel()
	p := open(t, Config{Protocol: Kafka})
	for range stalledClients {
		p.send("")
	}
	client := p.send("\x00")
	wantJoined(t, p.keep(p.Accept()), client)
}

func TestFullPortClosesTheAnonymousThenRefusesClientsButNotBrokers(t *testing.T) {
	t.Parallel()
	set := certstest.New(t)
	p := open(t, Config{Protocol: GRPC, Certs: storeOf(set), Limits: Limits{Clients: 2, Waiting: 8}})
	connect := func() (client, server net.Conn) { return p.dialTLS(set.Client()), p.keep(p.Accept()) }
	user, userServed := connect()
	LoggedIn(userServed.RemoteAddr())
	anonymous, _ := connect()
	_, secondServed := connect()
	LoggedIn(secondServed.RemoteAddr())
	wantClosed(t, anonymous)

	wantClosed(t, p.dialTLS(set.Client()))
	wantJoined(t, user, userServed)
	wantJoined(t, p.keep(p.dialPeer(storeOf(set))), p.keep(p.Peers().Accept()))
	_ = Socket(secondServed).Close()
	client, server := connect()
	wantJoined(t, client, server)
}

func TestHandshakesAreBoundedInTimeAndSize(t *testing.T) {
	t.Parallel()
	set := certstest.New(t)
	hasty := open(t, Config{Protocol: HTTP, Certs: storeOf(set), timeout: 20 * time.Millisecond})
	wantClosed(t, hasty.send(""))
	wantClosed(t, hasty.send("\x16\x03"))

	// Three records of a hello that claims 60 KiB, for the rest of which crypto/tls would wait.
	p := open(t, Config{Protocol: HTTP, Certs: storeOf(set)})
	record := "\x16\x03\x01\x40\x00" + "\x01\x00\xf0\x00" + strings.Repeat("\x00", 16<<10-4)
	long := p.send("")
	_, _ = io.WriteString(long, strings.Repeat(record, 3)) // It may be closed before the end.
	wantClosed(t, long)

	if text := wantClosed(t, p.send("GET / HTTP/1.0\r\n\r\n")); !strings.Contains(text, "use https://") {
		t.Errorf("plain HTTP was told %q", text)
	}
}

func TestLimitsStayWithinTheDescriptors(t *testing.T) {
	for descriptors, want := range map[int]Limits{0: {1, 1}, 460: {368, 92}, 1 << 20: {4096, 1024}} {
		if got := Within(descriptors); got != want {
			t.Errorf("Within(%d) = %v, want %v", descriptors, got, want)
		}
	}
}
