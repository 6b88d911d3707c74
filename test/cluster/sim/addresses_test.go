package sim_test

import (
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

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

func TestABrokerIsFoundAtItsNewAddressWhileItsOldConnectionsLinger(t *testing.T) {
	onSite(t, sim.Config{}, func(t *testing.T, s *site) {
		// Slow enough that an election and a registration take a few seconds of unbroken contact.
		s.SlowDisk(1, 300*time.Millisecond)
		s.Kill(3)
		testkit.Must(t, s.PowerCut(2))
		moved := s.Copy(2)
		s.start(moved)
		testkit.Must(t, s.Node(moved).Ready(testkit.ContextFor(t, 10*time.Second)))
		if losses := s.Trace().Count(1, "a broker is unreachable"); losses != 2 {
			t.Errorf("broker 1 lost touch %d times, and only two brokers died", losses)
		}
	})
}

func TestNewcomersFindEachOtherByAddressesThatNoCheckpointHas(t *testing.T) {
	onSite(t, sim.Config{Brokers: 1, Spares: 2}, func(t *testing.T, s *site) {
		testkit.Must(t, s.Join(s.d.Ctx, 2, 3))
		time.Sleep(500 * time.Millisecond) // They become voters in less, and save their first checkpoints after a second.
		testkit.Must(t, s.PowerCut(1, 2, 3))
		for _, id := range []int{2, 3} {
			s.startWith(id, joining(s.Addr(1)))
		}
		s.wantRunning(2, 3)
		for _, id := range []int{2, 3} {
			testkit.Must(t, s.Node(id).Ready(testkit.ContextFor(t, time.Second)))
		}
	})
}

func TestBrokersThatHaveAllMovedMayStartInAnyOrder(t *testing.T) {
	t.Run("a joined broker first, and a founder never", func(t *testing.T) {
		onSite(t, sim.Config{Spares: 1}, func(_ *testing.T, s *site) {
			s.grow(4)
			s.Forget(1)
			s.Kill(1)
			s.Readdress(2, 3, 4)
			s.start(4, 3, 2)
			s.wantReady(2, 3, 4)
		})
	})
	t.Run("the joined brokers twice, and then the founder", func(t *testing.T) {
		onSite(t, sim.Config{Brokers: 1, Spares: 2}, func(_ *testing.T, s *site) {
			s.grow(2, 3)
			s.Readdress(1, 2, 3)
			for _, id := range []int{2, 3, 2, 3, 1} {
				s.start(id)
			}
			s.wantReady(1, 2, 3)
		})
	})
}
