package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	millpondv1 "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

// A testbed is three broker processes that serve one run.
type testbed struct {
	*cluster.Cluster
	brokers []*exec.Cmd
}

// onNewCluster calls measure once the topics are made and every replica is ready.
func onNewCluster(ctx context.Context, duration time.Duration, partitions int32, topics []string,
	measure func(context.Context, testbed) ([]figure, error),
) (_ []figure, err error) {
	if _, err := cluster.Build("./cmd/broker"); err != nil { // Before the clock below starts.
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*duration+2*time.Minute)
	defer cancel()
	var c testbed
	c.Cluster, err = cluster.Start(ctx, cluster.Config{
		Brokers:   replicas,
		NoProxies: true,
		Prepare:   func(_ int, cmd *exec.Cmd) { c.brokers = append(c.brokers, cmd) },
	})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			fmt.Fprint(os.Stderr, c.LogTails())
		}
		err = errors.Join(err, c.Close())
	}()

	for _, name := range topics {
		create := &millpondv1.CreateTopicRequest{Name: name, Partitions: partitions, ReplicationFactor: replicas}
		if _, err := c.API(1).CreateTopic(ctx, create); err != nil {
			return nil, err
		}
	}
	if err := c.WaitHealthy(ctx); err != nil {
		return nil, err
	}
	return measure(ctx, c)
}
