package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// openTransaction returns a producer that has stored the lines a and b in the new topic t, and its input.
func (s *shell) openTransaction(flags string) (*job, *io.PipeWriter) {
	s.t.Helper()
	s.run("topic create t").succeeds()
	r, w := io.Pipe()
	s.t.Cleanup(func() { _ = w.Close() })
	j := s.start(&console.Console{In: r, ErrIsTerminal: true}, "produce t --txn-id import "+flags)
	go func() { _, _ = io.WriteString(w, "a\nb\n") }()
	testkit.Eventually(s.t, "both acknowledgements", func() bool { return strings.Contains(j.stderr.String(), "acknowledged 2 records") })
	return j, w
}

// wantNothingCommitted also shows that no transaction holds up the readers of t.
func (s *shell) wantNothingCommitted() {
	s.t.Helper()
	s.pipe("later\n", "produce t").succeeds()
	s.run("consume t -n 1").prints("later\n")
}

func TestATransactionShowsOnlyOnceItsInputHasEnded(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		producer, input := s.openTransaction("")
		for _, read := range []*job{s.run("consume t -e --timeout 1s"), s.run("consume t -g g -e --timeout 1s")} {
			if printed := read.exits(ExitFailure, `"import" is still open`).stdout.String(); printed != "" {
				t.Errorf("%s printed %q", read.line, printed)
			}
		}
		s.run("consume t -e --isolation uncommitted").prints("a\nb\n")
		s.run("consume t -g dirty -e --isolation uncommitted").prints("a\nb\n")
		s.run("txn list").reports("import open", "1m0s 1 t")
		s.run("txn list --json").reports(`"id":"import","state":"open"`, `"partitions":[{"topic":"t","partition":0}]`)

		_ = input.Close()
		producer.exits(ExitSuccess, `2 records to "t" in committed transaction "import"`)
		s.run("consume t -g g -e").prints("a\nb\n")
		s.run("group describe g --json").reports(`"lag":0`)
		s.run("txn list --json").prints("[]\n")
	})
}

func TestABadLineInAnyFileAbortsTheTransaction(t *testing.T) {
	s := newShell(t)
	s.run("topic create t -p 3").succeeds()
	s.run("produce t --txn-id import -K :", s.file("good.txt", "a:1\nb:2\nc:3\n"), s.file("bad.txt", "d:4\noops\n")).
		exits(ExitFailure, `bad.txt" line 2`, "aborted", "No line was committed")
	s.run("consume t -e").prints("")
	s.run("txn list").prints("")
}

func TestAnInterruptAbortsAnIdleTransaction(t *testing.T) {
	s := newShell(t)
	producer, _ := s.openTransaction("")
	close(producer.interrupt)
	producer.exits(ExitFailure, "interrupted", "No line was committed")
	s.wantNothingCommitted()
}

func TestATransactionThatOutlastsItsTimeoutIsAborted(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		producer, input := s.openTransaction("--txn-timeout 1s")
		s.wantNothingCommitted()
		_ = input.Close()
		producer.exits(ExitFailure, "No line was committed", "--txn-timeout")
	})
}

func TestASecondProducerWithTheIDFencesTheFirst(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		first, input := s.openTransaction("")
		s.pipe("c\n", "produce t --txn-id import --json").reports(`"records":1`, `"txn_id":"import"`)
		_, _ = io.WriteString(input, "d\n")
		first.exits(ExitFailure, "another producer", "No line was committed")
		s.run("consume t -e").prints("c\n")
	})
}

func TestAnUnansweredCommitIsReportedAsUnknown(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		producer, input := s.openTransaction("--timeout 2s")
		s.stopBroker()
		_ = input.Close()
		if notes := producer.exits(ExitFailure, "is unknown", "txn list").stderr.String(); strings.Contains(notes, "abort") {
			t.Fatalf("an unknown outcome was called an abort: %s", notes)
		}
	})
}

func TestAnOperatorAbortsATransactionOnlyWithConsent(t *testing.T) {
	s := newShell(t)
	producer, input := s.openTransaction("")
	s.run("txn abort other --yes").exits(ExitFailure, `"other"`, "client txn list")
	s.run("txn abort import --dry-run --yes").reports("would abort", "at most 2 records", "1 partition")
	s.run("txn abort import --dry-run --json").reports(`"max_records":2`, `"dry_run":true`)
	s.run("txn abort import").exits(ExitFailure, "2 records", "--yes")
	s.answer("n\n", "txn abort import").exits(ExitFailure, "nothing was changed")
	s.run("txn list").reports("import open")

	s.answer("y\n", "txn abort import").reports("Aborted")
	s.wantNothingCommitted()
	_ = input.Close()
	producer.exits(ExitFailure, "operator", "No line was committed")
}

func TestATransactionThatCommitsDuringTheQuestionIsNotAborted(t *testing.T) {
	s := newShell(t)
	producer, input := s.openTransaction("")
	in, typeIn := s.openInput()
	asking := s.start(&console.Console{In: in, InIsTerminal: true}, "txn abort import")
	testkit.Eventually(t, "the question", func() bool { return strings.Contains(asking.stderr.String(), "[y/N]") })
	_ = input.Close()
	producer.succeeds()
	typeIn("y\n")
	asking.exits(ExitFailure, "nothing was aborted")
	s.run("consume t -e").prints("a\nb\n")
}
