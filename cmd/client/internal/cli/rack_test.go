package cli

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// tapped shows what a connection receives.
type tapped struct {
	net.Conn
	received func([]byte)
}

func (c tapped) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.received(p[:n])
	return n, err
}

func TestConsumeReadsFromTheReplicaInItsRack(t *testing.T) {
	const value = "a value for the rack"
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		near := embedded.Start(t, broker.Config{ID: 2, Join: s.address, Rack: "near"}).Addr()
		s.run("topic create t --assign 1,2").succeeds()
		s.awaitProblems()
		s.pipe(value+"\n", "produce t").succeeds()
		var source atomic.Pointer[string]
		s.dial = func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := virtual.Dialer(t)(ctx, address)
			return tapped{conn, func(data []byte) {
				if bytes.Contains(data, []byte(value)) {
					source.Store(&address)
				}
			}}, err
		}
		for flags, want := range map[string]string{"": s.address, "--rack nowhere": s.address, "--rack near": near, "--rack near -g g": near} {
			s.run("consume t -e " + flags).prints(value + "\n")
			testkit.WantEqual(t, "the source with "+flags, []string{*source.Swap(nil)}, want)
		}
	})
}
