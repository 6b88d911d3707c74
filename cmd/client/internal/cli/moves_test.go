package cli

import (
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// join adds a broker to the shell's cluster. One that is decommissioned has an error to report.
func (s *shell) join(id int) (stop func()) {
	s.t.Helper()
	return embedded.Start(s.t, broker.Config{ID: id, Join: s.address}, embedded.MayFail).Stop
}

func TestRebalanceNamesOnlyWhatMoves(t *testing.T) {
	for want, r := range map[string]rebalanced{
		"Moved the replicas of 2 partitions.\n":                          {PartitionsMoving: 2},
		"Moved the leader of 1 partition.\n":                             {LeadersMoving: 1},
		"Moved the replicas of 1 partition, and the leader of 3 more.\n": {PartitionsMoving: 1, LeadersMoving: 3},
	} {
		r.Finished = true
		var got strings.Builder
		r.writeText(&got)
		if got.String() != want {
			t.Errorf("got %q, want %q", got.String(), want)
		}
	}
}

func TestRebalanceAndDecommissionSayWhatMovesAndWaitForIt(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.run("topic create t -p 4").succeeds()
		s.pipe("a\n", "produce t -p 0").succeeds()
		s.run("cluster decommission 1 --yes").exits(ExitFailure, "broker 1 is the last one")
		s.run("cluster decommission 7 --yes").exits(ExitFailure, "no broker 7", "client cluster status")
		s.run("cluster decommission one").exits(ExitMisuse, `"one" is not a broker id`)
		s.join(2)

		for range 2 {
			s.run("cluster rebalance --dry-run").reports("This would move the replicas of 2 partitions")
		}
		s.run("cluster rebalance").reports("Moved the replicas of 2 partitions")
		s.run("cluster moves --json").prints(`{"total":0,"moves":[],"draining":[]}` + "\n")
		s.run("cluster rebalance").reports("is balanced")

		const plan = "This would move 10 partitions off broker 1"
		s.run("cluster decommission 1 --dry-run").reports(plan, "leaves 1 broker, so the metadata and the groups' offsets lose a copy")
		s.run("cluster decommission 1").exits(ExitFailure, plan, "--yes")
		s.answer("n\n", "cluster decommission 1").exits(ExitFailure, plan, "nothing was changed")
		s.run("cluster moves").prints("No partition is moving.\n")

		// The one broker that the command is told of is the one that goes.
		remaining := decoded[clusterDetail](s.run("cluster status --json")).Brokers[1].Address
		s.answer("y\n", "cluster decommission 1").reports("Moved 10 partitions off broker 1, and removed it")
		s.address = remaining
		if brokers := decoded[clusterDetail](s.run("cluster status --json")).Brokers; len(brokers) != 1 || brokers[0].ID != 2 {
			t.Errorf("the brokers are %+v", brokers)
		}
		s.run("consume t -e").prints("a\n")
	})
}

// unwritable is a disk that takes no new replica while it is set.
type unwritable struct {
	vfs.FS
	atomic.Bool
}

func (u *unwritable) MkdirAll(dir string) error {
	if u.Load() && filepath.Base(filepath.Dir(dir)) == "logs" {
		return syscall.EROFS
	}
	return u.FS.MkdirAll(dir)
}

func (s *shell) awaitHealth() {
	s.t.Helper()
	testkit.Eventually(s.t, "health", func() bool { return decoded[clusterDetail](s.run("cluster status --json")).Healthy })
}

// joinStuck adds a broker to which no later move can finish.
func (s *shell) joinStuck(id int) (stop func()) {
	s.t.Helper()
	disk := &unwritable{FS: vfs.OS}
	node := embedded.Start(s.t, broker.Config{ID: id, Join: s.address}, embedded.MayFail, embedded.In(broker.Environment{FS: disk}))
	s.awaitHealth()
	disk.Store(true)
	return func() {
		node.Stop()
		testkit.Eventually(s.t, "the broker is down", func() bool {
			return !decoded[clusterDetail](s.run("cluster status --json")).Brokers[id-1].Alive
		})
	}
}

func TestAMoveThatIsStuckShowsAndOutlivesAnInterrupt(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 10)
		s.join(2)
		s.run("topic alter t -r 2").succeeds()
		if p := decoded[topicDetail](s.run("topic describe t --json")).Partitions[0]; len(p.InSync) != 2 {
			t.Fatalf("the command returned with the partition at %+v", p)
		}
		stop := s.joinStuck(3)

		j := s.start(&console.Console{ErrIsTerminal: true}, "topic alter t -r 3 --timeout 2s")
		testkit.Eventually(t, "a warning", func() bool { return strings.Contains(j.stderr.String(), "warning: no progress in 2s") })
		close(j.interrupt)
		j.exits(ExitFailure, "\r\x1b[K1 partition left to move, 0% copied", "interrupted", "The moves go on", "client cluster moves")
		stop()
		s.run("cluster moves").reports("TOPIC PARTITION REPLICAS LEAVING COPIED t 0 ", "3 - 0%")
		s.run("topic alter t -r 3 --no-wait").succeeds()
		s.run("cluster rebalance").exits(ExitFailure, "brokers [3] are down")

		s.run("cluster moves --yes").exits(ExitMisuse, "go with --cancel")
		s.run("cluster moves --cancel").exits(ExitFailure, `topic "t" its lower replication factor`, "--yes")
		s.run("cluster moves --cancel --yes").reports("Moved 1 partition back")
		s.run("topic alter t -r 3").exits(ExitFailure, `partition 0 of "t" could not be moved without broker 3, which is down`)
		s.run("cluster decommission 2 --yes").exits(ExitFailure, "without broker 3, which is down")
		s.run("cluster decommission 3 --yes --no-wait").reports("off broker 3, which will then be removed", "client cluster moves")
		testkit.Eventually(t, "the dead broker to go", func() bool { return len(decoded[clusterDetail](s.run("cluster status --json")).Brokers) == 2 })
		s.run("consume t -e").prints(numbers(0, 10))
	})
}

func TestADecommissionWhoseTargetDiesIsCancelledAndThenRefused(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.join(2)
		s.join(3)
		s.fill("t", 10)
		stop := s.joinStuck(4)
		status := func() clusterDetail { return decoded[clusterDetail](s.run("cluster status --json")) }

		j := s.start(&console.Console{ErrIsTerminal: true}, "cluster decommission 3 --yes")
		testkit.Eventually(t, "the command waits", func() bool { return strings.Contains(j.stderr.String(), "left to move") })
		s.run("cluster status").reports("alive, being decommissioned")
		s.run("cluster moves").reports("Broker 3 is being decommissioned.", "(coordinator)")
		if brokers := status().Brokers; brokers[0].Draining || !brokers[2].Draining {
			t.Errorf("the brokers are %+v", brokers)
		}
		stop()

		s.run("cluster moves --cancel --dry-run").reports("This would move 9 partitions back", "This would end the decommission of broker 3")
		s.run("cluster moves --cancel --json").prints(`{"partitions_moving":9,"brokers_kept":[3],"topics_shrinking":[],"finished":true,"dry_run":false}` + "\n")
		j.exits(ExitFailure, "the moves were cancelled")
		s.run("cluster moves --json").prints(`{"total":0,"moves":[],"draining":[]}` + "\n")
		s.run("cluster moves --cancel").prints("No partition has a move to cancel.\n")

		s.run("cluster decommission 3 --yes").exits(ExitFailure, "could not be moved without broker 4, which is down")
		s.run("cluster decommission 4 --yes").succeeds()
		s.awaitHealth()
		s.run("consume t -e").prints(numbers(0, 10))
	})
}
