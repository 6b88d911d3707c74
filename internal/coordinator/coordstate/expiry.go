package coordstate

import "time"

// vacantLifeMs is how long a group of Kafka's clients with neither members nor offsets is still listed, as Kafka's tools expect.
const vacantLifeMs = int64(10 * time.Minute / time.Millisecond)

// A fence outlasts any request that was on its way when the marker was written.
const fenceLifeMs = int64(time.Hour / time.Millisecond)

func (g *group) expired(nowMs int64) bool {
	return !g.inUse() && (g.pastRetention(nowMs) || (len(g.offsets) == 0 && nowMs-g.activeMs > vacantLifeMs))
}

func (g *group) pastRetention(nowMs int64) bool {
	return g.retentionMs > 0 && nowMs-g.activeMs > g.retentionMs
}

func (gs groups) expire(names []string, nowMs int64) {
	for _, name := range names {
		if g := gs.byName[name]; g != nil && g.expired(nowMs) {
			gs.remove(g)
			if g.pastRetention(nowMs) {
				gs.dropSubscriber(name)
			}
		}
	}
}

// expireOthers reports whether there are idle fences, subscribers or transactional ids, and drops them if it is told to.
func (m *Machine) expireOthers(nowMs int64, drop bool) bool {
	gs, ts := m.groups, m.transactions
	_, found := ts.idle.oldest(nowMs - transactionalIDLifeMs)
	for more := drop; more; {
		more = ts.forgetOldest(nowMs - transactionalIDLifeMs)
	}
	for id, fence := range gs.fences {
		if gs.staging[id] == nil && nowMs-fence.GetTimeMs() > fenceLifeMs {
			found = true
			if drop {
				delete(gs.fences, id)
			}
		}
	}
	for name, s := range gs.subscribers {
		if gs.byName[name] == nil && nowMs-s.activeMs > subscriberLifeMs {
			found = true
			if drop {
				gs.dropSubscriber(name)
			}
		}
	}
	return found
}

// Expired returns the groups that an Expire command at nowMs could drop, in no
// order, and whether it would drop anything else.
func (m *Machine) Expired(nowMs int64) (groups []string, others bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for name, g := range m.groups.byName {
		if g.expired(nowMs) {
			groups = append(groups, name)
		}
	}
	return groups, m.expireOthers(nowMs, false)
}
