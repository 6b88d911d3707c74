package main

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

func TestARunOutlivesAFailureAndKeepsWhatItHasWhenCutShort(t *testing.T) {
	t.Parallel()
	p := testPlan(t, millpond, "latency,trickle,end-to-end")
	p.json = filepath.Join(t.TempDir(), "report.json")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	p.workloads[0].run = func(_ context.Context, bed *testbed, _ time.Duration) ([]figure, error) {
		bed.Kill(1, 2)
		return nil, errors.New("two brokers are gone")
	}
	p.workloads[2].run = func(context.Context, *testbed, time.Duration) ([]figure, error) {
		interrupt()
		return nil, ctx.Err()
	}
	if err := p.measure(ctx, newReport(p)); !errors.Is(err, context.Canceled) {
		t.Fatalf("the run ended with %v", err)
	}
	r, err := loadReport(p.json)
	if err != nil {
		t.Fatal(err)
	}
	if want := []string{"millpond did not finish latency: two brokers are gone"}; !slices.Equal(r.failures(), want) {
		t.Errorf("the failures are %q, want %q", r.failures(), want)
	}
	if s := r.series("trickle", millpond, medianLatency); s == nil || s.Min <= 0 {
		t.Errorf("the workload after the failure gave %+v", s)
	}
	if got, want := r.method(), "1 round, cut short"; got != want {
		t.Errorf("the report is of %q, want %q", got, want)
	}
}
