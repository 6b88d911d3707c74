package httpapi

import (
	"fmt"
	"net/http"

	"github.com/millpond-log/millpond/internal/access"
)

// A route answers GET at one path. Unless it is open, its caller needs read on the cluster.
type route struct {
	// open is for probes: no login, and any Host.
	open bool
	// check, if set, asks for more. It goes by the names in the request, so a refusal does not tell what exists.
	check func(*access.Caller, *http.Request) error
	// lane is nil if the answer takes no work.
	lane  lane
	serve handler
}

// A handler's caller is nil on an open route. An error replaces whatever it has written.
type handler func(w http.ResponseWriter, r *http.Request, caller *access.Caller) error

// A lane bounds the requests of one kind that are worked on at once, so that no kind starves another.
type lane chan struct{}

// routes is every path that the node answers.
func routes(config Config) map[string]route {
	scrapes := make(lane, 4)
	return map[string]route{
		"/healthz": {open: true, serve: probe(func() error { return nil })},
		"/readyz":  {open: true, serve: probe(config.Ready)},
		"/metrics": {lane: scrapes, serve: func(w http.ResponseWriter, r *http.Request, _ *access.Caller) error {
			config.Metrics.ServeHTTP(w, r)
			return nil
		}},
	}
}

func probe(check func() error) handler {
	return func(w http.ResponseWriter, _ *http.Request, _ *access.Caller) error {
		if err := check(); err != nil {
			return refusal{http.StatusServiceUnavailable, "not ready: " + err.Error()}
		}
		w.Header().Set("Content-Type", plainText)
		fmt.Fprintln(w, "ok")
		return nil
	}
}
