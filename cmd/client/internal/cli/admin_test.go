package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestATopicIsCreatedListedAndDescribed(t *testing.T) {
	s := newShell(t)
	s.run("topic list --json").prints("[]\n")
	s.run("topic create plain").reports("retention is unlimited", "tolerates 0 broker failures")
	s.run("topic create orders -p 2 -c retention.ms=86400000").reports("2 partitions and 1 replica", "retention is 1 day")
	s.pipe("a\nb\n", "produce orders -p 1").succeeds()

	s.run("topic list").reports("orders 2 1 1 day plain 1 1 unlimited")
	s.run("topic describe orders").reports("retention.ms=86400000", "1 1 1 1 0 2")
	s.run("--json topic describe orders").reports(`{"name":"orders","id":"`, `"config":{"retention.ms":"86400000"}`,
		`{"partition":1,"leader":1,"replicas":[1],"in_sync":[1],"start_offset":0,"end_offset":2,"local_start_offset":0,"local_bytes":`, `,"remote_bytes":0}]`)
	s.run("--json topic describe plain").reports(`"config":{}`)
}

func TestATieredTopicShowsWhereItsRecordsAreAndAsksBeforeItLosesThem(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := startShell(t, func(n *embedded.Node) { n.Config.ObjectStore = t.TempDir() })
		s.run("topic create t -c remote.storage.enable=true").reports("stay on the brokers too until you set local.retention.ms")
		s.pipe("a\nb\n", "produce t").succeeds()
		s.run("topic alter t -c local.retention.ms=1s").succeeds()
		testkit.Eventually(t, "the records have left the broker", func() bool {
			return decoded[topicDetail](s.run("--json topic describe t")).Partitions[0].LocalStartOffset == 2
		})
		s.run("topic describe t").reports("Its local retention is 1 second", "LOCAL START LOCAL REMOTE 0 1 1 1 0 2 2 0 bytes")
		s.run("consume t -e").prints("a\nb\n")
		s.run("topic alter t -c remote.log.copy.disable=true --dry-run").reports("No more records are copied to the object store")
		s.run("topic create late -c remote.storage.enable=true -c retention.ms=1y -c local.retention.ms=2y").reports("stay on the brokers too")
		s.run("topic create plain -c local.retention.bytes=1GiB").reports("no effect without remote.storage.enable=true")
		s.run("topic alter t -c remote.storage.enable=false").exits(ExitFailure, "remote.log.delete.on.disable=true")
		s.run("topic alter t -c remote.storage.enable=false -c remote.log.delete.on.disable=true").exits(ExitFailure, "only in the object store", "2 records", "--yes")
	})
}

func TestALostObjectLeadsToTheClustersStatus(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		store := t.TempDir()
		s := startShell(t, func(n *embedded.Node) { n.Config.ObjectStore = store })
		s.run("topic create t -c remote.storage.enable=true -c local.retention.ms=1s").succeeds()
		s.pipe("a\nb\n", "produce t").succeeds()
		testkit.Eventually(t, "the records have left the broker", func() bool {
			return decoded[topicDetail](s.run("--json topic describe t")).Partitions[0].LocalStartOffset == 2
		})
		objects, err := filepath.Glob(filepath.Join(store, "*", "*", "0", "*.records"))
		testkit.Must(t, err)
		for _, object := range objects {
			testkit.Must(t, os.Remove(object))
		}
		s.run("consume t -e").exits(ExitFailure, "offsets 0 to 1", "client cluster status")
		testkit.Eventually(t, "the status names the loss", func() bool {
			return strings.Contains(s.run("cluster status").succeeds(), "the object store has lost records")
		})
	})
}

func TestARefusalNamesItsCauseAndTheNextStep(t *testing.T) {
	s := newShell(t)
	s.fill("t", 1)
	s.run("topic create t").exits(ExitFailure, `"t"`, "client topic alter")
	s.run("topic create u -c retention.sm=1").exits(ExitFailure, "retention.ms")
	s.run("topic create u -r 3").exits(ExitFailure, "broker")
	s.run("topic describe u").exits(ExitFailure, `"u"`, "client topic create")
	s.run("consume t -p 1").exits(ExitFailure, "1 partition", "client topic describe")
	s.run("group describe g").exits(ExitFailure, `"g"`, "client group list")
}

func TestNothingIsDestroyedWithoutConsent(t *testing.T) {
	s := newShell(t)
	s.fill("t", 10)
	s.run("consume t -g g -n 3").succeeds()
	state := func() string {
		group, _, _ := strings.Cut(s.run("group describe g --json").succeeds(), `"ingest_rate"`) // the rates change by themselves
		return s.run("topic describe t --json").succeeds() + group
	}
	before := state()
	for line, amount := range map[string]string{
		"topic delete t":                     "10 records",
		"topic trim t --before 4":            "4 records",
		"topic alter t -c retention.ms=1":    "deletes",
		"topic alter t -c retention.bytes=1": "deletes",
		"group seek g --topic t --to latest": "skip 7 records",
		"group delete g":                     "1 committed offset",
	} {
		s.run(line+" --dry-run --yes").reports("would", amount)
		s.run(line + " --dry-run --json").reports(`"dry_run":true`)
		s.pipe("y\n", line).exits(ExitFailure, amount, "--yes")
		s.answer("n\n", line).exits(ExitFailure, amount, "[y/N]", "nothing was changed")
		if after := state(); after != before {
			t.Fatalf("%s changed\n%s to\n%s", line, before, after)
		}
	}
	s.answer("y\n", "group delete g").reports("Deleted")
	s.run("group list").prints("")
	s.run("topic delete t --yes").reports("Deleted", "10 records")
	s.run("topic list --json").prints("[]\n")
}

func TestConsentDoesNotCoverANewTopicOfTheSameName(t *testing.T) {
	s := newShell(t)
	s.fill("t", 1)
	in, typeIn := s.openInput()
	asking := s.start(&console.Console{In: in, InIsTerminal: true}, "topic delete t")
	testkit.Eventually(t, "the question", func() bool { return strings.Contains(asking.stderr.String(), "[y/N]") })
	s.run("topic delete t --yes").succeeds()
	s.fill("t", 2)
	typeIn("y\n")
	asking.exits(ExitFailure, "created again")
	s.run("consume t -e").prints(numbers(0, 2))
}

func TestOnlyAShorterRetentionNeedsConsent(t *testing.T) {
	s := newShell(t)
	s.run("topic create t -c retention.ms=3600000").succeeds()
	s.run("topic alter t -p 3 --dry-run").reports("would", "3 partitions")
	s.run("topic alter t -p 2 -c retention.ms=7200000").reports("2 partitions", "2 hours")
	s.run("topic alter t -c retention.ms=60000").exits(ExitFailure, "was 2 hours", "--yes")
	s.run("topic alter t -c retention.ms=60000 --yes").reports("1 minute")
	s.run("topic alter t -c retention.ms=").reports("unlimited")
}

func TestAShorterRetentionSaysHowManyRecordsItDeletes(t *testing.T) {
	s := newShell(t)
	s.fill("t", 10)
	s.laterMillisecond()
	s.laterMillisecond()
	s.run("topic alter t -c retention.ms=1 --dry-run").reports("deletes 10 records")
}

// laterMillisecond returns a TIME after every append so far and not after any later one.
func (s *shell) laterMillisecond() string {
	next := time.Now().UnixMilli() + 1
	testkit.Eventually(s.t, "the clock", func() bool { return time.Now().UnixMilli() > next })
	return fmt.Sprintf("@%d", next)
}

func TestTrimTakesAnOffsetOrATime(t *testing.T) {
	s := newShell(t)
	s.fill("t", 5)
	between := s.laterMillisecond()
	s.pipe(numbers(5, 8), "produce t").succeeds()

	s.run("topic trim t --before 9 --yes").exits(ExitFailure, "past the end")
	s.run("topic trim t --before 2 --yes").reports("Deleted 2 records")
	s.run("topic trim t --before 1").reports("Deleted 0 records")
	s.run("topic trim t --yes --before " + between).reports("Deleted 3 records")
	s.run("consume t -e").prints(numbers(5, 8))
}

func TestAnOffsetNeedsAPartitionWhenThereAreSeveral(t *testing.T) {
	s := newShell(t)
	s.run("topic create t -p 2").succeeds()
	s.pipe("a\nb\n", "produce t -p 1").succeeds()
	for _, line := range []string{"consume t -e --from 1", "group seek g --topic t --to 1 --yes", "topic trim t --before 1 --yes"} {
		s.run(line).exits(ExitMisuse, "add -p")
		s.run(line + " -p 1").succeeds()
	}
}

func TestSeekPrintsTheOldOffsetsAndMovesTheGroup(t *testing.T) {
	s := newShell(t)
	s.fill("t", 10)
	s.run("consume t -g g -n 6").succeeds()
	s.run("group list").reports("g not reading 0 4")
	s.run("group describe g").reports("t 0 6 10 4")
	s.run("group describe g --json").reports(`"group":"g"`, `"members":[]`, `"topic":"t","partition":0,"committed":6`, `"end_offset":10,"lag":4`)

	s.run("group seek g --topic t --to 11 --yes").exits(ExitFailure, "past the end")
	s.run("group seek g --topic t --to 2 --yes").reports("read 4 records again", "0 6 2")
	s.run("consume t -g g -n 1").prints("2\n")
	s.run("group seek g --topic t --to -15m --yes --json").reports(`"previous":3,"offset":0`)
	s.run("group seek new --topic t --to latest --yes").reports("skip 10 records", "0 - 10")
	s.run("consume t -g new -e").prints("")
}

func TestClusterStatusWarnsOfATopicThatToleratesNoFailure(t *testing.T) {
	s := newShell(t)
	s.fill("fragile", 1)
	testkit.Eventually(t, "health", func() bool { return decoded[struct{ Healthy bool }](s.run("cluster status --json")).Healthy })
	s.run("cluster status --json").reports(`"brokers":[{"id":1,"address":"`+s.address+`"`, `"alive":true`)
	s.run("cluster status").exits(ExitSuccess, "warning:", "fragile").reports("is healthy", s.address)
}
