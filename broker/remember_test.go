package broker_test

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/tools/offline"
)

func TestADirectoryThatHasRunSecuredOpensWithoutTLSOnlyIfInsecure(t *testing.T) {
	t.Parallel()
	certs := certstest.New(t)
	open := broker.Config{Dir: t.TempDir(), Listen: "127.0.0.1:0", Logger: testkit.Quiet}
	secured, insecure := open, open
	secured.TLSCA, secured.TLSCert, secured.TLSKey, insecure.Insecure = certs.CA, certs.BrokerCert, certs.BrokerKey, true
	run := func(config broker.Config) error {
		n, err := broker.Start(config)
		if err == nil {
			testkit.Must(t, n.Ready(testkit.Context(t)))
			testkit.Must(t, n.Close())
		}
		return err
	}
	wantRefusal := func(after string) {
		t.Helper()
		if err := run(open); err == nil || !strings.Contains(err.Error(), "has run with TLS") || !strings.Contains(err.Error(), "--insecure") {
			t.Fatalf("after %s, a start without TLS got %v", after, err)
		}
	}

	mistaken := secured
	mistaken.TLSKey = certs.CA
	if run(mistaken) == nil {
		t.Fatal("a broker started without its key")
	}
	testkit.Must(t, run(open))
	testkit.Must(t, run(secured))
	wantRefusal("a secured run")
	testkit.Must(t, run(insecure))
	wantRefusal("an insecure run")
	_, err := offline.Recover(open.Dir)
	testkit.Must(t, err)
	wantRefusal("a recovery")
	testkit.Must(t, run(secured))
}
