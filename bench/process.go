package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
)

const (
	backlogTopic       = "backlog"
	processRecordBytes = 1024
)

// A guarantee is measured by a consume-transform-produce loop, written as a user of Group.Run would.
type guarantee client.Guarantee

const (
	atMostOnce  = guarantee(client.AtMostOnce)
	atLeastOnce = guarantee(client.AtLeastOnce)
	exactlyOnce = guarantee(client.ExactlyOnce)
)

// measure writes a backlog for the duration, and then times one member through all of it.
func (g guarantee) measure(ctx context.Context, duration time.Duration) ([]figure, error) {
	return onNewCluster(ctx, duration, 6, []string{backlogTopic, topic}, func(ctx context.Context, bed testbed) ([]figure, error) {
		c, err := client.New(client.Config{Brokers: bed.Addrs()})
		if err != nil {
			return nil, err
		}
		defer c.Close()
		backlog, err := writeBacklog(ctx, c, duration)
		if err != nil {
			return nil, err
		}
		member, err := c.JoinGroup(ctx, client.GroupConfig{
			Group: "bench", Topics: []string{backlogTopic}, Guarantee: client.Guarantee(g), StopAtEnd: true,
		})
		if err != nil {
			return nil, err
		}
		began := time.Now()
		processed, err := g.process(ctx, c, member)
		seconds := time.Since(began).Seconds()
		if err := errors.Join(err, member.Close(ctx)); err != nil {
			return nil, err
		}
		stored, err := countOffsets(ctx, bed.Cluster) // Markers take offsets too.
		if err == nil && (processed != backlog || stored < backlog) {
			err = fmt.Errorf("of %d records, %d were processed, into %d offsets", backlog, processed, stored)
		}
		rate := float64(backlog) / seconds
		return []figure{{recordRate, rate}, {throughput, rate * processRecordBytes / 1e6}}, err
	})
}

func writeBacklog(ctx context.Context, c *client.Client, duration time.Duration) (records int64, err error) {
	p, err := c.NewProducer(client.ProducerConfig{})
	if err != nil {
		return 0, err
	}
	value := make([]byte, processRecordBytes)
	rand.Read(value)
	for began := time.Now(); err == nil && time.Since(began) < duration; records++ {
		_, err = p.Enqueue(ctx, client.Record{Topic: backlogTopic, Value: value})
	}
	return records, cmp.Or(err, p.Close(ctx))
}

// process returns once all its output is acknowledged.
func (g guarantee) process(ctx context.Context, c *client.Client, member *client.Group) (records int64, err error) {
	p, err := c.NewProducer(client.ProducerConfig{Guarantee: client.Guarantee(g)})
	if err != nil {
		return 0, err
	}
	err = member.Run(ctx, func(ctx context.Context, batch client.Batch) error {
		enqueue := p.Enqueue
		if g == exactlyOnce {
			enqueue = batch.Txn().Enqueue
		}
		for _, r := range batch.Records {
			// The least of transforms, so that the guarantee is what is measured.
			if _, err := enqueue(ctx, client.Record{Topic: topic, Value: r.Value, EventTime: r.EventTime}); err != nil {
				return err
			}
		}
		records += int64(len(batch.Records))
		if g == atLeastOnce {
			return p.Flush(ctx) // Returning lets the batch be committed, so its output must be safe.
		}
		return nil
	})
	return records, cmp.Or(err, p.Close(ctx))
}
