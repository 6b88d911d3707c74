// Package console is the read-only web console: its files, and the JSON that they draw.
// It checks no access to the cluster or to records: the routes in httpapi do.
package console

import (
	"context"
	"embed"
	"net/url"
	"path"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/partition/served"
)

// Services is the parts of a broker that the console asks.
type Services struct {
	Metadata *cluster.Metadata
	Status   *cluster.Status
	Reads    *served.Reads
	Lag      *coordinator.Lag
}

// Request is a question from a caller who has passed CheckWatch, and so may see every topic and group.
type Request struct {
	Caller  *access.Caller
	Query   url.Values
	service *Services
}

// Console samples the whole cluster while someone is looking. All viewers share the samples.
type Console struct {
	service func() (*Services, error)

	traffic   *sampler[traffic]
	groups    *sampler[groupSamples]
	pipelines *sampler[pipelineSamples]
}

// New takes a function that returns the node's service, or why there is none yet.
func New(s func() (*Services, error)) *Console {
	return &Console{s, newSampler(sampleTraffic), newSampler(sampleGroups), newSampler(samplePipelines)}
}

// NewRequest fails until the node is in a cluster.
func (c *Console) NewRequest(caller *access.Caller, query url.Values) (Request, error) {
	s, err := c.service()
	return Request{caller, query, s}, err
}

// Run takes the samples, and returns when ctx ends.
func (c *Console) Run(ctx context.Context) {
	// Apart, so that a missing coordinator leaves no gap in the topics' plots.
	var tasks sync.WaitGroup
	tasks.Go(func() { c.traffic.run(ctx, c.service) })
	tasks.Go(func() { c.groups.run(ctx, c.service) })
	tasks.Go(func() { c.pipelines.run(ctx, c.service) })
	tasks.Wait()
}

//go:embed web
var web embed.FS

// File is a part of the console's page.
type File struct {
	ContentType string
	Body        []byte
}

// contentTypes does not depend on the machine, as package mime does.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Files returns the files by the paths that they are served at.
func Files() map[string]File {
	files := map[string]File{}
	entries, _ := web.ReadDir("web") // What is embedded cannot fail to be read.
	for _, entry := range entries {
		body, _ := web.ReadFile("web/" + entry.Name())
		at := "/console/" + entry.Name()
		if entry.Name() == "index.html" {
			at = "/"
		}
		files[at] = File{contentTypes[path.Ext(entry.Name())], body}
	}
	return files
}
