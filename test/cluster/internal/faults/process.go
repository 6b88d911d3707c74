package faults

import (
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// bounce brings a broker down and, after the step's time, up again.
func (t *turn) bounce(id int, down func() error) error {
	return t.holding(id, func() error {
		if err := down(); err != nil {
			return err
		}
		t.linger()
		return t.Restart(t.ctx, id)
	})
}

func (t *turn) kill() error {
	id := t.victim()
	return t.bounce(id, func() error {
		t.Kill(id)
		return nil
	})
}

func (t *turn) term() error {
	id := t.victim()
	return t.bounce(id, func() error { return t.Stop(t.ctx, id) })
}

func (t *turn) powerOne() error {
	id := t.victim()
	return t.bounce(id, func() error { return t.PowerCut(id) })
}

// powerAtStart cuts the power again while the broker recovers from the first cut.
func (t *turn) powerAtStart() error {
	id := t.victim()
	return t.bounce(id, func() error {
		if err := t.PowerCut(id); err != nil {
			return err
		}
		t.sim.Launch(id)
		wait.Sleep(t.ctx, time.Duration(t.random.Int64N(int64(40*t.schedule.syncTime()))))
		return t.PowerCut(id)
	})
}

func (t *turn) pause() error {
	id := t.victim()
	return t.holding(id, func() error {
		t.Pause(id)
		t.linger()
		t.Resume(id)
		return nil
	})
}

// powerAll brings the brokers back in a random order, a majority first.
func (t *turn) powerAll() error {
	defer t.holdAll()()
	t.victims = t.IDs()
	if err := t.PowerCut(t.victims...); err != nil {
		return err
	}
	order := slices.Clone(t.victims)
	t.random.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
	majority := len(order)/2 + 1
	if err := t.Restart(t.ctx, order[:majority]...); err != nil {
		return err
	}
	t.linger()
	return t.Restart(t.ctx, order[majority:]...)
}
