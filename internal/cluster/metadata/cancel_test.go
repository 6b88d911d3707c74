package metadata

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func cancelMoves() *command {
	return &command{Kind: &statepb.MetadataCommand_CancelMoves{CancelMoves: &statepb.CancelMoves{}}}
}

// planned applies a command as a leader at LevelPlans proposes it.
func (r *replica) planned(c *command) error {
	c.Plan = r.View().Plan(c)
	return r.apply(c)
}

func (r *replica) upgrade() {
	for _, broker := range r.View().Brokers() {
		again := register(broker.GetId(), broker.GetDisk())
		again.GetRegister().Rack, again.GetRegister().FeatureLevel = broker.GetRack(), FeatureLevel
		r.accept(again)
	}
}

func TestACancellationReturnsToTheOriginsAndDeletesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		racks, _ := drawAnyRacks(t)
		r := grown(t, racks)
		r.upgrade()
		before, brokers := r.View(), rapid.Int32Range(1, int32(len(racks)))
		someFinish := rapid.Bool().Draw(t, "some moves finish")
		for range rapid.IntRange(1, 3).Draw(t, "commands") {
			commands := []*command{rebalance(), decommission(brokers.Draw(t, "broker")), alter("t0", 0, brokers.Draw(t, "factor"), nil)}
			_ = r.planned(rapid.SampledFrom(commands).Draw(t, "command")) // one that is refused moves nothing
			for i, p := range r.View().Topic("t0").GetPartitions() {
				if someFinish && rapid.Bool().Draw(t, "finishes") {
					r.accept(finish("t0", p.GetEpoch(), int32(i)))
				}
			}
		}
		moving := r.View()
		testkit.Must(t, r.planned(cancelMoves()))
		after := r.View()
		testkit.Must(t, r.planned(cancelMoves()))

		for i, topic := range after.Placed() {
			for j, p := range topic.GetPartitions() {
				at := func(view *View) *statepb.Placement { return view.Placed()[i].GetPartitions()[j] }
				if !someFinish && !slices.Equal(p.GetReplicas(), at(before).GetReplicas()) {
					t.Fatalf("{%v} went back to {%v}", at(before), p)
				}
				if !slices.Equal(p.GetReplicas(), at(r.View()).GetReplicas()) {
					t.Fatalf("a repeated cancellation made {%v} of {%v}", at(r.View()), p)
				}
				for _, broker := range after.Brokers() {
					if id := broker.GetId(); after.Draining(id) || Hosts(at(moving), id) && !Hosts(p, id) {
						t.Fatalf("broker %d is draining, or may delete its replica of {%v}", id, p)
					}
				}
			}
		}
		if r.View().Cancellations() != after.Cancellations() {
			t.Fatal("a repeated cancellation was counted")
		}
	})
}

func TestAMoveFromBeforeTheUpgradeIsCancelled(t *testing.T) {
	r := found(t, "", "", "", "")
	r.accept(create("t", 4, 3))
	r.accept(decommission(3))
	moving := r.View()
	r.upgrade()
	testkit.Must(t, r.planned(cancelMoves()))
	for i, p := range r.View().Topic("t").GetPartitions() {
		was := moving.Topic("t").GetPartitions()[i]
		if len(was.GetOrigin()) > 0 || Hosts(was, 3) != slices.Contains(p.GetReplicas(), 3) {
			t.Errorf("{%v} went back to {%v}", was, p)
		}
	}
}

func TestARepeatedCancellationChangesNothingWhenOriginsDifferInSize(t *testing.T) {
	r := found(t, "", "", "", "")
	r.upgrade()
	testkit.Must(t, r.planned(create("t", 2, 1)), r.planned(alter("t", 0, 2, nil)))
	grown := r.View().Topic("t").GetPartitions()[0]
	r.accept(finish("t", grown.GetEpoch(), 0))
	// Partition 0 is then on its way from two replicas, and partition 1 from one.
	testkit.Must(t, r.planned(decommission(grown.GetReplicas()[0])))
	for i := range 2 {
		testkit.Must(t, r.planned(cancelMoves()))
		for _, p := range r.View().Topic("t").GetPartitions() {
			if len(p.GetReplicas()) != 2 {
				t.Errorf("cancellation %d made {%v}", i+1, p)
			}
		}
	}
}
