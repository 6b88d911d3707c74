package kafka

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// assignmentsOf returns the replicas that a request chooses for a new topic, by partition.
func assignmentsOf(t kmsg.CreateTopicsRequestTopic) ([]*api.ReplicaAssignment, error) {
	if len(t.ReplicaAssignment) == 0 {
		return nil, nil
	}
	if t.NumPartitions != brokerDefault || t.ReplicationFactor != brokerDefault {
		return nil, refuse(kerr.InvalidRequest, "with an assignment of replicas, the number of partitions and the replication factor must be -1")
	}
	assignments := make([]*api.ReplicaAssignment, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(assignments) || assignments[a.Partition] != nil {
			return nil, refuse(kerr.InvalidReplicaAssignment, "the assignment must name each of the partitions 0 to %d once, and has %d out of place", len(assignments)-1, a.Partition)
		}
		assignments[a.Partition] = &api.ReplicaAssignment{Replicas: a.Replicas}
	}
	return assignments, nil
}

// shapeError gives Kafka's code to a refusal of a topic's partitions. Its name has been checked, and everything else has a code of its own.
func shapeError(err error, assignments []*api.ReplicaAssignment) error {
	if len(assignments) > 0 {
		return recode(err, kerr.InvalidReplicaAssignment, errcode.Invalid, errcode.InvalidReplication)
	}
	return recode(err, kerr.InvalidPartitions, errcode.Invalid)
}

// withLeaving returns a partition's replicas as Kafka lists them during a move: the target, and then those that it loses.
func withLeaving(p interface {
	GetReplicas() []int32
	GetLeaving() []int32
},
) []int32 {
	return slices.Concat(p.GetReplicas(), p.GetLeaving())
}

func alterReassignments(ctx context.Context, c *call, request *kmsg.AlterPartitionAssignmentsRequest, response *kmsg.AlterPartitionAssignmentsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	response.AllowReplicationFactorChange = request.AllowReplicationFactorChange
	reassign := &api.ReassignPartitionsRequest{KeepReplicationFactor: !request.AllowReplicationFactorChange}
	for _, t := range request.Topics {
		for _, p := range t.Partitions {
			reassign.Reassignments = append(reassign.Reassignments, &api.Reassignment{Topic: t.Topic, Partition: p.Partition, Replicas: p.Replicas, Cancel: p.Replicas == nil})
		}
	}
	var reassigned *api.ReassignPartitionsResponse
	err := c.checkCluster(access.Alter)
	if err == nil {
		reassigned, err = c.service.Moves.ReassignPartitions(ctx, reassign)
	}
	response.ErrorCode, response.ErrorMessage = c.adminError(err)
	results := reassigned.GetResults()
	for _, t := range request.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			answer := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition, ErrorCode: response.ErrorCode}
			if err == nil {
				refusal := reassignmentError(results[0], p.Replicas == nil)
				answer.ErrorCode, answer.ErrorMessage, results = errorCode(refusal), errorMessage(refusal), results[1:]
			}
			topic.Partitions = append(topic.Partitions, answer)
		}
		response.Topics = append(response.Topics, topic)
	}
}

func reassignmentError(result *api.ReassignmentResult, cancel bool) error {
	if result.GetError() == nil && cancel && slices.Equal(result.GetBefore(), result.GetAfter()) {
		return refuse(kerr.NoReassignmentInProgress, "the partition is not on its way to other brokers")
	}
	return recode(errcode.FromProto(result.GetError()), kerr.InvalidReplicaAssignment, errcode.Invalid)
}

// listReassignments lists every move that copies or deletes a replica, whoever began it.
func listReassignments(ctx context.Context, c *call, request *kmsg.ListPartitionReassignmentsRequest, response *kmsg.ListPartitionReassignmentsResponse) {
	var view *metadata.View
	err := c.checkCluster(access.Describe)
	if err == nil {
		view, err = c.service.Metadata.Sync(ctx)
	}
	response.ErrorCode, response.ErrorMessage = c.adminError(err)
	if err != nil {
		return
	}
	asked := newSelection(request.Topics, func(t kmsg.ListPartitionReassignmentsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
	for _, topic := range view.Moving() {
		if view.Topic(topic.GetName()) != topic {
			continue // the coordinators, or a topic that is being restored
		}
		listed := kmsg.ListPartitionReassignmentsResponseTopic{Topic: topic.GetName()}
		for i, placement := range topic.GetPartitions() {
			if answer, copies := reassignmentOf(int32(i), placement); copies && asked.has(topic.GetName(), int32(i)) {
				listed.Partitions = append(listed.Partitions, answer)
			}
		}
		if len(listed.Partitions) > 0 {
			response.Topics = append(response.Topics, listed)
		}
	}
	slices.SortFunc(response.Topics, func(a, b kmsg.ListPartitionReassignmentsResponseTopic) int { return cmp.Compare(a.Topic, b.Topic) })
}

// reassignmentOf reports false for a partition that stays on its brokers. To Kafka, a new order of them takes no time.
func reassignmentOf(partition int32, placement *statepb.Placement) (kmsg.ListPartitionReassignmentsResponseTopicPartition, bool) {
	adding, removing := metadata.Adding(placement), placement.GetLeaving()
	if len(adding)+len(removing) == 0 {
		return kmsg.ListPartitionReassignmentsResponseTopicPartition{}, false
	}
	return kmsg.ListPartitionReassignmentsResponseTopicPartition{Partition: partition, Replicas: withLeaving(placement), AddingReplicas: adding, RemovingReplicas: removing}, true
}

// selection is the partitions that a request names. A nil one, for a null list, has them all.
type selection map[metadata.TopicPartition]bool

func newSelection[Topic any](topics []Topic, partitionsOf func(Topic) (name string, partitions []int32)) selection {
	if topics == nil {
		return nil
	}
	s := selection{}
	for _, t := range topics {
		name, partitions := partitionsOf(t)
		for _, partition := range partitions {
			s[metadata.TopicPartition{Topic: name, Partition: partition}] = true
		}
	}
	return s
}

func (s selection) has(topic string, partition int32) bool {
	return s == nil || s[metadata.TopicPartition{Topic: topic, Partition: partition}]
}

// unregisterBroker decommissions a broker that has gone. Kafka would leave its partitions a replica short, which a Raft group cannot afford.
func unregisterBroker(ctx context.Context, c *call, request *kmsg.UnregisterBrokerRequest, response *kmsg.UnregisterBrokerResponse) {
	err := c.checkCluster(access.Alter)
	if err == nil {
		if b := c.service.Metadata.View().Broker(request.BrokerID); b != nil && c.service.Metadata.Host.Alive(metadata.Member(b)) {
			err = refuse(kerr.InvalidRequest, "broker %d is running: stop it first, or remove it with 'client cluster decommission'", request.BrokerID)
		} else {
			_, err = c.service.Moves.DecommissionBroker(ctx, &api.DecommissionBrokerRequest{Id: request.BrokerID})
		}
	}
	response.ErrorCode, response.ErrorMessage = c.adminError(recode(err, kerr.BrokerIDNotRegistered, errcode.UnknownBroker))
}
