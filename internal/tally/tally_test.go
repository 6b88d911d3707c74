package tally

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestABucketIncludesItsBoundAndAllBelow(t *testing.T) {
	var h Histogram
	for _, took := range []time.Duration{0, time.Millisecond, 2 * time.Millisecond, time.Minute} {
		h.add(took)
	}
	count, sum, atMost := h.Read()
	if count != 4 || sum != 60.003 || atMost[0.0001] != 1 || atMost[0.001] != 2 || atMost[0.0025] != 3 || atMost[10] != 3 {
		t.Errorf("got %d, %v, %v", count, sum, atMost)
	}
}

func TestEveryErrorCodeHasItsOwnCount(t *testing.T) {
	var counts Errors
	for code, name := range api.ErrorCode_name {
		if _ = counts.Count(errcode.New(errcode.Code(code), "")); counts[code].Load() != 1 {
			t.Errorf("%s was counted %d times", name, counts[code].Load())
		}
	}
	for _, err := range []error{nil, errors.New("no code"), errcode.New(1000, "a later version's")} {
		_ = counts.Count(err)
	}
	if got := counts[errcode.OutcomeUnknown].Load(); got != 3 {
		t.Errorf("%d outcomes are unknown", got)
	}
}

func TestTopicsPastTheLimitShareCountsUntilOneIsDeleted(t *testing.T) {
	var topics Topics
	for i := range MaxTopics {
		if topics.Of(fmt.Sprint(i)) == &topics.Others {
			t.Fatalf("topic %d has no counts of its own", i)
		}
	}
	late := topics.Of("late")
	topics.Prune(func(id string) bool { return id == "7" })
	if late != &topics.Others || topics.Of("late") != late || topics.Of("next") == late || topics.Of("last") != late {
		t.Error("a deleted topic's place did not go to the next new topic alone")
	}
}

func TestCountingAllocatesNothing(t *testing.T) {
	var broker Broker
	topic := broker.Topics.Of("id")
	if allocations := testing.AllocsPerRun(10, func() {
		topic.Produced.Add(1, 100)
		broker.Produce.Since(time.Now())
		_ = broker.ProduceErrors.Count(nil)
	}); allocations != 0 {
		t.Errorf("a batch takes %v allocations", allocations)
	}
}
