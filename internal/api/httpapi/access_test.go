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
)

// probes is written out, so that opening another route fails the tests.
var probes = []string{"/healthz", "/readyz"}

var readCluster = client.ACL{Permission: client.PermissionRead, Kind: client.ResourceCluster}

func TestOnlyTheProbesAreOpen(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{}, certstest.New(t))
	// One name for everything lets one query suit every route.
	const query = "?name=orders&topic=orders"
	_, err := n.client.CreateTopic(testkit.Context(t), client.TopicSpec{Name: "orders"})
	testkit.Must(t, err)
	testkit.Must(t, n.client.CommitOffsets(testkit.Context(t), "orders", client.GroupOffset{Topic: "orders"}))

	var allButTheCluster []client.ACL
	for _, kind := range []client.ResourceKind{client.ResourceTopic, client.ResourceGroup, client.ResourceTransactionalID} {
		allButTheCluster = append(allButTheCluster, client.ACL{Permission: client.PermissionAdmin, Kind: kind, Prefix: true})
	}
	owner := n.user("owner", allButTheCluster...)
	watcher := n.user("watcher", readCluster, client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: "orders"})
	guesser, admin := watcher, n.presenting(n.certs.Admin())
	guesser.password = "not the right password"
	anonymous, peer := n.anonymous(), n.presenting(n.certs.Presenting(n.certs.BrokerCert, n.certs.BrokerKey))

	for _, path := range httpapi.Paths() {
		target := path + query
		if slices.Contains(probes, path) {
			anonymous.expect(target, http.StatusOK, "ok")
			continue
		}
		if got := anonymous.expect(target, http.StatusUnauthorized, "needs a user"); !strings.HasPrefix(got.header.Get("WWW-Authenticate"), "Basic ") {
			t.Errorf("%s does not ask a browser to log in", path)
		}
		peer.expect(target, http.StatusUnauthorized, "needs a user")
		guesser.expect(target, http.StatusUnauthorized, "password is wrong")
		owner.expect(target, http.StatusForbidden, "lacks the read permission on the cluster")
		watcher.await(target, http.StatusOK, "")
		got := admin.expect(target, http.StatusOK, "")
		for name, want := range map[string]string{
			"Content-Security-Policy": "default-src 'none'", "X-Content-Type-Options": "nosniff", "Cache-Control": "no-store", "Content-Type": "/",
		} {
			if !strings.Contains(got.header.Get(name), want) {
				t.Errorf("%s has %s %q, want %q in it", path, name, got.header.Get(name), want)
			}
		}
	}
	for _, path := range httpapi.Paths() {
		for _, admin.method = range []string{"POST", "PUT", "DELETE", "OPTIONS"} {
			admin.expect(path+query, http.StatusMethodNotAllowed, "only GET")
		}
	}
	for _, path := range []string{"/nothing", "/healthz/", "/healthz/../metrics", "//metrics", "/debug/pprof/"} {
		anonymous.expect(path, http.StatusUnauthorized, "needs a user")
		watcher.expect(path, http.StatusNotFound, "nothing at this path")
	}

	// A connection that is already open loses what its user loses.
	testkit.Must(t, n.client.Revoke(testkit.Context(t), "watcher", readCluster))
	watcher.expect("/metrics", http.StatusForbidden, "lacks")
}

func TestAnOpenBrokerAnswersOnlyToLocalNames(t *testing.T) {
	t.Parallel()
	v := start(t, broker.Config{}, nil).anonymous()
	for _, v.host = range []string{"rebound.example", "rebound.example:8420", "localhost.example", "127.0.0.1.example", "notlocalhost"} {
		for _, path := range httpapi.Paths() {
			if slices.Contains(probes, path) {
				v.expect(path, http.StatusOK, "ok")
			} else {
				v.expect(path, http.StatusMisdirectedRequest, "only to localhost")
			}
		}
	}
	for _, v.host = range []string{"localhost:1", "LOCALHOST.", "millpond.localhost", "127.0.0.1", "[::1]:8420"} {
		v.expect("/metrics", http.StatusOK, "millpond_build_info")
	}

	insecure := start(t, broker.Config{Insecure: true}, nil).anonymous()
	insecure.host = "broker.example"
	insecure.expect("/metrics", http.StatusOK, "millpond_build_info")
}
