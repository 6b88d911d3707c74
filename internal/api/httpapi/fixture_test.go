package httpapi_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const password = "a long enough password"

// node is an embedded broker, and a client of it that may do anything.
type node struct {
	*broker.Node
	t      *testing.T
	client *client.Client
	certs  *certstest.Set // nil on an open node
}

func launch(t *testing.T, config broker.Config, certs *certstest.Set) *node {
	t.Helper()
	config.Dir, config.HTTPListen, config.Logger = t.TempDir(), testkit.AnyPort, testkit.Logger(t)
	if config.Peers == nil {
		config.Listen = testkit.AnyPort
	}
	var admin *tls.Config
	if certs != nil {
		config.TLSCert, config.TLSKey, config.TLSCA, admin = certs.BrokerCert, certs.BrokerKey, certs.CA, certs.Admin()
	}
	started, err := broker.Start(config)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, started.Close()) })
	c, err := client.New(client.Config{Brokers: []string{started.Addr()}, TLS: admin})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return &node{started, t, c, certs}
}

func start(t *testing.T, config broker.Config, certs *certstest.Set) *node {
	t.Helper()
	n := launch(t, config, certs)
	testkit.Must(t, n.Ready(testkit.Context(t)))
	return n
}

// user creates one, and returns a visitor who logs in as it.
func (n *node) user(name string, acls ...client.ACL) visitor {
	n.t.Helper()
	testkit.Must(n.t, n.client.CreateUser(testkit.Context(n.t), name, password))
	if len(acls) > 0 {
		testkit.Must(n.t, n.client.Grant(testkit.Context(n.t), name, acls...))
	}
	v := n.anonymous()
	v.user, v.password = name, password
	return v
}

func (n *node) anonymous() visitor {
	if n.certs != nil {
		return n.presenting(n.certs.Client())
	}
	return visit(n.t, "http://"+n.HTTPAddr(), nil)
}

func (n *node) presenting(config *tls.Config) visitor {
	return visit(n.t, "https://"+n.HTTPAddr(), config)
}

// visitor is an HTTP client of one listener.
type visitor struct {
	t    *testing.T
	web  *http.Client
	base string
	// These are optional.
	method, host, user, password string
}

func visit(t *testing.T, base string, config *tls.Config) visitor {
	web := &http.Client{Timeout: testkit.Patience, Transport: &http.Transport{TLSClientConfig: config}}
	t.Cleanup(web.CloseIdleConnections)
	return visitor{t: t, web: web, base: base}
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (v visitor) try(target string) (answer, error) {
	request, err := http.NewRequest(v.method, v.base+target, nil)
	testkit.Must(v.t, err)
	if request.Host = v.host; v.user != "" {
		request.SetBasicAuth(v.user, v.password)
	}
	response, err := v.web.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(body)}, err
}

// gets fails unless the answer has the status, and a body that contains says.
func (v visitor) gets(target string, status int, says string) (answer, error) {
	got, err := v.try(target)
	if err == nil && (got.status != status || !strings.Contains(got.body, says)) {
		err = fmt.Errorf("%s %s: got %d %.300q, want %d saying %q", v.method, target, got.status, got.body, status, says)
	}
	return got, err
}

func (v visitor) expect(target string, status int, says string) answer {
	v.t.Helper()
	got, err := v.gets(target, status, says)
	if err != nil {
		v.t.Errorf("as %q: %v", v.user, err)
	}
	return got
}

func (v visitor) await(target string, status int, says string) {
	v.t.Helper()
	testkit.Retry(v.t, target, func() error {
		_, err := v.gets(target, status, says)
		return err
	})
}
