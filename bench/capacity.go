package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

const (
	// The sizes that the targets are for. A figure's name has its size, so a run of another is not judged.
	targetPartitions = 10_000
	targetTopics     = 5000

	// capacityLimit bounds each of the two workloads.
	capacityLimit = 5 * time.Minute
	// topicWindow is how many creations make a median.
	topicWindow = 100
	firstTopics = "ms to create a topic, p50 of the first"
)

func ofPartitions(figure string, partitions int) string {
	return fmt.Sprintf("%s, %d partitions", figure, partitions)
}

func lastTopics(topics int) string {
	return fmt.Sprintf("ms to create a topic, p50 of the last of %d", topics)
}

// measurePartitions creates the partitions and writes to each. It lets the brokers rest for
// duration, and measures them for as long again. Then it kills the one that leads the most.
func measurePartitions(ctx context.Context, duration time.Duration, o options) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*duration+capacityLimit)
	defer cancel()
	add := func(measured ...figure) {
		for _, f := range measured {
			figures = append(figures, figure{ofPartitions(f.name, o.partitions), f.value})
		}
	}
	err = withCrowd(ctx, o, o.partitions, cluster.Config{NoProxies: true}, func(c crowd) error {
		created, err := c.create(ctx)
		if err != nil {
			return err
		}
		add(created)
		began := time.Now()
		if err := c.writeToAll(ctx); err != nil {
			return err
		}
		add(figure{writeAllTime + "the first time", millisSince(began)})
		if err := sleep(ctx, duration); err != nil {
			return err
		}
		idle, err := c.idle(ctx, duration)
		if err != nil {
			return err
		}
		add(idle...)
		victim, err := c.busiestLeader(ctx)
		if err != nil {
			return err
		}
		began = time.Now()
		c.Kill(victim)
		if err := c.writeToAll(ctx); err != nil {
			return fmt.Errorf("after SIGKILL: %w", err)
		}
		add(figure{writeAllTime + "SIGKILL", millisSince(began)})
		return nil
	})
	return figures, err
}

func (c crowd) busiestLeader(ctx context.Context) (int, error) {
	topics, err := c.client.ListTopics(ctx)
	if err != nil {
		return 0, err
	}
	led := make(map[int]int)
	for _, p := range topics[0].Partitions {
		led[int(p.Leader)]++
	}
	return slices.MaxFunc(c.IDs(), func(a, b int) int { return led[a] - led[b] }), nil
}

// measureTopics creates topics of one partition, one after another.
func measureTopics(ctx context.Context, _ time.Duration, o options) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, capacityLimit)
	defer cancel()
	var millis []float64
	err = onNewCluster(ctx, system{start: startMillpond}, o, func(bed *testbed) error {
		bed.profiler.name = millpond + ".topics"
		_, err := bed.meter("create", func() error {
			for n := range o.topics {
				began := time.Now()
				if err := bed.createTopic(ctx, topic{name: fmt.Sprint("topic-", n), partitions: 1}); err != nil {
					return fmt.Errorf("create topic %d of %d: %w", n+1, o.topics, err)
				}
				millis = append(millis, millisSince(began))
			}
			return nil
		})
		return err
	})
	if window := min(topicWindow, len(millis)/2); window > 0 {
		figures = []figure{{lastTopics(len(millis)), median(millis[len(millis)-window:])}, {firstTopics, median(millis[:window])}}
	}
	return figures, err
}
