package cli

import (
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestRangesIncludeFromAndExcludeUntil(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 5)
		between := s.laterMillisecond()
		s.pipe(numbers(5, 10), "produce t").succeeds()
		for flags, want := range map[string]string{
			"-e":                   numbers(0, 10),
			"-e --rack nowhere":    numbers(0, 10),
			"-n 0":                 "",
			"-n 2 --from 3":        numbers(3, 5),
			"-e --from -3":         numbers(7, 10),
			"--from -50 -e":        numbers(0, 10),
			"--from -15m -e":       numbers(0, 10),
			"-e --from latest":     "",
			"-e --from " + between: numbers(5, 10),
			"--until " + between:   numbers(0, 5),
			"--until -15m":         "",
		} {
			s.run("consume t " + flags).prints(want)
		}
		s.run("consume t --from 11").exits(ExitFailure, "past the end")
	})
}

func TestTheEventClockSelectsByTheProducersTimes(t *testing.T) {
	s := newShell(t)
	s.run("topic create t").succeeds()
	s.pipe(`{"value":"until","event_time":"2020-01-03"}
{"value":"from","event_time":"2020-01-02"}
{"value":"early","event_time":"2020-01-01"}`, "produce t --input json").succeeds()
	s.run("consume t --clock event --from 2020-01-02 --until 2020-01-03").prints("from\n")
}

func TestAGroupResumesAfterWhatWasPrinted(t *testing.T) {
	s := newShell(t)
	s.fill("a", 10)
	s.fill("b", 2)
	s.run("consume a -g g --from 2 -n 3").prints(numbers(2, 5))
	s.run("consume a -g g --from earliest -n 1").exits(ExitSuccess, "resumes").prints("5\n")
	s.run(`consume a b -g g -e -f %t%v\n`).reports("a6 a7 a8 a9", "b0 b1")
	s.run("consume a b -g g -e").prints("")
}

// failingOutput takes a number of bytes and then fails.
type failingOutput struct {
	roomBytes int
	err       error
}

func (o *failingOutput) Write(p []byte) (int, error) {
	n := min(len(p), o.roomBytes)
	o.roomBytes -= n
	if n < len(p) {
		return n, o.err
	}
	return n, nil
}

func TestOnlyRecordsWrittenInFullAreCommitted(t *testing.T) {
	s := newShell(t)
	s.fill("t", 30000)
	const whole = 20000 // more than one write holds
	wholeBytes := len(numbers(0, whole))

	s.start(&console.Console{Out: &failingOutput{wholeBytes, syscall.EPIPE}}, "consume t -g pipe").exits(ExitSuccess)
	s.run("consume t -g pipe -e").prints(numbers(whole, 30000))

	s.start(&console.Console{Out: &failingOutput{wholeBytes + len("20000"), syscall.ENOSPC}}, "consume t -g disk").exits(ExitFailure, "no space")
	s.run("consume t -g disk -e").prints(numbers(whole, 30000))
}

func TestAFollowerPrintsAndCommitsWhileItRuns(t *testing.T) {
	s := newShell(t)
	s.fill("t", 1)
	follower := s.run("consume t -g g")
	s.pipe("1\n", "produce t").succeeds()
	testkit.Eventually(t, "the commit", func() bool {
		j := s.run("group describe g --json")
		<-j.done
		return strings.Contains(j.stdout.String(), `"committed":2`)
	})
	close(follower.interrupt)
	follower.prints(numbers(0, 2))
}

func TestLostRecordsAreCountedAndSkippedOnlyOnRequest(t *testing.T) {
	s := newShell(t)
	s.fill("t", 10)
	s.run("consume t -g g -n 2").succeeds()
	s.run("topic trim t --before 7 --yes").succeeds()

	s.run("consume t -g g -e").exits(ExitFailure, "5 records are gone", "--on-data-loss")
	s.run("group describe g").reports("5 offsets deleted unread")
	s.run("consume t --from 2 -e --on-data-loss earliest").exits(ExitSuccess, "misses up to 5 records").prints(numbers(7, 10))
	s.run("consume t -g g -e --on-data-loss latest").exits(ExitSuccess, "misses up to 8 records").prints("")
	s.pipe("10\n", "produce t").succeeds()
	s.run("consume t -g g -e --on-data-loss latest").prints("10\n")
}

func TestARunningConsumerFailsIfItsTopicIsCreatedAgain(t *testing.T) {
	s := newShell(t)
	s.fill("t", 5)
	readers := []*job{s.start(&console.Console{}, "consume t"), s.start(&console.Console{}, "consume t -g readers")}
	for _, reader := range readers {
		testkit.Eventually(t, "it has read the first topic", func() bool { return reader.stdout.String() == numbers(0, 5) })
	}
	s.run("topic delete t --yes").succeeds()
	s.fill("t", 10)
	for _, reader := range readers {
		if got := reader.exits(ExitFailure, "deleted").stdout.String(); got != numbers(0, 5) {
			t.Errorf("%s printed %q", reader.line, got)
		}
	}
}
