package metadata

import (
	"cmp"
	"slices"
)

// role is something that a partition gives to brokers: a replica, or the lead.
type role struct {
	holders func(replicas []int32) []int32
	// allows reports whether a holder may pass the role to a broker.
	allows func(replicas []int32, from, to int32) bool
}

// balancer evens out one role.
type balancer struct {
	role
	brokers []int32
	total   map[int32]int
}

// holdings is how one topic's share of the role is held.
type holdings struct {
	load map[int32]int
	// offers has, for two brokers, every partition that could pass from one to the other, and some that no longer can.
	offers map[[2]int32][][]int32
}

// hop passes the role in one partition. Often no single hop helps, and a chain
// of them does: each broker on the way takes one partition and gives up another.
type hop struct {
	before   *hop
	topic    *holdings
	replicas []int32
	from, to int32
}

// place is where a chain has got to.
type place struct {
	topic  *holdings
	broker int32
	// origin is the topic's load on the broker at which the chain took up this topic.
	origin int
}

// step is a place that a search has yet to go on from.
type step struct {
	at     place
	before *hop
}

// balance changes replicas in place: until each topic is as even as it can be, and then all of them together.
func balance(topics [][][]int32, brokers []int32, r role) {
	b := balancer{role: r, brokers: brokers, total: map[int32]int{}}
	all := make([]*holdings, len(topics))
	for i, partitions := range topics {
		all[i] = &holdings{load: map[int32]int{}, offers: map[[2]int32][][]int32{}}
		for _, replicas := range partitions {
			b.enter(all[i], replicas)
		}
	}
	for i, topic := range all {
		b.flatten(topic.load, all[i:i+1])
	}
	b.sweep(all)
	b.flatten(b.total, all)
}

// sweep makes the plain moves, from above the mean to below it, in one pass. A search for each would visit every topic.
func (b *balancer) sweep(topics []*holdings) {
	sum := 0
	for _, load := range b.total {
		sum += load
	}
	mean := sum / len(b.brokers)
	for _, topic := range topics {
		b.sortBy(b.total)
		for _, from := range slices.Backward(b.brokers) {
			for _, to := range b.brokers {
				if b.total[from] <= mean+1 || b.total[to] >= mean || topic.load[from] <= topic.load[to] {
					continue
				}
				if h := (&hop{topic: topic, from: from, to: to}); b.choose(h) {
					b.pass(h)
				}
			}
		}
	}
}

// sortBy puts the idlest broker first.
func (b *balancer) sortBy(load map[int32]int) {
	slices.SortFunc(b.brokers, func(x, y int32) int { return cmp.Or(load[x]-load[y], b.total[x]-b.total[y], cmp.Compare(x, y)) })
}

func (b *balancer) enter(topic *holdings, replicas []int32) {
	for _, from := range b.holders(replicas) {
		topic.load[from]++
		b.total[from]++
		for _, to := range b.brokers {
			if pair := [2]int32{from, to}; b.allows(replicas, from, to) {
				topic.offers[pair] = append(topic.offers[pair], replicas)
			}
		}
	}
}

func (b *balancer) pass(h *hop) {
	for _, id := range b.holders(h.replicas) {
		h.topic.load[id]--
		b.total[id]--
	}
	from, to := slices.Index(h.replicas, h.from), slices.Index(h.replicas, h.to)
	h.replicas[from] = h.to
	if to >= 0 {
		h.replicas[to] = h.from
	}
	b.enter(h.topic, h.replicas)
}

// flatten unloads the busiest broker that it can, until there is none. Each chain lowers the sum of the loads' squares, so it ends.
func (b *balancer) flatten(load map[int32]int, topics []*holdings) {
	// A broker with no chain gets none from the chains of idler ones.
	for stuck := map[int32]bool{}; ; {
		b.sortBy(load)
		var chain *hop
		for i := len(b.brokers) - 1; chain == nil; i-- {
			source := b.brokers[i]
			if load[source] < load[b.brokers[0]]+2 {
				return
			}
			if !stuck[source] {
				chain = b.search(source, load, topics)
				stuck[source] = chain == nil
			}
		}
		for ; chain != nil; chain = chain.before {
			b.pass(chain)
		}
	}
}

// search returns the last hop of a shortest chain to the idlest broker within reach, if that has at least two fewer than source.
func (b *balancer) search(source int32, load map[int32]int, topics []*holdings) (best *hop) {
	limit, seen, stops := load[source]-1, map[place]bool{}, map[int32]bool{source: true}
	var queue []step
	takeUp := func(broker int32, before *hop) {
		for _, topic := range topics {
			if at := (place{topic, broker, topic.load[broker]}); at.origin > 0 && !seen[at] {
				seen[at], queue = true, append(queue, step{at, before})
			}
		}
	}
	for takeUp(source, nil); len(queue) > 0; queue = queue[1:] {
		at, before := queue[0].at, queue[0].before
		for _, to := range b.brokers {
			next := place{at.topic, to, at.origin}
			h := &hop{before: before, topic: at.topic, from: at.broker, to: to}
			if seen[next] || !b.choose(h) {
				continue
			}
			seen[next], queue = true, append(queue, step{next, h})
			// The chain may end here, or turn to another topic, only if that leaves this one no less even.
			if at.topic.load[to] >= at.origin || stops[to] {
				continue
			}
			stops[to] = true
			if load[to] < limit {
				best, limit = h, load[to]
			}
			if limit == load[b.brokers[0]] {
				return best
			}
			takeUp(to, h)
		}
	}
	return best
}

// choose gives a hop a partition that its chain has not used yet, if there is one.
func (b *balancer) choose(h *hop) bool {
	pair := [2]int32{h.from, h.to}
	offers := h.topic.offers[pair]
	for i := len(offers) - 1; i >= 0; i-- {
		replicas := offers[i]
		if !slices.Contains(b.holders(replicas), h.from) || !b.allows(replicas, h.from, h.to) {
			offers = slices.Delete(offers, i, i+1)
			h.topic.offers[pair] = offers
		} else if !h.before.uses(replicas) {
			h.replicas = replicas
			return true
		}
	}
	return false
}

func (h *hop) uses(replicas []int32) bool {
	return h != nil && (&h.replicas[0] == &replicas[0] || h.before.uses(replicas))
}
