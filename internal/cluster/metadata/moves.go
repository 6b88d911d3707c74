package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// replan gives each partition of a topic the replicas that choose returns.
// The loads that choose sees leave that partition out.
func (p *planner) replan(topic *statepb.Topic, epoch uint64, choose func(replicas []int32) []int32) {
	p.focus(topic.GetPartitions())
	for _, partition := range topic.GetPartitions() {
		p.count(partition.GetReplicas(), -1)
		replicas := choose(slices.Clone(partition.GetReplicas()))
		p.count(replicas, 1)
		if slices.Equal(replicas, partition.GetReplicas()) {
			continue
		}
		// The replicas that it loses keep their data until the move is finished.
		partition.Leaving = slices.DeleteFunc(slices.Concat(partition.GetLeaving(), partition.GetReplicas()),
			func(id int32) bool { return slices.Contains(replicas, id) })
		partition.Replicas, partition.Epoch, partition.Moving = replicas, epoch, true
	}
}

// resize gives each of a topic's partitions count replicas, moving as little as it can.
func (p *planner) resize(topic *statepb.Topic, count int, epoch uint64) {
	p.replan(topic, epoch, func(replicas []int32) []int32 {
		if len(replicas) == count {
			return replicas
		}
		for len(replicas) > count {
			surplus := lowest(replicas, func(id int32) []int {
				// A broker that is avoided goes first, and otherwise the leader last.
				standing := 1
				if !slices.Contains(p.outside(nil), id) {
					standing = 0
				} else if id == replicas[0] {
					standing = 2
				}
				return []int{standing, -p.sameRack(id, replicas), -p.topic[id].replicas, -p.total[id].replicas}
			})
			replicas = without(replicas, surplus)
		}
		replicas = p.fill(replicas, count)
		p.order(replicas)
		return replicas
	})
}

// evacuate replaces a broker in each of a topic's partitions, up to count replicas.
func (p *planner) evacuate(topic *statepb.Topic, id int32, count int, epoch uint64) {
	p.replan(topic, epoch, func(replicas []int32) []int32 {
		if !slices.Contains(replicas, id) {
			return replicas
		}
		led := replicas[0] == id
		if replicas = p.fill(without(replicas, id), count); led {
			p.order(replicas)
		}
		return replicas
	})
}

func without(ids []int32, id int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(other int32) bool { return other == id })
}

// finishMoves lets former replicas delete their data, unless the partition has been moved again since.
func (e edit) finishMoves(moves []*statepb.FinishedMove) {
	for _, move := range moves {
		partitions := e.topic(move.GetTopicId()).GetPartitions()
		if i := int(move.GetPartition()); i >= 0 && i < len(partitions) && partitions[i].GetEpoch() == move.GetEpoch() {
			partitions[i].Leaving, partitions[i].Moving = nil, false
		}
	}
}
