package metadata

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
)

func assigned(c *command, replicas ...[]int32) *command {
	var assignments []*statepb.Assignment
	for _, r := range replicas {
		assignments = append(assignments, &statepb.Assignment{Replicas: r})
	}
	if create := c.GetCreateTopic(); create != nil {
		create.Assignments = assignments
	} else {
		c.GetAlterTopic().Assignments = assignments
	}
	return c
}

// reassign cancels the partition's move if it is given no replicas.
func reassign(topic string, partition int32, replicas ...int32) *command {
	return &command{Kind: &statepb.MetadataCommand_Reassign{Reassign: &statepb.Reassign{
		Partitions: []*statepb.ReassignedPartition{{TopicId: topic, Partition: partition, Replicas: replicas, Cancel: len(replicas) == 0}},
	}}}
}

func (r *replica) wantReplicas(topic string, want ...[]int32) {
	r.t.Helper()
	partitions := r.View().Topic(topic).GetPartitions()
	if !slices.EqualFunc(partitions, want, func(p *statepb.Placement, w []int32) bool { return slices.Equal(p.GetReplicas(), w) }) {
		r.t.Fatalf("the partitions are %v, want them on %v", partitions, want)
	}
}

func upgraded(t testkit.T, brokers int) *replica {
	r := found(t, make([]string, brokers)...)
	r.upgrade()
	return r
}

func TestChosenReplicasAreStoredAsGivenAndARetryChangesNothing(t *testing.T) {
	r := upgraded(t, 4)
	for range 2 {
		testkit.Must(t, r.planned(assigned(create("t", 2, 2), []int32{4, 1}, []int32{4, 2})))
	}
	for range 2 {
		testkit.Must(t, r.planned(assigned(alter("t", 3, 0, nil), []int32{4, 3})))
	}
	r.wantReplicas("t", []int32{4, 1}, []int32{4, 2}, []int32{4, 3})
	if p := r.View().Topic("t").GetPartitions()[2]; p.GetMoving() || len(p.GetFounders()) != 2 {
		t.Errorf("the new partition is {%v}", p)
	}
}

func TestBadAssignmentsAreRefused(t *testing.T) {
	r := upgraded(t, 4)
	testkit.Must(t, r.planned(assigned(create("t", 1, 2), []int32{4, 1})), r.planned(decommission(4)))
	before := r.View()
	for says, c := range map[string]*command{
		"broker 1 twice":            assigned(create("u", 1, 2), []int32{1, 1}),
		"not in the cluster":        reassign("t", 0, 1, 9),
		"being decommissioned":      reassign("t", 0),
		"not 8":                     reassign("t", 0, 1, 2, 3, 4, 5, 6, 7, 8),
		"has a partition 1":         reassign("t", 1, 1),
		`"coordinator"`:             reassign(CoordinatorsID, 0, 1),
		"replication factor is 2":   assigned(alter("t", 2, 0, nil), []int32{1}),
		"adds 2 partitions":         assigned(alter("t", 3, 0, nil), []int32{1, 2}),
		"adds 0 partitions":         assigned(alter("t", 0, 0, nil), []int32{1, 2}),
		"partition 1 is assigned t": assigned(create("u", 2, 1), []int32{1}, []int32{1, 2}),
	} {
		if err := r.planned(c); err == nil || !strings.Contains(err.Error(), says) || r.View() != before {
			t.Errorf("got %v, want a refusal that says %q", err, says)
		}
	}
}

func TestACancellationGoesBackPastEveryTargetAndKeepsAllCopiesUntilThen(t *testing.T) {
	r := upgraded(t, 4)
	testkit.Must(t, r.planned(assigned(create("t", 1, 1), []int32{1})), r.planned(reassign("t", 0, 2)), r.planned(reassign("t", 0, 3, 4)))
	partition := func() *statepb.Placement { return r.View().Topic("t").GetPartitions()[0] }
	testkit.WantEqual(t, "adding", Adding(partition()), 3, 4)
	testkit.WantEqual(t, "leaving", partition().GetLeaving(), 1, 2)
	for range 2 {
		testkit.Must(t, r.planned(reassign("t", 0)))
		r.wantReplicas("t", []int32{1})
		testkit.WantEqual(t, "adding", Adding(partition()))
		testkit.WantEqual(t, "leaving", partition().GetLeaving(), 2, 3, 4)
	}
}

func TestNoCancellationUndoesANewOrder(t *testing.T) {
	for _, cancel := range []*command{reassign("t", 0), cancelMoves()} {
		r := upgraded(t, 3)
		testkit.Must(t, r.planned(assigned(create("t", 1, 2), []int32{1, 2})), r.planned(reassign("t", 0, 2, 1)), r.planned(reassign("t", 0, 3, 1)), r.planned(cancel))
		r.wantReplicas("t", []int32{2, 1})
	}
}

func TestCancellingAllMovesShrinksOnlyThePartitionThatWasGrowing(t *testing.T) {
	r := upgraded(t, 3)
	testkit.Must(t, r.planned(assigned(create("t", 2, 1), []int32{1}, []int32{2})), r.planned(reassign("t", 1, 2, 3, 1)))
	r.settle()
	testkit.Must(t, r.planned(alter("t", 0, 3, nil)), r.planned(cancelMoves()))
	r.wantReplicas("t", []int32{1}, []int32{2, 3, 1})
}

func TestOnlyARequestToMoveReplicasChangesChosenOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const brokers = 5
		r := upgraded(t, brokers)
		testkit.Must(t, r.planned(create("t", 4, 3)))
		var chosen [][]int32
		for i := range int32(4) {
			chosen = append(chosen, rapid.SliceOfNDistinct(rapid.Int32Range(1, brokers), 1, brokers-1, rapid.ID).Draw(t, "replicas"))
			testkit.Must(t, r.planned(reassign("t", i, chosen[i]...)))
		}
		r.settle()
		join := register(brokers+1, "new")
		join.GetRegister().FeatureLevel = FeatureLevel
		testkit.Must(t, r.planned(alter("t", 0, 0, map[string]string{"retention.ms": "1"})), r.planned(create("u", 3, 2)), r.planned(join), r.planned(cancelMoves()))
		r.wantReplicas("t", chosen...)

		gone := rapid.Int32Range(1, brokers).Draw(t, "decommissioned")
		testkit.Must(t, r.planned(alter("t", 5, 0, nil)), r.planned(decommission(gone)))
		for i, was := range chosen {
			now := r.View().Topic("t").GetPartitions()[i].GetReplicas()
			if len(now) != len(was) || slices.Contains(now, gone) || (!slices.Contains(was, gone) && !slices.Equal(now, was)) {
				t.Fatalf("without broker %d, %v became %v", gone, was, now)
			}
		}
		testkit.Must(t, r.planned(rebalance()))
		for i, was := range append(chosen, chosen[0]) {
			if now := r.View().Topic("t").GetPartitions()[i].GetReplicas(); len(now) != len(was) {
				t.Fatalf("after a rebalance partition %d is on %v, want %d replicas", i, now, len(was))
			}
		}
		if _, most := FactorRange(r.View().Topic("t").Topic); r.View().Catalog().GetTopics()[0].GetReplicationFactor() != int32(most) {
			t.Fatalf("a backup would keep %v", r.View().Catalog().GetTopics()[0])
		}
	})
}
