package cli

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// awaitGroup returns group g once it meets the condition.
func (s *shell) awaitGroup(what string, condition func(groupDetail) bool) (g groupDetail) {
	s.t.Helper()
	testkit.Eventually(s.t, what, func() bool {
		j := s.run("group describe g --json")
		<-j.done
		if j.code != ExitSuccess {
			return false
		}
		g = decoded[groupDetail](j)
		return condition(g)
	})
	return g
}

// awaitShares waits until the members of g own so many partitions, in any order.
func (s *shell) awaitShares(want ...int) groupDetail {
	s.t.Helper()
	return s.awaitGroup(fmt.Sprint("shares of ", want), func(g groupDetail) bool {
		var shares []int
		for _, m := range g.Members {
			shares = append(shares, len(m.Assignment))
		}
		slices.Sort(shares)
		return slices.Equal(shares, want)
	})
}

func (s *shell) awaitNoLag() {
	s.t.Helper()
	s.awaitGroup("no lag", func(g groupDetail) bool {
		return len(g.Partitions) > 0 && !slices.ContainsFunc(g.Partitions, func(p groupPartition) bool { return p.Lag != 0 })
	})
}

func (j *job) stop() string {
	j.t.Helper()
	close(j.interrupt)
	return j.succeeds()
}

// heldOutput blocks every write until it is released.
type heldOutput struct {
	testkit.Transcript
	reached, released chan struct{}
	reach, release    func()
}

func (s *shell) startHeld(line string) (*job, *heldOutput) {
	o := &heldOutput{reached: make(chan struct{}), released: make(chan struct{})}
	o.reach, o.release = sync.OnceFunc(func() { close(o.reached) }), sync.OnceFunc(func() { close(o.released) })
	j := s.start(&console.Console{Out: o}, line)
	s.t.Cleanup(o.release)
	select {
	case <-o.reached:
	case <-j.done:
		s.t.Fatalf("%s: ended without a write: %s", line, &j.stderr)
	}
	return j, o
}

func (o *heldOutput) Write(p []byte) (int, error) {
	o.reach()
	<-o.released
	return o.Transcript.Write(p)
}

func TestMembersShareThePartitionsAndPrintEachRecordOnce(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.run("topic create t -p 4").succeeds()
		sent := 0
		send := func() {
			for p := range 4 {
				s.pipe(numbers(sent, sent+500), fmt.Sprint("produce t -p ", p)).succeeds()
				sent += 500
			}
		}
		first := s.run("consume t -g g --session-timeout 1h")
		send()
		second := s.run("consume t -g g")
		send()
		s.awaitShares(2, 2)
		send()
		s.awaitNoLag()
		send()
		printed := first.stop()
		s.awaitShares(4)
		send()
		s.awaitNoLag()
		other := second.stop()

		got, want := strings.Fields(printed+other), strings.Fields(numbers(0, sent))
		slices.Sort(got)
		slices.Sort(want)
		if !slices.Equal(got, want) || printed == "" || other == "" {
			t.Fatalf("the members printed %d and %d of %d records", len(strings.Fields(printed)), len(strings.Fields(other)), sent)
		}
	})
}

func TestDescribeShowsMembersTheirPartitionsAndLag(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 7)
		s.startHeld("consume t -g g --static-id one")
		id := s.awaitShares(1).Members[0].ID
		s.run("group describe g").reports(id+" one ", " t 1 7 ", "t 0 - 7 7 "+id)
		s.run("group describe g --json").reports(`"static_id":"one"`, `"assignment":[{"topic":"t","partition":0}],"lag":7`, `"owner":"`+id+`"`)
		s.run("consume t -g g -e --session-timeout 500ms").exits(ExitSuccess, "Other members", "7 records").prints("")
	})
}

func TestALiveGroupIsRefusedBeforeAnyQuestion(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	member := s.run("consume t -g g")
	s.awaitNoLag()
	for _, line := range []string{"group seek g --topic t --to 0", "group delete g", "group delete g --dry-run", "group delete g --yes"} {
		if j := s.answer("y\n", line).exits(ExitFailure, "1 live member", "Stop its consumers"); strings.Contains(j.stderr.String(), "[y/N]") {
			t.Errorf("%s asked first", line)
		}
	}
	member.stop()
	s.run("group seek g --topic t --to 0 --yes").reports("read 3 records again")
}

func TestOnePartitionIsReadWithoutJoiningUnlessThereAreMembers(t *testing.T) {
	s := newShell(t)
	s.run("topic create t -p 2").succeeds()
	s.pipe(numbers(0, 5), "produce t -p 1").succeeds()
	s.run("consume t -g g -p 1 -n 2").prints(numbers(0, 2))
	s.run("topic trim t -p 1 --before 3 --yes").succeeds()
	s.run("consume t -g g -p 1 -e --on-data-loss latest").exits(ExitSuccess, "misses up to 3 records").prints("")
	s.pipe("5\n", "produce t -p 1").succeeds()
	member := s.run("consume t -g g")
	s.awaitShares(2)
	s.awaitNoLag()
	s.run("consume t -g g -p 1 -e").exits(ExitFailure, "does not join", "Drop -p")
	close(member.interrupt)
	member.prints("5\n")
}

func TestAMemberStopsAtUntilAndRemembersLatest(t *testing.T) {
	s := newShell(t)
	s.fill("t", 5)
	between := s.laterMillisecond()
	s.run("consume t -g late --from latest -e").prints("")
	s.pipe(numbers(5, 10), "produce t").succeeds()
	s.run("consume t -g g --until " + between).prints(numbers(0, 5))
	s.run("consume t -g g -e").prints(numbers(5, 10))
	s.run("consume t -g late -e").prints(numbers(5, 10))
}

func TestAFailedWriteIsRepeatedOrLostAsTheDeliverySays(t *testing.T) {
	s := newShell(t)
	s.fill("t", 10)
	for delivery, rest := range map[string]string{"at-least-once": numbers(3, 10), "at-most-once": numbers(6, 10)} {
		flags := " -g " + delivery + " --delivery " + delivery
		s.run("consume t -n 2" + flags).prints(numbers(0, 2))
		s.start(&console.Console{Out: &failingOutput{len("2\n"), syscall.ENOSPC}}, "consume t -n 4"+flags).exits(ExitFailure, "no space")
		s.run("consume t -e" + flags).prints(rest)
	}
}

func TestAStaticIDKeepsItsPartitionsAndFencesItsEarlierHolder(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 4)
		const line = "consume t -g g --static-id one --session-timeout 1h"
		s.run(line + " -n 2").prints(numbers(0, 2))
		s.run("consume t -g g -e --session-timeout 500ms").prints("")
		earlier := s.run(line)
		s.awaitNoLag()
		s.run(line + " -e").prints("")
		earlier.exits(ExitFailure, `"one"`, "id of its own").holds("stdout", earlier.stdout.String(), []string{numbers(2, 4)})
	})
}

func TestAMemberWithAStuckOutputLosesItsPartitionAndCarriesOn(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	stuck, output := s.startHeld("consume t -g g --processing-timeout 200ms")
	s.run("consume t -g g -n 3").prints(numbers(0, 3))
	output.release()
	s.pipe("3\n", "produce t").succeeds()
	s.awaitNoLag()
	close(stuck.interrupt)
	stuck.exits(ExitSuccess, "may see the last printed records again")
	if got := output.String(); got != numbers(0, 4) {
		t.Fatalf("printed %q", got)
	}
}

func TestAReadToTheEndWaitsForTheShareOfAMemberThatDied(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		s.fill("t", 4)
		const line = "consume t -g g --session-timeout 2s"
		s.run(line + " --static-id killed -n 2").prints(numbers(0, 2)) // it stops without leaving
		s.run(line + " -e").prints(numbers(2, 4))
	})
}
