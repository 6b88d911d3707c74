package metadata

import (
	"cmp"
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The leader decides where replicas go, and the entry carries the result. Were each replica to decide
// as it applied the entry, two versions that broke one tie differently would diverge without a sign.

// ErrStalePlan refuses a command that was planned on another view. Plan it again.
var ErrStalePlan = errcode.New(errcode.Unavailable, "the metadata changed while the replicas were being placed")

// demand is a topic that must end with so many replicas in each partition.
type demand struct {
	topic *statepb.Topic
	// counts has a number for each partition.
	counts []int
	// down are the brokers to do without, if the others suffice.
	down []int32
}

// demand asks for the same number of replicas in every partition.
func (e *edit) demand(topic *statepb.Topic, replicas int, down []int32) {
	e.demandEach(topic, down, func(*statepb.Placement) int { return replicas })
}

// demandAsIs lets each partition keep its number of replicas. One that has none yet gets as many as the first.
func (e *edit) demandAsIs(topic *statepb.Topic, down []int32) {
	e.demandEach(topic, down, func(p *statepb.Placement) int { return cmp.Or(len(p.GetReplicas()), replicationFactor(topic)) })
}

func (e *edit) demandEach(topic *statepb.Topic, down []int32, count func(*statepb.Placement) int) {
	counts := make([]int, len(topic.GetPartitions()))
	for i, partition := range topic.GetPartitions() {
		counts[i] = count(partition)
	}
	e.demands = append(e.demands, demand{topic, counts, down})
}

// A placer meets an edit's demands, by calls of setReplicas.
type placer func(*edit, *statepb.MetadataCommand)

// Plan returns the plan for a command that has none, and is to follow this view. It names a
// partition at most once, so the cluster's limit on partitions keeps it under 10 MB.
func (v *View) Plan(command *statepb.MetadataCommand) *statepb.PlacementPlan {
	return v.plan(command, placeLevel1)
}

func (v *View) plan(command *statepb.MetadataCommand, place placer) *statepb.PlacementPlan {
	plan := &statepb.PlacementPlan{MetadataIndex: v.Index()}
	after, err := v.with(command, v.Index()+1, place)
	if err != nil {
		return plan // the refusal is left to the log, since a deposed leader's view may be out of date
	}
	for _, topic := range append(oldestFirst(after.topicsSince(v)), after.Coordinators()) {
		var changed []*statepb.PlannedPartition
		for i, partition := range topic.GetPartitions() {
			if partition.GetEpoch() == after.Index() {
				changed = append(changed, &statepb.PlannedPartition{Partition: int32(i), Replicas: partition.GetReplicas()})
			}
		}
		if changed != nil {
			plan.Topics = append(plan.Topics, &statepb.PlannedTopic{TopicId: topic.GetId(), Partitions: changed})
		}
	}
	return plan
}

// adopt stores a plan if it meets the demands. How even it is, is the leader's affair.
func (e *edit) adopt(plan *statepb.PlacementPlan) error {
	demanded := map[string]*statepb.Topic{}
	for _, d := range e.demands {
		demanded[d.topic.GetId()] = d.topic
	}
	for _, topic := range plan.GetTopics() {
		partitions := demanded[topic.GetTopicId()].GetPartitions()
		for _, planned := range topic.GetPartitions() {
			i := int(planned.GetPartition())
			if i < 0 || i >= len(partitions) {
				return errcode.New(errcode.Invalid, "the plan places partition %d of topic %s, which the command does not", i, topic.GetTopicId())
			}
			e.setReplicas(partitions[i], planned.GetReplicas())
		}
	}
	for _, d := range e.demands {
		for i, partition := range d.topic.GetPartitions() {
			if replicas := partition.GetReplicas(); len(replicas) != d.counts[i] || !e.canHost(replicas) {
				return errcode.New(errcode.Invalid, "the plan leaves partition %d of topic %s on brokers %v", i, d.topic.GetId(), replicas)
			}
		}
	}
	return nil
}

// canHost reports whether brokers are distinct, registered and not draining.
func (e *edit) canHost(ids []int32) bool {
	for i, id := range ids {
		if findBroker(e.Brokers, id) == nil || slices.Contains(e.Draining, id) || slices.Contains(ids[:i], id) {
			return false
		}
	}
	return true
}

// setReplicas founds a new partition's Raft group, or starts to move an old one's.
func (e *edit) setReplicas(partition *statepb.Placement, replicas []int32) {
	switch {
	case slices.Equal(replicas, partition.GetReplicas()):
		return
	case len(partition.GetReplicas()) == 0:
		for _, id := range replicas {
			partition.Founders = append(partition.Founders, &statepb.Member{Node: id, Disk: findBroker(e.Brokers, id).GetDisk()})
		}
	default:
		// The replicas that it loses keep their data until the move is finished.
		partition.Leaving = slices.DeleteFunc(slices.Concat(partition.GetLeaving(), partition.GetReplicas()),
			func(id int32) bool { return slices.Contains(replicas, id) })
		partition.Moving = true
	}
	partition.Replicas, partition.Epoch = replicas, e.Index
}

// finishMoves lets former replicas delete their data, unless the partition has been moved again since.
func (e *edit) finishMoves(moves []*statepb.FinishedMove) {
	for _, move := range moves {
		partitions := e.topic(move.GetTopicId()).GetPartitions()
		if i := int(move.GetPartition()); i >= 0 && i < len(partitions) && partitions[i].GetEpoch() == move.GetEpoch() {
			partitions[i].Leaving, partitions[i].Origin, partitions[i].Moving = nil, nil, false
		}
	}
}
