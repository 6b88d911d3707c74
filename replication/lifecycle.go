package replication

import (
	"errors"
	"io/fs"
	"math"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

var everything = segment.Position{Term: math.MaxUint64, Index: math.MaxUint64}

// fail records why the replica stopped, and when to try it again.
func (g *Group) fail(err error) {
	g.host.counters.ReplicaFailures.Add(1)
	g.complain("the replica has stopped", err)
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.retryAt) > time.Minute {
		g.backoff = wait.Backoff{First: 200 * time.Millisecond, Max: 5 * time.Second}
	}
	g.failure, g.retryAt = err, time.Now().Add(g.backoff.Next())
}

// condemn stops a replica whose log can only be replaced, if there is a leader
// to replace it from. Otherwise what is readable is still worth serving.
func (g *Group) condemn(err error) {
	in := g.running()
	if in == nil {
		return
	}
	if leader := in.leading(); leader != nil {
		g.host.spawn(func() { leader.handOver(g.ctx) })
	} else if g.ledElsewhere() {
		_ = in.check(err)
	}
}

// reopen closes whatever is left of the replica and opens it again.
func (g *Group) reopen() {
	g.life.Lock()
	defer g.life.Unlock()
	g.closeReplica()
	g.mu.Lock()
	cause, retired := g.failure, g.retired
	g.mu.Unlock()
	if g.ctx.Err() != nil || retired {
		return
	}
	err := g.openReplica(errors.Is(cause, segment.ErrUnrepairable) && (g.ledElsewhere() || g.othersIntact()))
	if err == nil {
		// Cleared first: the new instance may fail as soon as it runs.
		g.mu.Lock()
		g.failure = nil
		g.mu.Unlock()
		err = g.startRaft()
	}
	if err != nil {
		g.fail(err)
	}
	g.host.wakeSupervisor()
}

func (g *Group) openReplica(discard bool) error {
	log, recovery, err := g.openLog(discard)
	if err != nil {
		return err
	}
	g.ballot.update(func(s *ballotState) { s.term = max(s.term, log.Last().Term) })
	if loss := recovery.Loss; loss != nil {
		g.host.counters.DamagedTails.Add(1)
		g.logger.Warn("the log's tail is damaged or torn; the peers decide which", "last_good_entry", log.Last().Index)
		g.ballot.raiseFloor(loss.Through, loss.Synced)
	}
	// The floor must be durable before the first write erases the evidence for it.
	if err := g.ballot.flush(); err != nil {
		return errors.Join(err, log.Close())
	}
	r, err := newReplica(g, log, recovery.Checkpoint)
	if err != nil {
		return errors.Join(err, log.Close())
	}
	g.replica = r
	return nil
}

func (g *Group) openLog(discard bool) (Log, segment.Recovery, error) {
	if discard {
		g.host.counters.DamagedReplicas.Add(1)
		g.logger.Warn("discarding a damaged replica, to copy it again from the leader")
	} else if log, recovery, err := g.spec.Storage.Open(); !errors.Is(err, fs.ErrNotExist) {
		return log, recovery, err
	}
	var base segment.Checkpoint
	switch {
	case g.ballot.everStored() || discard:
		g.ballot.raiseFloor(everything, true)
		if err := g.ballot.flush(); err != nil {
			return nil, segment.Recovery{}, err
		}
	case slices.Contains(g.spec.Founders, g.host.self):
		state, err := encodeSnapshot(membership{voters: g.spec.Founders}, g.spec.Genesis)
		if err != nil {
			return nil, segment.Recovery{}, err
		}
		base = segment.Checkpoint{Index: 1, Term: 1, State: state}
	}
	log, err := g.spec.Storage.Create(base)
	return log, segment.Recovery{Checkpoint: base}, err
}

func (g *Group) startRaft() error {
	in, err := startInstance(g.replica)
	if err == nil {
		g.instance.Store(in)
	}
	return err
}

func (g *Group) stopRaft() {
	if in := g.instance.Swap(nil); in != nil {
		in.stop()
	}
}

func (g *Group) closeReplica() {
	g.stopRaft()
	r := g.replica
	if r == nil {
		return
	}
	g.replica = nil
	if err := r.close(); err != nil {
		g.complain("cannot close the log", err)
	}
	if !r.log.Reopenable() {
		g.mu.Lock()
		g.retired = true
		g.mu.Unlock()
	}
}

// renew replaces an instance, which makes a follower of a leader or a candidate.
// While no instance runs, between may change the log. The caller holds life.
func (g *Group) renew(between func() error) error {
	if g.running() == nil {
		return errReplicaStopped
	}
	g.stopRaft()
	var err error
	if between != nil {
		err = between()
	}
	if err == nil {
		err = g.startRaft()
	}
	if err != nil {
		g.fail(err)
	}
	return err
}

// install replaces the log with a leader's base, unless the log already reaches it.
func (g *Group) install(term uint64, base segment.Checkpoint) error {
	g.life.Lock()
	defer g.life.Unlock()
	in := g.running()
	if in == nil {
		return errReplicaStopped
	}
	reaches := func() bool {
		held, ok := in.log.Term(base.Index)
		return (ok && held == base.Term) || in.log.BasePosition().Index >= base.Index
	}
	if reaches() {
		return in.check(in.log.SyncTo(base.Index))
	}
	superseded := false
	err := g.renew(func() error {
		// Only with Raft stopped can term and log be checked together.
		if superseded = g.ballot.get().term != term || reaches(); superseded {
			return nil
		}
		if err := in.log.Reset(base); err != nil {
			return err
		}
		return in.replica.reset(base)
	})
	if err == nil && superseded {
		return errors.New("the replica moved on while the base was in transit")
	}
	return err
}

func (g *Group) close() {
	g.cancel()
	g.life.Lock()
	defer g.life.Unlock()
	g.closeReplica()
}
