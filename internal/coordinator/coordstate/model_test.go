package coordstate

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A grant is an assignment that a member was once told of, and may use at any later time.
type grant struct {
	key metadata.PartitionID
	holding
}

// A txn is a transaction that a producer was once told of.
type txn struct {
	ref       *statepb.TransactionRef
	startedMs int64 // 0 until it opens
	staged    map[metadata.PartitionID]int64
	decision  *statepb.Decision
	// over is set once it has been decided, or fenced before it opened.
	over, marked bool
}

// model is what members and producers have been promised.
type model struct {
	*rig
	sizes     map[string]int32
	reads     map[string][]string
	staticIDs map[string]string
	wasStatic map[string]bool
	holders   map[string]uint64
	held      map[metadata.PartitionID]holding
	grants    []grant
	offsets   map[metadata.PartitionID]int64
	txns      []*txn
	current   map[string]*txn
	plans     []*statepb.Assign
}

func (m *model) leaderPlans(*rapid.T) {
	if plan := m.machine.PlanAssign(testGroup); plan != nil {
		m.plans = append(m.plans, plan)
	}
}

// planArrives delivers any plan, perhaps again.
func (m *model) planArrives(t *rapid.T) {
	m.leaderPlans(t)
	if len(m.plans) > 0 {
		if err := m.assign(m.plans[len(m.plans)-1-rapid.IntRange(0, len(m.plans)-1).Draw(t, "plan age")]); err != nil {
			m.want(errcode.Unavailable, err)
		}
	}
}

func (m *model) drawMember(t *rapid.T) string {
	return fmt.Sprint("m", rapid.IntRange(0, 5).Draw(t, "member"))
}

func (m *model) forget(id string) {
	delete(m.reads, id)
	maps.DeleteFunc(m.staticIDs, func(_, member string) bool { return member == id })
	maps.DeleteFunc(m.held, func(_ metadata.PartitionID, h holding) bool { return h.owner == id })
}

func (m *model) memberJoins(t *rapid.T) {
	id, staticID := m.drawMember(t), rapid.SampledFrom([]string{"", "", "s1", "s2"}).Draw(t, "static id")
	names := rapid.SliceOfNDistinct(rapid.SampledFrom(slices.Sorted(maps.Keys(m.sizes))), 1, 2, rapid.ID).Draw(t, "topics")
	var topics []*statepb.TopicSize
	for _, name := range names {
		topics = append(topics, sized(name, m.sizes[name]))
	}
	_, err := m.apply(joining(id, staticID, 0, topics...))
	if m.wasStatic[id] && m.reads[id] == nil && m.staticIDs[staticID] != "" {
		m.want(errcode.MemberFenced, err) // a late copy
		return
	}
	m.want(ok, err)
	m.wasStatic[id] = m.wasStatic[id] || staticID != ""
	if m.reads[id] != nil {
		return // a retry
	}
	m.reads[id] = names
	if staticID != "" {
		m.forget(m.staticIDs[staticID])
		m.staticIDs[staticID] = id
	}
}

func (m *model) memberLeaves(t *rapid.T) {
	id := m.drawMember(t)
	m.leave(id)
	m.forget(id)
}

// drawGrant prefers recent grants, which are the likeliest to be current.
func (m *model) drawGrant(t *rapid.T) (g grant, current bool) {
	if len(m.grants) == 0 {
		return grant{key: metadata.PartitionID{TopicID: slices.Min(slices.Collect(maps.Keys(m.sizes))), Partition: 0}}, false
	}
	g = m.grants[len(m.grants)-1-rapid.IntRange(0, len(m.grants)-1).Draw(t, "grant age")]
	return g, m.held[g.key].grant == g.grant
}

func (m *model) memberReleases(t *rapid.T) {
	g, current := m.drawGrant(t)
	m.release(g.owner, offsetAt(g.key, 0, g.grant))
	if current {
		delete(m.held, g.key)
	}
}

func (m *model) isRead(topic string) bool {
	return m.sizes[topic] > 0 && slices.Contains(slices.Concat(slices.Collect(maps.Values(m.reads))...), topic)
}

// drawOffset returns a commit under a grant, or under none, and the answer that is due.
func (m *model) drawOffset(t *rapid.T) (*statepb.Offset, errcode.Code) {
	g, allowed := m.drawGrant(t)
	if m.sizes[g.key.TopicID] > 0 && (g.grant == 0 || rapid.IntRange(0, 4).Draw(t, "outsider") == 4) {
		g.grant, allowed = 0, !m.isRead(g.key.TopicID)
	}
	offset := offsetAt(g.key, rapid.Int64Range(0, 1000).Draw(t, "offset"), g.grant)
	if !allowed {
		return offset, errcode.NotOwner
	}
	return offset, ok
}

func (m *model) memberCommits(t *rapid.T) {
	first, firstCode := m.drawOffset(t)
	second, secondCode := m.drawOffset(t)
	code := max(firstCode, secondCode) // Both or neither.
	m.want(code, m.commit(nil, first, second))
	if code == ok {
		for _, o := range []*statepb.Offset{first, second} {
			m.offsets[metadata.IDOf(o)] = max(m.offsets[metadata.IDOf(o)], o.GetOffset())
		}
	}
}

func (m *model) topicChanges(t *rapid.T) {
	topic := rapid.SampledFrom(slices.Sorted(maps.Keys(m.sizes))).Draw(t, "topic")
	if rapid.IntRange(0, 3).Draw(t, "delete") < 3 {
		m.sizes[topic]++
		m.updateTopics(&statepb.UpdateTopics{Grown: []*statepb.TopicSize{sized(topic, m.sizes[topic])}})
		return
	}
	m.updateTopics(&statepb.UpdateTopics{Deleted: []string{topic}})
	delete(m.sizes, topic)
	m.sizes[topic+"'"] = 3
	maps.DeleteFunc(m.held, func(key metadata.PartitionID, _ holding) bool { return key.TopicID == topic })
	maps.DeleteFunc(m.offsets, func(key metadata.PartitionID, _ int64) bool { return key.TopicID == topic })
}

// learn takes in an answer about a transactional id.
func (m *model) learn(state *statepb.TransactionState) {
	id := state.GetCurrent().GetId()
	earlier := m.current[id]
	if earlier != nil && same(earlier.ref, state.GetCurrent()) {
		return
	}
	if slices.ContainsFunc(m.txns, func(x *txn) bool { return same(x.ref, state.GetCurrent()) }) {
		m.t.Fatalf("{%v} was handed out twice", state.GetCurrent())
	}
	if earlier != nil {
		earlier.over = true
		if same(state.GetLast().GetTransaction(), earlier.ref) {
			earlier.decision = state.GetLast()
		}
		if earlier.startedMs != 0 && len(earlier.decision.GetUnmarked()) == 0 {
			m.t.Fatalf("{%v} was open, and ended with no markers to write", earlier.ref)
		}
	}
	m.current[id] = &txn{ref: state.GetCurrent(), staged: map[metadata.PartitionID]int64{}}
	m.txns = append(m.txns, m.current[id])
}

func (m *model) producerStarts(t *rapid.T) {
	id := rapid.SampledFrom([]string{"x", "y"}).Draw(t, "id")
	earlier := m.current[id]
	m.holders[id] += rapid.Uint64Range(0, 1).Draw(t, "new holder")
	m.learn(m.init(id, m.holders[id]))
	if earlier.decision.GetCommitted() {
		t.Fatalf("taking over %q committed its transaction", id)
	}
}

func (m *model) drawTxn(t *rapid.T) *txn {
	if rapid.IntRange(0, 2).Draw(t, "late") < 2 {
		return m.current[rapid.SampledFrom([]string{"x", "y"}).Draw(t, "id")]
	}
	return m.txns[rapid.IntRange(0, len(m.txns)-1).Draw(t, "transaction")]
}

// blocked reports whether an earlier transaction of the same id still lacks its markers.
func (m *model) blocked(x *txn) bool {
	return slices.ContainsFunc(m.txns, func(e *txn) bool {
		return e.ref.GetId() == x.ref.GetId() && e.over && e.startedMs != 0 && !e.marked
	})
}

func (m *model) producerStages(t *rapid.T) {
	x := m.drawTxn(t)
	err := m.add(x.ref, metadata.PartitionID{TopicID: "coordinator", Partition: 0})
	if (err == nil) == (x.over || m.blocked(x)) {
		t.Fatalf("adding to {%v} gave %v; over: %v, blocked: %v", x.ref, err, x.over, m.blocked(x))
	}
	if err == nil && x.startedMs == 0 {
		x.startedMs = m.nowMs
	}
	if x.startedMs == 0 {
		return
	}
	// Once it has been added, its offsets may arrive at any time, even after the marker.
	offset, code := m.drawOffset(t)
	if x.marked {
		code = errcode.TransactionEnded
	}
	m.want(code, m.commit(x.ref, offset))
	if code == ok {
		x.staged[metadata.IDOf(offset)] = max(x.staged[metadata.IDOf(offset)], offset.GetOffset())
	}
}

func (m *model) producerEnds(t *rapid.T) {
	x, commit := m.drawTxn(t), rapid.IntRange(0, 2).Draw(t, "abort") < 2
	state, err := m.end(&statepb.EndTransaction{Transaction: x.ref, Commit: commit})
	switch {
	case x.over && err != nil:
		m.want(errcode.ProducerFenced, err)
	case x.over:
		if state.GetLast().GetSerial() != x.decision.GetSerial() || state.GetLast().GetCommitted() != x.decision.GetCommitted() {
			t.Fatalf("asking again about {%v} gave {%v}", x.decision, state.GetLast())
		}
		if !same(state.GetCurrent(), m.current[x.ref.GetId()].ref) {
			t.Fatalf("a late end of {%v} moved its id on to {%v}", x.ref, state.GetCurrent())
		}
	case m.blocked(x):
		m.want(errcode.Unavailable, err)
	default:
		m.want(ok, err)
		m.learn(state)
		if inTime := x.startedMs == 0 || m.nowMs-x.startedMs <= timeout.Milliseconds(); x.decision.GetCommitted() != (commit && inTime) {
			t.Fatalf("commit: %v, in time: %v, but the decision is {%v}", commit, inTime, x.decision)
		}
	}
}

// markerArrives delivers the marker of any decision, perhaps again.
func (m *model) markerArrives(t *rapid.T) {
	decided := slices.DeleteFunc(slices.Clone(m.txns), func(x *txn) bool { return !x.over || x.startedMs == 0 })
	if len(decided) > 0 {
		m.mark(decided[len(decided)-1-rapid.IntRange(0, len(decided)-1).Draw(t, "decision age")])
	}
}

func (m *model) mark(x *txn) {
	m.finish(x.decision)
	for key, offset := range x.staged {
		if x.decision.GetCommitted() && m.sizes[key.TopicID] > 0 {
			m.offsets[key] = max(m.offsets[key], offset)
		}
	}
	x.staged, x.marked = nil, true
}

func (m *model) check(t *rapid.T) {
	now := m.holdings()
	for key, was := range m.held {
		if h := now[key]; h.owner != was.owner || h.grant != was.grant || (was.revoked && !h.revoked) {
			t.Fatalf("%v went from %+v to %+v without a release", key, was, h)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(now), metadata.PartitionID.Compare) {
		if _, known := m.held[key]; known {
			continue
		}
		if slices.ContainsFunc(m.grants, func(g grant) bool { return g.key == key && g.grant >= now[key].grant }) {
			t.Fatalf("%v was given out under the old grant %d", key, now[key].grant)
		}
		if slices.ContainsFunc(m.txns, func(x *txn) bool { _, staged := x.staged[key]; return staged }) {
			t.Fatalf("%v was given out while a transaction could still move its offset", key)
		}
		m.grants = append(m.grants, grant{key, now[key]})
	}
	m.held = now
	got := map[metadata.PartitionID]int64{}
	for _, o := range m.group().GetOffsets() {
		got[metadata.IDOf(o)] = o.GetOffset()
	}
	// The leader's sweep removes what a transaction commits to a deleted topic.
	maps.DeleteFunc(got, func(key metadata.PartitionID, _ int64) bool { return m.sizes[key.TopicID] == 0 })
	if !maps.Equal(got, m.offsets) {
		t.Fatalf("the offsets are %v, want %v", got, m.offsets)
	}
	if len(m.machine.Members()) != len(m.reads) {
		t.Fatalf("the members are %v, want %v", m.machine.Members(), m.reads)
	}
}

// wantRest ends every transaction and releases what is revoked. All must then be shared out evenly.
func (m *model) wantRest() {
	for _, id := range []string{"x", "y"} {
		m.learn(m.init(id, m.holders[id]+1))
	}
	for _, x := range m.txns {
		if x.startedMs != 0 {
			m.mark(x)
		}
	}
	if busy := m.busy(); len(busy) > 0 {
		m.t.Fatalf("still busy: %v", busy)
	}
	if plan := m.machine.PlanAssign(testGroup); plan != nil {
		m.want(ok, m.assign(plan))
	}
	held, rest := m.settle(), layout{map[string]*statepb.GroupMember{}, map[metadata.PartitionID]string{}}
	for id, topics := range m.reads {
		rest.members[id] = &statepb.GroupMember{TopicIds: topics}
	}
	for topic, size := range m.sizes {
		for partition := range size {
			rest.targets[metadata.PartitionID{TopicID: topic, Partition: partition}] = held[metadata.PartitionID{TopicID: topic, Partition: partition}].owner
		}
	}
	rest.wantEven(m.t)
}

// Requests come in any order, late and twice. The rig restores a checkpoint at every step.
func TestCoordinatorKeepsItsPromisesInAnyOrderOfRequests(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &model{
			rig: newRig(t), sizes: map[string]int32{"a": 4, "b": 2}, reads: map[string][]string{}, staticIDs: map[string]string{},
			wasStatic: map[string]bool{}, holders: map[string]uint64{"x": 1, "y": 1},
			offsets: map[metadata.PartitionID]int64{}, current: map[string]*txn{},
		}
		m.learn(m.init("x", 1))
		m.learn(m.init("y", 1))
		actions := map[string]func(*rapid.T){
			"": m.check, "join": m.memberJoins, "leave": m.memberLeaves, "release": m.memberReleases, "commit": m.memberCommits,
			"topic": m.topicChanges, "init": m.producerStarts, "stage": m.producerStages, "stage more": m.producerStages,
			"end": m.producerEnds, "marker": m.markerArrives, "plan": m.leaderPlans, "assign": m.planArrives,
			"wait": func(*rapid.T) { m.pass(25 * time.Second) },
		}
		for range 3 { // One round is too short for transactions and rebalances to meet.
			m.deferring = rapid.Bool().Draw(t, "the leader assigns")
			t.Repeat(actions)
		}
		m.wantRest()
	})
}
