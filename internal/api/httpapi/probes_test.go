package httpapi_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

func TestReadinessSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	peers := map[int]string{1: testkit.ReserveAddr(t), 2: testkit.ReserveAddr(t), 3: testkit.ReserveAddr(t)}
	founder := func(id int) *embedded.Node {
		return embedded.Launch(t, broker.Config{ID: id, Peers: peers}, embedded.HTTP)
	}
	v := founder(1).Anonymous()
	v.Await("/readyz", http.StatusServiceUnavailable, "these do not answer")
	v.Expect("/healthz", http.StatusOK, "ok")

	second, third := founder(2), founder(3)
	testkit.Must(t, second.Ready(testkit.Context(t)))
	testkit.Must(t, third.Ready(testkit.Context(t)))
	v.Await("/readyz", http.StatusOK, "ok")
	testkit.Must(t, third.Close())
	v.Await("/metrics", http.StatusOK, "millpond_cluster_brokers_alive 2")
	v.Expect("/readyz", http.StatusOK, "ok")

	testkit.Must(t, second.Close())
	v.Await("/readyz", http.StatusServiceUnavailable, "reaches 1 of the 3")
	v.Expect("/healthz", http.StatusOK, "ok")
}

func TestASecuredBrokerThatIsNotReadyNamesNoOtherBroker(t *testing.T) {
	t.Parallel()
	absent := testkit.ReserveAddr(t)
	n := embedded.Launch(t, broker.Config{ID: 1, Peers: map[int]string{1: testkit.ReserveAddr(t), 2: absent}}, embedded.HTTP, embedded.TLS(certstest.New(t)))
	over, cancel := context.WithCancel(t.Context())
	cancel()
	testkit.Until(testkit.Context(t), t, "the broker has a reason that names the other", func() bool {
		return strings.Contains(n.Ready(over).Error(), absent)
	})

	const want = "not ready: the broker is not in a cluster yet: its log says why"
	v := n.Anonymous()
	if got := v.Expect("/readyz", http.StatusServiceUnavailable, "not ready"); strings.TrimSpace(got.Body) != want {
		t.Errorf("/readyz says %q, want only %q", got.Body, want)
	}
	v.Expect("/healthz", http.StatusOK, "ok")
}
