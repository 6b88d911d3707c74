package httpapi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/millpond-log/millpond/internal/api/console"
	"github.com/millpond-log/millpond/internal/security/access"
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
	// A page of records may have a batch of 64 MiB to decompress.
	scrapes, pages, records := make(lane, 4), make(lane, 4), make(lane, 2)
	c := config.Console
	table := map[string]route{
		"/healthz": {open: true, serve: probe(func() error { return nil })},
		"/readyz":  {open: true, serve: probe(config.Ready)},
		"/metrics": {lane: scrapes, serve: func(w http.ResponseWriter, r *http.Request, _ *access.Caller) error {
			config.Metrics.ServeHTTP(w, r)
			return nil
		}},

		"/api/cluster":   {lane: pages, serve: asJSON(c.Cluster)},
		"/api/overview":  {lane: pages, serve: asJSON(c.Overview)},
		"/api/topics":    {lane: pages, serve: asJSON(c.Topics)},
		"/api/topic":     {lane: pages, serve: asJSON(c.Topic)},
		"/api/placement": {lane: pages, serve: asJSON(c.Placement)},
		"/api/groups":    {lane: pages, serve: asJSON(c.Groups)},
		"/api/group":     {lane: pages, serve: asJSON(c.Group)},
		"/api/pipelines": {lane: pages, serve: asJSON(c.Pipelines)},
		"/api/records":   {lane: records, serve: asJSON(c.Records), check: readsTopic},
	}
	for path, file := range console.Files() {
		table[path] = route{serve: func(w http.ResponseWriter, _ *http.Request, _ *access.Caller) error {
			w.Header().Set("Content-Type", file.ContentType)
			_, err := w.Write(file.Body)
			return err
		}}
	}
	return table
}

func readsTopic(caller *access.Caller, r *http.Request) error {
	return caller.Check(access.Read, access.Topic(r.URL.Query().Get("topic")))
}

func asJSON[T any](answer func(context.Context, console.Request) (*T, error)) handler {
	return func(w http.ResponseWriter, r *http.Request, caller *access.Caller) error {
		value, err := answer(r.Context(), console.Request{Caller: caller, Query: r.URL.Query()})
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(value)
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
