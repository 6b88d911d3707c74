package httpapi_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

func TestASecuredBrokerThatIsNotReadyNamesNoOtherBroker(t *testing.T) {
	t.Parallel()
	absent := testkit.ReserveAddr(t)
	n := launch(t, broker.Config{ID: 1, Peers: map[int]string{1: testkit.ReserveAddr(t), 2: absent}}, certstest.New(t))
	over, cancel := context.WithCancel(t.Context())
	cancel()
	testkit.Until(testkit.Context(t), t, "the broker has a reason that names the other", func() bool {
		return strings.Contains(n.Ready(over).Error(), absent)
	})

	const want = "not ready: the broker is not in a cluster yet: its log says why"
	v := n.anonymous()
	if got := v.expect("/readyz", http.StatusServiceUnavailable, "not ready"); strings.TrimSpace(got.body) != want {
		t.Errorf("/readyz says %q, want only %q", got.body, want)
	}
	v.expect("/healthz", http.StatusOK, "ok")
}
