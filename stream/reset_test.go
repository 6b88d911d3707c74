package stream_test

import (
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
)

func TestAResetComputesALostTopicAgainUnderANewGeneration(t *testing.T) {
	r := newRig(t, 1)
	_, err := r.reset(stream.ResetConfig{})
	testkit.WantError(r.T, err, stream.ErrUnknownPipeline)
	r.send(0, "x0 a1 a2 a6 b11")
	r.Trim("in", 0, 1) // before the pipeline began, so no loss of its own
	var d diary
	stop := r.start(counter(stream.Config{}, d.write))
	r.comesToHold("out", "a@0=2 a@5=1")
	_, err = r.reset(stream.ResetConfig{})
	testkit.WantError(r.T, err, stream.ErrRunning)
	stop()

	testkit.Must(r.T, r.DeleteTopic(r.Ctx, "out"))
	before := r.status()
	planned, err := r.reset(stream.ResetConfig{DryRun: true})
	testkit.Must(r.T, err)
	if want := []stream.Range{{Topic: "in", From: 5, To: 1}}; !slices.Equal(planned.Moves, want) || planned.StateEntries != 1 || r.status().Checkpoint != before.Checkpoint {
		t.Errorf("the dry run gave %+v, and left %+v", planned, r.status())
	}
	done, err := r.reset(stream.ResetConfig{})
	testkit.Must(r.T, err)
	if offsets, err := r.FetchOffsets(r.Ctx, "p"); err != nil || offsets[0].Offset != 1 {
		t.Errorf("the group is at %v, %v", offsets, err)
	}
	r.Create("out", 1)
	r.send(0, "b15")
	testkit.Must(r.T, r.run(counter(once, d.write)))
	r.holds("out", "a@0=2 a@5=1 b@10=1")
	if got := d.all(); got[1].ID != (stream.BatchID{Generation: done.Generation, Number: 1}) || got[1].ID.Compare(got[0].ID) <= 0 {
		t.Errorf("the sink got %v after a reset to generation %d", got, done.Generation)
	}
}

func TestAResetToATimeGivesOnlyWholeWindows(t *testing.T) {
	r := newRig(t, 1)
	cfg := stream.Config{StopAtEnd: true, Lateness: 2 * time.Second, LateTopic: "late"}
	r.send(0, "a1 a5 a6 a8 a10 a9 a11 a20")
	testkit.Must(r.T, r.run(counter(cfg)))
	r.Trim("in", 0, 2)

	_, err := r.reset(stream.ResetConfig{})
	testkit.WantError(r.T, err, stream.ErrSourceGone, `topic "in" partition 0 has lost offsets 0 to 1`)
	_, err = r.reset(stream.ResetConfig{To: noon.Add(5 * time.Second)})
	testkit.WantError(r.T, err, stream.ErrSourceGone, "whole only from event time 2025-01-01T12:00:06.001Z")
	testkit.Must(r.T, r.run(counter(cfg)))
	r.holds("out", "a@0=1 a@5=4 a@10=2")

	_, err = r.reset(stream.ResetConfig{To: noon.Add(12 * time.Second)})
	testkit.Must(r.T, err)
	testkit.Must(r.T, r.run(counter(cfg)))
	r.holds("out", "a@0=1 a@5=4 a@10=2 a@10=2")
	r.holds("late", "")
	_, err = r.reset(stream.ResetConfig{})
	testkit.WantError(r.T, err, stream.ErrSourceGone, "offsets 0 to 1")
}

func TestAResetRefusesAReplacedSourceUnlessTheLossIsAccepted(t *testing.T) {
	r := newRig(t, 1)
	r.send(0, "a1 a6")
	testkit.Must(r.T, r.run(counter(once)))
	testkit.Must(r.T, r.DeleteTopic(r.Ctx, "in"))
	_, err := r.reset(stream.ResetConfig{})
	testkit.WantError(r.T, err, stream.ErrSourceGone, `topic "in" was deleted`)
	r.Create("in", 1)
	_, err = r.reset(stream.ResetConfig{})
	testkit.WantError(r.T, err, stream.ErrSourceGone, "created again")

	result, err := r.reset(stream.ResetConfig{AcceptDataLoss: true})
	if err != nil || len(result.Warnings) != 1 {
		t.Fatalf("got %+v, %v", result, err)
	}
	r.send(0, "x1 b1 b6")
	r.Trim("in", 0, 1) // as retention would, between the reset and the start
	testkit.Must(r.T, r.run(counter(once)))
	r.holds("out", "a@0=1 b@0=1")
}

func TestTheCheckpointIsTheTruthAndTheGroupFollowsIt(t *testing.T) {
	r := newRig(t, 1)
	r.send(0, "a1 a6")
	testkit.Must(r.T, r.run(counter(once)))
	r.send(0, "a7 a11")
	_, err := r.SeekGroup(r.Ctx, "p", client.GroupOffset{Topic: "in", Offset: 4})
	testkit.Must(r.T, err)
	testkit.WantError(r.T, r.run(counter(once, crash)), errCrash)
	if offsets, err := r.FetchOffsets(r.Ctx, "p"); err != nil || offsets[0].Offset != 2 {
		t.Errorf("the group is at %v, %v; want the checkpoint's 2", offsets, err)
	}
	testkit.Must(r.T, r.run(counter(once)))
	r.holds("out", "a@0=1 a@5=2")
}
