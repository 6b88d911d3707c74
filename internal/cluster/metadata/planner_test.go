package metadata

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/testkit"
)

// tally counts what each broker holds, those that hold nothing included.
func tally(view *View, topics ...*Topic) (replicas, leaders map[int32]int) {
	replicas, leaders = map[int32]int{}, map[int32]int{}
	for _, broker := range view.Brokers() {
		replicas[broker.GetId()], leaders[broker.GetId()] = 0, 0
	}
	for _, topic := range topics {
		for _, p := range topic.GetPartitions() {
			leaders[p.GetReplicas()[0]]++
			for _, id := range p.GetReplicas() {
				replicas[id]++
			}
		}
	}
	return replicas, leaders
}

func expectEven(t testkit.T, what string, counts map[int32]int, slack int) {
	t.Helper()
	if values := slices.Collect(maps.Values(counts)); slices.Max(values)-slices.Min(values) > slack {
		t.Fatalf("%s differ by more than %d: %v", what, slack, counts)
	}
}

// expectApart checks that a partition's replicas are on different brokers, and in as many racks as can be.
func expectApart(t testkit.T, view *View, topic *Topic, replicas, racks int) {
	t.Helper()
	for _, p := range topic.GetPartitions() {
		onBrokers, inRacks := map[int32]bool{}, map[string]bool{}
		for _, id := range p.GetReplicas() {
			onBrokers[id], inRacks[view.Broker(id).GetRack()] = true, true
		}
		if len(p.GetReplicas()) != replicas || len(onBrokers) != replicas || len(inRacks) != min(replicas, racks) {
			t.Fatalf("%v is not %d brokers over %d racks", p.GetReplicas(), replicas, racks)
		}
	}
}

// drawRacks returns a rack for each broker, in any order of joining.
func drawRacks(t *rapid.T, sizes []int) (racks []string) {
	for i, size := range sizes {
		racks = append(racks, slices.Repeat([]string{fmt.Sprint("rack", i)}, size)...)
	}
	return rapid.Permutation(racks).Draw(t, "racks")
}

// eachNewTopic makes topics of random shapes in clusters with no racks, or with racks of equal size.
func eachNewTopic(t *testing.T, check func(t *testing.T, view *View, topic *Topic)) {
	const clusters, topics = 400, 8
	for seed := range uint64(clusters) {
		random := rand.New(rand.NewPCG(seed, 0))
		racks, rackCount := make([]string, 1+random.IntN(9)), 1
		if seed%2 == 1 {
			rackCount = 2 + random.IntN(3)
			racks = nil
			for _, i := range random.Perm(rackCount * (1 + random.IntN(3))) {
				racks = append(racks, fmt.Sprint("rack", i%rackCount))
			}
		}
		passed := t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, replicas := found(t, racks...), 0
			for i := range topics {
				if i == 0 || seed%4 < 2 { // the other clusters keep to one replication factor
					replicas = 1 + random.IntN(min(len(racks), maxReplicas))
				}
				name := fmt.Sprint("t", i)
				view := r.accept(create(name, 1+random.Int32N(30), int32(replicas)))
				expectApart(t, view, view.Topic(name), replicas, rackCount)
				check(t, view, view.Topic(name))
			}
		})
		if !passed {
			return
		}
	}
}

// The planner is greedy and settles leaders first, so replicas can be a little less even than is possible.
func TestReplicasAndLeadersAreSpreadEvenly(t *testing.T) {
	eachNewTopic(t, func(t *testing.T, view *View, topic *Topic) {
		held, led := tally(view, topic)
		expectEven(t, "the topic's leaders", led, 1)
		expectEven(t, "the topic's replicas", held, 2)
		// With mixed replication factors, even leaders can mean uneven replicas.
		factor := func(topic *Topic) int { return len(topic.GetPartitions()[0].GetReplicas()) }
		if !slices.ContainsFunc(view.Topics(), func(other *Topic) bool { return factor(other) != factor(topic) }) {
			held, _ = tally(view, view.Topics()...)
			expectEven(t, "all replicas", held, 2)
		}
	})
}

func TestReplicasStayInDifferentRacksAsATopicIsResized(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sizes := rapid.SliceOfN(rapid.IntRange(1, 4), 1, 4).Draw(t, "rack sizes")
		racks := drawRacks(t, sizes)
		factors := rapid.Int32Range(1, int32(min(len(racks), maxReplicas)))
		c, from, to := found(t, racks...), factors.Draw(t, "from"), factors.Draw(t, "to")
		before := c.accept(create("t", rapid.Int32Range(1, 12).Draw(t, "partitions"), from))
		after := c.accept(alter("t", 12, to, nil))
		expectApart(t, before, before.Topic("t"), int(from), len(sizes))
		expectApart(t, after, after.Topic("t"), int(to), len(sizes))
		for i, old := range before.Topic("t").GetPartitions() {
			now := after.Topic("t").GetPartitions()[i]
			holders := slices.Concat(now.GetReplicas(), now.GetLeaving())
			dropped := slices.ContainsFunc(old.GetReplicas(), func(id int32) bool { return !slices.Contains(holders, id) })
			if dropped || len(holders) != int(max(from, to)) || now.GetMoving() != (from != to) {
				t.Fatalf("%v became %v", old, now)
			}
		}
	})
}

func TestADeadBrokersLeadershipsAreSharedOut(t *testing.T) {
	view := found(t, "", "", "").accept(create("t", 6, 3))
	successors := map[[2]int32]bool{}
	for _, p := range view.Topic("t").GetPartitions() {
		successors[[2]int32(p.GetReplicas())] = true
	}
	if len(successors) != 6 {
		t.Errorf("the pairs of leader and successor are %v, want all six", successors)
	}
}

func TestABrokerThatIsDownGetsReplicasOnlyIfItIsNeeded(t *testing.T) {
	for replicas, want := range map[int32]int{2: 0, 3: 4} {
		command := create("t", 4, replicas)
		command.GetCreateTopic().Down = []int32{2}
		view := found(t, "", "", "").accept(command)
		if held, _ := tally(view, view.Topic("t")); held[2] != want {
			t.Errorf("with %d replicas the brokers hold %v", replicas, held)
		}
	}
}
