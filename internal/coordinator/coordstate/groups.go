package coordstate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

const (
	maxGroups  = 100_000
	maxMembers = 1000
)

type groups struct {
	byName map[string]*group
	// joined has those with members that are not Kafka's. The leader looks at them several times a second.
	joined map[string]*group
	// staging has the groups in which each producer has staged offsets.
	staging map[int64][]*group
	// fences are never changed once stored.
	fences      map[int64]*statepb.Fence
	subscribers subscribers
	history     *offsetHistory
	usage       *usage
}

func loadGroups(stored *statepb.CoordinatorState, h *offsetHistory) groups {
	gs := groups{
		byName: map[string]*group{}, joined: map[string]*group{}, staging: map[int64][]*group{}, fences: map[int64]*statepb.Fence{},
		subscribers: loadSubscribers(stored.GetSubscribers()), history: h, usage: new(usage),
	}
	for _, state := range stored.GetGroups() {
		g := loadGroup(state, h, gs.usage)
		gs.store(g)
		for id := range g.staged {
			gs.staging[id] = append(gs.staging[id], g)
		}
	}
	for _, s := range gs.subscribers {
		gs.usage.subscriptions += len(s.topics)
	}
	for _, fence := range stored.GetFences() {
		gs.fences[fence.GetProducerId()] = fence
	}
	return gs
}

// open returns a group, or a new one that is kept only if it is passed to keep.
func (gs groups) open(name string) (*group, error) {
	if g := gs.byName[name]; g != nil {
		return g, nil
	}
	if len(gs.byName) >= maxGroups {
		return nil, errcode.New(errcode.Invalid, "a coordinator holds at most %d groups: delete some", maxGroups)
	}
	return loadGroup(&statepb.GroupState{Name: name}, gs.history, gs.usage), nil
}

func (gs groups) store(g *group) {
	gs.byName[g.name] = g
	gs.usage.members += g.memberCount() - g.countedMembers
	g.countedMembers = g.memberCount()
	if len(g.members) > 0 {
		gs.joined[g.name] = g
	} else {
		delete(gs.joined, g.name)
	}
}

// keep stores a group, or drops it if it holds nothing.
func (gs groups) keep(g *group) {
	gs.store(g)
	if !g.inUse() && len(g.offsets) == 0 && g.classic == nil && g.consumers == nil {
		delete(gs.byName, g.name)
	}
}

// admit fences a commit.
func (gs groups) admit(g *group, c *statepb.CommitOffsets) error {
	if c.GetCaller() != nil {
		return gs.admitClassic(g, c)
	}
	transaction := c.GetTransaction()
	if transaction != nil && transaction.GetEpoch() < gs.fences[transaction.GetProducerId()].GetNextEpoch() {
		return errEnded(transaction)
	}
	if g.kafkaMemberCount() > 0 {
		return errcode.New(errcode.NotOwner, "the partitions of group %q belong to Kafka clients", g.name)
	}
	for _, offset := range c.GetOffsets() {
		// A partition between owners has grant 0, but is not anyone's to commit.
		o := g.partitions[metadata.IDOf(offset)]
		if (o == nil && offset.GetGrant() != 0) || (o != nil && (o.owner == "" || o.grant != offset.GetGrant())) {
			return errcode.New(errcode.NotOwner, "the committer does not own partition %d in group %q: the group has given it to another member, or will", offset.GetPartition(), g.name)
		}
	}
	return nil
}

func (gs groups) commit(at step, c *statepb.CommitOffsets) error {
	g, err := gs.open(c.GetGroup())
	if err != nil {
		return err
	}
	if err := gs.admit(g, c); err != nil {
		return err
	}
	if c.GetNoteRewinds() {
		g.noteRewinds(at, c.GetOffsets())
	}
	if c.GetTransaction() == nil {
		g.move(at, moveOf(c), c.GetOffsets())
		for _, o := range c.GetOffsets() {
			g.supersede(o, at.index)
		}
	} else {
		id := c.GetTransaction().GetProducerId()
		if _, ok := g.staged[id]; !ok {
			gs.staging[id] = append(gs.staging[id], g)
		}
		g.stage(at, c)
		g.activeMs = at.timeMs
	}
	gs.keep(g)
	return nil
}

func (gs groups) mark(at step, m *statepb.MarkOffsets) {
	id := m.GetProducerId()
	if m.GetSerial() <= gs.fences[id].GetSerial() {
		return
	}
	gs.fences[id] = &statepb.Fence{ProducerId: id, NextEpoch: m.GetNextEpoch(), Serial: m.GetSerial(), TimeMs: at.timeMs}
	// The history records the order, and a restored machine does not know that in which they were staged.
	slices.SortFunc(gs.staging[id], func(a, b *group) int { return cmp.Compare(a.name, b.name) })
	for _, g := range gs.staging[id] {
		if m.GetCommit() {
			g.commitStaged(at, g.staged[id])
		}
		delete(g.staged, id)
		if g.settle(at) {
			g.touch(at)
		}
		gs.keep(g)
	}
	delete(gs.staging, id)
}

func errInUse(g *group) error {
	if g.memberCount() == 0 {
		return errcode.New(errcode.GroupInUse, "an open transaction holds offsets of group %q: wait for it, or abort it", g.name)
	}
	return errcode.New(errcode.GroupInUse, "group %q has %d live members: stop them first", g.name, g.memberCount())
}

func (gs groups) seek(at step, c *statepb.CommitOffsets) (before *statepb.GroupState, err error) {
	g, err := gs.open(c.GetGroup())
	if err != nil {
		return nil, err
	}
	if g.inUse() {
		return nil, errInUse(g)
	}
	before = g.toProto()
	g.move(at, seeked, c.GetOffsets())
	gs.keep(g)
	return before, nil
}

func (gs groups) delete(name string) error {
	g := gs.byName[name]
	if g != nil && g.inUse() {
		return errInUse(g)
	}
	gs.dropSubscriber(name)
	if g == nil {
		return errcode.New(errcode.UnknownGroup, "there is no group %q", name)
	}
	gs.remove(g)
	return nil
}

func (gs groups) remove(g *group) {
	for _, o := range g.list() {
		g.drop(metadata.IDOf(o))
	}
	delete(gs.byName, g.name)
}

func (gs groups) join(at step, j *statepb.JoinGroup) error {
	g, err := gs.open(j.GetGroup())
	member := j.GetMember()
	if err != nil || g.members[member.GetId()] != nil {
		return err
	}
	if g.kafkaMemberCount() > 0 {
		return errcode.New(errcode.GroupInUse, "the members of group %q are Kafka clients: stop them first, or use another group", g.name)
	}
	if earlier := g.staticMember(member.GetStaticId()); earlier != nil {
		g.remove(earlier.GetId(), member.GetId())
	} else if len(g.members) >= maxMembers {
		return errcode.New(errcode.Invalid, "a group has at most %d members", maxMembers)
	}
	g.members[member.GetId()], g.retentionMs, g.classic, g.consumers = member, j.GetRetentionMs(), nil, nil
	for _, topic := range j.GetTopics() {
		g.grow(topic.GetTopicId(), topic.GetPartitions())
	}
	g.rebalance(at)
	gs.keep(g)
	return nil
}

func (gs groups) leave(at step, ref *statepb.MemberRef) {
	if g := gs.byName[ref.GetGroup()]; g != nil && g.members[ref.GetMemberId()] != nil {
		g.remove(ref.GetMemberId(), "")
		gs.subscribers.touch(at, g.name)
		g.rebalance(at)
		gs.keep(g)
	}
}

func (gs groups) release(at step, r *statepb.Release) {
	g := gs.byName[r.GetMember().GetGroup()]
	if g == nil {
		return
	}
	for _, released := range r.GetPartitions() {
		if o := g.partitions[metadata.IDOf(released)]; o != nil && o.owner == r.GetMember().GetMemberId() && o.grant == released.GetGrant() {
			*o = ownership{target: o.target}
		}
	}
	g.settle(at)
	g.touch(at)
}

func (gs groups) updateTopics(at step, u *statepb.UpdateTopics) {
	deleted := map[string]bool{}
	for _, id := range u.GetDeleted() {
		deleted[id] = true
	}
	gs.topicsDeleted(at, deleted)
	for _, g := range sortedValues(gs.byName) {
		g.forget(deleted)
		count := len(g.partitions)
		maps.DeleteFunc(g.partitions, func(key metadata.PartitionID, _ *ownership) bool { return deleted[key.TopicID] })
		changed := len(g.partitions) != count
		for _, topic := range u.GetGrown() {
			if id := topic.GetTopicId(); g.partitions[metadata.PartitionID{TopicID: id, Partition: 0}] != nil {
				gs.subscribers.topicGrew(g, topic)
				g.grow(id, topic.GetPartitions())
				changed = true
			}
		}
		if changed {
			g.rebalance(at)
		}
		gs.keep(g)
	}
}
