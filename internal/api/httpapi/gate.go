package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

// gate is the only way to a route.
type gate struct {
	config Config
	routes map[string]route
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := connectionOf(r.Context())
	c.progress(false)
	// The answer is built whole, so that a slow client holds bytes but never a lane.
	answer := newResponse()
	if err := g.answer(answer, r); err != nil {
		answer = failure(err)
	} else if answer.overflowed {
		answer = failure(fmt.Errorf("the answer is over the limit of %d MiB", maxResponseBytes>>20))
	}
	c.progress(false)
	unsent := c.responses.Resize(admit.Loan{}, answer.body.Cap())
	defer unsent.Repay()
	answer.send(w)
	c.progress(false)
}

func (g *gate) answer(w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodGet {
		return refusal{http.StatusMethodNotAllowed, "only GET is served here"}
	}
	route, found := g.routes[r.URL.Path]
	caller, err := g.authorize(route, r)
	switch {
	case err != nil:
		return err
	case !found:
		return refusal{http.StatusNotFound, "there is nothing at this path; try /, /metrics, /healthz or /readyz"}
	case route.lane == nil:
		return route.serve(w, r, caller)
	}
	ctx, cancel := context.WithTimeout(r.Context(), workTimeout)
	defer cancel()
	select {
	case route.lane <- struct{}{}:
		defer func() { <-route.lane }()
	case <-ctx.Done():
		return errcode.New(errcode.Unavailable, "the broker is busy with other requests of this kind; try again")
	}
	connectionOf(ctx).progress(true)
	return route.serve(w, r.WithContext(ctx), caller)
}

func (g *gate) authorize(route route, r *http.Request) (*access.Caller, error) {
	if route.open {
		return nil, nil
	}
	if g.config.LocalName != "" && !isLocal(r.Host, g.config.LocalName) {
		return nil, refusal{http.StatusMisdirectedRequest, "a broker without TLS answers only to localhost and to IP addresses, " +
			"so that web pages cannot read it; use one of those, or start it with TLS or --insecure"}
	}
	caller, err := g.login(r)
	if err == nil {
		err = caller.Check(access.Read, access.Cluster)
	}
	if err == nil && route.check != nil {
		err = route.check(caller, r)
	}
	return caller, err
}

// login lets a password count before a certificate, as gRPC does.
func (g *gate) login(r *http.Request) (*access.Caller, error) {
	if r.TLS == nil || r.Header.Get("Authorization") == "" {
		return g.config.Guard.Unnamed(r.TLS)
	}
	user, password, ok := r.BasicAuth()
	if !ok {
		return nil, errcode.New(errcode.Unauthenticated, `the Authorization header is not "Basic " and the base64 of USER:PASSWORD`)
	}
	return g.config.Guard.Password(r.Context(), r.RemoteAddr, user, password)
}

// isLocal is false for any name that a stranger's DNS could point at loopback.
func isLocal(hostPort, ownName string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	_, err := netip.ParseAddr(host)
	return err == nil || host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") || strings.EqualFold(host, ownName)
}
