package faults

import (
	"context"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// reassignRounds is how often the operator changes its mind, whether or not the moves have finished.
const reassignRounds = 4

// reassign sends partitions to brokers of its choice, cancels some of the moves, and elects the leaders that it chose.
// Any of that may be refused. No partition gets fewer than three replicas, since another lane may take a copy away.
func (t *turn) reassign() error {
	if err := t.joinSpares(); err != nil {
		return err
	}
	var topics []*api.Topic
	err := t.ask("the topics' partitions", func(ctx context.Context, broker api.BrokerServiceClient) error {
		metadata, err := broker.Metadata(ctx, &api.MetadataRequest{Topics: t.topics})
		topics = metadata.GetTopics()
		return err
	})
	if err != nil {
		return err
	}
	for range reassignRounds {
		request := new(api.ReassignPartitionsRequest)
		for _, topic := range topics {
			for _, p := range topic.GetPartitions() {
				request.Reassignments = append(request.Reassignments, t.reassignment(topic.GetName(), p.GetPartition()))
			}
		}
		err := t.ask("a reassignment", func(ctx context.Context, broker api.BrokerServiceClient) error {
			_, err := broker.ReassignPartitions(ctx, request)
			if err == nil {
				_, _ = broker.ElectLeaders(ctx, &api.ElectLeadersRequest{All: true}) // The leaders get there by themselves too.
			}
			return err
		})
		if err != nil {
			return err
		}
		t.linger()
	}
	return t.restoreReplicas()
}

func (t *turn) reassignment(topic string, partition int32) *api.Reassignment {
	r := &api.Reassignment{Topic: topic, Partition: partition}
	// After a shrink, a cancellation could lead back to two replicas.
	if r.Cancel = t.random.IntN(4) == 0 && !t.plans(Shrink); r.GetCancel() {
		return r
	}
	ids := t.IDs()
	for _, i := range t.random.Perm(len(ids))[:3+t.random.IntN(2)] {
		r.Replicas = append(r.Replicas, int32(ids[i]))
	}
	return r
}
