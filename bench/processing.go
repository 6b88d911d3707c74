package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
)

// A processor is a consume-transform-produce loop, written as a user of Group.Run would.
type processor struct{ guarantee client.Guarantee }

// measure writes a backlog for the duration, and then times one member through all of it.
func (p processor) measure(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error) {
	backlog, err := bed.newStream(ctx, usualPartitions, usualRecordBytes, forThroughput)
	if err != nil {
		return nil, err
	}
	defer backlog.close()
	if err := backlog.flood(ctx, duration, bed.floodMegabytes); err != nil {
		return nil, err
	}
	results, err := bed.newTopic(ctx, usualPartitions, usualRecordBytes)
	if err != nil {
		return nil, err
	}
	c, err := client.New(client.Config{Brokers: bed.brokers.Addrs()})
	if err != nil {
		return nil, err
	}
	defer c.Close()
	member, err := c.JoinGroup(ctx, client.GroupConfig{
		Group: backlog.name, Topics: []string{backlog.name}, Guarantee: p.guarantee, StopAtEnd: true,
	})
	if err != nil {
		return nil, err
	}
	var processed int64
	spent, err := bed.meter("process", func() (err error) {
		processed, err = p.process(ctx, c, member, results.name)
		return err
	})
	if err := errors.Join(err, member.Close(ctx)); err != nil {
		return nil, err
	}
	stored, err := bed.count(ctx, results) // Markers take offsets too.
	if err == nil && (processed != backlog.written || stored < backlog.written) {
		err = fmt.Errorf("of %d records, %d were processed, into %d offsets", backlog.written, processed, stored)
	}
	seconds := spent.elapsed.Seconds()
	return []figure{{recordRate, float64(processed) / seconds}, {throughput, results.megabytes(processed) / seconds}}, err
}

// process returns once all its output is acknowledged.
func (p processor) process(ctx context.Context, c *client.Client, member *client.Group, topic string) (records int64, err error) {
	producer, err := c.NewProducer(client.ProducerConfig{Guarantee: p.guarantee})
	if err != nil {
		return 0, err
	}
	err = member.Run(ctx, func(ctx context.Context, batch client.Batch) error {
		enqueue := producer.Enqueue
		if p.guarantee == client.ExactlyOnce {
			enqueue = batch.Txn().Enqueue
		}
		for _, r := range batch.Records {
			// The least of transforms, so that the guarantee is what is measured.
			if _, err := enqueue(ctx, client.Record{Topic: topic, Value: r.Value, EventTime: r.EventTime}); err != nil {
				return err
			}
		}
		records += int64(len(batch.Records))
		if p.guarantee == client.AtLeastOnce {
			return producer.Flush(ctx) // Returning lets the batch be committed, so its output must be safe.
		}
		return nil
	})
	return records, cmp.Or(err, producer.Close(ctx))
}
