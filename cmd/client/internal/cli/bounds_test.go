package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// holdOpen leaves a transaction open with one record, and returns what commits it.
func (s *shell) holdOpen(topic, id string) (commit func()) {
	s.t.Helper()
	before := s.run("consume -e --isolation uncommitted " + topic).succeeds()
	in, out := io.Pipe()
	producer := s.start(&console.Console{In: in}, "produce "+topic+" --txn-id "+id)
	s.t.Cleanup(func() { _ = out.Close() })
	_, _ = out.Write([]byte("held\n"))
	testkit.Eventually(s.t, "the transaction to write", func() bool {
		return s.run("consume -e --isolation uncommitted "+topic).succeeds() != before
	})
	return func() {
		_ = out.Close()
		producer.succeeds()
	}
}

func TestAReadThatEndsWaitsForOpenTransactions(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 1)
		commit := s.holdOpen("t", "slow-import")
		s.pipe(numbers(1, 101), "produce t").succeeds()

		var waiting []*job
		for _, flags := range []string{"-e", "--until -0s", "-e -g a", "--until -0s -g b", "-e -g c -p 0", "--until -0s --clock event"} {
			waiting = append(waiting, s.run("consume t "+flags))
		}
		var failing []*job
		for _, flags := range []string{"-e", "--until -0s", "-e -g d", "-e -g e -p 0", "-e --from -3"} {
			failing = append(failing, s.run("consume t --timeout 1s "+flags))
		}
		for _, j := range failing {
			j.exits(1, `transaction "slow-import" is still open`, `topic "t" partition 0`)
		}
		commit()
		for _, j := range waiting {
			j.prints("0\nheld\n" + numbers(1, 101))
		}
	})
}

func TestAReadDoesNotWaitForATransactionPastItsEnd(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 3)
		last := strings.TrimSpace(s.run("consume t -e --from -1 -f %a").succeeds())
		s.holdOpen("t", "later")
		// The three were one batch, and so have one append time.
		s.run("consume t --until", last).prints("")
		s.run("consume t -g g --until", last).prints("")
	})
}

func TestTheLastRecordsAreRecordsAndNotOffsets(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.run("topic create t").succeeds()
		for _, value := range []string{"1", "2", "3", "4", "5"} {
			s.pipe(value+"\n", "produce t --txn-id x").succeeds()
		}
		s.pipe("k:aborted\nno key\n", "produce t --txn-id x -K :").exits(1)
		s.run("consume t -e --from -1").prints("5\n")
		s.run("consume t -e --from -4").prints("2\n3\n4\n5\n")
		s.run("consume t -e --from -40").prints("1\n2\n3\n4\n5\n")
		s.run("consume t -e --from -2 -g member").prints("4\n5\n")
		s.run("group seek sought --topic t --to -2 --yes").reports("skip 3 records")
		s.run("consume t -e -g sought").prints("4\n5\n")
		s.run("group seek sought --topic t --to earliest --dry-run").reports("read 5 records again")
	})
}

func TestTheLastRecordsOfACompactedTopic(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.run("topic create t -c cleanup.policy=compact -c max.compaction.lag.ms=1").succeeds()
		s.pipe("a:1\nb:2\nc:3\nc:4\nc:5\n", "produce t -K :").succeeds()
		testkit.Eventually(t, "compaction", func() bool { return s.run("consume t -e").succeeds() == "1\n2\n5\n" })
		s.run("consume t -e --from -3").prints("1\n2\n5\n")
		s.run("consume t -e --from -2").prints("2\n5\n")
	})
}

func TestAnInterruptedReadDoesNotPassForComplete(t *testing.T) {
	s := newShell(t)
	s.fill("t", 1)
	s.holdOpen("t", "x")
	for flags, code := range map[string]int{"-e": 1, "-e -g g": 1, "-n 5": 1, "": 0} {
		j := s.run("consume t " + flags)
		testkit.Eventually(t, "the first record", func() bool { return j.stdout.String() == "0\n" })
		close(j.interrupt)
		j.exits(code)
	}
}

func TestARangeThatBeginsBeforeTheLogSaysSo(t *testing.T) {
	s := newShell(t)
	s.fill("t", 5)
	if j := s.run("consume t -e --from -1h").exits(0); j.stderr.String() != "" {
		t.Errorf("a whole topic gave the note %q", &j.stderr)
	}
	s.run("topic trim t --before 2 --yes").succeeds()
	s.run("consume t -e --from -1h").exits(0, `topic "t" partition 0 reaches back only to`)
}
