package coordstate

import (
	"maps"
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

func fenceExpired(fence *statepb.Fence, nowMs int64) bool {
	return nowMs-fence.GetTimeMs() > fenceLifeMs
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

func (gs groups) expireFences(nowMs int64) {
	maps.DeleteFunc(gs.fences, func(id int64, fence *statepb.Fence) bool { return gs.staging[id] == nil && fenceExpired(fence, nowMs) })
}

func (gs groups) hasExpiredFence(nowMs int64) bool {
	for id, fence := range gs.fences {
		if gs.staging[id] == nil && fenceExpired(fence, nowMs) {
			return true
		}
	}
	return false
}

func (ts transactions) expired(id string, nowMs int64) bool {
	return ts.busy[id] == nil && nowMs-ts.byID[id].GetActiveMs() > transactionalIDLifeMs
}

func (ts transactions) expire(nowMs int64) {
	maps.DeleteFunc(ts.byID, func(id string, _ *statepb.TransactionState) bool { return ts.expired(id, nowMs) })
}

func (ts transactions) hasExpired(nowMs int64) bool {
	for id := range ts.byID {
		if ts.expired(id, nowMs) {
			return true
		}
	}
	return false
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
	return groups, m.groups.hasExpiredFence(nowMs) || m.groups.hasExpiredSubscriber(nowMs) || m.transactions.hasExpired(nowMs)
}
