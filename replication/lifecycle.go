package replication

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// fail records why the replica stopped, and when to try it again.
func (g *Group) fail(err error) {
	g.counters.ReplicaFailures.Add(1)
	g.logHourly("the replica has stopped", err)
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.retryAt) > time.Minute {
		g.backoff = wait.Backoff{First: 200 * time.Millisecond, Max: 5 * time.Second}
	}
	g.failure, g.retryAt = err, time.Now().Add(g.backoff.Next())
	g.impairedUntil = g.retryAt.Add(impairedAfterFailure)
}

func (g *Group) retryDue(now time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.failure != nil && !now.Before(g.retryAt)
}

// markCorrupt stops a replica whose log can only be replaced, if there is a leader
// to replace it from. Otherwise what is readable is still worth serving.
func (g *Group) markCorrupt(err error) {
	in := g.running()
	if leader := in.leading(); leader != nil {
		g.spawn(func() { leader.transferLeadership(g.ctx) })
	} else if in != nil && g.ledElsewhere() {
		_ = in.check(err)
	}
}

// reopen closes whatever is left of a replica that is not running, and opens it again.
func (g *Group) reopen() {
	if g.running() != nil {
		return
	}
	g.life.Lock()
	defer g.life.Unlock()
	g.closeReplica()
	if g.ctx.Err() != nil || g.retired {
		return
	}
	err := g.openReplica(errors.Is(g.Err(), segment.ErrUnrepairable) && (g.ledElsewhere() || g.otherVotersIntact()))
	if err == nil {
		// Cleared first: the new instance may fail as soon as it runs.
		g.mu.Lock()
		g.failure = nil
		g.mu.Unlock()
		err = g.startInstance()
	}
	if err != nil {
		g.fail(err)
	}
	g.wakeSupervisor()
}

// otherVotersIntact reports whether the group has other voters, and all of them are fit to lead.
func (g *Group) otherVotersIntact() bool {
	ctx, cancel := context.WithTimeout(g.ctx, preVoteTimeout)
	defer cancel()
	others := quorum.Without(g.placement.Load().Voters, g.self)
	return len(others) > 0 && !slices.ContainsFunc(others, func(m statemachine.Member) bool { return !g.mayCampaign(ctx, m) })
}

func (g *Group) openReplica(discard bool) error {
	if discard {
		if err := g.keepConflict(); err != nil {
			return err
		}
	}
	log, recovery, err := g.openLog(discard)
	if err != nil {
		return err
	}
	g.hard.update(func(h *hardState) { h.vote.CurrentTerm = max(h.vote.CurrentTerm, log.Last().Term) })
	if loss := recovery.Loss; loss != nil {
		g.counters.DamagedTails.Add(1)
		g.logger.Warn("the log's tail is damaged or torn; the peers decide which", "last_good_entry", log.Last().Index)
		g.hard.extendLostTail(quorum.LostTail{Through: loss.Through, Synced: loss.Synced})
	}
	appliedBefore := g.checkApplied(log)
	// The lost tail must be durable before the first write erases the evidence for it.
	if err := g.hard.sync(); err != nil {
		return errors.Join(err, log.Close())
	}
	// An idle log may not be written for long, and would report the same loss at every start.
	if loss := recovery.Loss; loss != nil && loss.Presumed {
		if err := log.TruncateFrom(log.Last().Index + 1); err != nil {
			return errors.Join(err, log.Close())
		}
	}
	r := &replica{
		groupEnv: g.groupEnv, cursor: cursor{machine: g.spec.Machine}, log: timedLog{log, &g.disk}, peers: g.peers, markCorrupt: g.markCorrupt,
		hard: g.hard, appliedBefore: appliedBefore,
	}
	if err := r.reset(recovery.Checkpoint); err != nil {
		return errors.Join(err, log.Close())
	}
	g.replica = r
	g.opened.Store(r)
	return nil
}

func (g *Group) openLog(discard bool) (Log, segment.Recovery, error) {
	if discard {
		g.counters.DamagedReplicas.Add(1)
		g.logger.Warn("discarding a damaged replica, to copy it again from the leader")
	} else if log, recovery, err := g.spec.Storage.Open(); !errors.Is(err, fs.ErrNotExist) {
		return log, recovery, err
	}
	var base segment.Checkpoint
	var err error
	if _, hadLog := g.hard.onDisk(); hadLog || discard {
		g.hard.extendLostTail(quorum.WholeLog)
		err = g.hard.sync()
	} else if slices.Contains(g.spec.Founders, g.self) {
		base.Index, base.Term = 1, 1
		base.State, err = encodeSnapshot(quorum.Membership{Voters: g.spec.Founders}, g.spec.Genesis)
	}
	if err != nil {
		return nil, segment.Recovery{}, err
	}
	log, err := g.spec.Storage.Create(base)
	return log, segment.Recovery{Checkpoint: base}, err
}

func (g *Group) startInstance() error {
	in, err := newInstance(g.ctx, g.groupEnv, g.replica, g.hard, g.fail)
	if err == nil {
		g.instance.Store(in)
	}
	return err
}

func (g *Group) stopInstance() {
	if in := g.instance.Swap(nil); in != nil {
		in.stop()
	}
}

// replaceInstance makes a follower of a leader or a candidate. While no
// instance runs, between may change the log. The caller holds life.
func (g *Group) replaceInstance(between func() error) (err error) {
	if g.running() == nil {
		return raftnode.ErrStopped
	}
	g.stopInstance()
	if between != nil {
		err = between()
	}
	if err == nil {
		err = g.startInstance()
	}
	if err != nil {
		g.fail(err)
	}
	return err
}

// stepDown ends the term at once. Replacing the instance waits for the disk, which may be the reason.
func (g *Group) stepDown(in *instance, reason string) {
	if g.running() != in {
		return
	}
	in.node.Halt()
	if leader := in.leading(); leader != nil {
		leader.cancel()
	}
	if reason == reasonStalled || reason == reasonGivingWay { // the other reasons follow from a broker's absence, which has a line of its own
		g.logger.Warn("stepping down", "reason", reason)
	} else if reason != "" {
		g.logger.Debug("stepping down", "reason", reason)
	}
	g.life.Lock()
	defer g.life.Unlock()
	if g.running() == in {
		_ = g.replaceInstance(nil) // a failure is recorded in the group
	}
}

// install replaces the log with a leader's base, unless the log already reaches it.
func (g *Group) install(term uint64, base segment.Checkpoint) error {
	g.life.Lock()
	defer g.life.Unlock()
	in := g.running()
	if in == nil {
		return raftnode.ErrStopped
	}
	reaches := func() bool {
		held, ok := in.log.Term(base.Index)
		return (ok && held == base.Term) || in.log.BasePosition().Index >= base.Index
	}
	if reaches() {
		return in.check(in.log.SyncTo(base.Index))
	}
	superseded := false
	err := g.replaceInstance(func() error {
		// Only with Raft stopped can term and log be checked together.
		superseded = g.hard.term() != term || reaches()
		if superseded {
			return nil
		}
		if err := in.log.Reset(base); err != nil {
			return err
		}
		return g.replica.reset(base)
	})
	if err == nil && superseded {
		return errors.New("the replica moved on while the base was in transit")
	}
	return err
}

func (g *Group) closeReplica() {
	g.stopInstance()
	g.opened.Store(nil)
	if r := g.replica; r != nil {
		g.replica, g.retired = nil, !r.close()
	}
}

func (g *Group) close() {
	g.cancel()
	g.life.Lock()
	defer g.life.Unlock()
	g.closeReplica()
}
