package coordstate

import (
	"time"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// vacantLifeMs is how long a classic group with neither members nor offsets is still listed, as Kafka's tools expect.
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
				delete(gs.subscribers, name)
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
	count := sweep(gs.fences, drop, func(id int64, fence *statepb.Fence) bool {
		return gs.staging[id] == nil && nowMs-fence.GetTimeMs() > fenceLifeMs
	}) + sweep(gs.subscribers, drop, func(name string, s *subscriber) bool {
		return gs.byName[name] == nil && nowMs-s.activeMs > subscriberLifeMs
	})
	return found || count > 0
}

func sweep[K comparable, V any](all map[K]V, drop bool, idle func(K, V) bool) (count int) {
	for key, value := range all {
		if idle(key, value) {
			count++
			if drop {
				delete(all, key)
			}
		}
	}
	return count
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
