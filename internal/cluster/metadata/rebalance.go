package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// rebalance spreads replicas over racks, then evens out replicas, then leaders.
// No step undoes an earlier one, and each changes only what it strictly improves,
// so a second run moves nothing. It never copies data just to even out leaders.
func (p *planner) rebalance(topics []*statepb.Topic) {
	plans := make([][][]int32, len(topics))
	for i, topic := range topics {
		p.focus(topic.GetPartitions())
		for _, partition := range topic.GetPartitions() {
			plans[i] = append(plans[i], p.spread(slices.Clone(partition.GetReplicas())))
		}
	}
	balance(plans, p.outside(nil), role{
		holders: func(replicas []int32) []int32 { return replicas },
		allows: func(replicas []int32, from, to int32) bool {
			others := without(replicas, from)
			return !slices.Contains(replicas, to) && p.sameRack(to, others) <= p.sameRack(from, others)
		},
	})
	balance(plans, p.outside(nil), role{
		holders: func(replicas []int32) []int32 { return replicas[:1] },
		allows:  func(replicas []int32, _, to int32) bool { return slices.Contains(replicas[1:], to) },
	})
	for i, topic := range topics {
		p.replan(topic, func(partition int, _ []int32) []int32 { return plans[i][partition] })
	}
}

// spread moves replicas out of racks that have more than their share, the busiest broker's first.
func (p *planner) spread(replicas []int32) []int32 {
	for outside := p.outside(replicas); len(outside) > 0; outside = p.outside(replicas) {
		from := lowest(replicas, func(id int32) []int { return []int{-p.sameRack(id, replicas), -p.topic[id].replicas} })
		others := without(replicas, from)
		to := lowest(outside, func(id int32) []int { return []int{p.sameRack(id, others), p.topic[id].replicas, p.total[id].replicas} })
		if p.sameRack(to, others) >= p.sameRack(from, others) {
			break
		}
		p.count(replicas, -1)
		replicas[slices.Index(replicas, from)] = to
		p.count(replicas, 1)
	}
	return replicas
}
