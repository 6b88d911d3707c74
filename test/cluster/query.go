package cluster

import (
	"context"
	"fmt"

	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/internal/probe"
)

// API returns a gRPC client of one broker. Unlike the client library it does
// not retry, and it reaches the broker whatever links are cut.
func (c *Cluster) API(id int) millpondv1.BrokerServiceClient {
	return millpondv1.NewBrokerServiceClient(c.broker(id).conn)
}

// WaitHealthy waits until every running broker reports that each replica is
// caught up under a leader. That cannot happen while a broker with replicas is down.
func (c *Cluster) WaitHealthy(ctx context.Context) error {
	return c.poll(ctx, "a healthy cluster", func(ctx context.Context) error { return probe.AllHealthy(ctx, c) })
}

// CheckHealth asks each of the brokers once, and returns the first problem that one reports.
func (c *Cluster) CheckHealth(ctx context.Context, ids ...int) error {
	return probe.Health(ctx, c, ids)
}

// Leader waits until a running broker leads the partition, and returns its id.
// A leader that is cut off takes a while to notice: to wait for its successor, list it in except.
func (c *Cluster) Leader(ctx context.Context, topic string, partition int, except ...int) (int, error) {
	var leader int
	err := c.poll(ctx, fmt.Sprintf("a leader of partition %d of %q", partition, topic), func(ctx context.Context) (err error) {
		leader, err = probe.Leader(ctx, c, topic, partition, except)
		return err
	})
	return leader, err
}

// poll calls attempt until it succeeds, ctx ends, or a broker has crashed and not been restarted.
func (c *Cluster) poll(ctx context.Context, what string, attempt func(context.Context) error) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	return testkit.Await(ctx, what, probe.Interval, func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, probe.Timeout)
		defer cancel()
		err := attempt(attemptCtx)
		for _, b := range c.brokers {
			if state, crashes := b.check(); state == crashed {
				giveUp(crashes[len(crashes)-1])
			}
		}
		return err
	})
}
