package metadata

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func decommission(id int32, down ...int32) *command {
	return &command{Kind: &statepb.MetadataCommand_Decommission{Decommission: &statepb.Decommission{Id: id, Down: down}}}
}

func rebalance() *command {
	return &command{Kind: &statepb.MetadataCommand_Rebalance{Rebalance: &statepb.Rebalance{}}}
}

func removeBroker(id int32) *command {
	return &command{Kind: &statepb.MetadataCommand_RemoveBroker{RemoveBroker: id}}
}

// settle finishes every move.
func (r *replica) settle() *View {
	for _, topic := range r.View().Placed() {
		for i, p := range topic.GetPartitions() {
			if p.GetMoving() {
				r.accept(finish(topic.GetId(), p.GetEpoch(), int32(i)))
			}
		}
	}
	return r.View()
}

func (r *replica) createTopics(t *rapid.T, maxFactor int) {
	factors := rapid.IntRange(1, min(maxFactor, maxReplicas))
	if rapid.Bool().Draw(t, "one factor") {
		factors = rapid.Just(factors.Draw(t, "factor"))
	}
	for i := range rapid.IntRange(1, 5).Draw(t, "topics") {
		factor := factors.Draw(t, "replicas")
		r.accept(create(fmt.Sprint("t", i), rapid.Int32Range(1, 20).Draw(t, "partitions"), int32(factor)))
	}
}

// grown returns a cluster whose topics were created before its last brokers joined.
func grown(t *rapid.T, racks []string) *replica {
	founders := rapid.IntRange(1, len(racks)).Draw(t, "founders")
	r := found(t, racks[:founders]...)
	r.createTopics(t, founders)
	for i := founders; i < len(racks); i++ {
		join := register(int32(i+1), fmt.Sprint("disk", i+1))
		join.GetRegister().Rack = racks[i]
		r.accept(join)
	}
	r.settle()
	return r
}

func drawAnyRacks(t *rapid.T) (racks []string, count int) {
	sizes := rapid.SliceOfN(rapid.IntRange(1, 3), 1, 4).Draw(t, "rack sizes")
	return drawRacks(t, sizes), len(sizes)
}

func eachPartition(before, after *View, visit func(was, now *statepb.Placement)) {
	for i, topic := range before.Placed() {
		for j, was := range topic.GetPartitions() {
			visit(was, after.Placed()[i].GetPartitions()[j])
		}
	}
}

func missingFrom(others, ids []int32) []int32 {
	return slices.Sorted(slices.Values(slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return slices.Contains(others, id) })))
}

// expectSafeMoves checks that exactly the former holders are leaving, and that only what changed is moving.
func expectSafeMoves(t testkit.T, before, after *View) {
	t.Helper()
	eachPartition(before, after, func(was, now *statepb.Placement) {
		if slices.Equal(was.GetReplicas(), now.GetReplicas()) {
			if !proto.Equal(was, now) {
				t.Fatalf("{%v} keeps its replicas, and yet became {%v}", was, now)
			}
			return
		}
		leaving := missingFrom(now.GetReplicas(), slices.Concat(was.GetReplicas(), was.GetLeaving()))
		if !slices.Equal(missingFrom(nil, now.GetLeaving()), leaving) || !now.GetMoving() || now.GetEpoch() != after.Index() {
			t.Fatalf("{%v} became {%v} at index %d", was, now, after.Index())
		}
	})
}

func expectNoMoves(t testkit.T, before, after *View) {
	t.Helper()
	eachPartition(before, after, func(was, now *statepb.Placement) {
		if !proto.Equal(was, now) {
			t.Fatalf("{%v} became {%v}", was, now)
		}
	})
}

func expectAllApart(t testkit.T, before, after *View, brokers, racks int) {
	t.Helper()
	for i, topic := range before.Placed() {
		expectApart(t, after, after.Placed()[i], min(len(topic.GetPartitions()[0].GetReplicas()), brokers), racks)
	}
}

func expectBalanced(t testkit.T, view *View) {
	t.Helper()
	for _, topic := range view.Placed() {
		held, led := tally(view, topic)
		expectEven(t, "the replicas of "+topic.GetId(), held, 1)
		expectEven(t, "the leaders of "+topic.GetId(), led, 1)
	}
	held, led := tally(view, view.Topics()...)
	expectEven(t, "all replicas", held, 1)
	// With mixed factors this can take a copy of data, which a rebalance does not make for a leader's sake.
	factor := func(topic *Topic) int { return len(topic.GetPartitions()[0].GetReplicas()) }
	if !slices.ContainsFunc(view.Topics(), func(topic *Topic) bool { return factor(topic) != factor(view.Topics()[0]) }) {
		expectEven(t, "all leaders", led, 1)
	}
}

func TestRebalanceEvensOutReplicasAndLeaders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expectBalanced(t, grown(t, make([]string, rapid.IntRange(1, 9).Draw(t, "brokers"))).accept(rebalance()))
	})
}

func TestRebalanceEvensOutEqualRacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := slices.Repeat([]int{rapid.IntRange(1, 3).Draw(t, "rack size")}, rapid.IntRange(2, 4).Draw(t, "rack count"))
		expectBalanced(t, grown(t, drawRacks(t, sizes)).accept(rebalance()))
	})
}

func TestRebalanceSpreadsOverRacksAndKeepsTheFormerReplicas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, count := drawAnyRacks(t)
		r := grown(t, racks)
		before := r.View()
		after := r.accept(rebalance())
		expectAllApart(t, before, after, len(racks), count)
		expectSafeMoves(t, before, after)
	})
}

func TestASecondRebalanceMovesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, _ := drawAnyRacks(t)
		r := grown(t, racks)
		moving := r.accept(rebalance())
		expectNoMoves(t, moving, r.accept(rebalance()))
		settled := r.settle()
		expectNoMoves(t, settled, r.accept(rebalance()))
	})
}

func TestRebalanceLeavesABalancedClusterAlone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := rapid.Int32Range(1, 9).Draw(t, "brokers")
		r := found(t, make([]string, brokers)...)
		// Whole rounds of partitions are even by themselves, and so is any one topic on top of them.
		factors := rapid.Int32Range(1, min(brokers, maxReplicas))
		r.accept(create("rounds", brokers*rapid.Int32Range(1, 3).Draw(t, "rounds"), factors.Draw(t, "replicas")))
		before := r.accept(create("t", rapid.Int32Range(1, 20).Draw(t, "partitions"), factors.Draw(t, "replicas")))
		expectNoMoves(t, before, r.accept(rebalance()))
	})
}

func TestRebalanceAfterAJoinCopiesOnlyToTheNewcomer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := rapid.IntRange(3, 8).Draw(t, "brokers")
		r, newcomer := found(t, make([]string, brokers)...), int32(brokers+1)
		r.accept(create("t", rapid.Int32Range(1, 40).Draw(t, "partitions"), rapid.Int32Range(1, 3).Draw(t, "replicas")))
		before := r.accept(register(newcomer, "new"))
		eachPartition(before, r.accept(rebalance()), func(was, now *statepb.Placement) {
			if added := missingFrom(append([]int32{newcomer}, was.GetReplicas()...), now.GetReplicas()); len(added) > 0 {
				t.Fatalf("%v became %v", was.GetReplicas(), now.GetReplicas())
			}
		})
	})
}

func TestDecommissionReplacesOnlyThatBrokerAndRespectsRacks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, _ := drawAnyRacks(t)
		racks = append(racks, rapid.SampledFrom([]string{"rack0", "annex"}).Draw(t, "last rack"))
		r, id := found(t, racks...), rapid.Int32Range(1, int32(len(racks))).Draw(t, "id")
		r.createTopics(t, len(racks)-1)
		before := r.View()
		after := r.accept(decommission(id))
		remaining := slices.Compact(slices.Sorted(slices.Values(slices.Delete(slices.Clone(racks), int(id-1), int(id)))))
		expectAllApart(t, before, after, len(racks)-1, len(remaining))
		expectSafeMoves(t, before, after)
		eachPartition(before, after, func(was, now *statepb.Placement) {
			lost := missingFrom(now.GetReplicas(), was.GetReplicas())
			keepsLeader := was.GetReplicas()[0] == id || was.GetReplicas()[0] == now.GetReplicas()[0]
			if slices.Contains(now.GetReplicas(), id) || len(without(lost, id)) > 0 || !keepsLeader {
				t.Fatalf("without broker %d, %v became %v", id, was.GetReplicas(), now.GetReplicas())
			}
		})
		expectNoMoves(t, after, r.accept(decommission(id)))
	})
}

// A decommission moves nothing but the broker's own replicas, so it can only be as even as those allow.
func TestDecommissionSharesSingleReplicasOutEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := rapid.Int32Range(2, 9).Draw(t, "brokers")
		r, id := found(t, make([]string, brokers)...), rapid.Int32Range(1, brokers).Draw(t, "id")
		r.accept(create("t", rapid.Int32Range(1, 60).Draw(t, "partitions"), 1))
		r.accept(decommission(id))
		r.settle()
		view := r.accept(removeBroker(id))
		held, _ := tally(view, view.Topic("t"))
		expectEven(t, "the replicas", held, 1)
	})
}

func TestRebalanceAfterADecommissionIsEvenAndAvoidsTheDrainingBroker(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers := rapid.IntRange(2, 9).Draw(t, "brokers")
		r, id := found(t, make([]string, brokers)...), rapid.Int32Range(1, int32(brokers)).Draw(t, "id")
		r.createTopics(t, brokers-1)
		draining := r.accept(decommission(id))
		expectSafeMoves(t, draining, r.accept(rebalance()))
		r.settle()
		view := r.accept(removeBroker(id))
		if view.Broker(id) != nil {
			t.Fatalf("broker %d still holds replicas", id)
		}
		expectBalanced(t, view)
	})
}

func TestDecommissionAvoidsBrokersThatAreDown(t *testing.T) {
	r := found(t, "", "", "", "", "")
	before := r.accept(create("t", 10, 3))
	eachPartition(before, r.accept(decommission(1, 1, 5)), func(was, now *statepb.Placement) {
		if slices.Contains(missingFrom(was.GetReplicas(), now.GetReplicas()), 5) {
			t.Errorf("%v became %v", was.GetReplicas(), now.GetReplicas())
		}
	})
}

func TestABrokerIsRemovedOnlyOnceItHoldsNothingAndItsDiskStaysOut(t *testing.T) {
	r := found(t, "", "", "", "")
	r.accept(create("t", 4, 3))
	r.accept(decommission(2))
	if view := r.accept(create("later", 4, 3)); slices.ContainsFunc(view.Topic("later").GetPartitions(), func(p *statepb.Placement) bool { return Hosts(p, 2) }) {
		t.Errorf("a new topic is on the draining broker: %v", view.Topic("later"))
	}
	if r.accept(removeBroker(2)).Broker(2) == nil {
		t.Fatal("the broker was removed with its moves unfinished")
	}
	r.settle()
	if view := r.accept(removeBroker(2)); view.Broker(2) != nil || view.Draining(2) {
		t.Fatal("the drained broker was not removed")
	}
	if err := r.apply(register(2, "disk2")); errcode.CodeOf(err) != errcode.UnknownBroker {
		t.Errorf("the removed disk registered with %v", err)
	}
	if view := r.accept(register(2, "fresh")); view.Broker(2) == nil || view.Draining(2) {
		t.Error("a new disk cannot take the id")
	}
}

func TestADecommissionThatCannotWorkIsRefused(t *testing.T) {
	three := found(t, "", "", "")
	three.accept(create("t", 2, 3))
	for _, tc := range []struct {
		r    *replica
		id   int32
		says string
	}{
		{three, 4, "no broker 4"},
		{three, 1, `topic "t" has 3 replicas, and 2 brokers would remain`},
		{found(t, ""), 1, "the last one"},
	} {
		view := tc.r.View()
		before := proto.Clone(view.stored())
		if err := tc.r.apply(decommission(tc.id)); err == nil || !strings.Contains(err.Error(), tc.says) {
			t.Errorf("got %v, want %q", err, tc.says)
		}
		if tc.r.View() != view || !proto.Equal(view.stored(), before) {
			t.Errorf("the refusal %q changed the state", tc.says)
		}
	}
}

func BenchmarkRebalanceAfterAJoin(b *testing.B) {
	for _, shape := range []struct{ topics, partitions int32 }{{1, 10_000}, {100, 100}, {2000, 1}} {
		b.Run(fmt.Sprintf("%dx%d", shape.topics, shape.partitions), func(b *testing.B) {
			r := found(b, "a", "b", "c", "c", "", "")
			for i := range shape.topics {
				r.accept(create(fmt.Sprint("t", i), shape.partitions, 3))
			}
			view := r.accept(register(7, "new"))
			for b.Loop() {
				_, err := view.With(rebalance(), view.Index()+1)
				testkit.Must(b, err)
			}
		})
	}
}
