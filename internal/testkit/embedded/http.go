package embedded

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// A Visitor is an HTTP client of one listener.
type Visitor struct {
	T testing.TB
	// These are optional.
	Method, Host, User, Password string

	web  *http.Client
	base string
}

// An Answer is a whole HTTP response.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

// Visit returns a visitor of an address, who speaks TLS unless config is nil.
func Visit(t testing.TB, address string, config *tls.Config) Visitor {
	transport := &http.Transport{TLSClientConfig: config}
	if dial := virtual.Dialer(t); dial != nil {
		transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) }
	}
	web := &http.Client{Timeout: testkit.Patience, Transport: transport}
	t.Cleanup(web.CloseIdleConnections)
	if config != nil {
		return Visitor{T: t, web: web, base: "https://" + address}
	}
	return Visitor{T: t, web: web, base: "http://" + address}
}

// Anonymous returns a visitor who does not log in.
func (n *Node) Anonymous() Visitor {
	if n.Certs != nil {
		return Visit(n.t, n.HTTPAddr(), n.Certs.Client())
	}
	return Visit(n.t, n.HTTPAddr(), nil)
}

// VisitAs returns a visitor who logs in as a user from NewUser.
func (n *Node) VisitAs(user string) Visitor {
	v := n.Anonymous()
	v.User, v.Password = user, Password
	return v
}

// Metrics returns the text of an open node's metrics.
func (n *Node) Metrics() string {
	n.t.Helper()
	v := n.Anonymous()
	defer v.web.CloseIdleConnections()
	got, err := v.Gets("/metrics", http.StatusOK, "")
	testkit.Must(n.t, err)
	return got.Body
}

// Try sends one request.
func (v Visitor) Try(target string) (Answer, error) {
	request, err := http.NewRequest(v.Method, v.base+target, nil)
	testkit.Must(v.T, err)
	request.Host = v.Host
	if v.User != "" {
		request.SetBasicAuth(v.User, v.Password)
	}
	response, err := v.web.Do(request)
	if err != nil {
		return Answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Answer{response.StatusCode, response.Header, string(body)}, err
}

// Gets returns an error unless the answer has the status, and a body that contains says.
func (v Visitor) Gets(target string, status int, says string) (Answer, error) {
	got, err := v.Try(target)
	if err == nil && (got.Status != status || !strings.Contains(got.Body, says)) {
		err = fmt.Errorf("%s %s: got %d %.300q, want %d saying %q", v.Method, target, got.Status, got.Body, status, says)
	}
	return got, err
}

// Expect fails the test where Gets returns an error.
func (v Visitor) Expect(target string, status int, says string) Answer {
	v.T.Helper()
	got, err := v.Gets(target, status, says)
	if err != nil {
		v.T.Errorf("as %q: %v", v.User, err)
	}
	return got
}

// Await repeats Gets until it succeeds.
func (v Visitor) Await(target string, status int, says string) {
	v.T.Helper()
	testkit.Retry(v.T, target, func() error {
		_, err := v.Gets(target, status, says)
		return err
	})
}
