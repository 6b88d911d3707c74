package served

import "testing"

func TestNoOffsetIsCountedAsLostTwice(t *testing.T) {
	var l losses
	for _, step := range []struct{ from, to, want int64 }{
		{10, 40, 30}, {10, 40, 0}, {10, 45, 5}, {0, 45, 10}, {90, 100, 10}, {0, 100, 0}, {0, 40, 0},
	} {
		if got := l.add(step.from, step.to); got != step.want {
			t.Errorf("offsets %d to %d count as %d, want %d", step.from, step.to, got, step.want)
		}
	}
}
