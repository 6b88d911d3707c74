package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// replan gives each partition of a topic the replicas that choose returns.
// The loads that choose sees leave that partition out.
func (p *planner) replan(topic *statepb.Topic, choose func(replicas []int32) []int32) {
	p.focus(topic.GetPartitions())
	for _, partition := range topic.GetPartitions() {
		p.count(partition.GetReplicas(), -1)
		replicas := choose(slices.Clone(partition.GetReplicas()))
		p.count(replicas, 1)
		p.edit.setReplicas(partition, replicas)
	}
}

// resize gives each of a topic's placed partitions count replicas, moving as little as it can.
func (p *planner) resize(topic *statepb.Topic, count int) {
	p.replan(topic, func(replicas []int32) []int32 {
		if len(replicas) == count || len(replicas) == 0 {
			return replicas
		}
		for len(replicas) > count {
			surplus := lowest(replicas, func(id int32) []int {
				// A broker that is avoided goes first, and otherwise the leader last.
				keep := 1
				if !slices.Contains(p.outside(nil), id) {
					keep = 0
				} else if id == replicas[0] {
					keep = 2
				}
				return []int{keep, -p.sameRack(id, replicas), -p.topic[id].replicas, -p.total[id].replicas}
			})
			replicas = without(replicas, surplus)
		}
		replicas = p.fill(replicas, count)
		p.order(replicas)
		return replicas
	})
}

// evacuate replaces a broker in each of a topic's partitions, up to count replicas.
func (p *planner) evacuate(topic *statepb.Topic, id int32, count int) {
	p.replan(topic, func(replicas []int32) []int32 {
		if !slices.Contains(replicas, id) {
			return replicas
		}
		led := replicas[0] == id
		replicas = p.fill(without(replicas, id), count)
		if led {
			p.order(replicas)
		}
		return replicas
	})
}

func without(ids []int32, id int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(other int32) bool { return other == id })
}
