package httpapi_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/api/httpapi"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// probes is written out, so that opening another route fails the tests.
var probes = []string{"/healthz", "/readyz"}

var readCluster = client.ACL{Permission: client.PermissionRead, Kind: client.ResourceCluster}

func TestOnlyTheProbesAreOpen(t *testing.T) {
	t.Parallel()
	n := embedded.Start(t, broker.Config{}, embedded.HTTP, embedded.TLS(certstest.New(t)))
	// One name for everything lets one query suit every route.
	const query = "?name=orders&topic=orders"
	operator := n.Connect(t, client.Config{})
	operator.Create("orders", 1)
	operator.Commit("orders", "orders", 0)

	var allButTheCluster []client.ACL
	for _, kind := range []client.ResourceKind{client.ResourceTopic, client.ResourceGroup, client.ResourceTransactionalID} {
		allButTheCluster = append(allButTheCluster, client.ACL{Permission: client.PermissionAdmin, Kind: kind, Prefix: true})
	}
	owner := n.VisitAs(operator.NewUser(allButTheCluster...))
	watcher := n.VisitAs(operator.NewUser(readCluster, client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: "orders"}))
	guesser, admin := watcher, embedded.Visit(t, n.HTTPAddr(), n.Certs.Admin())
	guesser.Password = "not the right password"
	anonymous, peer := n.Anonymous(), embedded.Visit(t, n.HTTPAddr(), n.Certs.Presenting(n.Certs.BrokerCert, n.Certs.BrokerKey))

	for _, path := range httpapi.Paths() {
		target := path + query
		if slices.Contains(probes, path) {
			anonymous.Expect(target, http.StatusOK, "ok")
			continue
		}
		if got := anonymous.Expect(target, http.StatusUnauthorized, "needs a user"); !strings.HasPrefix(got.Header.Get("WWW-Authenticate"), "Basic ") {
			t.Errorf("%s does not ask a browser to log in", path)
		}
		peer.Expect(target, http.StatusUnauthorized, "needs a user")
		guesser.Expect(target, http.StatusUnauthorized, "password is wrong")
		owner.Expect(target, http.StatusForbidden, "lacks the describe permission on the cluster")
		watcher.Await(target, http.StatusOK, "")
		got := admin.Expect(target, http.StatusOK, "")
		for name, want := range map[string]string{
			"Content-Security-Policy": "default-src 'none'", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store", "Content-Type": "/",
		} {
			if !strings.Contains(got.Header.Get(name), want) {
				t.Errorf("%s has %s %q, want %q in it", path, name, got.Header.Get(name), want)
			}
		}
	}
	for _, path := range httpapi.Paths() {
		for _, admin.Method = range []string{"POST", "PUT", "DELETE", "OPTIONS"} {
			admin.Expect(path+query, http.StatusMethodNotAllowed, "only GET")
		}
	}
	for _, path := range []string{"/nothing", "/healthz/", "/healthz/../metrics", "//metrics", "/debug/pprof/"} {
		anonymous.Expect(path, http.StatusUnauthorized, "needs a user")
		watcher.Expect(path, http.StatusNotFound, "nothing at this path")
	}

	// A connection that is already open loses what its user loses.
	testkit.Must(t, operator.Revoke(operator.Ctx, watcher.User, readCluster))
	watcher.Expect("/metrics", http.StatusForbidden, "lacks")
}

func TestAnOpenBrokerAnswersOnlyToLocalNames(t *testing.T) {
	t.Parallel()
	v := embedded.Start(t, broker.Config{}, embedded.HTTP).Anonymous()
	for _, v.Host = range []string{"rebound.example", "rebound.example:8420", "localhost.example", "127.0.0.1.example", "notlocalhost"} {
		for _, path := range httpapi.Paths() {
			if slices.Contains(probes, path) {
				v.Expect(path, http.StatusOK, "ok")
			} else {
				v.Expect(path, http.StatusMisdirectedRequest, "only to localhost")
			}
		}
	}
	for _, v.Host = range []string{"localhost:1", "LOCALHOST.", "millpond.localhost", "127.0.0.1", "[::1]:8420"} {
		v.Expect("/metrics", http.StatusOK, "millpond_build_info")
	}

	insecure := embedded.Start(t, broker.Config{Insecure: true}, embedded.HTTP).Anonymous()
	insecure.Host = "broker.example"
	insecure.Expect("/metrics", http.StatusOK, "millpond_build_info")
}

// Neither the console nor the metrics leave a topic out, so they are only for one who may see them all.
func TestADenialOnOneTopicCannotBeDodgedOverHTTP(t *testing.T) {
	t.Parallel()
	n := embedded.Start(t, broker.Config{}, embedded.HTTP, embedded.TLS(certstest.New(t)))
	operator := n.Connect(t, client.Config{})
	operator.Create("orders", 1)
	root := n.VisitAs(operator.NewUser(client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceCluster}))
	denial := client.Binding{Principal: "User:*", Deny: true, Operation: client.OperationRead, Kind: client.ResourceTopic, Name: "orders", Host: "127.0.0.1"}
	testkit.Must(t, operator.CreateBindings(operator.Ctx, denial))
	root.Expect("/api/records?topic=orders", http.StatusForbidden, "is denied the read permission")
	root.Await("/api/topics", http.StatusOK, "orders")

	denial.Operation = client.OperationDescribe
	testkit.Must(t, operator.CreateBindings(operator.Ctx, denial))
	for _, path := range httpapi.Paths() {
		if !slices.Contains(probes, path) {
			root.Expect(path, http.StatusForbidden, "on every topic")
		}
	}
}
