package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/client"
)

const (
	rebalancePartitions = 12
	// trickleInterval is how often each partition gets a record, and so about the error of the measurement.
	trickleInterval = 10 * time.Millisecond

	joinTime  = "ms for a join to settle"
	leaveTime = "ms for a leave to settle"
)

// A groupRun is a group whose members come and go while records flow.
type groupRun struct {
	brokers []string
	topic   string // Also the name of the group.
	fail    context.CancelCauseFunc
	members []*member
	// lastReader is the member that last handled a record of each partition.
	lastReader [rebalancePartitions]atomic.Pointer[member]
}

type member struct {
	client *client.Client
	group  *client.Group
	stop   func()
}

func measureRebalance(ctx context.Context, bed *testbed, duration time.Duration) ([]figure, error) {
	t, err := bed.newTopic(ctx, rebalancePartitions, usualRecordBytes)
	if err != nil {
		return nil, err
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	stopTrickle := inBackground(ctx, func(ctx context.Context) { fail(trickle(ctx, bed.brokers.Addrs(), t.name)) })
	defer stopTrickle()

	r := &groupRun{brokers: bed.brokers.Addrs(), topic: t.name, fail: fail}
	defer func() {
		for len(r.members) > 0 {
			_ = r.leave(ctx) // The topic is about to go.
		}
	}()
	return r.measure(ctx, duration)
}

func (r *groupRun) measure(ctx context.Context, duration time.Duration) ([]figure, error) {
	for range 2 {
		if _, err := r.settle(ctx, r.join); err != nil {
			return nil, err
		}
	}
	var joins, leaves []float64
	for began := time.Now(); len(joins) == 0 || time.Since(began) < duration; {
		join, err := r.settle(ctx, r.join)
		if err != nil {
			return nil, err
		}
		leave, err := r.settle(ctx, r.leave)
		if err != nil {
			return nil, err
		}
		joins, leaves = append(joins, join), append(leaves, leave)
	}
	return []figure{
		{joinTime, median(joins)}, {"ms for the slowest join", slices.Max(joins)},
		{leaveTime, median(leaves)}, {"ms for the slowest leave", slices.Max(leaves)},
	}, nil
}

// settle returns the milliseconds from the start of a change until the shares are
// even and every partition's owner has handled a record of it.
func (r *groupRun) settle(ctx context.Context, change func(context.Context) error) (float64, error) {
	began := time.Now()
	if err := change(ctx); err != nil {
		return 0, err
	}
	for !r.settled() {
		if sleep(ctx, time.Millisecond) != nil {
			return 0, fmt.Errorf("a group of %d did not settle: %w", len(r.members), context.Cause(ctx))
		}
	}
	return millisSince(began), nil
}

func (r *groupRun) settled() bool {
	for _, m := range r.members {
		owned := m.group.Assignment()
		waiting := slices.ContainsFunc(owned, func(p client.TopicPartition) bool { return r.lastReader[p.Partition].Load() != m })
		if waiting || len(owned) != rebalancePartitions/len(r.members) {
			return false
		}
	}
	return true
}

// join adds a member with connections of its own, as a new process would have.
func (r *groupRun) join(ctx context.Context) (err error) {
	m := new(member)
	if m.client, err = client.New(client.Config{Brokers: r.brokers}); err != nil {
		return err
	}
	if m.group, err = m.client.JoinGroup(ctx, client.GroupConfig{Group: r.topic, Topics: []string{r.topic}}); err != nil {
		_ = m.client.Close() // It has done nothing.
		return err
	}
	m.stop = inBackground(ctx, func(ctx context.Context) {
		err := m.group.Run(ctx, func(_ context.Context, batch client.Batch) error {
			r.lastReader[batch.Partition].Store(m)
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			r.fail(err)
		}
	})
	r.members = append(r.members, m)
	return nil
}

// leave stops the oldest member cleanly.
func (r *groupRun) leave(ctx context.Context) error {
	m := r.members[0]
	r.members = r.members[1:]
	defer m.client.Close()
	m.stop()
	return m.group.Close(ctx)
}

// trickle keeps records coming to every partition, until it fails or ctx ends.
func trickle(ctx context.Context, brokers []string, topic string) error {
	c, err := client.New(client.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	defer c.Close()
	p, err := c.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition, StopOnFailure: true})
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	for tick := time.Tick(trickleInterval); ctx.Err() == nil; <-tick {
		for partition := range int32(rebalancePartitions) {
			if _, err := p.Enqueue(ctx, client.Record{Topic: topic, Partition: partition, Value: []byte("tick")}); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}
