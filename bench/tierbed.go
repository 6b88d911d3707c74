//go:build !release

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/tier"
	"github.com/millpond-log/millpond/internal/testkit/seaweed"
	"github.com/millpond-log/millpond/test/cluster"
)

const tierPrefix = "tiers"

// A tierbed is Millpond with SeaweedFS for its object store. Its own driver is the Go client.
type tierbed struct {
	*testbed
	// byKafka is the same brokers, driven by Kafka's client.
	byKafka *testbed
	client  *client.Client
	server  *seaweed.Server
	relay   *seaweed.Relay
	// storeURL is what a broker is given when it next starts. At first it leaves the relay out.
	storeURL string
}

// onTierbed starts SeaweedFS and the brokers for the time of one call.
func onTierbed(ctx context.Context, o options, workload string, use func(*tierbed) error) (err error) {
	for _, pair := range seaweed.Env() { // For the brokers, and for this process.
		name, value, _ := strings.Cut(pair, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	b := new(tierbed)
	if b.server, err = seaweed.Run(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.server.Close()) }()
	if b.relay, err = b.server.Relay(); err != nil {
		return err
	}
	defer b.relay.Close()
	b.storeURL = b.server.URL(tierPrefix)
	start := func(ctx context.Context, o options) (*testbed, error) {
		return startBrokers(ctx, o, cluster.Config{NoProxies: true, Kafka: true, Prepare: func(_ int, cmd *exec.Cmd) {
			cmd.Args = append(cmd.Args, "--object-store", b.storeURL)
		}})
	}
	return onNewCluster(ctx, system{start: start}, o, func(bed *testbed) error {
		bed.profiler.name = millpond + "." + workload
		native := bed.driver.(listenerDriver).native
		b.byKafka, b.testbed, b.client = bed, new(*bed), native.client
		b.driver = native
		return use(b)
	})
}

func (b *tierbed) restart(ctx context.Context) error {
	if err := b.brokers.Restart(ctx, b.brokers.IDs()...); err != nil {
		return err
	}
	return b.brokers.WaitHealthy(ctx)
}

// newTieredStream takes the topic's other settings.
func (b *tierbed) newTieredStream(ctx context.Context, config map[string]string) (*stream, error) {
	s, err := b.newStream(ctx, usualPartitions, usualRecordBytes, forThroughput)
	if err != nil {
		return nil, err
	}
	config["remote.storage.enable"] = "true"
	if _, err := b.client.AlterTopic(ctx, client.TopicChange{Name: s.name, Config: config}); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// awaitEach waits until every partition is as wanted.
func (b *tierbed) awaitEach(ctx context.Context, t topic, what string, wanted func(client.PartitionOffsets) bool) error {
	return await(ctx, what, func() error {
		partitions, err := b.client.ListOffsets(ctx, client.OffsetQuery{Topic: t.name, Sizes: true})
		for _, p := range partitions {
			if !p.Size.Known || !wanted(p) {
				return fmt.Errorf("partition %d has %+v", p.Partition, p.Size)
			}
		}
		return err
	})
}

// awaitUploads waits until no partition has enough left for an object.
func (b *tierbed) awaitUploads(ctx context.Context, t topic) error {
	return b.awaitEach(ctx, t, "the uploads", func(p client.PartitionOffsets) bool {
		return p.Size.TotalBytes-p.Size.RemoteBytes < tier.ObjectBytes
	})
}
