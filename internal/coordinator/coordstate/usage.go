package coordstate

import (
	"cmp"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The leader checks these before it proposes, so they decide nothing in the log.
const (
	maxOffsets       = 1_000_000
	maxMetadataBytes = 64 << 20
	maxSubscriptions = 2_000_000
	maxAllMembers    = 200_000
	// A marker is never refused, so it is the offsets of a new producer that wait.
	maxFences = 1_000_000
)

// ErrTooManyMembers refuses a new member.
var ErrTooManyMembers = errcode.New(errcode.Invalid, "the groups of a coordinator have at most %d members in all: stop some", maxAllMembers)

var errTooManyFences = errcode.New(errcode.Unavailable,
	"%d transactional producers have committed offsets at the coordinator in the last hour, so a new one must wait: reuse their ids", maxFences)

// usage is what all the groups of a coordinator hold.
type usage struct {
	offsets, metadataBytes, subscriptions, members int
}

// add does nothing to a nil usage, which is that of staged offsets.
func (u *usage) add(offsets, metadataBytes int) {
	if u != nil {
		u.offsets += offsets
		u.metadataBytes += metadataBytes
	}
}

// CheckRoomFor refuses a command that would take the coordinator past a limit. One that only moves offsets always fits.
func (m *Machine) CheckRoomFor(command *statepb.CoordinatorCommand) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	c := cmp.Or(command.GetCommit(), command.GetSeek())
	var stored offsetStore
	if g := m.groups.byName[c.GetGroup()]; g != nil {
		stored = g.offsetStore
	}
	var added usage
	for _, o := range c.GetOffsets() {
		if _, ok := stored.offsets[metadata.IDOf(o)]; !ok {
			added.offsets++
		}
		added.metadataBytes += len(o.GetNote().GetMetadata()) - len(stored.notes[metadata.IDOf(o)].GetMetadata())
	}
	for _, change := range command.GetSubscribe().GetChanges() {
		if change.GetBefore() == nil {
			added.subscriptions++
		}
	}
	switch used := m.groups.usage; {
	case added.offsets > 0 && used.offsets+added.offsets > maxOffsets:
		return errcode.New(errcode.Invalid, "a coordinator holds at most %d offsets: delete some groups", maxOffsets)
	case added.metadataBytes > 0 && used.metadataBytes+added.metadataBytes > maxMetadataBytes:
		return errcode.New(errcode.Invalid, "a coordinator holds at most %d MiB of offsets' metadata: commit less of it, or delete some groups", maxMetadataBytes>>20)
	case added.subscriptions > 0 && used.subscriptions+added.subscriptions > maxSubscriptions:
		return errcode.New(errcode.Invalid, "a coordinator holds at most %d subscriptions of groups to topics: delete some groups", maxSubscriptions)
	case command.GetJoin() != nil && used.members >= maxAllMembers && !m.groups.hasPlaceOf(command.GetJoin()):
		return ErrTooManyMembers
	case c.GetTransaction() != nil && len(m.groups.fences)+len(m.groups.staging) >= maxFences && !m.groups.knowsProducer(c.GetTransaction().GetProducerId()):
		return errTooManyFences
	}
	return nil
}

// hasPlaceOf reports whether a join repeats one, or replaces a static member.
func (gs groups) hasPlaceOf(j *statepb.JoinGroup) bool {
	g := gs.byName[j.GetGroup()]
	return g != nil && (g.members[j.GetMember().GetId()] != nil || g.staticMember(j.GetMember().GetStaticId()) != nil)
}

func (gs groups) knowsProducer(id int64) bool { return gs.fences[id] != nil || gs.staging[id] != nil }

// CheckRoomForClassic refuses the join of a new classic member. To refuse the record of its rebalance would fail the others too.
func (m *Machine) CheckRoomForClassic(name string, joining *statepb.ClassicMember) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.groups.usage.members < maxAllMembers || joining.GetId() != "" {
		return nil
	}
	if g := m.groups.byName[name]; g != nil && joining.GetStaticId() != "" && g.hasKafkaStatic(joining.GetStaticId()) {
		return nil
	}
	return ErrTooManyMembers
}

// hasKafkaStatic looks under both protocols, since a classic member may be in a group that has been upgraded.
func (g *group) hasKafkaStatic(staticID string) bool {
	return slices.ContainsFunc(g.classic.GetMembers(), func(m *statepb.ClassicMember) bool { return m.GetStaticId() == staticID }) ||
		slices.ContainsFunc(g.consumers.GetMembers(), func(m *statepb.ConsumerMember) bool { return m.GetProfile().GetStaticId() == staticID })
}

// SweepSize returns how many things Topics, PlanSweep and Expired go through.
func (m *Machine) SweepSize() int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.groups.byName) + m.groups.usage.offsets + len(m.groups.subscribers) + m.groups.usage.subscriptions + len(m.groups.fences)
}
