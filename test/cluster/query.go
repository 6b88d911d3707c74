package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	pollInterval = 20 * time.Millisecond
	// attemptTimeout keeps one broker that does not answer from using up a whole wait.
	attemptTimeout = 3 * time.Second
)

// API returns a gRPC client of one broker. Unlike the client library it does
// not retry, and it reaches the broker whatever links are cut.
func (c *Cluster) API(id int) millpondv1.BrokerServiceClient {
	return millpondv1.NewBrokerServiceClient(c.broker(id).conn)
}

// WaitHealthy waits until every running broker reports that each replica is
// caught up under a leader. That cannot happen while a broker with replicas is down.
func (c *Cluster) WaitHealthy(ctx context.Context) error {
	return c.poll(ctx, "a healthy cluster", func(ctx context.Context) error {
		ids := c.Running()
		if len(ids) == 0 {
			return errors.New("no broker is running")
		}
		return c.CheckHealth(ctx, ids...)
	})
}

// CheckHealth asks each of the brokers once, and returns the first problem that one reports.
func (c *Cluster) CheckHealth(ctx context.Context, ids ...int) error {
	for _, id := range ids {
		status, err := c.API(id).ClusterStatus(ctx, &millpondv1.ClusterStatusRequest{})
		if err != nil {
			return fmt.Errorf("broker %d: %w", id, err)
		}
		if !status.GetHealthy() {
			return fmt.Errorf("broker %d reports: %s", id, strings.Join(status.GetProblems(), "; "))
		}
	}
	return nil
}

// Leader waits until a running broker leads the partition, and returns its id.
// A leader that is cut off takes a while to notice: to wait for its successor, list it in except.
func (c *Cluster) Leader(ctx context.Context, topic string, partition int, except ...int) (int, error) {
	var leader int
	err := c.poll(ctx, fmt.Sprintf("a leader of partition %d of %q", partition, topic), func(ctx context.Context) error {
		// Each broker is believed only about itself, and the latest epoch wins.
		var epoch uint64
		problem := errors.New("no broker claims it")
		for _, id := range c.Running() {
			if slices.Contains(except, id) {
				continue
			}
			view, err := c.describe(ctx, id, topic, partition)
			if err != nil {
				problem = fmt.Errorf("broker %d: %w", id, err)
			} else if int(view.GetLeader()) == id && view.GetLeaderEpoch() >= epoch {
				leader, epoch = id, view.GetLeaderEpoch()
			}
		}
		if leader == 0 {
			return problem
		}
		return nil
	})
	return leader, err
}

func (c *Cluster) describe(ctx context.Context, id int, topic string, partition int) (*millpondv1.Partition, error) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout/3)
	defer cancel()
	metadata, err := c.API(id).Metadata(ctx, &millpondv1.MetadataRequest{Topics: []string{topic}})
	if err != nil {
		return nil, err
	}
	for _, t := range metadata.GetTopics() {
		for _, p := range t.GetPartitions() {
			if int(p.GetPartition()) == partition {
				return p, nil
			}
		}
	}
	return nil, errors.New("no such partition")
}

// poll calls attempt until it succeeds, ctx ends, or a broker has crashed and not been restarted.
func (c *Cluster) poll(ctx context.Context, what string, attempt func(context.Context) error) error {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	return testkit.Await(ctx, what, pollInterval, func() error {
		attemptCtx, cancel := context.WithTimeout(ctx, attemptTimeout)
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
