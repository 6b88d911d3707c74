// Package probe asks a cluster's brokers how they are, whether they are processes or simulated.
package probe

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// Interval is the pause between two looks at something that is awaited.
	Interval = 20 * time.Millisecond
	// Timeout keeps one broker that does not answer from using up a whole wait.
	Timeout = 3 * time.Second
)

// A Cluster has brokers that can be asked.
type Cluster interface {
	Running() []int
	API(id int) api.BrokerServiceClient
}

// Connect returns a connection that finds a restarted broker at once. dial does any TLS.
func Connect(address string, dial func(context.Context, string) (net.Conn, error)) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+address,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(dial),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(128<<20)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: Interval, Multiplier: 1.5, MaxDelay: 5 * Interval},
			MinConnectTimeout: 10 * time.Second,
		}))
}

// Health asks each of the brokers once, and returns the first problem that one reports.
func Health(ctx context.Context, c Cluster, ids []int) error {
	for _, id := range ids {
		status, err := c.API(id).ClusterStatus(ctx, &api.ClusterStatusRequest{})
		if err != nil {
			return fmt.Errorf("broker %d: %w", id, err)
		}
		if !status.GetHealthy() {
			return fmt.Errorf("broker %d reports: %s", id, strings.Join(status.GetProblems(), "; "))
		}
	}
	return nil
}

// AllHealthy is Health for the running brokers, of which there must be one.
func AllHealthy(ctx context.Context, c Cluster) error {
	ids := c.Running()
	if len(ids) == 0 {
		return errors.New("no broker is running")
	}
	return Health(ctx, c, ids)
}

// Leader returns the running broker that leads a partition, other than those in except.
// Each broker is believed only about itself, and the latest epoch wins.
func Leader(ctx context.Context, c Cluster, topic string, partition int, except []int) (leader int, _ error) {
	var epoch uint64
	problem := errors.New("no broker claims it")
	for _, id := range c.Running() {
		if slices.Contains(except, id) {
			continue
		}
		view, err := describe(ctx, c.API(id), topic, partition)
		if err != nil {
			problem = fmt.Errorf("broker %d: %w", id, err)
		} else if int(view.GetLeader()) == id && view.GetLeaderEpoch() >= epoch {
			leader, epoch = id, view.GetLeaderEpoch()
		}
	}
	if leader == 0 {
		return 0, problem
	}
	return leader, nil
}

func describe(ctx context.Context, broker api.BrokerServiceClient, topic string, partition int) (*api.Partition, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout/3)
	defer cancel()
	metadata, err := broker.Metadata(ctx, &api.MetadataRequest{Topics: []string{topic}})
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
