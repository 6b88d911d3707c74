package sim_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

func TestABrokerRejoinsOnItsOwnDirectoryAfterAStartOnAnEmptyOne(t *testing.T) {
	onSite(t, sim.Config{}, func(t *testing.T, s *site) {
		single, err := s.d.CreateTopic(s.d.Ctx, client.TopicSpec{Name: "single", ReplicationFactor: 1})
		testkit.Must(t, err)
		s.write("single", "the only copy")
		id := int(single.Partitions[0].Replicas[0])
		s.Kill(id)
		own := s.Snapshot(id)
		testkit.Must(t, s.Wipe(id))
		s.start(id)
		// The empty directory votes and acknowledges: for a while the cluster has no majority without it.
		other := s.IDs(id)[0]
		s.d.Eventually("only the lost partition is missed", func() bool {
			status, err := s.d.ClusterStatus(s.d.Ctx)
			return err == nil && len(status.Problems) == 2 && strings.Contains(status.Problems[1], "another data directory of this broker")
		})
		s.Kill(other)
		s.write("orders", "meanwhile")
		s.start(other)

		testkit.Must(t, s.PowerCut(id))
		s.Restore(id, own)
		s.start(id)
		s.wantHealth()
		s.Kill(s.IDs(id, other)...)
		wantValues(s.d, "orders", "before", "meanwhile")
		wantValues(s.d, "single", "the only copy")
	})
}

func TestOnlyABrokerThatHasLostItsDirectoryWarnsOfThat(t *testing.T) {
	onSite(t, sim.Config{Spares: 2}, func(t *testing.T, s *site) {
		testkit.Must(t, s.Join(s.d.Ctx, 4))
		s.wantHealth()
		// A founder and a newcomer are wiped, one broker only restarts, and a free id is used again.
		for _, id := range []int{2, 4} {
			s.Kill(id)
			testkit.Must(t, s.Wipe(id), s.Join(s.d.Ctx, id))
			s.wantHealth()
		}
		s.Kill(1)
		s.start(1)
		s.wantHealth()
		s.decommission(3)
		s.wantStop(3, broker.ErrDecommissioned)
		s.startWith(5, as(3))
		s.wantWhole()
		for id, want := range map[int]int{1: 0, 2: 1, 3: 0, 4: 1, 5: 0} {
			if got := s.Trace().Count(id, "has lost its directory"); got != want {
				t.Errorf("machine %d warned %d times, want %d", id, got, want)
			}
		}
	})
}

func TestADecommissionedBrokerThatWasAwayStopsAndShowsNothingOld(t *testing.T) {
	for name, leaveAndReturn := range map[string]func(s *site, remove func()){
		"down": func(s *site, remove func()) {
			s.Kill(3)
			remove()
			s.start(3)
		},
		"down, and back while there is no leader": func(s *site, remove func()) {
			s.Kill(3)
			remove()
			s.Kill(2, 4)
			s.start(3)
		},
		"cut off": func(s *site, remove func()) {
			s.Isolate(3)
			remove()
			s.HealAll()
			wait.For(s.t.Context(), s.Exited(3), 5*time.Second)
		},
		"its id is in use again": func(s *site, remove func()) {
			s.Kill(3)
			remove()
			s.startWith(5, as(3))
			time.Sleep(time.Second)
			s.start(3)
			defer s.wantWhole()
			s.wantStop(3, broker.ErrDecommissioned)
		},
		"another disk had taken its id": func(s *site, remove func()) {
			s.Kill(3)
			own := s.Snapshot(3)
			testkit.Must(s.t, s.Wipe(3), s.Join(s.d.Ctx, 3))
			s.Kill(3)
			remove()
			s.Restore(3, own)
			s.start(3)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, sim.Config{Spares: 2}, func(t *testing.T, s *site) {
				testkit.Must(t, s.Join(s.d.Ctx, 4))
				s.wantHealth()
				awaitCheckpoint()
				leaveAndReturn(s, func() {
					time.Sleep(2 * time.Second)
					s.decommission(3)
				})
				if old, err := s.API(3).Metadata(testkit.ContextFor(t, 5*time.Second), &api.MetadataRequest{}, grpc.WaitForReady(true)); err == nil {
					t.Errorf("it served {%v}", old)
				}
				s.wantStop(3, broker.ErrDecommissioned)
			})
		})
	}
}

func TestSwappedDirectoriesAreRefused(t *testing.T) {
	onSite(t, sim.Config{}, func(t *testing.T, s *site) {
		swap := func() {
			s.Kill(2, 3)
			second, third := s.Snapshot(2), s.Snapshot(3)
			s.Restore(2, third)
			s.Restore(3, second)
		}
		swap()
		s.MayStop(2, true)
		s.MayStop(3, true)
		s.Launch(2)
		s.wantStop(2, nil, "belongs to broker 3, not broker 2", "--id or --dir")

		// Without --id, each takes the other's id and advertises the other's address.
		s.Kill(1)
		for _, id := range []int{2, 3} {
			s.startWith(id, func(config *broker.Config) { config.ID, config.Advertise = 0, "" })
		}
		s.wantStop(2, nil, "makes this broker 3", "another broker, 2, answers there")
		s.wantStop(3, nil, "makes this broker 2", "another broker, 3, answers there")
		swap()
		s.start(1, 2, 3)
		s.wantWhole()
	})
}

func TestAJoinUnderARunningBrokersIDIsRefusedAndAnotherIDThenWorks(t *testing.T) {
	onSite(t, sim.Config{Spares: 1}, func(t *testing.T, s *site) {
		s.MayStop(4, true)
		s.startWith(4, as(3))
		s.wantStop(4, nil, "broker id 3 is taken", "another id")
		testkit.Must(t, s.Join(s.d.Ctx, 4))
		s.wantWhole()
	})
}

func TestOfTwoNewcomersWithOneIDOneStays(t *testing.T) {
	onSite(t, sim.Config{Spares: 2}, func(t *testing.T, s *site) {
		for _, id := range []int{4, 5} {
			s.MayStop(id, true)
			s.startWith(id, as(4))
		}
		s.wantRunning(1, 2, 3)
		refused := s.IDs(s.Running()...)
		if len(refused) != 1 {
			t.Fatalf("the brokers %v have stopped", refused)
		}
		s.wantStop(refused[0], nil, "broker id 4 is taken")
		s.wantWhole()
	})
}

func TestABrokerThatWasReplacedWhileCutOffStops(t *testing.T) {
	onSite(t, sim.Config{Spares: 1}, func(t *testing.T, s *site) {
		s.Isolate(3)
		s.Forget(3)
		time.Sleep(2 * time.Second)
		s.startWith(4, as(3))
		s.wantHealth()
		s.HealAll()
		s.wantStop(3, nil, "broker id 3 is taken by the running broker")
		s.wantWhole()
	})
}

func TestAMajorityOfWipedFoundersStopsAndNamesTheRemedy(t *testing.T) {
	onSite(t, sim.Config{}, func(t *testing.T, s *site) {
		s.Kill(1, 2)
		own := map[int]sim.Snapshot{1: s.Snapshot(1), 2: s.Snapshot(2)}
		for id := range own {
			testkit.Must(t, s.Wipe(id))
			s.MayStop(id, true)
		}
		s.start(1, 2)
		for id := range own {
			s.wantStop(id, nil, "brokers [1 2] have lost their directories", "broker recover", "such as broker 3")
		}
		if s.Trace().Count(3, "the cluster cannot go on") == 0 {
			t.Error("the survivor logged nothing")
		}
		for id, snapshot := range own {
			s.Restore(id, snapshot)
		}
		s.start(1, 2)
		s.wantWhole()
	})
}

func TestABrokerThatIsCutOffPresentsNothingAsCurrent(t *testing.T) {
	onSite(t, sim.Config{}, func(t *testing.T, s *site) {
		s.Cut(3, 1)
		s.Cut(3, 2)
		s.only(1).Create("later", 1)
		time.Sleep(2 * time.Second)
		_, err := s.API(3).Metadata(s.d.Ctx, &api.MetadataRequest{AllTopics: true})
		testkit.WantError(t, err, err, "cannot confirm that its list of topics is current")
		if groups, err := s.API(3).ListGroups(s.d.Ctx, &api.ListGroupsRequest{}); err == nil {
			t.Errorf("it listed the groups {%v}", groups)
		}
		for _, id := range []int{1, 3} {
			if topic, err := s.only(id).DescribeTopic(s.d.Ctx, "orders"); err != nil || topic.Unconfirmed || topic.Partitions[0].Leader == 0 {
				t.Errorf("broker %d describes %+v (%v)", id, topic, err)
			}
		}
		if topics, err := s.Connect(client.Config{Brokers: []string{s.Addr(3), s.Addr(1)}}).ListTopics(s.d.Ctx); len(topics) != 2 {
			t.Errorf("the client lists %v (%v)", topics, err)
		}
		s.Cut(sim.Clients, 1)
		s.Cut(sim.Clients, 2)
		if topic, err := s.only(3).DescribeTopic(s.d.Ctx, "orders"); err != nil || !topic.Unconfirmed {
			t.Errorf("with no other broker in reach, broker 3 describes %+v (%v)", topic, err)
		}
	})
}

// It cannot be refused as others are, since it never dials a leader that has its own id.
func TestABrokerStopsIfTheMetadatasLeaderHasItsID(t *testing.T) {
	sim.Test(t, sim.Config{}, func(t *testing.T, c *sim.Cluster) {
		status, err := c.API(1).ClusterStatus(t.Context(), &api.ClusterStatusRequest{})
		testkit.Must(t, err)
		leader := int(status.GetMetadataLeader())
		twin := c.Copy(leader)
		testkit.Must(t, c.Wipe(twin))
		// The cut takes it past the check that a new directory makes.
		c.Cut(twin, leader)
		c.Launch(twin)
		wait.For(t.Context(), c.Exited(twin), 3*time.Second)
		c.HealAll()
		wait.For(t.Context(), c.Exited(twin), 10*time.Second)
		if err := c.Err(twin); err == nil || !strings.Contains(err.Error(), "is taken") {
			t.Fatalf("it ends with %v", err)
		}
		testkit.Must(t, c.WaitHealthy(testkit.Context(t)))
	})
}
