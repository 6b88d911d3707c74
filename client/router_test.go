package client

import (
	"testing"
	"time"
)

func TestThePauseBetweenRefreshesGrowsWithThePartitions(t *testing.T) {
	t.Parallel()
	for partitions, want := range map[int]time.Duration{6: retryPause, 10_000: 400 * time.Millisecond, 100_000: maxRefreshPause} {
		half := &route{leaders: make([]leader, partitions/2)}
		r := &router{routes: map[string]*route{"a": half, "b": half}}
		if got := r.refreshPause(); got != want {
			t.Errorf("%d partitions: the pause is %v, want %v", partitions, got, want)
		}
	}
}
