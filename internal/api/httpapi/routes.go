package httpapi

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/millpond-log/millpond/internal/api/console"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

// A route answers GET at one path. Unless it is open, its caller must be allowed to watch the whole cluster.
type route struct {
	// open is for probes: no login, and any Host.
	open bool
	// check, if set, asks for more. It goes by the names in the request, so a refusal does not tell what exists.
	check func(*access.Request, *http.Request) error
	// workers is nil if the answer takes no work.
	workers workers
	serve   serveFunc
}

// A serveFunc's error replaces whatever it has written.
type serveFunc func(http.ResponseWriter, *http.Request) error

// workers bounds the requests of one kind that are worked on at once, so that no kind starves another.
type workers chan struct{}

func (w workers) take(ctx context.Context) error {
	if w == nil {
		return nil
	}
	select {
	case w <- struct{}{}:
		connectionOf(ctx).progress(true)
		return nil
	case <-ctx.Done():
		return errcode.New(errcode.Unavailable, "the broker is busy with other requests of this kind; try again")
	}
}

func (w workers) release() {
	if w != nil {
		<-w
	}
}

// routes is every path that the node answers.
func routes(config Config) map[string]route {
	// A page of records may have a batch of 64 MiB to decompress.
	scrapes, pages, records := make(workers, 4), make(workers, 4), make(workers, 2)
	c := config.Console
	table := map[string]route{
		"/healthz": {open: true, serve: probe(func() error { return nil })},
		"/readyz":  {open: true, serve: probe(config.Ready)},
		"/metrics": {workers: scrapes, serve: func(w http.ResponseWriter, r *http.Request) error {
			config.Metrics.ServeHTTP(w, r)
			return nil
		}},

		"/api/cluster":   {workers: pages, serve: asJSON(c, c.Cluster)},
		"/api/overview":  {workers: pages, serve: asJSON(c, c.Overview)},
		"/api/topics":    {workers: pages, serve: asJSON(c, c.Topics)},
		"/api/topic":     {workers: pages, serve: asJSON(c, c.Topic)},
		"/api/placement": {workers: pages, serve: asJSON(c, c.Placement)},
		"/api/groups":    {workers: pages, serve: asJSON(c, c.Groups)},
		"/api/group":     {workers: pages, serve: asJSON(c, c.Group)},
		"/api/pipelines": {workers: pages, serve: asJSON(c, c.Pipelines)},
		"/api/records":   {workers: records, serve: asJSON(c, c.Records), check: readsTopic},
	}
	for path, file := range console.Files() {
		table[path] = route{serve: func(w http.ResponseWriter, _ *http.Request) error {
			w.Header().Set("Content-Type", file.ContentType)
			_, err := w.Write(file.Body)
			return err
		}}
	}
	return table
}

func readsTopic(request *access.Request, r *http.Request) error {
	return request.Check(access.Read, access.Topic(r.URL.Query().Get("topic")))
}

func asJSON[T any](c *console.Console, answer func(context.Context, console.Request) (*T, error)) serveFunc {
	return func(w http.ResponseWriter, r *http.Request) error {
		request, err := c.NewRequest(access.RequestOf(r.Context()).Caller, r.URL.Query())
		if err != nil {
			return err
		}
		value, err := answer(r.Context(), request)
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(value)
	}
}

func probe(check func() error) serveFunc {
	return func(w http.ResponseWriter, _ *http.Request) error {
		if err := check(); err != nil {
			return refusal{http.StatusServiceUnavailable, "not ready: " + err.Error()}
		}
		w.Header().Set("Content-Type", plainText)
		fmt.Fprintln(w, "ok")
		return nil
	}
}
