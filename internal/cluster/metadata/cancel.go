package metadata

import (
	"cmp"
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A cancellation is one more move, back to each partition's origin. So it is as safe as any other at every
// stage: the group changes one member at a time, and no replica is deleted until its membership has settled.
// A partition that has not swapped its voters yet only drops the newcomer, which need not be alive for that.

// Cancellations counts the commands that have cancelled a move or a decommission.
func (v *View) Cancellations() uint64 { return v.state.GetCancellations() }

// origin returns the replicas that a partition had before its move. A move that began
// below LevelCancel has no record of them, so its leaving replicas take the last places.
func origin(partition *statepb.Placement) []int32 {
	if recorded := partition.GetOrigin(); len(recorded) > 0 {
		return recorded
	}
	return slices.Concat(partition.GetLeaving(), partition.GetReplicas())[:len(partition.GetReplicas())]
}

// turnsBack reports whether a cancellation changes a partition. One that is on its way back already goes on.
func turnsBack(partition *statepb.Placement) bool {
	return partition.GetMoving() && !slices.Equal(origin(partition), partition.GetReplicas())
}

// changesBrokers reports whether a partition is on its way to other brokers than those of its origin.
func changesBrokers(partition *statepb.Placement) bool {
	return turnsBack(partition) && (len(Adding(partition)) > 0 || len(origin(partition)) != len(partition.GetReplicas()))
}

// cancelMoves ends every decommission, and demands of each topic the replication factor that it had.
// Where partitions may differ in it, only those that turn back change.
func (e *edit) cancelMoves(c *statepb.CancelMoves) error {
	cancelled := len(e.Draining) > 0
	e.Draining, e.Abandoned = nil, nil
	// The coordinators' factor follows the number of brokers, whatever they were moving towards.
	coordinators := min(e.active(), DefaultReplicas)
	for _, topic := range e.placed() {
		replicas := 0
		for _, partition := range topic.GetPartitions() {
			if turnsBack(partition) {
				replicas = max(replicas, len(origin(partition)))
			}
		}
		cancelled = cancelled || replicas > 0
		if topic.GetId() == CoordinatorsID {
			e.demand(topic, coordinators, c.GetDown())
		} else if replicas > 0 && topic.GetMixedFactors() {
			e.demandEach(topic, c.GetDown(), func(p *statepb.Placement) int {
				if turnsBack(p) {
					return len(origin(p))
				}
				return len(p.GetReplicas())
			})
		} else if replicas > 0 {
			e.demand(topic, replicas, c.GetDown())
		}
	}
	if cancelled {
		e.Cancellations++
	}
	return nil
}

// turnBack gives a topic's moving partitions their origins. If its replication
// factor was changing, those that have finished are resized to match.
func (p *planner) turnBack(topic *statepb.Topic, counts []int) {
	for _, partition := range topic.GetPartitions() {
		if turnsBack(partition) {
			back := slices.Clone(origin(partition))
			p.count(partition.GetReplicas(), -1)
			p.count(back, 1)
			p.edit.setReplicas(partition, back)
		}
	}
	p.resize(topic, counts)
}

// recordOrigins notes where the partitions that a command moves have come from.
// The origin of a cancellation is its destination, so a repeated request does not undo it.
// So is that of a reassignment that only reorders: to Kafka's tools it is over at once, and cannot be cancelled.
func (e *edit) recordOrigins(command *statepb.MetadataCommand) {
	for _, d := range e.demands {
		before := cmp.Or(e.before.TopicByID(d.topic.GetId()), e.before.Coordinators()).GetPartitions()
		for i, partition := range d.topic.GetPartitions() {
			switch {
			case !partition.GetMoving():
			case command.GetCancelMoves() != nil:
				// Also where the plan changes nothing: an origin may have been resized into the present replicas.
				partition.Origin = partition.GetReplicas()
			case partition.GetEpoch() != e.Index:
			case before[i].GetMoving():
				partition.Origin = origin(before[i])
			default:
				partition.Origin = before[i].GetReplicas()
			}
			if command.GetReassign() != nil && partition.GetEpoch() == e.Index && !changesBrokers(partition) {
				partition.Origin = partition.GetReplicas()
			}
		}
	}
}
