package sim_test

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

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
