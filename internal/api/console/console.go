// Package console is the read-only web console: its files, and the JSON that they draw.
// It checks no access to the cluster or to records: the routes in httpapi do.
package console

import (
	"context"
	"net/url"
	"sync"

	"github.com/millpond-log/millpond/internal/security/access"
)

// Request is a question from a caller who has read on the cluster, and so may see every topic and group.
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
