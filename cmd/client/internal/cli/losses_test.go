package cli

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// keyed creates a topic that has three records, of two keys.
func (s *shell) keyed(topic, flags string) {
	s.t.Helper()
	s.run("topic create " + topic + " " + flags).succeeds()
	s.pipe("a:1\na:2\nb:1\n", "produce -K : "+topic).succeeds()
}

// asks checks that a change of a topic says something first, and is made only with consent.
func (s *shell) asks(topic, flags, kind, says string) {
	s.t.Helper()
	line := "topic alter " + topic + " " + flags
	state := func() string {
		summary := decoded[topicSummary](s.run("topic describe --json " + topic))
		return string(render(topicDetail{topicSummary: summary}))
	}
	before := state()
	s.run(line).exits(ExitFailure, says, "--yes")
	s.answer("n\n", line).exits(ExitFailure, says, "[y/N]")
	s.run(line+" --dry-run").reports("would", says)
	s.run(line+" --dry-run --json").reports(`"dry_run":true`, `{"kind":"`+kind+`","message":"`)
	if after := state(); after != before {
		s.t.Fatalf("%s changed\n%s to\n%s", line, before, after)
	}
	s.run(line+" --yes").reports("Altered", says)
	if state() == before {
		s.t.Fatalf("%s --yes changed nothing", line)
	}
}

func TestEveryAlterThatCanLoseRecordsAsksFirst(t *testing.T) {
	t.Parallel()
	const compact = "-c cleanup.policy=compact "
	for name, c := range map[string]struct{ create, alter, kind, says string }{
		"compaction":      {"", compact, "compaction", "has 3 records, of which as few as one for each key"},
		"dormant limit":   {compact + "-c retention.bytes=0", "-c cleanup.policy=compact,delete", "retention", "deletes 3 records now"},
		"default policy":  {compact + "-c retention.bytes=0", "-c cleanup.policy=", "retention", "deletes 3 records now"},
		"default lag":     {compact + "-c min.compaction.lag.ms=7d", "-c min.compaction.lag.ms=", "compaction", "Compaction deletes"},
		"tombstones":      {compact, "-c delete.retention.ms=1h", "tombstones", "after 1 hour, and no longer after 1 day"},
		"less protection": {"-c retention.ms=1h -c protect.groups=a,b", "-c protect.groups=a", "protection", "no longer kept for them: b."},
		"partitions":      {compact, "-p 2", "partitions", "strands its old value"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShell(t)
			s.keyed("t", c.create)
			s.asks("t", c.alter, c.kind, c.says)
		})
	}
}

func TestFewerReplicasAskFirst(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.join(2)
		s.join(3)
		s.keyed("t", "-r 3")
		s.asks("t", "-r 1 --no-wait", "replicas", "deletes 2 of the 3 copies of its 3 records")
		s.run("topic create empty -r 3").succeeds()
		s.run("topic alter empty -r 1 --no-wait").succeeds()
	})
}

func TestAnAlterThatLosesNothingAsksNothing(t *testing.T) {
	s := newShell(t)
	s.keyed("t", "-c protect.groups=g")
	s.keyed("state", "-c cleanup.policy=compact")
	s.run("topic create empty").succeeds()
	for _, change := range []string{
		"t -p 2", "t -c protect.groups=", "t -c delete.retention.ms=0 -c max.message.bytes=1KiB", "t -c cleanup.paused=true", "t -c cleanup.paused=false",
		"state -c delete.retention.ms=7d -c min.compaction.lag.ms=1h", "state -c retention.ms=1", "state -c cleanup.policy=delete -c retention.ms=",
		"empty -c cleanup.policy=compact", "empty -p 2 -c delete.retention.ms=0",
	} {
		s.run("topic alter --json " + change).reports(`"losses":[]`)
	}
}

func TestAChangeUnderAHoldAndItsReleaseSayWhatGoesWhenItEnds(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.keyed("t", "")
		s.run("hold add audit --topic t").succeeds()
		s.asks("t", "-c retention.bytes=0", "retention", "deletes 0 records now, 3 records when the last hold ends")
		s.asks("t", "-c cleanup.policy=compact,delete", "compaction", "Compaction deletes")
		s.run("hold release audit --dry-run").reports("deletes 3 records now", "Compaction resumes", "has 3 records")
		s.run("hold release audit --dry-run --json").reports(`"records_expiring":3`)
	})
}

func TestPlansCountRecordsAndNotOffsets(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.run("topic create t").succeeds()
		s.pipe("a\n", "produce t --txn-id x").succeeds()
		aborted := s.openTransactionIn("t")
		s.run("topic trim t --before latest --dry-run").exits(ExitSuccess, "stops at offset 2, where an open transaction begins").reports("delete 1 record ")
		close(aborted.interrupt)
		aborted.exits(ExitFailure)
		s.pipe("b\n", "produce t --txn-id x").succeeds()
		s.run("consume t -e").prints("a\nb\n")

		s.run("topic delete t --dry-run").reports(`"t": 2 records in`)
		s.run("topic delete t --dry-run --json").reports(`"records":2,"records_exact":true`)
		s.run("topic alter t -c retention.bytes=0 --dry-run --json").reports(`"records_expiring":2,"records_exact":true`)
		s.run("hold add audit --topic t").succeeds()
		s.run("topic alter t -c retention.bytes=0 --yes").succeeds()
		s.run("hold release audit --dry-run --json").reports(`"records_expiring":2,"records_exact":true`)
		s.run("topic alter t -c retention.bytes=").succeeds()
		s.run("hold release audit --yes").succeeds()
		s.run("topic trim t --before latest --yes").reports("Deleted 2 records")
	})
}

// openTransactionIn leaves a transaction of two records open, until its job is interrupted.
func (s *shell) openTransactionIn(topic string) *job {
	in, write := s.openInput()
	j := s.start(&console.Console{In: in, ErrIsTerminal: true}, "produce --txn-id open "+topic)
	write("c\nd\n")
	testkit.Eventually(s.t, "both acknowledgements", func() bool { return strings.Contains(j.stderr.String(), "acknowledged 2 records") })
	return j
}

func TestAPlanNamesThePipelinesAndGroupsThatDependOnTheTopic(t *testing.T) {
	s := newPipelineShell(t)
	s.countInto("count", "ticks", "counts", func() {})
	s.run("topic alter ticks -c protect.groups=audit").succeeds()
	for _, line := range []string{"topic delete ticks", "topic trim ticks --before 2", "topic alter ticks -c retention.ms=1h"} {
		s.run(line).exits(ExitFailure, `pipeline "count" reads topic "ticks"`, "the protected groups (audit)")
		s.run(line + " --dry-run --json").reports(`"protected_groups":["audit"],"pipelines":["count"]`)
	}
	s.run("topic delete counts").exits(ExitFailure, `pipeline "count" writes topic "counts"`)
	s.run("topic delete __pipeline.count").exits(ExitFailure, `holds the state of pipeline "count"`)
	s.run("topic delete totals --dry-run --json").reports(`"protected_groups":[],"pipelines":[]`)
}

func TestConsentDoesNotCoverSettingsThatChangedDuringTheQuestion(t *testing.T) {
	s := newShell(t)
	s.keyed("t", "-c protect.groups=g")
	in, typeIn := s.openInput()
	asking := s.start(&console.Console{In: in, InIsTerminal: true}, "topic alter t -c retention.bytes=0")
	testkit.Eventually(t, "the question", func() bool { return strings.Contains(asking.stderr.String(), "[y/N]") })
	s.run("topic alter t -c protect.groups=").succeeds()
	typeIn("y\n")
	asking.exits(ExitFailure, "deletes 0 records now", "was altered meanwhile")
}

func TestCreateAndDeleteCanBeRepeated(t *testing.T) {
	s := newShell(t)
	s.run("topic create t --if-not-exists --json -p 2 -c retention.ms=1h -c protect.groups=a,b").reports(`"created":true`)
	same := s.run("topic create t --if-not-exists -p 2 -c retention.ms=60m -c protect.groups=b,a -c cleanup.policy=delete")
	same.reports("already exists")
	if same.stderr.String() != "" {
		t.Errorf("a topic that is as asked got %q", &same.stderr)
	}
	s.run("topic create t --if-not-exists --json -p 3 -c retention.ms=2h").
		exits(ExitSuccess, "2 partitions, not 3", "retention.ms=3600000, not 2h").reports(`"partition_count":2`, `"created":false`)
	s.run("topic create t --if-not-exists -c retention.sm=1").exits(ExitFailure, "retention.ms")

	s.run("topic delete t --if-exists").exits(ExitFailure, "--yes")
	s.run("topic delete t --if-exists --yes --json").reports(`"existed":true`)
	s.run("topic delete t --if-exists --json").reports(`"existed":false`)
	s.run("topic delete t --yes").exits(ExitFailure, `"t"`)
}
