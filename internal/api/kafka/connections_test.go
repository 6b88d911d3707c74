package kafka

import (
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

// startBehindTLS returns a server with these limits on a port that admits so many clients, and a way to dial it.
func startBehindTLS(t *testing.T, l limits, clients int) (bare, func() net.Conn) {
	t.Parallel()
	set, logger := certstest.New(t), testkit.Quiet
	store, err := certs.Open(certs.Files{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA}, nil, logger)
	testkit.Must(t, err)
	socket, err := listen.Bind(t.Context(), "--kafka-listen", "127.0.0.1:0", false)
	testkit.Must(t, err)
	port := listen.Open(socket, listen.Config{Protocol: listen.Kafka, Certs: store, Limits: listen.Limits{Clients: clients, Waiting: 2}, Logger: logger})
	b := bare{newBare(Config{Chain: &chain.Chain{Guard: access.NewGuard(oneUser{}, logger)}, Logger: logger}, l), t, port.Addr().String()}
	var serving sync.WaitGroup
	serving.Go(func() { b.Serve(t.Context(), port) })
	t.Cleanup(serving.Wait)
	return b, func() net.Conn {
		conn, err := tls.Dial("tcp", b.addr, set.Client())
		testkit.Must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(patience))
		return conn
	}
}

func TestANewcomerTakesThePlaceOfAConnectionThatHasNotLoggedIn(t *testing.T) {
	l := defaultLimits
	l.connections, l.vacate = 2, patience
	b, dial := startBehindTLS(t, l, l.connections)
	for range 20 {
		b.expectServed(dial())
	}
}

func TestAConnectionThatFindsNoPlaceIsReset(t *testing.T) {
	l := defaultLimits
	l.connections, l.login = 1, patience
	b, dial := startBehindTLS(t, l, 2)
	b.expectServed(dial())
	if _, err := dial().Read(make([]byte, 1)); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("it ended with %v", err)
	}
}
