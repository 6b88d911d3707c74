package metadata

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func placeHold(id uint64, name, topic string, untilMs int64) *command {
	return &command{TimeMs: 100, Kind: &statepb.MetadataCommand_AddHold{
		AddHold: &api.Hold{Name: name, Topic: topic, TopicId: topic, UntilMs: untilMs, PlacedBy: "ann", PlaceId: id},
	}}
}

func liftHold(id uint64, name, topic string) *command {
	return &command{TimeMs: 200, Kind: &statepb.MetadataCommand_ReleaseHold{
		ReleaseHold: &api.ReleaseHoldRequest{Name: name, Topic: topic, By: "bob", RequestId: id},
	}}
}

func timed(timeMs int64, c *command) *command {
	c.TimeMs = timeMs
	return c
}

func holdable(t *testing.T, topics ...string) *replica {
	r := found(t, "")
	for _, topic := range topics {
		r.accept(create(topic, 1, 1))
	}
	return r
}

func (r *replica) expectRefusal(c *command, code errcode.Code, says string) {
	r.t.Helper()
	if err := r.apply(c); errcode.CodeOf(err) != code || !strings.Contains(err.Error(), says) {
		r.t.Fatalf("got %v, want %v and %q", err, code, says)
	}
}

func TestAHoldStopsDeletionAndItsRecordOutlivesTheTopic(t *testing.T) {
	r := holdable(t, "a")
	held := r.accept(placeHold(1, "audit", "a", 0))
	r.expectRefusal(remove("a"), errcode.Held, `topic "a" is under hold "audit"`)
	r.accept(liftHold(2, "audit", ""))
	r.accept(remove("a"))
	if held.Topic("a").CheckNotHeld(300) == nil || held.Holds()[0].GetReleasedMs() != 0 {
		t.Error("the release changed an older view")
	}
	state, _, err := r.Checkpoint()
	testkit.Must(t, err)
	restored := NewMachine()
	testkit.Must(t, restored.Restore(state, nil))
	if h := restored.View().Holds()[0]; h.GetPlacedBy() != "ann" || h.GetPlacedMs() != 100 || h.GetReleasedBy() != "bob" || h.GetReleasedMs() != 200 {
		t.Errorf("the record is %v", h)
	}
	r.expectRefusal(placeHold(3, "audit", "a", 0), errcode.UnknownTopic, "deleted")
}

func TestATopicIsHeldUntilItsLongestHoldEnds(t *testing.T) {
	r := holdable(t, "a")
	r.accept(placeHold(1, "short", "a", 500))
	r.accept(placeHold(2, "endless", "a", 0))
	r.accept(placeHold(3, "long", "a", 900))
	r.expectRefusal(timed(100, remove("a")), errcode.Held, `"endless"`)
	view := r.accept(liftHold(4, "endless", "a"))
	if got := view.Topic("a").PartitionHolds(); got.GetMetadataIndex() != view.Index() || len(got.GetHolds()) != 1 || got.GetHolds()[0].GetUntilMs() != 900 {
		t.Errorf("the partitions get %v", got)
	}
	r.expectRefusal(timed(899, remove("a")), errcode.Held, `"long"`)
	r.expectRefusal(timed(500, liftHold(5, "short", "")), errcode.UnknownHold, `"short"`)
	r.accept(timed(900, remove("a")))
}

func TestAClockThatWasOnceAheadDoesNotEndAHold(t *testing.T) {
	r := holdable(t, "a")
	r.accept(placeHold(1, "audit", "a", 500))
	r.accept(timed(9000, create("b", 1, 1)))
	r.expectRefusal(timed(200, remove("a")), errcode.Held, `"audit"`)
}

func TestAReleaseCoversOneTopicOrAll(t *testing.T) {
	r := holdable(t, "a", "b", "c")
	for i, topic := range []string{"a", "b", "c"} {
		r.accept(placeHold(uint64(i+1), "audit", topic, 0))
	}
	r.accept(liftHold(4, "audit", "a"))
	r.expectRefusal(liftHold(5, "audit", "a"), errcode.UnknownHold, `on topic "a"`)
	r.accept(remove("a"))
	r.expectRefusal(remove("b"), errcode.Held, `"audit"`)
	r.accept(liftHold(6, "audit", ""))
	r.accept(remove("b"))
	r.accept(remove("c"))
}

func TestALateCopyOfAHoldOrAReleaseChangesNothing(t *testing.T) {
	r := holdable(t, "a")
	r.accept(placeHold(1, "audit", "a", 0))
	r.accept(liftHold(2, "audit", ""))
	testkit.Must(t, r.accept(placeHold(1, "audit", "a", 0)).Topic("a").CheckNotHeld(300))
	r.accept(placeHold(3, "audit", "a", 0))
	r.accept(liftHold(2, "audit", ""))
	r.expectRefusal(remove("a"), errcode.Held, `"audit"`)
}

func TestAHoldCanBeRepeatedAndExtendedButNotShortened(t *testing.T) {
	r := holdable(t, "a")
	r.accept(placeHold(1, "audit", "a", 500))
	r.accept(placeHold(2, "audit", "a", 500))
	r.accept(placeHold(3, "audit", "a", 900))
	r.expectRefusal(placeHold(4, "audit", "a", 800), errcode.Invalid, "ends later")
	if holds := r.View().Holds(); len(holds) != 2 {
		t.Errorf("the records are %v, want the hold and its extension", holds)
	}
	r.expectRefusal(timed(600, remove("a")), errcode.Held, `"audit"`)
	r.accept(liftHold(5, "audit", ""))
	r.accept(timed(200, remove("a")))
}

func TestAHoldPastALimitIsRefused(t *testing.T) {
	r := holdable(t, "a")
	r.expectRefusal(placeHold(1, "audit", "a", 100), errcode.Invalid, "has passed")
	r.expectRefusal(placeHold(1, "audit", "a", maxUntilMs+1), errcode.Invalid, "9999")
	for i := range uint64(maxTopicHolds) {
		r.accept(placeHold(i+1, fmt.Sprint("case-", i), "a", 500))
	}
	r.expectRefusal(placeHold(1000, "audit", "a", 0), errcode.Invalid, "at most 100")
	r.accept(timed(500, placeHold(1000, "audit", "a", 0)))
}
