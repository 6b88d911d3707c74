package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/grpc/status"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// ask repeats an operator's request, to one broker after another, until one accepts it.
func (t *turn) ask(what string, request func(context.Context, api.BrokerServiceClient) error) error {
	return t.retry(what, func(ctx context.Context) error {
		running := t.Running()
		if len(running) == 0 {
			return errors.New("no broker is running")
		}
		return request(ctx, t.API(pick(t.random, running)))
	})
}

// joinSpares lets other lanes harm the newcomers as soon as they listen.
func (t *turn) joinSpares() error {
	for id := t.schedule.Brokers + 1; id < len(t.busy); id++ {
		t.victims = append(t.victims, id)
		t.busy[id].Lock()
		err := t.Restart(t.ctx, id)
		t.busy[id].Unlock()
		if err != nil {
			return err
		}
	}
	return t.awaitBrokers("the spares to join", func(ids []int) bool { return len(ids) == len(t.busy)-1 })
}

func (t *turn) awaitBrokers(what string, want func(ids []int) bool) error {
	return t.ask(what, func(ctx context.Context, broker api.BrokerServiceClient) error {
		report, err := broker.ClusterStatus(ctx, &api.ClusterStatusRequest{})
		var ids []int
		for _, b := range report.GetBrokers() {
			ids = append(ids, int(b.GetId()))
		}
		if err == nil && !want(ids) {
			err = fmt.Errorf("the brokers are %v: %q", ids, report.GetProblems())
		}
		return err
	})
}

func (t *turn) setReplicas(count int32) error {
	for _, topic := range t.topics {
		err := t.ask(fmt.Sprintf("%d replicas of %q", count, topic), func(ctx context.Context, broker api.BrokerServiceClient) error {
			_, err := broker.AlterTopic(ctx, &api.AlterTopicRequest{Name: topic, ReplicationFactor: count})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// restoreReplicas returns once every topic has three replicas. An earlier request
// that timed out can still take effect, so it asks again until the cluster is at rest with three.
func (t *turn) restoreReplicas() error {
	for settled := false; !settled; {
		if err := errors.Join(t.setReplicas(3), t.awaitHealth()); err != nil {
			return err
		}
		err := t.ask("the topics' replicas", func(ctx context.Context, broker api.BrokerServiceClient) error {
			metadata, err := broker.Metadata(ctx, &api.MetadataRequest{Topics: t.topics})
			settled = !slices.ContainsFunc(metadata.GetTopics(), func(topic *api.Topic) bool {
				return slices.ContainsFunc(topic.GetPartitions(), func(p *api.Partition) bool { return len(p.GetReplicas()) != 3 })
			})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// resize changes the number of replicas, and changes it back whether or not the moves have finished.
func (t *turn) resize(count int32) error {
	if err := t.setReplicas(count); err != nil {
		return err
	}
	t.linger()
	return t.restoreReplicas()
}

func (t *turn) shrink() error {
	t.victims = t.IDs()
	return t.resize(2)
}

func (t *turn) widen() error {
	if err := t.joinSpares(); err != nil {
		return err
	}
	return t.resize(4)
}

func (t *turn) grow() error {
	if err := t.joinSpares(); err != nil {
		return err
	}
	return t.restoreReplicas()
}

func (t *turn) rebalance() error {
	if err := t.joinSpares(); err != nil {
		return err
	}
	return t.ask("a rebalance", func(ctx context.Context, broker api.BrokerServiceClient) error {
		_, err := broker.Rebalance(ctx, &api.RebalanceRequest{})
		return err
	})
}

func (t *turn) replaceLive() error { return t.replace(false) }
func (t *turn) replaceDead() error { return t.replace(true) }

// replace adds a broker and decommissions a founder.
func (t *turn) replace(dead bool) error {
	if err := t.joinSpares(); err != nil {
		return err
	}
	id := t.victim(t.victims...)
	t.busy[id].Lock()
	t.Forget(id)
	if dead {
		t.Kill(id)
	}
	t.busy[id].Unlock()
	// It asks until the broker is gone: only a request that finds the broker down gives it up for dead.
	err := t.ask("a decommission", func(ctx context.Context, broker api.BrokerServiceClient) error {
		_, err := broker.DecommissionBroker(ctx, &api.DecommissionBrokerRequest{Id: int32(id)})
		for _, detail := range status.Convert(err).Details() {
			if e, ok := detail.(*api.Error); ok && e.GetCode() == api.ErrorCode_ERROR_CODE_UNKNOWN_BROKER {
				return nil
			}
		}
		return cmp.Or(err, errors.New("it is under way"))
	})
	if err == nil {
		err = t.awaitBrokers("a decommission to end", func(ids []int) bool { return !slices.Contains(ids, id) && len(ids) == len(t.IDs()) })
	}
	if err != nil {
		return err
	}
	t.Kill(id)
	return t.awaitHealth()
}
