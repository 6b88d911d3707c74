package counters

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestLatencyIsInSecondsWithTheDashboardsBuckets(t *testing.T) {
	produce := New().Produce
	produce.Since(time.Now().Add(-5 * time.Second))
	registry := prometheus.NewRegistry()
	registry.MustRegister(produce)
	families, err := registry.Gather()
	testkit.Must(t, err)
	got := families[0].GetName()
	for _, bucket := range families[0].GetMetric()[0].GetHistogram().GetBucket() {
		got += fmt.Sprintf(" %v:%d", bucket.GetUpperBound(), bucket.GetCumulativeCount())
	}
	const want = "millpond_produce_duration_seconds 0.0001:0 0.00025:0 0.0005:0 0.001:0 0.0025:0 0.005:0 0.01:0 0.025:0 0.05:0 0.1:0 0.25:0 0.5:0 1:0 2.5:0 5:0 10:1"
	if got != want {
		t.Errorf("got %s", got)
	}
}

func TestEveryErrorCodeHasItsOwnCount(t *testing.T) {
	var counts Errors
	for code, name := range api.ErrorCode_name {
		_ = counts.Count(errcode.New(errcode.Code(code), ""))
		if counts[code].Load() != 1 {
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
	broker := New()
	topic := broker.Topics.Of("id")
	if allocations := testing.AllocsPerRun(10, func() {
		topic.Produced.Add(1, 100)
		broker.Produce.Since(time.Now())
		_ = broker.ProduceErrors.Count(nil)
	}); allocations != 0 {
		t.Errorf("a batch takes %v allocations", allocations)
	}
}
