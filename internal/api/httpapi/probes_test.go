package httpapi_test

import (
	"net/http"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestReadinessSaysWhatIsMissing(t *testing.T) {
	t.Parallel()
	ports, err := cluster.ReservePorts(3)
	testkit.Must(t, err)
	t.Cleanup(ports.Release)
	founder := func(id int) *node {
		return launch(t, broker.Config{ID: id, Peers: map[int]string{1: ports.Addr(0), 2: ports.Addr(1), 3: ports.Addr(2)}}, nil)
	}
	v := founder(1).anonymous()
	v.await("/readyz", http.StatusServiceUnavailable, "these do not answer")
	v.expect("/healthz", http.StatusOK, "ok")

	second, third := founder(2), founder(3)
	testkit.Must(t, second.Ready(testkit.Context(t)))
	testkit.Must(t, third.Ready(testkit.Context(t)))
	v.await("/readyz", http.StatusOK, "ok")
	testkit.Must(t, third.Close())
	v.await("/metrics", http.StatusOK, "millpond_cluster_brokers_alive 2")
	v.expect("/readyz", http.StatusOK, "ok")

	testkit.Must(t, second.Close())
	v.await("/readyz", http.StatusServiceUnavailable, "reaches 1 of the 3")
	v.expect("/healthz", http.StatusOK, "ok")
}
