package sim_test

import (
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// everywhere is a partition with a replica on every broker, led by the first of its replicas.
type everywhere struct {
	*testing.T
	*sim.Cluster
	replicas []int
}

func onEveryBroker(t *testing.T, brokers int, test func(everywhere)) {
	sim.Test(t, sim.Config{Brokers: brokers}, func(t *testing.T, c *sim.Cluster) {
		d, p := c.Connect(client.Config{}), everywhere{T: t, Cluster: c}
		topic, err := d.CreateTopic(d.Ctx, client.TopicSpec{Name: "t", ReplicationFactor: int32(brokers)})
		testkit.Must(t, err)
		for _, id := range topic.Partitions[0].Replicas {
			p.replicas = append(p.replicas, int(id))
		}
		d.AwaitHealth()
		d.Eventually("the preferred replica leads", func() bool { return c.Leader("t", 0) == p.replicas[0] })
		test(p)
	})
}

func (p everywhere) write(through int, timeout time.Duration) error {
	_, err := p.API(through).Produce(testkit.ContextFor(p.T, timeout), &api.ProduceRequest{Topic: "t", Records: []*api.Record{{Value: make([]byte, 8<<10)}}})
	return err
}

// servesWithin expects a write to be acknowledged, and soon after it was sent.
func (p everywhere) servesWithin(limit time.Duration, through int) {
	p.Helper()
	began := time.Now()
	for err := p.write(through, time.Second/2); err != nil; err = p.write(through, time.Second/2) {
		if time.Since(began) > limit {
			p.Fatalf("after %v, a write gets %v", limit, err)
		}
		time.Sleep(50 * time.Millisecond)
	}
	p.Logf("it serves after %v", time.Since(began))
}

func (p everywhere) term(seenBy int) uint64 {
	response, err := p.API(seenBy).Metadata(p.Context(), &api.MetadataRequest{Topics: []string{"t"}})
	testkit.Must(p.T, err)
	return response.GetTopics()[0].GetPartitions()[0].GetLeaderEpoch()
}

// keepsItsLeader writes now and then, for several times as long as leadership takes to return to a preferred replica.
func (p everywhere) keepsItsLeader(through int, timeout time.Duration) {
	p.Helper()
	term := p.term(through)
	for range 2 {
		time.Sleep(6 * time.Second)
		testkit.Must(p.T, p.write(through, timeout))
	}
	if now := p.term(through); now != term {
		p.Fatalf("the term went from %d to %d", term, now)
	}
}

func TestASoundMajorityServesWhateverItsLeaderSuffers(t *testing.T) {
	const never = 1000 * time.Hour
	linkOnlyTo := func(p everywhere, linked ...int) {
		for _, id := range p.replicas[1:] {
			if !slices.Contains(linked, id) {
				p.Cut(p.replicas[0], id)
			}
		}
	}
	for name, test := range map[string]struct {
		brokers int
		harm    func(p everywhere, leader int)
	}{
		"syncs of 5 s":   {3, func(p everywhere, leader int) { p.SlowDisk(leader, 5*time.Second) }},
		"a hung disk":    {3, func(p everywhere, leader int) { p.SlowDisk(leader, never) }},
		"failing writes": {3, func(p everywhere, leader int) { p.FailWrites(leader, ".log") }},
		"nobody can call it": {3, func(p everywhere, leader int) {
			p.CutCalls(p.replicas[1], leader)
			p.CutCalls(p.replicas[2], leader)
		}},
		"one cannot call it": {3, func(p everywhere, leader int) { p.CutCalls(p.replicas[2], leader) }},
		"one link of two":    {3, func(p everywhere, _ int) { linkOnlyTo(p, p.replicas[1]) }},
		"a hung disk and one link": {3, func(p everywhere, leader int) {
			linkOnlyTo(p, p.replicas[1])
			p.SlowDisk(leader, never)
		}},
		// No voter has more links than the leader, but it lacks the one that a majority with room needs.
		"a majority only with full disks": {5, func(p everywhere, leader int) {
			linkOnlyTo(p, p.replicas[1], p.replicas[2], p.replicas[4])
			for _, id := range p.replicas[1:4] {
				p.Cut(id, p.replicas[4])
			}
			time.Sleep(2 * time.Second) // until it knows
			p.SetFreeBytes(leader, 1<<20)
			p.SetFreeBytes(p.replicas[4], 1<<20)
			time.Sleep(time.Second)
		}},
		"one link of four": {5, func(p everywhere, _ int) { linkOnlyTo(p, p.replicas[1]) }},
		"a majority only with a hung disk": {5, func(p everywhere, _ int) {
			linkOnlyTo(p, p.replicas[1], p.replicas[4])
			p.SlowDisk(p.replicas[4], never)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onEveryBroker(t, test.brokers, func(p everywhere) {
				test.harm(p, p.replicas[0])
				p.servesWithin(5*time.Second, p.replicas[2])
				time.Sleep(2 * time.Second) // The winner may pass it on to a voter with more links.
				p.keepsItsLeader(p.replicas[2], time.Second/2)
			})
		})
	}
}

func TestLeadershipReturnsToADiskOnlyOnceItIsNoLongerSlow(t *testing.T) {
	onEveryBroker(t, 3, func(p everywhere) {
		p.SlowDisk(p.replicas[0], 5*time.Second)
		p.servesWithin(5*time.Second, p.replicas[1])
		term := p.term(p.replicas[1])
		time.Sleep(40 * time.Second)
		if now := p.term(p.replicas[1]); now != term {
			t.Fatalf("while the slow disk was idle, the term went from %d to %d", term, now)
		}
		p.HealDisk(p.replicas[0])
		p.Leader("t", 0, p.replicas[1:]...)
	})
}

func TestLeadershipStaysPutWhenEveryDiskIsSlow(t *testing.T) {
	onEveryBroker(t, 3, func(p everywhere) {
		for _, id := range p.replicas {
			p.SlowDisk(id, 5*time.Second)
		}
		p.keepsItsLeader(p.replicas[1], 9*time.Second)
	})
}

// The broker that is cut off has no replica, so the group itself lacks nothing.
func TestLeadershipMovesToWhereEveryBrokerCanReachIt(t *testing.T) {
	sim.Test(t, sim.Config{Brokers: 4}, func(t *testing.T, c *sim.Cluster) {
		d, p := c.Connect(client.Config{}), everywhere{T: t, Cluster: c}
		replicas := d.Create("t", 1).Partitions[0].Replicas
		d.AwaitHealth()
		outsider := c.IDs(int(replicas[0]), int(replicas[1]), int(replicas[2]))[0]
		c.Cut(outsider, c.Leader("t", 0))
		p.servesWithin(5*time.Second, outsider)
		p.keepsItsLeader(outsider, time.Second)
	})
}

// Raft's sender for a removed member makes one last call, which can come after the member is back.
// The checks of -tags invariants, or of -race, see what that does to the leader's account of it.
func TestAReplicaIsTakenBackAtAnyMomentOfItsRemoval(t *testing.T) {
	sim.Test(t, sim.Config{SyncTime: 100 * time.Microsecond}, func(t *testing.T, c *sim.Cluster) {
		d := c.Connect(client.Config{})
		d.Create("t", 6)
		for pause := time.Duration(0); pause < 12*time.Millisecond; pause += time.Millisecond {
			d.AwaitHealth()
			for _, replicas := range []int32{2, 3} {
				_, err := d.AlterTopic(d.Ctx, client.TopicChange{Name: "t", ReplicationFactor: replicas})
				testkit.Must(t, err)
				time.Sleep(pause)
			}
			d.Send(client.Record{Topic: "t"})
		}
		d.AwaitHealth()
		if records := d.Records("t"); len(records) != 12 {
			t.Errorf("read %d records, want 12", len(records))
		}
	})
}
