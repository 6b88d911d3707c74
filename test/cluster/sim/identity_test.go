package sim_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

// site is a cluster whose command lines a test can edit.
type site struct {
	*sim.Cluster
	t *testing.T
	// d is a client of the founders.
	d *embedded.Driver

	mu   sync.Mutex
	edit func(*broker.Config)
}

// onSite runs a test once the topic "orders" has the record "before".
func onSite(t *testing.T, config sim.Config, test func(*testing.T, *site)) {
	t.Parallel()
	s := new(site)
	config.Prepare = func(config *broker.Config) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.edit != nil {
			s.edit(config)
		}
	}
	sim.Test(t, config, func(t *testing.T, c *sim.Cluster) {
		s.Cluster, s.t, s.d = c, t, c.Connect(client.Config{})
		s.d.Create("orders", 1)
		s.write("orders", "before")
		awaitCheckpoint()
		test(t, s)
	})
}

// awaitCheckpoint lets the brokers store their views of the metadata, which are what they believe when they start.
func awaitCheckpoint() { time.Sleep(2 * time.Second) }

// startWith starts one machine with an edited command line.
func (s *site) startWith(id int, edit func(*broker.Config)) {
	set := func(edit func(*broker.Config)) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.edit = edit
	}
	set(edit)
	defer set(nil)
	s.Launch(id)
}

func joining(address string) func(*broker.Config) {
	return func(config *broker.Config) { config.Peers, config.Join = nil, address }
}

func as(id int) func(*broker.Config) { return func(config *broker.Config) { config.ID = id } }

func onItsOwn(id int) func(*broker.Config) {
	return func(config *broker.Config) { config.ID, config.Peers, config.Join = id, nil, "" }
}

func (s *site) start(ids ...int) {
	s.t.Helper()
	testkit.Must(s.t, s.Restart(s.d.Ctx, ids...))
}

func (s *site) only(id int) *embedded.Driver {
	return s.Connect(client.Config{Brokers: []string{s.Addr(id)}})
}

// grow adds brokers, and gives all of them a replica of "orders".
func (s *site) grow(ids ...int) {
	s.t.Helper()
	testkit.Must(s.t, s.Join(s.d.Ctx, ids...))
	_, err := s.d.AlterTopic(s.d.Ctx, client.TopicChange{Name: "orders", ReplicationFactor: int32(len(s.IDs()))})
	testkit.Must(s.t, err)
	s.wantHealth()
	awaitCheckpoint()
}

func (s *site) wantHealth() {
	s.t.Helper()
	testkit.Must(s.t, s.WaitHealthy(testkit.ContextFor(s.t, 10*time.Second)))
}

func (s *site) write(topic, value string) {
	s.t.Helper()
	s.d.Send(client.Record{Topic: topic, Value: []byte(value)})
}

func wantValues(d *embedded.Driver, topic string, want ...string) {
	d.T.Helper()
	var got []string
	for _, record := range d.Records(topic) {
		got = append(got, string(record.Value))
	}
	slices.Sort(got)
	testkit.WantEqual(d.T, "the records of "+topic, got, slices.Sorted(slices.Values(want))...)
}

// wantWhole expects one healthy cluster, that has kept the first record and takes another.
func (s *site) wantWhole() {
	s.t.Helper()
	s.wantHealth()
	s.write("orders", "after")
	for _, id := range s.Running() {
		wantValues(s.only(id), "orders", "before", "after")
	}
}

func (s *site) wantStop(id int, kind error, says ...string) {
	s.t.Helper()
	wait.For(s.t.Context(), s.Exited(id), 10*time.Second)
	if s.Err(id) == nil {
		s.t.Fatalf("broker %d is still running", id)
	}
	if kind == nil {
		kind = s.Err(id)
	}
	testkit.WantError(s.t, s.Err(id), kind, says...)
}

// wantRunning outlasts every wait after which a broker gives up.
func (s *site) wantRunning(ids ...int) {
	s.t.Helper()
	time.Sleep(8 * time.Second)
	for _, id := range ids {
		testkit.Must(s.t, s.Err(id))
	}
}

func (s *site) decommission(id int) {
	s.t.Helper()
	s.Forget(id)
	_, err := s.d.DecommissionBroker(s.d.Ctx, client.Decommission{Broker: int32(id)})
	testkit.Must(s.t, err)
	s.wantHealth()
}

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

func TestAWipedLoneFounderRejoinsOnceAnOldPeerCalls(t *testing.T) {
	for _, running := range [][]int{{2, 3}, {2}, {}} {
		t.Run(fmt.Sprint("with ", running), func(t *testing.T) {
			onSite(t, sim.Config{Brokers: 1, Spares: 2}, func(t *testing.T, s *site) {
				s.grow(2, 3)
				down := s.IDs(append(running, 1)...)
				s.Kill(down...)
				testkit.Must(t, s.Wipe(1))
				s.start(1)
				time.Sleep(2 * time.Second)
				if rejoined := s.Trace().Count(1, "rejoins its cluster") == 1; rejoined != (len(running) > 0) {
					t.Errorf("it has rejoined: %t", rejoined)
				}
				for _, id := range down {
					s.startWith(id, joining(s.Addr(1)))
				}
				s.wantWhole()
			})
		})
	}
}

func TestAWipedLoneFounderThatTookWritesStopsAndKeepsThem(t *testing.T) {
	onSite(t, sim.Config{Brokers: 1, Spares: 2}, func(t *testing.T, s *site) {
		s.grow(2, 3)
		s.Kill(2, 3)
		testkit.Must(t, s.Wipe(1))
		s.start(1)
		s.only(1).Create("second", 1)
		s.only(1).Send(client.Record{Topic: "second", Value: []byte("kept")})
		s.Forget(1)
		s.startWith(2, joining(s.Addr(1)))
		s.startWith(3, joining(s.Addr(1)))
		s.wantStop(1, nil, "holds a second cluster", "--id 1 --join")
		// Started again, it serves nobody in the moment before they call.
		s.Isolate(2, 3)
		s.start(1)
		time.AfterFunc(200*time.Millisecond, s.HealAll)
		if _, err := s.API(1).Produce(testkit.ContextFor(t, 3*time.Second),
			&api.ProduceRequest{Topic: "second", Records: []*api.Record{{Value: []byte("too late")}}}, grpc.WaitForReady(true)); err == nil {
			t.Error("it took a write")
		}
		s.wantStop(1, nil, "holds a second cluster")
		s.wantRunning(2, 3)
		wantValues(s.only(2), "orders", "before")

		s.Readdress(1)
		s.start(1)
		wantValues(s.only(1), "second", "kept")
	})
}

func TestALoneBrokerKeepsATopicThatIsNotYetInItsCheckpoint(t *testing.T) {
	onSite(t, sim.Config{Brokers: 1, Spares: 2}, func(t *testing.T, s *site) {
		s.grow(2, 3)
		s.Isolate(2, 3)
		testkit.Must(t, s.Wipe(1))
		s.Forget(1)
		s.start(1)
		s.only(1).Create("second", 1)
		s.Kill(1)
		s.HealAll()
		s.SlowDisk(1, 200*time.Millisecond)
		s.start(1)
		s.wantStop(1, nil, "holds a second cluster")
	})
}

func TestAWipedBrokerWithNeitherIDNorJoinStopsAndNamesBoth(t *testing.T) {
	onSite(t, sim.Config{}, func(t *testing.T, s *site) {
		testkit.Must(t, s.Wipe(2))
		s.MayStop(2, true)
		s.startWith(2, onItsOwn(0))
		s.wantStop(2, nil, "--id 2 --join")
		s.startWith(2, joining(s.Addr(1)))
		s.wantWhole()
	})
}

func TestWipedFoundersWhoseClusterHasOutgrownThemStop(t *testing.T) {
	onSite(t, sim.Config{Brokers: 2, Spares: 3}, func(t *testing.T, s *site) {
		s.grow(3, 4, 5)
		s.Kill(1, 2)
		own := map[int]sim.Snapshot{1: s.Snapshot(1), 2: s.Snapshot(2)}
		for id := range own {
			testkit.Must(t, s.Wipe(id))
			s.MayStop(id, true)
		}
		s.start(1, 2)
		s.wantStop(1, nil, "holds a second cluster", "its own directory")
		for id, snapshot := range own {
			s.Restore(id, snapshot)
		}
		s.start(1, 2)
		s.wantWhole()
	})
}

func TestCallersOfAnotherClusterLeaveAHealthyOneAlone(t *testing.T) {
	for name, tc := range map[string]struct {
		id    int
		down  []int
		empty bool
	}{
		"a stray that seeks its id":       {id: 1, down: []int{3}},
		"a majority that seeks another":   {id: 7},
		"and also while it holds nothing": {id: 7, empty: true},
	} {
		t.Run(name, func(t *testing.T) {
			onSite(t, sim.Config{Spares: 1}, func(t *testing.T, s *site) {
				s.Kill(tc.down...)
				s.SwapAddresses(1, 4)
				s.Isolate(2, 3)
				s.startWith(4, onItsOwn(tc.id))
				if !tc.empty {
					s.only(4).Create("theirs", 1)
				}
				s.HealAll()
				s.wantRunning(2, 4)
				testkit.Must(t, s.CheckHealth(s.d.Ctx, 4))
				if s.Trace().Count(4, "a broker of another cluster") != 1 {
					t.Error("the callers were not reported once")
				}
			})
		})
	}
}

func TestABrokerStartsAlthoughItsJoinAddressHasPassedToAnotherCluster(t *testing.T) {
	onSite(t, sim.Config{Spares: 1}, func(_ *testing.T, s *site) {
		s.startWith(4, onItsOwn(9))
		s.Forget(4)
		time.Sleep(time.Second) // until it answers newcomers
		s.startWith(3, joining(s.Addr(4)))
		s.wantRunning(3)
		s.wantWhole()
	})
}

func TestBrokersFindEachOtherAtNewAddresses(t *testing.T) {
	for name, move := range map[string]func(*site){
		"all":     func(s *site) { s.Readdress(1, 2, 3) },
		"some":    func(s *site) { s.Readdress(1, 3) },
		"swapped": func(s *site) { s.Kill(1); s.SwapAddresses(2, 3) },
	} {
		t.Run(name+", of founders", func(t *testing.T) {
			onSite(t, sim.Config{}, func(_ *testing.T, s *site) {
				s.wantHealth()
				move(s)
				// One at a time, so that each has applied its old metadata before the next listens.
				for _, id := range s.IDs(s.Running()...) {
					s.start(id)
					time.Sleep(time.Second)
				}
				s.wantWhole()
			})
		})
		t.Run(name+", of joined brokers", func(t *testing.T) {
			onSite(t, sim.Config{Brokers: 1, Spares: 2}, func(_ *testing.T, s *site) {
				s.grow(2, 3)
				move(s)
				s.startWith(3, joining(s.Addr(2)))
				s.startWith(2, joining(s.Addr(1)))
				time.Sleep(time.Second)
				s.start(1)
				s.wantWhole()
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

func TestAnotherClustersDirectoryIsRefusedAndMovesNothing(t *testing.T) {
	onSite(t, sim.Config{Spares: 1}, func(t *testing.T, s *site) {
		s.startWith(4, onItsOwn(3))
		s.only(4).Create("theirs", 1)
		s.Forget(4)
		s.Kill(3, 4)
		own := s.Snapshot(3)
		s.Restore(3, s.Snapshot(4))
		s.MayStop(3, true)
		s.Launch(3)
		s.wantStop(3, nil, "belongs to another cluster", "--dir")
		s.Restore(3, own)
		s.start(3)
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

func TestAClientKeepsToOneCluster(t *testing.T) {
	onSite(t, sim.Config{Spares: 1}, func(t *testing.T, s *site) {
		s.startWith(4, onItsOwn(9))
		s.Forget(4)
		theirs := s.only(4)
		theirs.Create("orders", 1)
		_, err := s.Connect(client.Config{Brokers: []string{s.Addr(1), s.Addr(4)}}).CreateTopic(s.d.Ctx, client.TopicSpec{Name: "which"})
		testkit.WantError(t, err, client.ErrTwoClusters, s.Addr(1), s.Addr(4))

		// An address that leads to the other cluster only later is passed over.
		s.Kill(4)
		late := s.Connect(client.Config{Brokers: []string{s.Addr(4), s.Addr(1)}, Timeout: 2 * time.Second})
		wantValues(late, "orders", "before")
		s.startWith(4, onItsOwn(9))
		s.Kill(1, 2, 3)
		_, err = late.CreateTopic(s.d.Ctx, client.TopicSpec{Name: "which"})
		testkit.WantError(t, err, client.ErrUnavailable, "belongs to cluster", "restart the client")
		if topics, err := theirs.ListTopics(s.d.Ctx); len(topics) != 1 {
			t.Errorf("the other cluster has %v (%v)", topics, err)
		}
	})
}
