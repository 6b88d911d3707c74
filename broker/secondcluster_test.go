package broker

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

func TestASecuredFounderGivesWayOnlyToCallersWithItsCAsCertificate(t *testing.T) {
	t.Parallel()
	authority := func() func(Config) Config {
		files := certstest.New(t)
		return func(config Config) Config {
			config.TLSCA, config.TLSCert, config.TLSKey = files.CA, files.BrokerCert, files.BrokerKey
			return config
		}
	}
	ours, theirs, address := authority(), authority(), testkit.ReserveAddr(t)
	founder := Config{Peers: map[int]string{1: address}}
	first := start(t, ours(founder))
	joined := start(t, ours(Config{ID: 2, Join: address}))
	old := joined.identity.Load().Cluster
	testkit.Must(t, first.Close())

	unrelated := start(t, theirs(founder))
	testkit.Eventually(t, "the old peer has been turned away", func() bool { return strings.Contains(joined.mismatches.describe(), address) })
	if unrelated.identity.Load().Cluster == old || unrelated.Err() != nil {
		t.Fatalf("a stranger has moved the broker (%v)", unrelated.Err())
	}
	testkit.Must(t, unrelated.Close())

	wiped := launch(t, ours(founder))
	testkit.Eventually(t, "the founder is back in its cluster", func() bool { return wiped.identity.Load().Cluster == old })
}
