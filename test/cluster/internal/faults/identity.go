package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/wait"
)

// These steps make a broker something other than it was. They need a simulated cluster.

// spokenTo is how long a healthy broker under traffic must run after a snapshot,
// for every peer to be able to tell that snapshot from its directory.
const spokenTo = 4 * time.Second

// readdress restarts some of the brokers, or all, at new addresses.
func (t *turn) readdress() error {
	defer t.holdAll()()
	t.victims = pick(t.random, [][]int{t.IDs(), {pick(t.random, t.IDs())}})
	t.sim.Readdress(t.victims...)
	t.linger()
	return t.restartInOrder()
}

func (t *turn) swapAddresses() error {
	defer t.holdAll()()
	if len(t.IDs()) < 2 {
		return nil
	}
	a := t.victim()
	t.sim.SwapAddresses(a, t.victim(a))
	t.linger()
	return t.restartInOrder()
}

// restartInOrder starts the founders first, since the others' command lines name a broker that runs.
// A broker that the cluster has yet to register where it is may have only its command line to go by, so it gets the new one too.
func (t *turn) restartInOrder() error {
	for _, id := range t.IDs() {
		if !slices.Contains(t.victims, id) && t.sim.Registered(id) {
			continue
		}
		if err := t.Restart(t.ctx, id); err != nil {
			return err
		}
	}
	return nil
}

// swapDirs starts two brokers on each other's directories, which both must refuse, and then on their own.
func (t *turn) swapDirs() error {
	defer t.holdAll()()
	if len(t.IDs()) < 2 {
		return nil
	}
	a := t.victim()
	b := t.victim(a)
	// A directory that is in no cluster yet is as good as empty, and any broker may take it.
	if !t.sim.Registered(a) || !t.sim.Registered(b) {
		t.victims = nil
		return nil
	}
	if err := t.PowerCut(a, b); err != nil {
		return err
	}
	swap := func() {
		ofA, ofB := t.sim.Snapshot(a), t.sim.Snapshot(b)
		t.sim.Restore(a, ofB)
		t.sim.Restore(b, ofA)
	}
	swap()
	for _, id := range t.victims {
		t.sim.MayStop(id, true)
		t.sim.Launch(id)
		wait.For(t.ctx, t.sim.Exited(id), time.Minute)
		if t.sim.Node(id) != nil {
			return fmt.Errorf("broker %d started on another's directory", id)
		}
		t.sim.MayStop(id, false)
	}
	swap()
	return t.Restart(t.ctx, a, b)
}

// rollBack puts an old snapshot in place of a broker's disk.
func (t *turn) rollBack() error {
	id := t.victim()
	snapshot := t.sim.Snapshot(id)
	if err := t.awaitSpokenTo(); err != nil {
		return err
	}
	err := t.bounce(id, func() error {
		t.sim.Restore(id, snapshot)
		return nil
	})
	return errors.Join(err, t.awaitHealth())
}

// awaitSpokenTo returns once the cluster has been healthy at every look for [spokenTo].
func (t *turn) awaitSpokenTo() error {
	for since := time.Now(); time.Since(since) < spokenTo; wait.Sleep(t.ctx, simulatedRetryPause) {
		asked := time.Now()
		if err := t.awaitHealth(); err != nil {
			return err
		}
		if time.Since(asked) >= simulatedRetryPause {
			since = time.Now()
		}
	}
	return nil
}

// unmount starts a broker on an empty directory, as when its volume is not mounted, and then on its own.
func (t *turn) unmount() error {
	id := t.victim(t.soleFounder()...)
	err := t.holding(id, func() error {
		if err := t.PowerCut(id); err != nil {
			return err
		}
		own := t.sim.Snapshot(id)
		if err := errors.Join(t.Wipe(id), t.Restart(t.ctx, id)); err != nil {
			return err
		}
		wait.Sleep(t.ctx, 3*t.step.For)
		t.sim.Restore(id, own)
		return t.Restart(t.ctx, id)
	})
	return errors.Join(err, t.awaitHealth())
}

// runCopy starts a copy of a broker's directory beside it. One of the two must stop.
// The broker then goes on with the directory of the other.
func (t *turn) runCopy() error {
	id := t.victim()
	var twin int
	err := t.holding(id, func() error {
		// Of two that start together, the peers may admit each in turn, and one that is cut off then keeps a conflict.
		if node := t.sim.Node(id); node == nil || !readyNow(t.ctx, node) {
			return nil
		}
		twin = t.sim.Copy(id)
		t.sim.MayStop(id, true)
		t.sim.Launch(twin)
		select {
		case <-t.sim.Exited(twin):
		case <-t.sim.Exited(id):
			if err := t.PowerCut(twin); err != nil {
				return err
			}
			t.sim.Restore(id, t.sim.Snapshot(twin))
		case <-t.ctx.Done():
			return errors.New("the broker and its copy both run")
		}
		t.Kill(twin)
		t.sim.MayStop(id, false)
		if wait.Closed(t.sim.Exited(id)) {
			return t.Restart(t.ctx, id)
		}
		return nil
	})
	return errors.Join(err, t.awaitHealth())
}

func readyNow(ctx context.Context, node *broker.Node) bool {
	ctx, cancel := context.WithTimeout(ctx, simulatedRetryPause)
	defer cancel()
	return node.Ready(ctx) == nil
}
