package coordstate

import (
	"cmp"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The leader checks these before it proposes, so they decide nothing in the log.
const (
	maxOffsets       = 1_000_000
	maxMetadataBytes = 64 << 20
	maxSubscriptions = 2_000_000
)

// usage is what all the groups of a coordinator hold.
type usage struct {
	offsets, metadataBytes, subscriptions int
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
	}
	return nil
}

// SweepSize returns how many things Topics, PlanSweep and Expired go through.
func (m *Machine) SweepSize() int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.groups.byName) + m.groups.usage.offsets + len(m.groups.subscribers) + m.groups.usage.subscriptions + len(m.groups.fences)
}
