package client_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

const shortSession = 500 * time.Millisecond

func TestAPartitionMovesOnlyAfterItsBatchIsCommittedAndTheOthersStay(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startCluster(t, 1)
		c.Create("in", 2)
		first := c.join(client.GroupConfig{})
		// A trial shows which of the two partitions the group moves.
		trial := c.join(client.GroupConfig{})
		c.awaitShare(trial, 1)
		moves := trial.Assignment()[0].Partition
		testkit.Must(t, trial.Close(c.Ctx))
		c.awaitShare(first, 2)

		next := c.batches(first)
		c.Send(letters("in", 1-moves, "s")...)
		stays := wantText(t, next(), "s")
		c.Send(letters("in", moves, "a")...)
		inHand := wantText(t, next(), "a")

		other, w := c.another(0)
		second := other.join(client.GroupConfig{SessionTimeout: shortSession})
		c.Eventually("longer than a finished batch is waited for", func() bool { return w.count("Heartbeat") > 8 })
		if len(second.Assignment()) > 0 || inHand.Context().Err() != nil {
			t.Fatal("the partition moved while its batch was in hand")
		}
		testkit.Must(t, first.Commit(c.Ctx, inHand))
		c.Send(slices.Concat(letters("in", moves, "b"), letters("in", 1-moves, "t"))...)
		// "s" was never committed, so a seek would bring it again.
		if b := next(); text(b) != "t" || stays.Context().Err() != nil {
			t.Fatalf("the partition that stays was disturbed: got %q", text(b))
		}
		wantText(t, c.batches(second)(), "b")
		wantError(t, first.Commit(c.Ctx, inHand), client.ErrNotOwner)

		d := c.describe()
		if len(d.Members) != 2 || d.Partitions[moves].Owner != second.MemberID() || d.Partitions[1-moves].Owner != first.MemberID() {
			t.Errorf("described as %+v", d)
		}
		wantError(t, c.DeleteGroup(c.Ctx, "g"), client.ErrGroupInUse)
	})
}

func TestARevokedBatchThatDoesNotFinishIsCancelled(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("in", 1)
	c.Create("more", 1)
	c.Send(letters("in", 0, "a")...)
	began, causes := make(chan bool, 1), make(chan error, 1)
	c.run(c.join(client.GroupConfig{Topics: []string{"in", "more"}, RevokeGrace: time.Millisecond}), func(ctx context.Context, _ client.Batch) error {
		began <- true
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return ctx.Err()
	})
	receive(c, began)
	wantText(t, c.batches(c.join(client.GroupConfig{}))(), "a")
	wantError(t, receive(c, causes), client.ErrNotOwner)
}

func TestSlowProcessingOutlastsManySessions(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := pipeline(t, "a")
		slow, w := c.another(0)
		g := slow.join(client.GroupConfig{SessionTimeout: shortSession})
		id, b := g.MemberID(), c.batches(g)()
		c.Eventually("three sessions of heartbeats", func() bool { return w.count("Heartbeat") > 16 })
		testkit.Must(t, g.Commit(c.Ctx, b))
		if g.MemberID() != id {
			t.Error("the member was evicted")
		}
	})
}

func TestAStuckMemberLeavesAndComesBack(t *testing.T) {
	c := pipeline(t, "a")
	g := c.join(client.GroupConfig{ProcessingTimeout: 200 * time.Millisecond})
	id, next := g.MemberID(), c.batches(g)
	b := next()
	c.Eventually("the member to leave", func() bool { return len(c.describe().Members) == 0 })
	wantError(t, context.Cause(b.Context()), client.ErrNotOwner)
	wantError(t, g.Commit(c.Ctx, b), client.ErrNotOwner)
	testkit.Must(t, g.Commit(c.Ctx, wantText(t, next(), "a")))
	if g.MemberID() == id {
		t.Error("the member came back under its old id")
	}
}

func TestAMemberThatIsNotReadLeavesUntilItIs(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := pipeline(t, "a")
		g := c.join(client.GroupConfig{ProcessingTimeout: 300 * time.Millisecond})
		left := func() bool { return len(c.describe().Members) == 0 }
		c.Eventually("a member that was never read to leave", left)
		wantError(t, g.Run(c.Ctx, func(context.Context, client.Batch) error { return errBoom }), errBoom)
		c.Eventually("the member to leave after Run", left)
		wantText(t, c.batches(g)(), "a")
	})
}

func TestAMemberWhoseCallbackBlocksLeaves(t *testing.T) {
	c := pipeline(t, "a")
	_, err := c.SeekGroup(c.Ctx, "g", client.GroupOffset{Topic: "in", Offset: 9})
	testkit.Must(t, err)
	g := c.join(client.GroupConfig{ProcessingTimeout: 300 * time.Millisecond, Reset: client.ResetEarliest, OnDataLoss: func(client.DataLoss) {
		c.Eventually("the member to leave", func() bool { return len(c.describe().Members) == 0 })
	}})
	wantText(t, c.batches(g)(), "a")
}

func TestAMemberThatWaitsForRecordsOrOwnsNothingStays(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c, w := pipeline(t, "").another(0)
		cfg := client.GroupConfig{ProcessingTimeout: 500 * time.Millisecond, SessionTimeout: 2 * time.Second}
		waiting := c.join(cfg)
		c.run(waiting, func(context.Context, client.Batch) error { return nil })
		spare := c.join(cfg)
		ids := []string{waiting.MemberID(), spare.MemberID()}
		c.Eventually("more than twice the timeout", func() bool { return w.count("Heartbeat") > 10 })
		members := c.describe().Members
		if len(members) != 2 || !slices.Contains(ids, members[0].ID) || !slices.Contains(ids, members[1].ID) {
			t.Errorf("the members were %q, and are %+v", ids, members)
		}
	})
}

func TestAMemberThatIsCutOffStopsCannotCommitAndRejoins(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := pipeline(t, "a")
		cut, w := c.another(0)
		g := cut.join(client.GroupConfig{SessionTimeout: shortSession})
		next := c.batches(g)
		late := next()
		w.set("Heartbeat", loseRequest)
		successor := c.join(client.GroupConfig{})
		wantText(t, c.batches(successor)(), "a")
		receive(c, late.Context().Done())
		wantError(t, g.Commit(c.Ctx, late), client.ErrNotOwner)

		w.set("Heartbeat", loseNothing)
		testkit.Must(t, successor.Close(c.Ctx))
		testkit.Must(t, g.Commit(c.Ctx, wantText(t, next(), "a")))
	})
}

func TestALeaseThatRunsOutWithoutAnEvictionIsRenewed(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := pipeline(t, "a")
		deaf, w := c.another(0)
		g := deaf.join(client.GroupConfig{SessionTimeout: time.Second})
		id, next := g.MemberID(), c.batches(g)
		b := next()
		w.set("Heartbeat", loseAnswer)
		receive(c, b.Context().Done())
		w.set("Heartbeat", loseNothing)
		c.Send(letters("in", 0, "b")...)
		// The warning allowed the caller to drop "a", so it comes again.
		if b = wantText(t, next(), "ab"); b.Context().Err() != nil || g.MemberID() != id {
			t.Error("the member did not go on under its id")
		}
	})
}

func TestAStaticMemberKeepsItsPlaceAndFencesItsTwin(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startCluster(t, 1)
		c.Create("in", 2)
		bystander := c.join(client.GroupConfig{})
		old := c.join(client.GroupConfig{StaticID: "s"})
		c.awaitShare(old, 1)
		share := old.Assignment()
		testkit.Must(t, old.Close(c.Ctx))
		if len(c.describe().Members) != 2 {
			t.Fatal("Close made the static member leave")
		}
		restarted := c.join(client.GroupConfig{StaticID: "s"})
		if !slices.Equal(restarted.Assignment(), share) || len(bystander.Assignment()) != 1 {
			t.Fatalf("the restart changed the assignment from %v to %v", share, restarted.Assignment())
		}
		c.join(client.GroupConfig{StaticID: "s"})
		wantError(t, restarted.Run(c.Ctx, func(context.Context, client.Batch) error { return nil }), client.ErrFenced)
	})
}

func TestPartOfABatchCanBeCommitted(t *testing.T) {
	c := pipeline(t, "abc")
	g := c.join(client.GroupConfig{})
	b := wantText(t, c.batches(g)(), "abc")
	none, _ := b.Split(0)
	head, _ := b.Split(2)
	testkit.Must(t, g.Commit(c.Ctx, none, head))
	testkit.Must(t, g.Close(c.Ctx))
	if got := c.drain(c.join(client.GroupConfig{StopAtEnd: true})); got != "c" {
		t.Errorf("the next member read %q", got)
	}
}

func TestLagReachesZeroPastMarkersAndAbortedRecords(t *testing.T) {
	c := pipeline(t, "")
	g, tp := c.join(client.GroupConfig{}), c.transactional(client.TransactionConfig{})
	seen := make(chan string, 2)
	c.run(g, func(_ context.Context, b client.Batch) error {
		seen <- text(b)
		return nil
	})
	testkit.Must(t, tp.Transact(c.Ctx, c.write(letters("in", 0, "a"), nil)))
	receive(c, seen)
	wantError(t, tp.Transact(c.Ctx, c.write(letters("in", 0, "xy"), errBoom)), client.ErrAborted)
	c.awaitNoLag()
	if len(seen) > 0 {
		t.Errorf("the handler saw %q", <-seen)
	}
}

func TestFromAndUntilApplyToAGroup(t *testing.T) {
	c := pipeline(t, "ab")
	at := time.Now().Truncate(time.Millisecond).Add(2 * time.Millisecond)
	c.Eventually("the clock to move on", func() bool { return time.Since(at) > 5*time.Millisecond })
	c.Send(letters("in", 0, "cd")...)
	for want, cfg := range map[string]client.GroupConfig{
		"abcd": {StopAtEnd: true},
		"bcd":  {StopAtEnd: true, From: client.AtOffset(1)},
		"cd":   {StopAtEnd: true, From: client.AtTime(at)},
		"d":    {From: client.Last(1), Until: time.Now().Add(100 * time.Millisecond)},
		"ab":   {Until: at},
	} {
		if got := c.drain(c.join(cfg)); got != want {
			t.Errorf("read %q, want %q", got, want)
		}
		testkit.Must(t, c.DeleteGroup(c.Ctx, "g"))
	}

	latest := client.GroupConfig{StopAtEnd: true, From: client.Latest}
	got := c.drain(c.join(latest))
	c.Send(letters("in", 0, "e")...)
	got += c.drain(c.join(latest))
	if got != "e" {
		t.Errorf("two members in turn read %q from the latest offset", got)
	}
}

func TestStopAtEndWaitsForTheMembersShare(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startCluster(t, 1)
		c.Create("in", 2)
		c.Send(slices.Concat(letters("in", 0, "a"), letters("in", 1, "a"))...)
		slow, w := c.another(0)
		slow.join(client.GroupConfig{SessionTimeout: 2 * time.Second})
		w.set("Heartbeat", loseRequest)
		if got := c.drain(c.join(client.GroupConfig{StopAtEnd: true})); got == "" {
			t.Error("the member stopped before it was given anything")
		}
	})
}

func TestAGroupOutsideTheLogFailsOrResets(t *testing.T) {
	c := pipeline(t, "abcd")
	_, err := c.TrimPartition(c.Ctx, "in", 0, 2)
	testkit.Must(t, err)
	if got := c.drain(c.join(client.GroupConfig{StopAtEnd: true})); got != "cd" {
		t.Errorf("a new group read %q", got)
	}
	for offset, lost := range map[int64]int64{1: 1, 9: 0} {
		_, err := c.SeekGroup(c.Ctx, "g", client.GroupOffset{Topic: "in", Offset: offset})
		testkit.Must(t, err)
		g := c.join(client.GroupConfig{StopAtEnd: true})
		err = g.Run(c.Ctx, func(context.Context, client.Batch) error { return errBoom })
		if e, ok := errors.AsType[*client.OutOfRangeError](err); !ok || e.Lost() != lost {
			t.Fatalf("from offset %d: %v", offset, err)
		}
		testkit.Must(t, g.Close(c.Ctx))

		var losses []client.DataLoss
		got := c.drain(c.join(client.GroupConfig{
			StopAtEnd: true, Reset: client.ResetEarliest, OnDataLoss: func(l client.DataLoss) { losses = append(losses, l) },
		}))
		want := []client.DataLoss{{Topic: "in", From: offset, To: 2, Lost: lost}}
		if committed := c.describe().Partitions[0].Committed; got != "cd" || committed != 4 || !slices.Equal(losses, want) {
			t.Errorf("from offset %d: read %q, committed %d, lost %+v", offset, got, committed, losses)
		}
	}
}

func TestLateCopiesOfRequestsLeaveLaterCommitsAlone(t *testing.T) {
	c, w := pipeline(t, "ab").another(0)
	wantError(t, c.DeleteGroup(c.Ctx, "g"), client.ErrUnknownGroup)
	_, err := c.SeekGroup(c.Ctx, "g", client.GroupOffset{Topic: "in", Offset: 9})
	testkit.Must(t, err)
	// The first commit is the reset's rewind.
	g := c.join(client.GroupConfig{Reset: client.ResetEarliest, OnDataLoss: func(client.DataLoss) {}})
	testkit.Must(t, g.Commit(c.Ctx, wantText(t, c.batches(g)(), "ab")))
	testkit.Must(t, w.repeatFirst("CommitOffsets"))
	testkit.Must(t, g.Close(c.Ctx))
	testkit.Must(t, w.repeatFirst("SeekGroup"))
	testkit.Must(t, w.repeatFirst("DeleteGroup"))
	if offsets, err := c.FetchOffsets(c.Ctx, "g"); err != nil || len(offsets) != 1 || offsets[0].Offset != 2 {
		t.Errorf("the group stands at %+v (%v)", offsets, err)
	}
}

func TestAMemberFollowsNewPartitionsAndReportsADeletedTopic(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := pipeline(t, "")
		g := c.join(client.GroupConfig{From: client.Latest})
		_, err := c.AlterTopic(c.Ctx, client.TopicChange{Name: "in", Partitions: 2})
		testkit.Must(t, err)
		c.Send(letters("in", 1, "a")...)
		var got string
		for b, err := range g.Batches(c.Ctx) {
			if err != nil {
				wantError(t, err, client.ErrUnknownTopic)
				break
			}
			got += text(b)
			testkit.Must(t, c.DeleteTopic(c.Ctx, "in"))
		}
		if got != "a" {
			t.Errorf("read %q", got)
		}
	})
}

func TestBadGroupSettingsAreRefused(t *testing.T) {
	c := pipeline(t, "")
	for name, cfg := range map[string]client.GroupConfig{
		"no such guarantee":     {Guarantee: 3},
		"negative timeout":      {ProcessingTimeout: -1},
		"tiny session":          {SessionTimeout: time.Microsecond},
		"retries at most once":  {Guarantee: client.AtMostOnce, Retries: 1},
		"uncommitted but exact": {Guarantee: client.ExactlyOnce, Isolation: client.ReadUncommitted},
		"own dead letters":      {DeadLetterTopic: "in"},
		"silent reset":          {Reset: client.ResetLatest},
	} {
		cfg.Group, cfg.Topics = "g", []string{"in"}
		if _, err := c.JoinGroup(c.Ctx, cfg); !errors.Is(err, client.ErrInvalid) {
			t.Errorf("%s: %v", name, err)
		}
	}
	_, err := c.JoinGroup(c.Ctx, client.GroupConfig{Group: "g", Topics: []string{"in"}, DeadLetterTopic: "none"})
	wantError(t, err, client.ErrUnknownTopic)
}

// BenchmarkJoinAndLeave times a second member getting its half of the partitions, and giving it back.
func BenchmarkJoinAndLeave(b *testing.B) {
	c := startCluster(b, 3)
	c.Create("in", 8)
	first := c.join(client.GroupConfig{})
	for b.Loop() {
		second := c.join(client.GroupConfig{})
		c.awaitShare(second, 4)
		testkit.Must(b, second.Close(c.Ctx))
		c.awaitShare(first, 8)
	}
}
