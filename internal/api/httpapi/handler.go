package httpapi

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

// handler is the only way to a route.
type handler struct {
	config Config
	routes map[string]route
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := connectionOf(r.Context())
	c.progress(false)
	// The answer is built whole, so that a slow client holds bytes but never a worker.
	answer := newResponse()
	if err := h.answer(answer, r); err != nil {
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

func (h *handler) answer(w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodGet {
		return refusal{http.StatusMethodNotAllowed, "only GET is served here"}
	}
	route, found := h.routes[r.URL.Path]
	request := &access.Request{Protocol: "HTTP", Operation: r.URL.Path, Address: connectionOf(r.Context()).socket.RemoteAddr()}
	ctx := access.WithRequest(r.Context(), request)
	var cancel context.CancelFunc
	return h.config.Chain.Serve(request, chain.Steps{
		Authorize: func() error { return h.authorize(route, request, r) },
		Admit: func() error {
			ctx, cancel = context.WithTimeout(ctx, workTimeout)
			err := route.workers.take(ctx)
			if err != nil {
				cancel()
			}
			return err
		},
	}, func() error {
		defer cancel()
		defer route.workers.release()
		if !found {
			return refusal{http.StatusNotFound, "there is nothing at this path; try /, /metrics, /healthz or /readyz"}
		}
		return route.serve(w, r.WithContext(ctx))
	})
}

func (h *handler) authorize(route route, request *access.Request, r *http.Request) error {
	if route.open {
		return nil
	}
	if h.config.LocalName != "" && !isLocal(r.Host, h.config.LocalName) {
		return refusal{http.StatusMisdirectedRequest, "a broker without TLS answers only to localhost and to IP addresses, " +
			"so that web pages cannot read it; use one of those, or start it with TLS or --insecure"}
	}
	err := h.login(request, r)
	if err == nil {
		err = request.CheckWatch()
	}
	if err == nil && route.check != nil {
		err = route.check(request, r)
	}
	return err
}

// login lets a password count before a certificate, as gRPC does.
func (h *handler) login(request *access.Request, r *http.Request) (err error) {
	guard := h.config.Chain.Guard
	if r.TLS == nil || r.Header.Get("Authorization") == "" {
		request.Caller, err = guard.Unnamed(r.TLS)
		return err
	}
	user, password, ok := r.BasicAuth()
	if !ok {
		return errcode.New(errcode.Unauthenticated, `the Authorization header is not "Basic " and the base64 of USER:PASSWORD`)
	}
	return guard.Password(r.Context(), request, user, password)
}

// isLocal is false for any name that a stranger's DNS could point at loopback.
func isLocal(hostPort, ownName string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	_, err := netip.ParseAddr(host)
	return err == nil || host == "" || host == "localhost" || strings.HasSuffix(host, ".localhost") || strings.EqualFold(host, ownName)
}
