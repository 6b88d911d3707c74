package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// load counts what one broker holds.
type load struct{ replicas, leaders int }

// planner chooses brokers for replicas. It is part of the state machine, so its
// choices depend only on the state: never on who is alive.
type planner struct {
	all []*statepb.Broker
	// brokers are those that can be given replicas.
	brokers []*statepb.Broker
	total   map[int32]load
	// topic is the load from the topic being planned, which is evened out first.
	topic map[int32]load
	// seconds counts, for a leader, how often each broker is next in line. Evening
	// that out spreads a dead broker's leaderships over all the others.
	seconds map[[2]int32]int
}

func newPlanner(state *statepb.MetadataState) *planner {
	p := &planner{all: state.GetBrokers(), brokers: state.GetBrokers(), total: map[int32]load{}, topic: map[int32]load{}, seconds: map[[2]int32]int{}}
	for _, topic := range state.GetTopics() {
		for _, partition := range topic.GetPartitions() {
			p.count(partition.GetReplicas(), 1)
		}
	}
	p.focus(nil)
	p.avoid(state.GetDraining(), 1)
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
		if l.replicas += sign; i == 0 {
			l.leaders += sign
		}
		loads[id] = l
	}
}

func (p *planner) count(replicas []int32, sign int) {
	addLoad(p.total, replicas, sign)
	addLoad(p.topic, replicas, sign)
	if len(replicas) > 1 {
		p.seconds[[2]int32{replicas[0], replicas[1]}] += sign
	}
}

func (p *planner) broker(id int32) *statepb.Broker {
	if i := slices.IndexFunc(p.all, func(b *statepb.Broker) bool { return b.GetId() == id }); i >= 0 {
		return p.all[i]
	}
	return nil
}

// sameRack counts the other replicas in a broker's rack. A broker with no rack is in one of its own.
func (p *planner) sameRack(id int32, replicas []int32) (count int) {
	rack := p.broker(id).GetRack()
	for _, other := range replicas {
		if other != id && rack != "" && p.broker(other).GetRack() == rack {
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

// place returns new partitions.
func (p *planner) place(partitions, replicaCount int, epoch uint64) []*statepb.Placement {
	placements := make([]*statepb.Placement, partitions)
	for i := range placements {
		replicas := p.fill([]int32{lowest(p.outside(nil), p.leaderCost)}, replicaCount)
		p.order(replicas)
		p.count(replicas, 1)
		placements[i] = &statepb.Placement{Replicas: replicas, Epoch: epoch}
		for _, id := range replicas {
			placements[i].Founders = append(placements[i].Founders, &statepb.Member{Node: id, Disk: p.broker(id).GetDisk()})
		}
	}
	return placements
}
