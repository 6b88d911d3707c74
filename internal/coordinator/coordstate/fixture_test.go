package coordstate

import (
	"bytes"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
)

const (
	testGroup = "billing"
	day       = 24 * time.Hour
	timeout   = time.Minute
	ok        = errcode.Code(0)
)

// A rig feeds commands to a machine and, if it has one, to a twin that is
// restored from a checkpoint before each. The two must never differ.
type rig struct {
	t       rapid.TB
	machine *Machine
	twin    *Machine
	index   uint64
	nowMs   int64
	mirror  mirror
	// deferring has commands leave their assignments to an Assign.
	deferring bool
}

func newRig(t rapid.TB) *rig {
	r := &rig{t: t, machine: NewMachine(), twin: NewMachine(), nowMs: 1_700_000_000_000}
	r.mirror = mirror{lookups: map[uint64][]byte{}, offsets: map[string]string{}}
	r.roll()
	return r
}

func (r *rig) checkpoint(m *Machine) []byte {
	state, _, err := m.Checkpoint()
	r.want(ok, err)
	return state
}

func (r *rig) apply(command *statepb.CoordinatorCommand) (*statepb.CoordinatorResult, error) {
	r.t.Helper()
	r.index++
	command.TimeMs, command.SpareProducerId = r.nowMs, int64(1000+r.index)
	command.DeferAssignment = r.deferring
	head, err := proto.Marshal(command)
	r.want(ok, err)
	entry := segment.Entry{Index: r.index, Head: head}
	result, err := r.machine.Apply(entry)
	if r.twin != nil {
		twinResult, twinErr := r.twin.Apply(entry)
		if !proto.Equal(result, twinResult) || !proto.Equal(errcode.ToProto(err), errcode.ToProto(twinErr)) {
			r.t.Fatalf("{%v} gave {%v}, %v, but after a restore {%v}, %v", command, result, err, twinResult, twinErr)
		}
		state, lookup, err := r.machine.Checkpoint()
		r.want(ok, err)
		twinState, twinLookup, err := r.twin.Checkpoint()
		r.want(ok, err)
		if !bytes.Equal(state, twinState) || !bytes.Equal(lookup, twinLookup) {
			r.t.Fatalf("after {%v}, a restored machine has another checkpoint", command)
		}
		r.want(ok, r.twin.Restore(state, lookup))
		if kept, counted := r.machine.groups, r.twin.groups; *kept.usage != *counted.usage || len(kept.joined) != len(counted.joined) {
			r.t.Fatalf("after {%v}, the usage is %+v with %d groups joined, but a restore counts %+v and %d", command, *kept.usage, len(kept.joined), *counted.usage, len(counted.joined))
		}
		r.followHistory()
	}
	return result.(*statepb.CoordinatorResult), err
}

func (r *rig) must(command *statepb.CoordinatorCommand) *statepb.CoordinatorResult {
	r.t.Helper()
	result, err := r.apply(command)
	r.want(ok, err)
	return result
}

func (r *rig) want(code errcode.Code, err error) {
	r.t.Helper()
	if errcode.CodeOf(err) != code {
		r.t.Fatalf("got %v (%v), want %v", errcode.CodeOf(err), err, code)
	}
}

// pass lets time go by and then expires, checking that Expired foresaw the effect.
func (r *rig) pass(d time.Duration) {
	r.t.Helper()
	r.nowMs += d.Milliseconds()
	size := func() int {
		return len(r.machine.groups.byName) + len(r.machine.groups.subscribers) + len(r.machine.groups.fences) + len(r.machine.transactions.byID)
	}
	groups, others := r.machine.Expired(r.nowMs)
	foreseen, before := others || len(groups) > 0, size()
	// A group that is named, but not idle, must stay.
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Expire{Expire: &statepb.Expire{Groups: append(groups, testGroup)}}})
	if dropped := before - size(); foreseen != (dropped > 0) {
		r.t.Fatalf("Expired said %v, and Expire dropped %d things", foreseen, dropped)
	}
}

func sized(topic string, partitions int32) *statepb.TopicSize {
	return &statepb.TopicSize{TopicId: topic, Partitions: partitions}
}

func joining(id, staticID string, retention time.Duration, topics ...*statepb.TopicSize) *statepb.CoordinatorCommand {
	member := &statepb.GroupMember{Id: id, StaticId: staticID, SessionTimeoutMs: 10_000, ReleaseTimeoutMs: 60_000}
	for _, topic := range topics {
		member.TopicIds = append(member.TopicIds, topic.GetTopicId())
	}
	return &statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Join{
		Join: &statepb.JoinGroup{Group: testGroup, Member: member, Topics: topics, RetentionMs: retention.Milliseconds()},
	}}
}

func memberRef(id string) *statepb.MemberRef {
	return &statepb.MemberRef{Group: testGroup, MemberId: id}
}

func (r *rig) join(id string, topics ...*statepb.TopicSize) { r.must(joining(id, "", 0, topics...)) }

func (r *rig) leave(id string) {
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Leave{Leave: memberRef(id)}})
}

func (r *rig) release(id string, partitions ...*statepb.Offset) {
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Release{
		Release: &statepb.Release{Member: memberRef(id), Partitions: partitions},
	}})
}

func (r *rig) assign(plan *statepb.Assign) error {
	_, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Assign{Assign: plan}})
	return err
}

func (r *rig) updateTopics(update *statepb.UpdateTopics) {
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_UpdateTopics{UpdateTopics: update}})
}

func (r *rig) assignments(id string) *statepb.Assignments {
	r.t.Helper()
	assigned, err := r.machine.Assignment(memberRef(id), "")
	r.want(ok, err)
	return assigned.Assignments
}

// A holding is a partition as its owner is told of it.
type holding struct {
	owner   string
	grant   uint64
	revoked bool
}

// holdings asks every member what it owns, and fails if two name the same partition.
func (r *rig) holdings() map[metadata.PartitionID]holding {
	r.t.Helper()
	all := map[metadata.PartitionID]holding{}
	for _, member := range r.machine.Members() {
		a := r.assignments(member.ID)
		for i, o := range slices.Concat(a.GetKept(), a.GetRevoked()) {
			if other, taken := all[metadata.IDOf(o)]; taken {
				r.t.Fatalf("%v belongs to both %s and %s", metadata.IDOf(o), other.owner, member.ID)
			}
			all[metadata.IDOf(o)] = holding{member.ID, o.GetGrant(), i >= len(a.GetKept())}
		}
	}
	return all
}

// settle has every member release what is revoked. One round must be enough.
func (r *rig) settle() map[metadata.PartitionID]holding {
	r.t.Helper()
	for _, member := range r.group().GetMembers() {
		if revoked := r.assignments(member.GetId()).GetRevoked(); len(revoked) > 0 {
			r.release(member.GetId(), revoked...)
		}
	}
	all := r.holdings()
	for key, h := range all {
		if h.revoked {
			r.t.Fatalf("%v is revoked from %s after every member has released", key, h.owner)
		}
	}
	return all
}

func (r *rig) group() *statepb.GroupState {
	return r.machine.Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_Group{Group: testGroup}}).GetGroup()
}

func (r *rig) wantOffset(key metadata.PartitionID, want int64) {
	r.t.Helper()
	got := int64(-1)
	for _, o := range r.group().GetOffsets() {
		if metadata.IDOf(o) == key {
			got = o.GetOffset()
		}
	}
	if got != want {
		r.t.Fatalf("the offset of %v is %d, want %d", key, got, want)
	}
}

func offsetAt(k metadata.PartitionID, offset int64, grant uint64) *statepb.Offset {
	return &statepb.Offset{TopicId: k.TopicID, Partition: k.Partition, Offset: offset, Grant: grant}
}

// commit stages the offsets if it is given a transaction.
func (r *rig) commit(transaction *statepb.TransactionRef, offsets ...*statepb.Offset) error {
	_, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{
		Commit: &statepb.CommitOffsets{Group: testGroup, Offsets: offsets, Transaction: transaction},
	}})
	return err
}

func (r *rig) seek(offsets ...*statepb.Offset) error {
	_, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Seek{Seek: &statepb.CommitOffsets{Group: testGroup, Offsets: offsets}}})
	return err
}

func (r *rig) init(id string, holder uint64) *statepb.TransactionState {
	r.t.Helper()
	return r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Init{
		Init: &statepb.InitTransactions{Id: id, Holder: holder, TimeoutMs: timeout.Milliseconds()},
	}}).GetTransactions()[0]
}

func (r *rig) add(transaction *statepb.TransactionRef, participant metadata.PartitionID) error {
	_, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Add{
		Add: &statepb.AddParticipants{Transaction: transaction, Participants: []*statepb.PartitionRef{participant.Ref()}},
	}})
	return err
}

func (r *rig) end(end *statepb.EndTransaction) (*statepb.TransactionState, error) {
	result, err := r.apply(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_End{End: end}})
	if err != nil {
		return nil, err
	}
	return result.GetTransactions()[0], nil
}

func (r *rig) decide(transaction *statepb.TransactionRef, commit bool) *statepb.TransactionState {
	r.t.Helper()
	state, err := r.end(&statepb.EndTransaction{Transaction: transaction, Commit: commit})
	r.want(ok, err)
	return state
}

// finish does a leader's part after a decision: the marker, and then the completion.
func (r *rig) finish(d *statepb.Decision) {
	ref := d.GetTransaction()
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Mark{
		Mark: &statepb.MarkOffsets{ProducerId: ref.GetProducerId(), NextEpoch: ref.GetEpoch() + 1, Commit: d.GetCommitted(), Serial: d.GetSerial()},
	}})
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Completed{Completed: &statepb.Completed{Id: ref.GetId(), Serial: d.GetSerial()}}})
}

func (r *rig) busy() []*statepb.TransactionState {
	return r.machine.Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListTransactions{ListTransactions: true}}).GetTransactions()
}
