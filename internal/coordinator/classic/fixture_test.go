package classic

import (
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

const (
	session          = 10 * time.Second
	rebalanceTimeout = 3 * session
)

// A rig flushes after every request, as a coordinator does.
type rig struct {
	*Group
	t       rapid.TB
	now     time.Time
	tickets Ticket
	record  *statepb.ClassicGroup
	answers map[Ticket]Answer
}

func newRig(t rapid.TB) *rig {
	now := time.Unix(1_700_000_000, 0)
	return &rig{Group: Restore(nil, now), t: t, now: now, answers: map[Ticket]Answer{}}
}

func (r *rig) flush() {
	record, answers := r.Flush()
	if record != nil {
		r.record = record
	}
	for _, a := range answers {
		if _, twice := r.answers[a.To]; twice {
			r.t.Fatalf("request %d was answered twice", a.To)
		}
		r.answers[a.To] = a
	}
}

func (r *rig) pass(d time.Duration) {
	r.now = r.now.Add(d)
	r.Tick(r.now)
	r.flush()
}

func joinAs(id string, protocols ...string) Join {
	m := &statepb.ClassicMember{Id: id, SessionTimeoutMs: int32(session.Milliseconds()), RebalanceTimeoutMs: int32(rebalanceTimeout.Milliseconds())}
	for _, name := range protocols {
		m.Protocols = append(m.Protocols, &statepb.ClassicProtocol{Name: name, Metadata: []byte("for " + name)})
	}
	return Join{Member: m, ProtocolType: ConsumerType, MinSessionMs: minSessionMs, MaxSessionMs: maxSessionMs}
}

// newMember is the first join of one that will get the given id.
func newMember(id, staticID string, protocols ...string) Join {
	j := joinAs("", protocols...)
	j.SpareID, j.Member.StaticId = id, staticID
	return j
}

func caller(id string, generation int32) *statepb.ClassicCaller {
	return &statepb.ClassicCaller{MemberId: id, Generation: generation}
}

func (r *rig) join(j Join) Ticket {
	r.tickets++
	j.Member = proto.CloneOf(j.Member)
	r.Join(r.tickets, j, r.now)
	r.flush()
	return r.tickets
}

// sync assigns to each member its id and the generation.
func (r *rig) sync(id string, generation int32) Ticket {
	assignments := map[string][]byte{}
	for _, m := range r.record.GetMembers() {
		assignments[m.GetId()] = fmt.Append(nil, m.GetId(), " in ", generation)
	}
	r.tickets++
	r.Sync(r.tickets, Sync{Caller: caller(id, generation), Assignments: assignments}, r.now)
	r.flush()
	return r.tickets
}

// stable forms a group under the first member, and returns its generation.
func (r *rig) stable(ids ...string) int32 {
	for _, id := range ids {
		r.join(newMember(id, "", "range"))
	}
	generation := r.want(r.join(joinAs(ids[0], "range")), nil).Generation
	for _, id := range ids {
		r.want(r.sync(id, generation), nil)
	}
	return generation
}

func (r *rig) is(got, want error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Fatalf("got %v, want %v", got, want)
	}
}

func (r *rig) want(ticket Ticket, err error) Answer {
	r.t.Helper()
	a, ok := r.answers[ticket]
	if !ok {
		r.t.Fatalf("request %d has no answer", ticket)
	}
	r.is(a.Err, err)
	return a
}

func (r *rig) waits(ticket Ticket) Ticket {
	r.t.Helper()
	if a, ok := r.answers[ticket]; ok {
		r.t.Fatalf("request %d has been answered with %+v", ticket, a)
	}
	return ticket
}

func (r *rig) heartbeat(id string, generation int32, want error) {
	r.t.Helper()
	r.is(r.Heartbeat(caller(id, generation), r.now), want)
}

func (r *rig) mayCommit(id string, generation int32, want error) {
	r.t.Helper()
	r.is(MayCommit(r.record, caller(id, generation), false), want)
}

const minSessionMs, maxSessionMs = 6_000, 30 * 60_000
