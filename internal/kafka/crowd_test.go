package kafka

import (
	"crypto/tls"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/access"
	"github.com/millpond-log/millpond/internal/certs"
	"github.com/millpond-log/millpond/internal/certs/certstest"
	"github.com/millpond-log/millpond/internal/listen"
)

func TestANewcomerTakesThePlaceOfAConnectionThatHasNotLoggedIn(t *testing.T) {
	t.Parallel()
	set, logger, l := certstest.New(t), slog.New(slog.DiscardHandler), defaultLimits
	l.connections, l.vacate = 2, patience
	store, err := certs.Open(certs.Files{Cert: set.BrokerCert, Key: set.BrokerKey, CA: set.CA}, nil, logger)
	if err != nil {
		t.Fatal(err)
	}
	socket, err := listen.Bind(t.Context(), "--kafka-listen", "127.0.0.1:0", false)
	if err != nil {
		t.Fatal(err)
	}
	port := listen.Open(socket, listen.Config{Protocol: listen.Kafka, Certs: store, Limits: listen.Limits{Clients: l.connections, Waiting: 2}, Logger: logger})
	b := bare{newServer(Config{Guard: access.NewGuard(oneUser{}, logger), Logger: logger}, l), t, port.Addr().String()}
	var serving sync.WaitGroup
	serving.Go(func() { b.Serve(t.Context(), port) })
	t.Cleanup(serving.Wait)
	for range 20 {
		conn, err := tls.Dial("tcp", b.addr, set.Client())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(patience))
		b.expectServed(conn)
	}
}
