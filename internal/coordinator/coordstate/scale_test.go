package coordstate

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestACommitPastALimitIsRefusedAndOneThatMovesOffsetsIsNot(t *testing.T) {
	r := newRig(t)
	noted := func(key metadata.PartitionID, bytes int) *statepb.Offset {
		o := offsetAt(key, 1, 0)
		o.Note = &statepb.OffsetNote{Metadata: make([]byte, bytes)}
		return o
	}
	check := func(want errcode.Code, o *statepb.Offset) {
		t.Helper()
		r.want(want, r.machine.CheckRoomFor(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{
			Commit: &statepb.CommitOffsets{Group: testGroup, Offsets: []*statepb.Offset{o}},
		}}))
	}
	r.want(ok, r.commit(nil, noted(orders0, 10)))
	other := metadata.PartitionID{TopicID: "other"}
	r.machine.groups.usage.add(maxOffsets-2, maxMetadataBytes-11)
	check(ok, noted(other, 1))
	check(errcode.Invalid, noted(other, 2))
	check(errcode.Invalid, noted(orders0, 12))
	r.machine.groups.usage.add(1, 1)
	check(errcode.Invalid, noted(other, 0))
	check(ok, noted(orders0, 10))

	r.machine.groups.usage.subscriptions = maxSubscriptions
	for want, before := range map[errcode.Code]*statepb.Subscription{ok: {Topic: "t"}, errcode.Invalid: nil} {
		subscribe := &statepb.Subscribe{Changes: []*statepb.SubscriptionChange{{Before: before}}}
		r.want(want, r.machine.CheckRoomFor(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Subscribe{Subscribe: subscribe}}))
	}
}

func TestANewMemberIsRefusedAtTheLimitAndAKnownOneIsNot(t *testing.T) {
	r := newRig(t)
	r.must(joining("first", "host", 0, orders))
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_RecordClassic{RecordClassic: &statepb.RecordClassic{
		Group: "kafka", Classic: &statepb.ClassicGroup{Members: []*statepb.ClassicMember{{Id: "second", StaticId: "host"}}},
	}}})
	r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_RecordConsumers{RecordConsumers: &statepb.RecordConsumers{
		Group: "upgraded", Changed: &statepb.ConsumerGroup{Epoch: 1, Members: []*statepb.ConsumerMember{{Id: "third", Profile: &statepb.ConsumerProfile{StaticId: "host"}}}},
	}}})
	r.machine.groups.usage.members += maxAllMembers - 4
	r.want(ok, r.machine.CheckRoomFor(joining("new", "", 0, orders)))
	r.want(ok, r.machine.CheckRoomForClassic("kafka", new(statepb.ClassicMember)))

	r.machine.groups.usage.members++
	r.want(errcode.Invalid, r.machine.CheckRoomFor(joining("new", "", 0, orders)))
	r.want(errcode.Invalid, r.machine.CheckRoomForClassic("kafka", new(statepb.ClassicMember)))
	r.want(ok, r.machine.CheckRoomFor(joining("first", "", 0, orders)))
	r.want(ok, r.machine.CheckRoomFor(joining("restarted", "host", 0, orders)))
	r.want(ok, r.machine.CheckRoomForClassic("kafka", &statepb.ClassicMember{Id: "second"}))
	r.want(ok, r.machine.CheckRoomForClassic("kafka", &statepb.ClassicMember{StaticId: "host"}))
	r.want(ok, r.machine.CheckRoomForClassic("upgraded", &statepb.ClassicMember{StaticId: "host"}))
	r.want(errcode.Invalid, r.machine.CheckRoomForClassic("upgraded", &statepb.ClassicMember{StaticId: "other"}))
}

func TestANewProducersOffsetsWaitAtTheLimitOfFences(t *testing.T) {
	r := newRig(t)
	stage := func(producerID int64) error {
		return r.machine.CheckRoomFor(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{
			Commit: &statepb.CommitOffsets{Group: testGroup, Transaction: &statepb.TransactionRef{ProducerId: producerID}},
		}})
	}
	fence := new(statepb.Fence)
	r.machine.groups.fences = make(map[int64]*statepb.Fence, maxFences)
	for id := range int64(maxFences - 1) {
		r.machine.groups.fences[id] = fence
	}
	r.want(ok, stage(maxFences))
	r.machine.groups.fences[maxFences-1] = fence
	r.want(errcode.Unavailable, stage(maxFences))
	r.want(ok, stage(1))
}

func TestParticipantsStaySortedAndDistinct(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		state := new(statepb.TransactionState)
		var want, got []int32
		for _, numbers := range rapid.SliceOf(rapid.SliceOf(rapid.Int32Range(0, 30))).Draw(t, "requests") {
			var refs []*statepb.PartitionRef
			for _, number := range numbers {
				refs, want = append(refs, &statepb.PartitionRef{Partition: number}), append(want, number)
			}
			addParticipants(state, refs)
		}
		for _, p := range state.GetParticipants() {
			got = append(got, p.GetPartition())
		}
		slices.Sort(want)
		if want = slices.Compact(want); !slices.Equal(got, want) {
			t.Fatalf("the participants are %v, want %v", got, want)
		}
	})
}

// BenchmarkStoredCounts measures an operation among some count of things, and among ten times as many.
func BenchmarkStoredCounts(b *testing.B) {
	commit := func(r *rig, group string, offset int64, requestID uint64) {
		r.must(&statepb.CoordinatorCommand{RequestId: requestID, KeepRecent: requestID != 0, Kind: &statepb.CoordinatorCommand_Commit{
			Commit: &statepb.CommitOffsets{Group: group, Offsets: []*statepb.Offset{offsetAt(orders0, offset, 0)}},
		}})
	}
	addGroups := func(r *rig, count int64) {
		for i := range count {
			commit(r, fmt.Sprint(i), 1, 0)
		}
	}
	// steady makes count things in each retry window, so that about that many are remembered.
	steady := func(r *rig, count int64, add func(i int64)) func(int64) {
		startMs := r.nowMs
		next := func(i int64) {
			r.nowMs = startMs + (count+i)*(retryWindowMs+1000)/count
			add(count + i)
		}
		for i := range count {
			next(i - count)
		}
		return next
	}
	addMembers := func(r *rig, count int64) {
		r.deferring = true
		for i := range count {
			r.join(fmt.Sprint(i), sized("t", int32(count)))
		}
		r.want(ok, r.assign(r.machine.PlanAssign(testGroup)))
	}
	for _, kind := range []struct {
		name    string
		count   int64
		prepare func(r *rig, count int64) (operation func(i int64))
	}{
		{"a commit among groups", 10_000, func(r *rig, count int64) func(int64) {
			addGroups(r, count)
			return func(i int64) { commit(r, "0", i, 0) }
		}},
		{"a tick among groups", 10_000, func(r *rig, count int64) func(int64) {
			addGroups(r, count)
			return func(int64) { r.machine.Members(); r.machine.AssignmentsDue() }
		}},
		{"a sweep of groups", 10_000, func(r *rig, count int64) func(int64) {
			addGroups(r, count)
			return func(int64) { r.machine.Topics(); r.machine.Expired(r.nowMs) }
		}},
		{"a checkpoint of groups", 10_000, func(r *rig, count int64) func(int64) {
			addGroups(r, count)
			return func(int64) { r.checkpoint(r.machine) }
		}},
		{"a request among request ids", 15_000, func(r *rig, count int64) func(int64) {
			return steady(r, count, func(i int64) { commit(r, "0", i, uint64(i+1)) })
		}},
		{"a new id among transactional ids", 9000, func(r *rig, count int64) func(int64) {
			return steady(r, count, func(i int64) {
				r.must(&statepb.CoordinatorCommand{KeepRecent: true, Kind: &statepb.CoordinatorCommand_Init{Init: &statepb.InitTransactions{Id: fmt.Sprint(i)}}})
			})
		}},
		{"a partition among a transaction's", 1000, func(r *rig, count int64) func(int64) {
			ref := r.init("id", 1).GetCurrent()
			return func(i int64) {
				if i%count == 0 {
					r.machine.transactions.byID["id"].Participants = nil
				}
				r.want(ok, r.add(ref, metadata.PartitionID{TopicID: "t", Partition: int32(i * 7919 % count)}))
			}
		}},
		{"a new subscriber among subscribers", maxSubscribers / 10, func(r *rig, count int64) func(int64) {
			all := r.machine.groups.subscribers
			for i := range count {
				all[fmt.Sprint(i)] = new(subscriber)
			}
			return func(i int64) {
				r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Subscribe{Subscribe: &statepb.Subscribe{Group: fmt.Sprint(count + i)}}})
				if count < maxSubscribers {
					delete(all, fmt.Sprint(i))
				}
			}
		}},
		{"a heartbeat among members", maxMembers / 10, func(r *rig, count int64) func(int64) {
			addMembers(r, count)
			return func(int64) { r.assignments("0") }
		}},
		{"a leave and a join among members", maxMembers / 10, func(r *rig, count int64) func(int64) {
			addMembers(r, count)
			return func(int64) { r.leave("0"); r.join("0", sized("t", int32(count))) }
		}},
	} {
		for _, count := range []int64{kind.count, 10 * kind.count} {
			b.Run(fmt.Sprint(kind.name, "/", count), func(b *testing.B) {
				r := newRig(b)
				r.twin = nil
				testkit.MeasureCPU(b, kind.prepare(r, count))
			})
		}
	}
}
