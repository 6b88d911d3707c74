package cli

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestReplicasAreChosenMovedAndSentBack(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.join(2)
		s.run("topic create t --assign 2 --assign 1,2").exits(ExitFailure, "partition 1 is assigned the replicas [1 2]")
		s.run("topic create t --assign 2,x").exits(ExitMisuse, `"x" is not a broker id`)
		s.run("topic create t --assign 2").reports("1 partition and 1 replica")
		s.run("topic create t --assign 1 --if-not-exists").exits(0, "other replicas than --assign names")
		s.run("topic alter t --assign 2").exits(ExitMisuse, "topic reassign")
		s.run("topic alter t -p 2 --assign 2").succeeds()
		s.pipe("a\n", "produce t -p 1").succeeds()

		s.run("topic reassign t").exits(ExitMisuse, "0=1,2,3")
		s.run("topic reassign t 1").exits(ExitMisuse, "0=1,2,3")
		s.run("topic reassign t --cancel 1=2").exits(ExitMisuse, "all that --cancel takes")
		s.run("topic reassign t 0=1 1=7").exits(ExitFailure, "partition 1", "broker 7, which is not in the cluster")
		s.run("topic reassign t 0=1 0=2").exits(ExitFailure, "2 times")
		s.run("topic reassign t 0=2 1=1,2 --json").prints(`{"topic":"t","partitions":[{"partition":1,"before":[2],"after":[1,2]}],"finished":true,"dry_run":false}` + "\n")
		s.run("topic describe t").reports("2 partitions and 1 to 2 replicas")
		s.run("topic reassign t 1=1").exits(ExitFailure, "leaves 1 partition with fewer copies", "--yes")
		s.run("topic alter t -r 1").exits(ExitFailure, "deletes 1 of the 2 copies", "--yes")

		s.run("topic reassign t 1=2,1 --no-wait").reports("Reassigning 1 partition")
		s.run("cluster elect t").succeeds()
		if leader := decoded[topicDetail](s.run("topic describe t --json")).Partitions[1].Leader; leader != 2 {
			t.Errorf("broker %d leads after the election", leader)
		}
		s.run("cluster elect --json").prints("[]\n")
		s.run("cluster elect t -p 2").exits(ExitFailure, "has 2 partitions")

		stop := s.joinStuck(3)
		waiting := s.start(&console.Console{}, "topic reassign t 1=3,1")
		testkit.Eventually(t, "the move to begin", func() bool { return strings.Contains(s.run("cluster moves --json").succeeds(), `"replicas":[3,1]`) })
		stop()
		s.run("cluster elect").exits(ExitFailure, `partition 1 of "t" is not led by broker 3`, "is down")
		s.run("topic reassign t --cancel").reports("Reassigned 1 partition", "1 3,1 2,1")
		waiting.exits(ExitFailure, "cancelled or replaced")
		s.run("topic reassign t --cancel").reports("No partition")
		s.run("consume t -e").prints("a\n")

		s.run("cluster disks t").reports("BROKER REPLICAS USED FREE TOTAL DIRECTORY 1 1 ", "3 - - - - (the broker is down)", "BROKER TOPIC PARTITION SIZE 1 t 1 ")
		if disk := decoded[diskList](s.run("cluster disks --json"))[1]; disk.ReplicaCount != 2 || disk.ReplicaBytes == 0 || len(disk.Replicas) > 0 {
			t.Errorf("broker 2 has %+v", disk)
		}
		s.run("cluster disks u").exits(ExitFailure, `no topic "u"`)
		s.run("cluster quorum").reports("leads the metadata in term", "3 voter")
	})
}
