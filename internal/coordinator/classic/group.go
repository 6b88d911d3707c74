// Package classic is the rebalance state machine of a group under Kafka's classic
// protocol, in which one of the members makes the assignments. It takes time as an
// input, and returns what to replicate and whom to answer.
package classic

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// The phases, by shorter names. Kafka calls Joining PreparingRebalance, and Syncing CompletingRebalance.
const (
	Empty   = statepb.ClassicPhase_CLASSIC_PHASE_UNSPECIFIED
	Joining = statepb.ClassicPhase_CLASSIC_PHASE_JOINING
	Syncing = statepb.ClassicPhase_CLASSIC_PHASE_SYNCING
	Stable  = statepb.ClassicPhase_CLASSIC_PHASE_STABLE
)

const (
	maxMembers = 1000
	// maxSharedBytes bounds a group's subscriptions, and again its assignments: one log entry holds both.
	maxSharedBytes = 6 << 20
)

// Ticket names a join or sync that waits for its answer. It is never 0.
type Ticket uint64

// Answer ends the wait of a join or sync.
type Answer struct {
	To  Ticket
	Err error
	// MemberID answers a join, even with ErrMemberIDRequired.
	MemberID               string
	Generation             int32
	ProtocolType, Protocol string
	Leader                 string
	// Members is for the leader only. With SkipAssignment they already have their assignments.
	Members        []Subscription
	SkipAssignment bool
	// Assignment answers a sync.
	Assignment []byte
}

// Subscription is a member's metadata for the chosen protocol.
type Subscription struct {
	MemberID, StaticID string
	Metadata           []byte
}

type member struct {
	*statepb.ClassicMember
	heardAt time.Time
	// waiting is its join while the group is Joining, or its sync while it is Syncing.
	waiting Ticket
	// synced says that it has asked for its assignment in this generation.
	synced bool
}

// Group is one group, as its coordinator's leader has it. It is not safe for concurrent use.
type Group struct {
	phase                  statepb.ClassicPhase
	generation             int32
	protocolType, protocol string
	leader                 string
	members                []*member // oldest first
	// offered has the ids handed out with ErrMemberIDRequired (KIP-394), and when they lapse.
	offered map[string]time.Time
	// deadline is when those that have not joined, or after that not synced, are removed.
	deadline time.Time

	unrecorded bool
	answers    []Answer
}

// Restore returns a group as it was recorded, or an empty one for nil. Every timeout starts afresh.
func Restore(record *statepb.ClassicGroup, now time.Time) *Group {
	g := &Group{
		phase: record.GetPhase(), generation: record.GetGeneration(), leader: record.GetLeader(),
		protocolType: record.GetProtocolType(), protocol: record.GetProtocol(), offered: map[string]time.Time{},
	}
	for _, m := range record.GetMembers() {
		g.members = append(g.members, &member{ClassicMember: proto.CloneOf(m), heardAt: now, synced: g.phase == Stable})
	}
	g.resetDeadline(now)
	return g
}

// Flush returns the answers that are due. If there is a record, it must be
// replicated before they are given, and before the group is used again.
func (g *Group) Flush() (record *statepb.ClassicGroup, answers []Answer) {
	if g.unrecorded {
		record = g.Record()
	}
	answers, g.answers, g.unrecorded = g.answers, nil, false
	return record, answers
}

// Record returns the group as it is now, which during a rebalance may be ahead of the last Flush.
func (g *Group) Record() *statepb.ClassicGroup {
	record := &statepb.ClassicGroup{Phase: g.phase, Generation: g.generation, ProtocolType: g.protocolType, Protocol: g.protocol, Leader: g.leader}
	for _, m := range g.members {
		record.Members = append(record.Members, proto.CloneOf(m.ClassicMember))
	}
	return record
}

// Dissolve empties a group whose members have been taken over by the consumer protocol. Those that wait must ask again.
func (g *Group) Dissolve(now time.Time) {
	for _, m := range g.members {
		g.answer(m, Answer{Err: ErrRebalancing}, now)
	}
	answers := g.answers
	*g = *Restore(nil, now)
	g.answers = answers
}

// Idle reports whether the group holds nothing that its last record lacks, and needs no Tick.
func (g *Group) Idle() bool { return len(g.members) == 0 && len(g.offered) == 0 }

// Tick removes the members that are silent or late.
func (g *Group) Tick(now time.Time) {
	maps.DeleteFunc(g.offered, func(_ string, lapses time.Time) bool { return now.After(lapses) })
	late := now.After(g.deadline)
	g.remove(now, func(m *member) bool {
		switch {
		case m.waiting != 0:
			return false
		case now.Sub(m.heardAt) > millis(m.GetSessionTimeoutMs()):
			return true
		case g.phase == Joining:
			// A static member keeps its place for as long as its session lasts.
			return late && m.GetStaticId() == ""
		}
		return late && !m.synced
	})
	if g.phase == Joining && now.After(g.deadline) {
		g.formGeneration(now)
	}
}

// Heartbeat renews a member's session, and says whether it must join again.
func (g *Group) Heartbeat(caller *statepb.ClassicCaller, now time.Time) error {
	_, err := g.hear(caller, now)
	if err == nil && g.phase == Joining {
		return ErrRebalancing
	}
	return err
}

func (g *Group) hear(caller *statepb.ClassicCaller, now time.Time) (*member, error) {
	m, err := identify(g.members, caller.GetMemberId(), caller.GetStaticId())
	if err != nil {
		return nil, err
	}
	if caller.GetGeneration() != g.generation {
		return nil, ErrStaleGeneration
	}
	m.heardAt = now
	return m, nil
}

// Leave removes members, and returns an error for each. A static id alone names one too.
func (g *Group) Leave(leavers []*statepb.ClassicCaller, now time.Time) []error {
	errs, leaving := make([]error, len(leavers)), map[*member]bool{}
	for i, leaver := range leavers {
		id := leaver.GetMemberId()
		if _, ok := g.offered[id]; ok {
			delete(g.offered, id)
			continue
		}
		if m := g.static(leaver.GetStaticId()); m != nil && id == "" {
			id = m.GetId()
		}
		var m *member
		m, errs[i] = identify(g.members, id, leaver.GetStaticId())
		if m != nil {
			leaving[m] = true
		}
	}
	g.remove(now, func(m *member) bool { return leaving[m] })
	return errs
}

func (g *Group) static(staticID string) *member {
	for _, m := range g.members {
		if staticID != "" && m.GetStaticId() == staticID {
			return m
		}
	}
	return nil
}

func (g *Group) remove(now time.Time, gone func(*member) bool) {
	count := len(g.members)
	g.members = slices.DeleteFunc(g.members, func(m *member) bool {
		if !gone(m) {
			return false
		}
		g.answer(m, Answer{Err: ErrUnknownMember}, now)
		return true
	})
	if len(g.members) < count {
		g.rebalance(now)
		g.formIfJoined(now)
	}
}

// answer ends a member's wait, if it has one. It could send no heartbeat meanwhile.
func (g *Group) answer(m *member, a Answer, now time.Time) {
	if m.waiting != 0 {
		a.To, m.waiting, m.heardAt = m.waiting, 0, now
		g.answers = append(g.answers, a)
	}
}

// await makes a request the member's waiting one. The client has given up on any earlier one.
func (g *Group) await(m *member, ticket Ticket, now time.Time) {
	g.answer(m, Answer{Err: ErrRebalancing}, now)
	m.waiting = ticket
}

func (g *Group) refuse(ticket Ticket, err error) {
	g.answers = append(g.answers, Answer{To: ticket, Err: err})
}

func (g *Group) resetDeadline(now time.Time) {
	var longestMs int32
	for _, m := range g.members {
		longestMs = max(longestMs, m.GetRebalanceTimeoutMs())
	}
	g.deadline = now.Add(millis(longestMs))
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }
