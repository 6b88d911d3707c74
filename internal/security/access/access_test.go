package access

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/acl"
	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/security/credential"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const password = "correct horse"

// directory has one user.
type directory struct {
	user             *api.User
	bindings         []*api.AclBinding
	behind, starting bool
}

func (d *directory) Policy() *acl.Policy { return acl.NewPolicy([]*api.User{d.user}, d.bindings) }

func (d *directory) Current() bool { return !d.behind }

func (d *directory) CaughtUp() bool { return !d.starting }

func (d *directory) ClusterID() string { return "cluster" }

func newGuard(t *testing.T) (*Guard, *directory) {
	verifiers, err := credential.New(password)
	testkit.Must(t, err)
	d := &directory{user: &api.User{Name: "ada", Verifiers: verifiers}}
	return NewGuard(d, testkit.Quiet), d
}

func logIn(ctx context.Context, g *Guard, name, password string) (*Request, error) {
	r := &Request{Address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}}
	defer g.Record(r)
	return r, g.Password(ctx, r, name, password)
}

func expect(t *testing.T, what string, err error, want errcode.Code) {
	t.Helper()
	if errcode.CodeOf(err) != want {
		t.Errorf("%s: %v, want %v", what, err, want)
	}
}

func TestAnACLCoversItsNameOrItsPrefix(t *testing.T) {
	g, d := newGuard(t)
	r, err := logIn(t.Context(), g, "ada", password)
	testkit.Must(t, err)
	for _, c := range []struct {
		acl    string
		prefix bool
		topic  string
		want   bool
	}{
		{"orders", false, "orders", true}, {"orders", false, "orders2", false}, {"orders", false, "order", false}, {"orders", false, "", false},
		{"team.", true, "team.a", true}, {"team.", true, "team.", true}, {"team.", true, "team", false}, {"team.", true, "x.team.a", false},
		{"", true, "anything", true},
	} {
		d.user.Acls = []*api.Acl{{Permission: api.Permission_PERMISSION_READ, Kind: acl.Topics, Name: c.acl, Prefix: c.prefix}}
		if allows := r.Caller.Allows; allows(Read, Topic(c.topic)) != c.want || allows(Describe, Topic(c.topic)) != c.want || allows(Describe, Cluster) {
			t.Errorf("%+v", c)
		}
	}
}

func TestOnlyTheRightPasswordLogsInEvenOnceItIsRemembered(t *testing.T) {
	g, _ := newGuard(t)
	for range 2 {
		for _, wrong := range [][2]string{{"ada", password + "\x00"}, {"ada", "Correct horse"}, {"ada", ""}, {"bob", password}, {"", ""}} {
			_, err := logIn(t.Context(), g, wrong[0], wrong[1])
			expect(t, wrong[0]+":"+wrong[1], err, errcode.Unauthenticated)
		}
		if _, err := logIn(t.Context(), g, "ada", password); err != nil {
			t.Fatal(err)
		}
	}
	if failed, _ := g.Refusals(); failed != 10 {
		t.Errorf("%d logins have failed", failed)
	}
}

func TestGuessersDoNotHoldUpAUserWhoHasLoggedIn(t *testing.T) {
	g, _ := newGuard(t)
	if _, err := logIn(t.Context(), g, "ada", password); err != nil {
		t.Fatal(err)
	}
	for g.hashing.cores.TryAcquire(1) {
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := logIn(ended, g, "ada", "a guess that waits")
	expect(t, "a guess", err, errcode.Unavailable)
	if _, err := logIn(ended, g, "ada", password); err != nil {
		t.Error(err)
	}
	if failed, _ := g.Refusals(); failed != 1 {
		t.Errorf("%d failures are counted for a guess that gave up", failed)
	}
}

func TestANodeThatHasStartedTrustsItsUsersOnlyOnceItCatchesUpOrIsCutOff(t *testing.T) {
	g, d := newGuard(t)
	d.user.Acls, d.behind, d.starting = []*api.Acl{{Permission: api.Permission_PERMISSION_ADMIN, Kind: acl.Cluster}}, true, true
	g.started = time.Now().Add(time.Hour) // however slowly the test runs
	_, err := logIn(t.Context(), g, "ada", password)
	expect(t, "a password, at the start", err, errcode.Unavailable)
	_, conclude := g.Challenge(new(Request), "ada", credential.SHA512)
	err = conclude(true)
	expect(t, "SCRAM, at the start", err, errcode.Unavailable)

	g.started = time.Now().Add(-catchUpWait)
	caller, err := logIn(t.Context(), g, "ada", password)
	if err != nil || caller.Check(Write, Topic("t")) != nil {
		t.Fatalf("a node that is cut off serves no records: %v", err)
	}
	expect(t, "a change of users", caller.Check(All, Cluster), errcode.Unavailable)
	expect(t, "a change of a topic", (&Request{Caller: caller.Caller.Frozen()}).CheckConfigure("t", nil), errcode.Unavailable)
	d.starting = false
	if caller.Check(All, Cluster) != nil {
		t.Error("an admin is refused by a node that has caught up")
	}
}

func TestANodeThatMayBeBehindSendsTheCallerElsewhere(t *testing.T) {
	g, d := newGuard(t)
	d.user.Acls, d.behind = []*api.Acl{{Permission: api.Permission_PERMISSION_READ, Kind: acl.Cluster}}, true
	_, err := logIn(t.Context(), g, "new", password)
	expect(t, "an unknown user", err, errcode.Unavailable)
	caller, err := logIn(t.Context(), g, "ada", password)
	if err != nil || caller.Check(Describe, Cluster) != nil {
		t.Fatalf("a known user is refused: %v", err)
	}
	expect(t, "while behind", caller.Check(All, Cluster), errcode.Unavailable)
	d.behind = false
	expect(t, "when current", caller.Check(All, Cluster), errcode.Denied)
}

func TestOnlyAVerifiedAdminCertificateThatIsInDateLogsIn(t *testing.T) {
	g, _ := newGuard(t)
	leaf := func(role certs.Role, life time.Duration) []*x509.Certificate {
		return []*x509.Certificate{{Subject: pkix.Name{OrganizationalUnit: []string{string(role)}}, NotAfter: time.Now().Add(life)}}
	}
	for what, state := range map[string]*tls.ConnectionState{
		"no TLS":     nil,
		"none":       {},
		"unverified": {PeerCertificates: leaf(certs.Admin, time.Hour)},
		"a broker's": {VerifiedChains: [][]*x509.Certificate{leaf(certs.Broker, time.Hour)}},
		"expired":    {VerifiedChains: [][]*x509.Certificate{leaf(certs.Admin, -time.Hour)}},
	} {
		caller, err := g.Unnamed(state)
		expect(t, what, err, errcode.Unauthenticated)
		expect(t, what, (&Request{Caller: caller}).Check(Describe, Cluster), errcode.Unauthenticated)
	}
	if caller, err := g.Unnamed(&tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{leaf(certs.Admin, time.Hour)}}); err != nil || !caller.Allows(All, Cluster) {
		t.Errorf("an admin is refused: %v", err)
	}
}
