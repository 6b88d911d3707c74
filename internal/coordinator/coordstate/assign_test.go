package coordstate

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// A layout is the assignor's input: who reads what, and where each partition was headed.
type layout struct {
	members map[string]*statepb.GroupMember
	targets map[metadata.PartitionID]string
}

// drawLayout's targets are arbitrary: lopsided, or naming members that have gone.
func drawLayout(t *rapid.T, equalSubscriptions bool) layout {
	l := layout{map[string]*statepb.GroupMember{}, map[metadata.PartitionID]string{}}
	topics := []string{"a", "b", "c", "d"}[:rapid.IntRange(1, 4).Draw(t, "topics")]
	count := rapid.IntRange(1, 8).Draw(t, "members")
	for i := range count {
		member := &statepb.GroupMember{Id: fmt.Sprint("m", i), TopicIds: topics}
		if !equalSubscriptions {
			member.TopicIds = rapid.SliceOfNDistinct(rapid.SampledFrom(topics), 1, len(topics), rapid.ID).Draw(t, "reads")
		}
		l.members[member.GetId()] = member
	}
	for _, topic := range topics {
		for partition, target := range rapid.SliceOfN(rapid.IntRange(0, count+1), 1, 20).Draw(t, "targets") {
			l.targets[metadata.PartitionID{TopicID: topic, Partition: int32(partition)}] = fmt.Sprint("m", target)
		}
	}
	return l
}

func (l layout) assigned() layout {
	partitions := map[metadata.PartitionID]*ownership{}
	for key, target := range l.targets {
		partitions[key] = &ownership{owner: target, target: target}
	}
	assignLevel1(l.members, partitions)
	after := layout{l.members, map[metadata.PartitionID]string{}}
	for key, o := range partitions {
		after.targets[key] = o.target
	}
	return after
}

func (l layout) loads() map[string]int {
	loads := map[string]int{}
	for _, target := range l.targets {
		loads[target]++
	}
	return loads
}

// wantEven checks that every partition is with a reader, and that no other reader has two fewer.
func (l layout) wantEven(t rapid.TB) {
	t.Helper()
	loads := l.loads()
	for key, target := range l.targets {
		if target != "" && !slices.Contains(l.members[target].GetTopicIds(), key.TopicID) {
			t.Fatalf("%v went to %s, which does not read it", key, target)
		}
		for id, member := range l.members {
			if slices.Contains(member.GetTopicIds(), key.TopicID) && (target == "" || loads[target] > loads[id]+1) {
				t.Fatalf("%v went to %q, which has %d partitions, while %s has %d", key, target, loads[target], id, loads[id])
			}
		}
	}
}

// fewestMoves is the optimum for equal subscriptions: the larger shares go to those that have most.
func (l layout) fewestMoves() int {
	var held []int
	loads := l.loads()
	for id := range l.members {
		held = append(held, loads[id])
	}
	slices.SortFunc(held, func(a, b int) int { return b - a })
	moves := len(l.targets)
	for rank, count := range held {
		quota := len(l.targets) / len(held)
		if rank < len(l.targets)%len(held) {
			quota++
		}
		moves -= min(count, quota)
	}
	return moves
}

func (l layout) movesTo(after layout) (moves int) {
	for key, target := range l.targets {
		if after.targets[key] != target {
			moves++
		}
	}
	return moves
}

func TestAssignmentIsEvenWhateverTheSubscriptions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { drawLayout(t, false).assigned().wantEven(t) })
}

func TestEqualSubscriptionsMoveTheFewestPartitions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := drawLayout(t, true)
		after := before.assigned()
		after.wantEven(t)
		if moves, fewest := before.movesTo(after), before.fewestMoves(); moves != fewest {
			t.Fatalf("%d partitions moved, and %d would do", moves, fewest)
		}
	})
}

func TestAssignmentIsDeterministicAndStable(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before := drawLayout(t, false)
		after := before.assigned()
		for range 5 { // Maps are walked in another order each time.
			if again := before.assigned(); !maps.Equal(again.targets, after.targets) {
				t.Fatalf("the same input gave %v and %v", after.targets, again.targets)
			}
		}
		if moves := after.movesTo(after.assigned()); moves != 0 {
			t.Fatalf("%d partitions moved though nothing had changed", moves)
		}
	})
}

// One busy topic must not land on one member while another gets all of a quiet one.
func TestEachTopicIsSpreadWhenASecondMemberJoins(t *testing.T) {
	r := newRig(t)
	r.join("first", sized("a", 6), sized("b", 6))
	r.join("second", sized("a", 6), sized("b", 6))
	taken := map[string]int{}
	for key, h := range r.settle() {
		if h.owner == "second" {
			taken[key.TopicID]++
		}
	}
	if taken["a"] != 3 || taken["b"] != 3 {
		t.Errorf("the second member got %v, want 3 of each", taken)
	}
}

// largeLayout has 1,000 partitions, all with the first of 100 members.
func largeLayout(topicCount int) layout {
	l := layout{map[string]*statepb.GroupMember{}, map[metadata.PartitionID]string{}}
	var topics []string
	for i := range topicCount {
		topics = append(topics, fmt.Sprint("topic", i))
	}
	for i := range 1000 {
		l.targets[metadata.PartitionID{TopicID: topics[i%topicCount], Partition: int32(i / topicCount)}] = "m0"
	}
	for i := range 100 {
		id := fmt.Sprint("m", i)
		l.members[id] = &statepb.GroupMember{Id: id, TopicIds: topics}
	}
	return l
}

func TestAThousandPartitionsAreSharedAmongAHundredMembers(t *testing.T) {
	even := largeLayout(10).assigned()
	even.wantEven(t)
	delete(even.members, "m42")
	after := even.assigned()
	after.wantEven(t)
	if moves := even.movesTo(after); moves != 10 {
		t.Errorf("%d partitions moved when a member with 10 left", moves)
	}
}

func BenchmarkAssignAThousandPartitionsToAHundredMembers(b *testing.B) {
	for _, topics := range []int{1, 10, 100} {
		lopsided, joined := largeLayout(topics), largeLayout(topics)
		delete(joined.members, "m99")
		joined = layout{lopsided.members, joined.assigned().targets}
		for name, l := range map[string]layout{"one joins": joined, "one has all": lopsided} {
			b.Run(fmt.Sprintf("%d topics/%s", topics, name), func(b *testing.B) {
				for b.Loop() {
					l.assigned()
				}
			})
		}
	}
}
