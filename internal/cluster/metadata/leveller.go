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

// leveller evens out one role.
type leveller struct {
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

// level changes replicas in place: until each topic is as even as it can be, and then all of them together.
func level(topics [][][]int32, brokers []int32, r role) {
	l := leveller{role: r, brokers: brokers, total: map[int32]int{}}
	all := make([]*holdings, len(topics))
	for i, partitions := range topics {
		all[i] = &holdings{load: map[int32]int{}, offers: map[[2]int32][][]int32{}}
		for _, replicas := range partitions {
			l.enter(all[i], replicas)
		}
	}
	for i, topic := range all {
		l.flatten(topic.load, all[i:i+1])
	}
	l.sweep(all)
	l.flatten(l.total, all)
}

// sweep makes the plain moves, from above the mean to below it, in one pass. A search for each would visit every topic.
func (l *leveller) sweep(topics []*holdings) {
	sum := 0
	for _, load := range l.total {
		sum += load
	}
	mean := sum / len(l.brokers)
	for _, topic := range topics {
		l.sortBy(l.total)
		for _, from := range slices.Backward(l.brokers) {
			for _, to := range l.brokers {
				if l.total[from] <= mean+1 || l.total[to] >= mean || topic.load[from] <= topic.load[to] {
					continue
				}
				if h := (&hop{topic: topic, from: from, to: to}); l.choose(h) {
					l.pass(h)
				}
			}
		}
	}
}

// sortBy puts the idlest broker first.
func (l *leveller) sortBy(load map[int32]int) {
	slices.SortFunc(l.brokers, func(a, b int32) int { return cmp.Or(load[a]-load[b], l.total[a]-l.total[b], cmp.Compare(a, b)) })
}

func (l *leveller) enter(topic *holdings, replicas []int32) {
	for _, from := range l.holders(replicas) {
		topic.load[from]++
		l.total[from]++
		for _, to := range l.brokers {
			if pair := [2]int32{from, to}; l.allows(replicas, from, to) {
				topic.offers[pair] = append(topic.offers[pair], replicas)
			}
		}
	}
}

func (l *leveller) pass(h *hop) {
	for _, id := range l.holders(h.replicas) {
		h.topic.load[id]--
		l.total[id]--
	}
	from, to := slices.Index(h.replicas, h.from), slices.Index(h.replicas, h.to)
	if h.replicas[from] = h.to; to >= 0 {
		h.replicas[to] = h.from
	}
	l.enter(h.topic, h.replicas)
}

// flatten unloads the busiest broker that it can, until there is none. Each chain lowers the sum of the loads' squares, so it ends.
func (l *leveller) flatten(load map[int32]int, topics []*holdings) {
	// A broker with no chain gets none from the chains of idler ones.
	for stuck := map[int32]bool{}; ; {
		l.sortBy(load)
		var chain *hop
		for i := len(l.brokers) - 1; chain == nil; i-- {
			source := l.brokers[i]
			if load[source] < load[l.brokers[0]]+2 {
				return
			}
			if !stuck[source] {
				chain = l.search(source, load, topics)
				stuck[source] = chain == nil
			}
		}
		for ; chain != nil; chain = chain.before {
			l.pass(chain)
		}
	}
}

// search returns the last hop of a shortest chain to the idlest broker within reach, if that has at least two fewer than source.
func (l *leveller) search(source int32, load map[int32]int, topics []*holdings) (best *hop) {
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
		for _, to := range l.brokers {
			next := place{at.topic, to, at.origin}
			h := &hop{before: before, topic: at.topic, from: at.broker, to: to}
			if seen[next] || !l.choose(h) {
				continue
			}
			seen[next], queue = true, append(queue, step{next, h})
			// The chain may end here, or turn to another topic, only if that leaves this one no less even.
			if at.topic.load[to] >= at.origin || stops[to] {
				continue
			}
			if stops[to] = true; load[to] < limit {
				best, limit = h, load[to]
			}
			if limit == load[l.brokers[0]] {
				return best
			}
			takeUp(to, h)
		}
	}
	return best
}

// choose gives a hop a partition that its chain has not used yet, if there is one.
func (l *leveller) choose(h *hop) bool {
	pair := [2]int32{h.from, h.to}
	offers := h.topic.offers[pair]
	for i := len(offers) - 1; i >= 0; i-- {
		replicas := offers[i]
		if !slices.Contains(l.holders(replicas), h.from) || !l.allows(replicas, h.from, h.to) {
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
