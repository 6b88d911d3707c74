package faults

import (
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

// sever cuts links for the step's time. Only one lane cuts, so it can heal them all.
func (t *turn) sever(cut func()) error {
	t.network.Lock()
	defer t.network.Unlock()
	cut()
	t.linger()
	t.HealAll()
	return nil
}

func (t *turn) severPair(cut func(a, b int)) error {
	if len(t.IDs()) < 2 {
		return nil
	}
	return t.sever(func() {
		a := t.victim()
		cut(a, t.victim(a))
	})
}

func (t *turn) isolate() error     { return t.sever(func() { t.Isolate(t.victim()) }) }
func (t *turn) cut() error         { return t.severPair(t.Cut) }
func (t *turn) cutCalls() error    { return t.severPair(t.CutCalls) }
func (t *turn) cutClients() error  { return t.sever(func() { t.Cut(cluster.Clients, t.victim()) }) }
func (t *turn) dropReplies() error { return t.sever(func() { t.DropReplies(t.victim()) }) }

func (t *turn) lag() error {
	return t.sever(func() {
		t.sim.Lag(t.victim(), pick(t.random, []time.Duration{20 * time.Millisecond, 300 * time.Millisecond, time.Second}))
	})
}

// cutOneWay makes a broker mute or deaf, to one other or to all.
func (t *turn) cutOneWay() error {
	return t.severPair(func(a, b int) {
		others, mute := pick(t.random, [][]int{{b}, t.IDs(a)}), t.random.IntN(2) == 0
		for _, other := range others {
			if mute {
				t.CutOneWay(a, other)
			} else {
				t.CutOneWay(other, a)
			}
		}
	})
}

func (t *turn) skew() error {
	id := t.schedule.WrongClock
	t.victims = []int{id}
	size := pick(t.random, []time.Duration{5 * time.Second, time.Hour, 10 * 365 * 24 * time.Hour})
	t.SkewClock(id, pick(t.random, []time.Duration{size, -size}))
	t.linger()
	t.SkewClock(id, 0)
	return nil
}
