package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// load counts what one broker holds.
type load struct{ replicas, leaders int }

// placeLevel1 is the placer of feature level 1, whose entries hold no plan and are placed again by
// every replay. Genesis uses it too. So its choices, down to the last tie-break in this file,
// rebalance.go and balancer.go, are a stored format, which test/replay pins.
// To place differently, write another placer and pass it in View.Plan.
func placeLevel1(e *edit, command *statepb.MetadataCommand) {
	if command.GetRebalance() != nil {
		topics := e.placed()
		// The coordinators are not in the totals, so they are planned apart.
		newPlanner(e, totals{}.after(nil, topics[:1])).rebalance(topics[:1])
		newPlanner(e, e.totals()).rebalance(topics[1:])
		return
	}
	// Each planner leaves the totals up to date for the next.
	shared := e.totals()
	for _, d := range e.demands {
		p := newPlanner(e, shared)
		if d.topic.GetId() == CoordinatorsID {
			p.totals = e.totals()
		}
		p.avoid(d.down, slices.Max(d.counts))
		if leaving := command.GetDecommission(); leaving != nil {
			p.evacuate(d.topic, leaving.GetId(), d.counts)
		} else if command.GetCancelMoves() != nil {
			p.turnBack(d.topic, d.counts)
		} else {
			p.resize(d.topic, d.counts)
			p.place(d.topic, d.counts)
		}
	}
}

// planner chooses brokers for replicas. Its choices depend only on the state and the command.
type planner struct {
	edit *edit
	// brokers are those that can be given replicas.
	brokers []*statepb.Broker
	totals
	// topic is the load from the topic being planned, which is evened out first.
	topic map[int32]load
}

// newPlanner counts its choices in the totals.
func newPlanner(e *edit, t totals) *planner {
	p := &planner{edit: e, brokers: e.Brokers, totals: t, topic: map[int32]load{}}
	p.avoid(e.Draining, 1)
	return p
}

// avoid leaves brokers out of the plan, if at least needed others remain.
func (p *planner) avoid(ids []int32, needed int) {
	rest := slices.DeleteFunc(slices.Clone(p.brokers), func(b *statepb.Broker) bool { return slices.Contains(ids, b.GetId()) })
	if len(rest) >= needed {
		p.brokers = rest
	}
}

// focus starts on a topic whose partitions are already counted in the totals.
func (p *planner) focus(partitions []*statepb.Placement) {
	clear(p.topic)
	for _, partition := range partitions {
		addLoad(p.topic, partition.GetReplicas(), 1)
	}
}

func addLoad(loads map[int32]load, replicas []int32, sign int) {
	for i, id := range replicas {
		l := loads[id]
		l.replicas += sign
		if i == 0 {
			l.leaders += sign
		}
		loads[id] = l
	}
}

func (p *planner) count(replicas []int32, sign int) {
	p.add(replicas, sign)
	addLoad(p.topic, replicas, sign)
}

// sameRack counts the other replicas in a broker's rack. A broker with no rack is in one of its own.
func (p *planner) sameRack(id int32, replicas []int32) (count int) {
	rack := findBroker(p.edit.Brokers, id).GetRack()
	for _, other := range replicas {
		if other != id && rack != "" && findBroker(p.edit.Brokers, other).GetRack() == rack {
			count++
		}
	}
	return count
}

// lowest returns the candidate whose cost is least, comparing element by element.
func lowest(candidates []int32, cost func(id int32) []int) int32 {
	return slices.MinFunc(candidates, func(a, b int32) int { return slices.Compare(cost(a), cost(b)) })
}

// outside returns the brokers that are not among replicas.
func (p *planner) outside(replicas []int32) (ids []int32) {
	for _, broker := range p.brokers {
		if !slices.Contains(replicas, broker.GetId()) {
			ids = append(ids, broker.GetId())
		}
	}
	return ids
}

// fill adds replicas up to count: in the emptiest rack, then on the least loaded broker.
func (p *planner) fill(replicas []int32, count int) []int32 {
	for len(replicas) < count {
		replicas = append(replicas, lowest(p.outside(replicas), func(id int32) []int {
			return []int{p.sameRack(id, replicas), p.topic[id].replicas, p.total[id].replicas, -p.topic[id].leaders}
		}))
	}
	return replicas
}

// order moves the best leader to the front, and the best successor behind it.
func (p *planner) order(replicas []int32) {
	promote := func(to int, id int32) {
		from := slices.Index(replicas, id)
		replicas[to], replicas[from] = replicas[from], replicas[to]
	}
	promote(0, lowest(replicas, p.leaderCost))
	if len(replicas) > 1 {
		promote(1, lowest(replicas[1:], func(id int32) []int { return []int{p.seconds[[2]int32{replicas[0], id}]} }))
	}
}

func (p *planner) leaderCost(id int32) []int {
	return []int{p.topic[id].leaders, p.total[id].leaders, p.topic[id].replicas, p.total[id].replicas}
}

// place gives its count of replicas to each of a topic's partitions that has none.
func (p *planner) place(topic *statepb.Topic, counts []int) {
	p.focus(topic.GetPartitions())
	for i, partition := range topic.GetPartitions() {
		if len(partition.GetReplicas()) == 0 {
			replicas := p.fill([]int32{lowest(p.outside(nil), p.leaderCost)}, counts[i])
			p.order(replicas)
			p.count(replicas, 1)
			p.edit.setReplicas(partition, replicas)
		}
	}
}

// replan gives each partition of a topic the replicas that choose returns.
// The loads that choose sees leave that partition out.
func (p *planner) replan(topic *statepb.Topic, choose func(partition int, replicas []int32) []int32) {
	p.focus(topic.GetPartitions())
	for i, partition := range topic.GetPartitions() {
		p.count(partition.GetReplicas(), -1)
		replicas := choose(i, slices.Clone(partition.GetReplicas()))
		p.count(replicas, 1)
		p.edit.setReplicas(partition, replicas)
	}
}

// resize gives each of a topic's placed partitions its count of replicas, moving as little as it can.
func (p *planner) resize(topic *statepb.Topic, counts []int) {
	p.replan(topic, func(partition int, replicas []int32) []int32 {
		count := counts[partition]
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

// evacuate replaces a broker in each of a topic's partitions, up to its count of replicas.
func (p *planner) evacuate(topic *statepb.Topic, id int32, counts []int) {
	p.replan(topic, func(partition int, replicas []int32) []int32 {
		if !slices.Contains(replicas, id) {
			return replicas
		}
		led := replicas[0] == id
		replicas = p.fill(without(replicas, id), counts[partition])
		if led {
			p.order(replicas)
		}
		return replicas
	})
}

func without(ids []int32, id int32) []int32 {
	return slices.DeleteFunc(slices.Clone(ids), func(other int32) bool { return other == id })
}
