package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// An administrator can choose a partition's replicas (KIP-455). The choice is stored like the planner's, and
// the move is the same as any other. Nothing marks it as chosen, because no placement changes unless someone
// asks: a rebalance, a decommission or a new replication factor. Every other command demands a topic as it is.

// CheckAssignment returns why a partition cannot have these replicas, or nil.
func (v *View) CheckAssignment(replicas []int32) error {
	if len(replicas) < 1 || len(replicas) > maxReplicas {
		return errcode.New(errcode.Invalid, "a partition has 1 to %d replicas, not %d", maxReplicas, len(replicas))
	}
	for i, id := range replicas {
		switch {
		case slices.Contains(replicas[:i], id):
			return errcode.New(errcode.Invalid, "the replicas %v name broker %d twice", replicas, id)
		case v.Broker(id) == nil:
			return errcode.New(errcode.Invalid, "the replicas %v name broker %d, which is not in the cluster", replicas, id)
		case v.Draining(id):
			return errcode.New(errcode.Invalid, "the replicas %v name broker %d, which is being decommissioned", replicas, id)
		}
	}
	return nil
}

// assign places the partitions that a command has added to the had that a topic had, if the command says where.
func (e *edit) assign(topic *statepb.Topic, had int, assignments []*statepb.Assignment, factor int) error {
	added := topic.GetPartitions()[had:]
	if len(assignments) == 0 || (len(added) == 0 && endsWith(topic, assignments)) { // the second is a retry
		return nil
	}
	if len(assignments) != len(added) {
		return errcode.New(errcode.Invalid, "the request adds %d partitions, and assigns replicas to %d", len(added), len(assignments))
	}
	for i, assignment := range assignments {
		replicas := assignment.GetReplicas()
		if err := e.before.CheckAssignment(replicas); err != nil {
			return err
		}
		if len(replicas) != factor {
			return errcode.New(errcode.Invalid, "partition %d is assigned the replicas %v, and the topic's replication factor is %d", had+i, replicas, factor)
		}
		e.setReplicas(added[i], replicas)
	}
	return nil
}

func endsWith(topic *statepb.Topic, assignments []*statepb.Assignment) bool {
	partitions := topic.GetPartitions()
	return len(assignments) < len(partitions) && slices.EqualFunc(partitions[len(partitions)-len(assignments):], assignments,
		func(p *statepb.Placement, a *statepb.Assignment) bool {
			return slices.Equal(p.GetReplicas(), a.GetReplicas())
		})
}

// Target returns the replicas that a reassignment gives a partition, or why it is refused.
// Cancelling leaves a partition as it is unless it is on its way to other brokers.
func (v *View) Target(r *statepb.ReassignedPartition) ([]int32, error) {
	topic := v.TopicByID(r.GetTopicId())
	if topic == nil || r.GetPartition() < 0 || int(r.GetPartition()) >= len(topic.GetPartitions()) {
		return nil, errcode.New(errcode.UnknownTopic, "no topic with id %.40q has a partition %d", r.GetTopicId(), r.GetPartition())
	}
	partition, target := topic.GetPartitions()[r.GetPartition()], r.GetReplicas()
	if r.GetCancel() {
		target = partition.GetReplicas()
		if changesBrokers(partition) {
			target = origin(partition)
		}
	}
	return target, v.CheckAssignment(target)
}

func (e *edit) reassign(r *statepb.Reassign) error {
	for _, reassigned := range r.GetPartitions() {
		target, err := e.before.Target(reassigned)
		if err != nil {
			return err
		}
		topic := e.topic(reassigned.GetTopicId())
		partition := topic.GetPartitions()[reassigned.GetPartition()]
		topic.MixedFactors = topic.GetMixedFactors() || len(target) != len(partition.GetReplicas())
		e.setReplicas(partition, target)
	}
	for _, topic := range e.edited() {
		e.demandAsIs(topic, nil)
	}
	return nil
}

// Adding returns the replicas that a partition's move gives it, and that it did not have before.
func Adding(partition *statepb.Placement) []int32 {
	if !partition.GetMoving() {
		return nil
	}
	had := origin(partition)
	return slices.DeleteFunc(slices.Clone(partition.GetReplicas()), func(id int32) bool { return slices.Contains(had, id) })
}

// FactorRange returns the fewest and the most replicas that any partition of a topic has.
func FactorRange(topic *statepb.Topic) (fewest, most int) {
	fewest = maxReplicas
	for _, partition := range topic.GetPartitions() {
		fewest, most = min(fewest, len(partition.GetReplicas())), max(most, len(partition.GetReplicas()))
	}
	return fewest, most
}
