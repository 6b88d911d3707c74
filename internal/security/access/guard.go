// Package access decides who a caller is and what it may do, for every front end.
package access

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/acl"
	"github.com/millpond-log/millpond/internal/security/certs"
	"github.com/millpond-log/millpond/internal/security/credential"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// catchUpWait is how long a node that has started may take to catch up before it counts as cut off.
	catchUpWait = 10 * time.Second
	// maxRemembered is above the number of users, so only deleted ones can fill the cache.
	maxRemembered = 4096
)

var (
	errAnonymous = errcode.New(errcode.Unauthenticated, "this cluster needs a user and password, or an admin certificate")
	errWrong     = errcode.New(errcode.Unauthenticated, "the user or the password is wrong")
	errBusy      = errcode.New(errcode.Unavailable, "the broker is busy with other logins")
	errStarting  = errcode.New(errcode.Unavailable, "this broker has not confirmed its users and ACLs since it started")
)

// Users is a node's copy of the cluster's users.
type Users interface {
	// Policy returns the users and ACLs as they are now.
	Policy() *acl.Policy
	// Current is false while the copy may lack recent changes.
	Current() bool
	// CaughtUp is false until the copy has first been current. Until then it is what the
	// node last stored, which can hold a user who was deleted while the node was down.
	CaughtUp() bool
	// ClusterID is the same on every node, and only those who have logged in are told it.
	ClusterID() string
}

// Guard logs callers in. Its errors are errcode.Unauthenticated, or errcode.Unavailable
// when the same login may succeed later or at another broker.
type Guard struct {
	// users is nil on an open node.
	users   Users
	logger  *slog.Logger
	started time.Time
	// key is this process's own, so that nothing made with it is of use elsewhere.
	key []byte
	// hashing leaves cores free for records while someone guesses passwords.
	hashing *turns

	failedLogins, denials atomic.Uint64
	loggedAt              atomic.Int64

	mu sync.RWMutex
	// remembered has, by user, a quick hash of the stored key and password of the last login.
	remembered map[string][]byte
}

// Open returns the guard of a node without TLS, which lets anyone do anything.
func Open() *Guard { return &Guard{} }

// NewGuard returns a guard that denies what no ACL allows.
func NewGuard(users Users, logger *slog.Logger) *Guard {
	return &Guard{
		users: users, logger: logger, started: time.Now(), key: []byte(rand.Text()), remembered: map[string][]byte{},
		hashing: newTurns(max(min(runtime.GOMAXPROCS(0), runtime.NumCPU())/2, 1)),
	}
}

// Unnamed returns the caller that a connection has without a password: anyone on an
// open node, or the holder of an admin certificate. The state is nil without TLS.
func (g *Guard) Unnamed(state *tls.ConnectionState) (*Caller, error) {
	switch {
	case g.users == nil:
		return &Caller{}, nil
	case certs.Holds(state, certs.Admin):
		leaf := state.VerifiedChains[0][0]
		caller := &Caller{guard: g, client: acl.Client{User: "certificate:" + leaf.Subject.CommonName}, expires: leaf.NotAfter}
		return caller, caller.Valid()
	}
	return nil, errAnonymous
}

// Password sets a request's caller. It is quick for a password that has worked before.
func (g *Guard) Password(ctx context.Context, r *Request, name, password string) error {
	if g.users == nil {
		r.Caller = &Caller{}
		return nil
	}
	verifier, conclude := g.Challenge(r, name, credential.Plain)
	quick := hmac.New(sha256.New, g.key)
	quick.Write(verifier.GetStoredKey())
	quick.Write([]byte(password))
	digest := quick.Sum(nil)
	if g.remembers(name, digest) {
		return conclude(true)
	}

	var right bool
	hashed := g.hashing.take(ctx, r.Address.String(), func() {
		// Many connections of one user arrive together after a restart. Only the first has to hash.
		if right = g.remembers(name, digest) || credential.Matches(verifier, password); right {
			g.remember(name, digest)
		}
	})
	if !hashed {
		// It counts as a failure: a guesser who gets no quick welcome has its answer, and need not wait.
		return g.refuse(r, &r.failedLogins, errBusy)
	}
	return conclude(right)
}

// Challenge begins a SCRAM login on a node that is not open. Call conclude with
// whether the client has proved that it knows the verifier's password, which sets the request's caller.
func (g *Guard) Challenge(r *Request, name, mechanism string) (verifier *api.Verifier, conclude func(proved bool) error) {
	user := g.users.Policy().User(name)
	if verifier = credential.Of(user, mechanism); verifier == nil {
		// A real salt is the same at every broker and after a restart, so a decoy must be too.
		user, verifier = nil, credential.Decoy([]byte(g.users.ClusterID()), name, mechanism)
	}
	return verifier, func(proved bool) error {
		// Whatever the password, so that this does not tell whether it was right.
		if !g.users.CaughtUp() && time.Since(g.started) < catchUpWait {
			return errStarting
		}
		if proved && user != nil {
			r.Caller = &Caller{guard: g, client: acl.Client{User: name, Address: r.ip()}, mechanism: mechanism, storedKey: verifier.GetStoredKey()}
			return nil
		}
		// An unknown name is not logged: it may be a password in the wrong field.
		r.user = user.GetName()
		return g.refuse(r, &r.failedLogins, errWrong)
	}
}

func (g *Guard) remembers(name string, digest []byte) bool {
	g.mu.RLock()
	defer g.mu.RUnlock()
	return hmac.Equal(g.remembered[name], digest)
}

func (g *Guard) remember(name string, digest []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.remembered) >= maxRemembered {
		clear(g.remembered)
	}
	g.remembered[name] = digest
}
