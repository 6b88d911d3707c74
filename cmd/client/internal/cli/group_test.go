package cli

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// listed is a row of group list, as a script sees it.
type listed struct {
	Group, State string
	Members, Lag int
}

func (s *shell) listed(group string) listed {
	s.t.Helper()
	for _, row := range decoded[[]listed](s.run("group list --json")) {
		if row.Group == group {
			return row
		}
	}
	return listed{}
}

func (s *shell) expectListed(want listed) {
	s.t.Helper()
	if got := s.listed(want.Group); got != want {
		s.t.Fatalf("group list has %+v, want %+v", got, want)
	}
	s.run("group describe --json", want.Group).reports(fmt.Sprintf(`"state":%q,"lag":%d,`, want.State, want.Lag))
}

func (s *shell) library() *client.Client {
	s.t.Helper()
	c, err := client.New(client.Config{Brokers: []string{s.address}, Dial: virtual.Dialer(s.t)})
	testkit.Must(s.t, err)
	s.t.Cleanup(func() { _ = c.Close() })
	return c
}

func TestAGroupWithLagAndNoMembersIsNotReadingAtOnce(t *testing.T) {
	s := newShell(t)
	s.fill("t", 100)
	s.run("consume t -g g -n 1").succeeds()
	s.run("consume t -g g -n 98").succeeds()
	s.expectListed(listed{"g", "not_reading", 0, 1})
	s.run("group describe g").reports("State: not reading, with a lag of 1 offset.", "does not catch up")
	s.run("group describe g --json").reports(`"catch_up_seconds":null`)

	reader := s.run("consume t -g g")
	testkit.Eventually(t, "the group to catch up", func() bool { return s.listed("g") == listed{"g", "caught_up", 1, 0} })
	close(reader.interrupt)
	reader.succeeds()
	s.expectListed(listed{"g", "caught_up", 0, 0})
}

func TestAReaderThatCommitsWithoutJoiningIsReading(t *testing.T) {
	s := newShell(t)
	s.fill("t", 100)
	s.run("group seek g --topic t --to 0 --yes").succeeds()
	s.run("group seek g --topic t --to 1 --yes").succeeds()
	s.expectListed(listed{"g", "not_reading", 0, 99})
	s.run("consume t -p 0 -g g -n 98").succeeds()
	s.expectListed(listed{"g", "keeping_up", 0, 1})
}

func TestAGroupPastTheEndHasNotCaughtUp(t *testing.T) {
	s := newShell(t)
	s.fill("t", 3)
	testkit.Must(t, s.library().CommitOffsets(t.Context(), "g", client.GroupOffset{Topic: "t", Offset: 4}))
	s.expectListed(listed{"g", "out_of_range", 0, 0})
}

func TestAPipelineIsReadingWhileItHasAProcess(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newShell(t)
		const election = "__pipeline.p"
		s.fill("t", 5)
		s.fill(election, 2)
		s.run("group seek p --topic t --to 0 --yes").succeeds()
		process, err := s.library().JoinGroup(t.Context(), client.GroupConfig{Group: election, Topics: []string{election}})
		testkit.Must(t, err)
		s.expectListed(listed{"p", "behind", 0, 5})
		s.expectListed(listed{election, "caught_up", 1, 0})
		testkit.Must(t, process.Close(t.Context()))
		s.expectListed(listed{"p", "not_reading", 0, 5})
	})
}

func TestGroupListMeasuresThousandsOfGroups(t *testing.T) {
	s := newShell(t)
	const groups = 2000
	s.run("topic create t -p 8").succeeds()
	s.pipe(numbers(0, 10), "produce t -p 7").succeeds()
	c := s.library()
	name := func(i int) string { return fmt.Sprintf("%04d%s", i, strings.Repeat("g", 200)) }
	var commits errgroup.Group
	commits.SetLimit(128)
	for i := range groups {
		commits.Go(func() error {
			return c.CommitOffsets(t.Context(), name(i), client.GroupOffset{Topic: "t", Partition: 7, Offset: int64(i % 10)})
		})
	}
	testkit.Must(t, commits.Wait())
	rows := decoded[[]listed](s.run("group list --json"))
	if len(rows) != groups {
		t.Fatalf("%d groups are listed", len(rows))
	}
	for i, row := range rows {
		if want := (listed{name(i), "not_reading", 0, 10 - i%10}); row != want {
			t.Fatalf("got %+v, want %+v", row, want)
		}
	}
}
