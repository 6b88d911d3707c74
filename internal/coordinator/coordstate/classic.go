package coordstate

import (
	"fmt"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/classic"
	"github.com/millpond-log/millpond/internal/coordinator/consumer"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// recordClassic stores what the leader's classic.Group has come to.
func (gs groups) recordClassic(at step, r *statepb.RecordClassic) error {
	g, err := gs.open(r.GetGroup())
	if err != nil {
		return err
	}
	if len(g.members) > 0 {
		return classic.ErrInconsistentProtocol
	}
	g.classic, g.consumers = r.GetClassic(), nil
	g.touch(at)
	gs.subscribers.touch(at, g.name)
	gs.keep(g)
	return nil
}

// ErrNoGroup refuses a member's commit to a group that does not exist.
var ErrNoGroup = fmt.Errorf("there is no such group: %w", classic.ErrStaleGeneration)

// admitClassic fences a commit by generation or member epoch, a transactional one too (KIP-447).
func (gs groups) admitClassic(g *group, c *statepb.CommitOffsets) error {
	ref := c.GetTransaction()
	fence := gs.fences[ref.GetProducerId()]
	switch {
	case ref != nil && ref.GetEpoch() < fence.GetNextEpoch():
		return errFenced(ref)
	case ref != nil && fence.GetSerial() > c.GetAfterSerial():
		return errEnded(ref)
	case len(g.members) > 0:
		return classic.ErrUnknownMember
	case gs.byName[g.name] == nil && c.GetCaller().GetGeneration() >= 0:
		return ErrNoGroup
	case g.consumers != nil:
		return consumer.MayCommit(g.consumers, c)
	}
	return classic.MayCommit(g.classic, c.GetCaller(), ref != nil)
}

func (gs groups) deleteOffsets(d *statepb.DeleteOffsets) error {
	g := gs.byName[d.GetGroup()]
	switch {
	case g == nil:
		return errcode.New(errcode.UnknownGroup, "there is no group %q", d.GetGroup())
	case g.version != d.GetVersion():
		return errcode.New(errcode.Unavailable, "the members of group %q have just changed", g.name)
	}
	for _, ref := range d.GetPartitions() {
		g.drop(metadata.IDOf(ref))
		for _, s := range g.staged {
			s.drop(metadata.IDOf(ref))
		}
	}
	gs.unsubscribe(g, d.GetPartitions())
	gs.keep(g)
	return nil
}

// Classic returns a group's last classic record, or nil. It must not be changed.
func (m *Machine) Classic(name string) *statepb.ClassicGroup {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if g := m.groups.byName[name]; g != nil {
		return g.classic
	}
	return nil
}

// Summary is what a list of groups says of one.
type Summary struct {
	Name string
	// Classic and Consumers must not be changed. Members counts gRPC's.
	Classic   *statepb.ClassicGroup
	Consumers *statepb.ConsumerGroup
	Members   int
}

// Summaries returns every group, by name.
func (m *Machine) Summaries() (list []Summary) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, g := range sortedValues(m.groups.byName) {
		list = append(list, Summary{g.name, g.classic, g.consumers, len(g.members)})
	}
	return list
}
