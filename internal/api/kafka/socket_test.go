package kafka_test

import (
	"errors"
	"io"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

func (w wire) expectEnd(what string, want error) {
	w.t.Helper()
	if _, err := w.Read(make([]byte, 1)); !errors.Is(err, want) {
		w.t.Errorf("%s ended with %v, want %v", what, err, want)
	}
}

func TestANewConnectionEndsInOrderOnlyWhenItIsRefused(t *testing.T) {
	for name, n := range map[string]*node{"open": start(t, broker.Config{}), "secured": startSecured(t, certstest.New(t), broker.Config{})} {
		greeted := func() wire {
			w := n.dial()
			w.ask(kmsg.NewPtrApiVersionsRequest())
			return w
		}
		silent, fresh, refused, established := n.dial(), greeted(), greeted(), greeted()
		refused.send(&kmsg.LeaderAndISRRequest{})
		refused.expectEnd(name+": a refused connection", io.EOF)
		established.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		established.ask(kmsg.NewPtrApiVersionsRequest()) // The broker is done with the answer before.

		testkit.Must(t, n.Close())
		silent.expectEnd(name+": a connection that had sent nothing", syscall.ECONNRESET)
		fresh.expectEnd(name+": a connection that had only the versions", syscall.ECONNRESET)
		established.expectEnd(name+": an established connection", io.EOF)
	}
}

func TestABrokerThatIsNotInItsClusterYetResetsConnections(t *testing.T) {
	joining := embedded.Launch(t, broker.Config{ID: 2, Join: testkit.SilentAddr(t)}, embedded.Kafka)
	w := (&node{Node: joining, t: t}).dial()
	w.send(kmsg.NewPtrApiVersionsRequest())
	w.expectEnd("the connection", syscall.ECONNRESET)
}
