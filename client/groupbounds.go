package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"time"
)

// This file is where a member's reading begins and ends.

// sharePoll is how often a member that has finished its partitions asks whether more are coming.
const sharePoll = 100 * time.Millisecond

// findBounds finds the topics and, if the settings need them, each partition's start and stop.
func (r *groupReader) findBounds(ctx context.Context) (err error) {
	cfg := &r.group.cfg
	for _, topic := range cfg.Topics {
		if _, err := r.fetcher.router.lookup(ctx, topic); err != nil {
			return err
		}
	}
	if cfg.From.kind != fromEarliest {
		r.starts, err = r.findStarts(ctx)
	}
	if err == nil && cfg.StopAtEnd {
		r.ends, err = r.findEnds(ctx)
	}
	return err
}

func (r *groupReader) findStarts(ctx context.Context) (map[TopicPartition]int64, error) {
	cfg, located := &r.group.cfg, map[TopicPartition]int64{}
	for _, topic := range cfg.Topics {
		offsets, err := r.group.client.ListOffsets(ctx, cfg.From.query(topic, nil, cfg.Clock, cfg.Isolation))
		if err != nil {
			return nil, err
		}
		for _, o := range offsets {
			located[TopicPartition{topic, o.Partition}] = cfg.From.offset(o, cfg.Isolation)
		}
	}
	return located, nil
}

func (r *groupReader) findEnds(ctx context.Context) (map[TopicPartition]*readEnd, error) {
	cfg, all := &r.group.cfg, map[TopicPartition]*readEnd{}
	for _, topic := range cfg.Topics {
		ends, err := r.group.client.findEnds(ctx, OffsetQuery{Topic: topic, Time: cfg.Until, Clock: cfg.Clock, Isolation: cfg.Isolation})
		if err != nil {
			return nil, err
		}
		maps.Copy(all, ends)
	}
	return all, nil
}

// stop is where a partition's reading ends. One that was added since has nothing to be read.
func (r *groupReader) stop(tp TopicPartition) int64 {
	if end := r.ends[tp]; end != nil {
		return end.stop
	}
	return 0
}

// unfinished yields the position and the end of each assignment that has more to read.
func (r *groupReader) unfinished(yield func(int64, *readEnd) bool) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.assignments {
		if a.active() && !a.done && !r.atStop(a) && !yield(a.scanned, cmp.Or(r.ends[a.TopicPartition], &endless)) {
			return
		}
	}
}

// atStop needs the leader's answer, or an offset past the end would pass for finished.
func (r *groupReader) atStop(a *assignment) bool {
	return r.ends != nil && a.answered && a.scanned >= r.stop(a.TopicPartition)
}

// idleIfStopped keeps an assignment with nothing left to read from holding the watermark back. It needs the group's lock.
func (r *groupReader) idleIfStopped(a *assignment) {
	if r.ends != nil && a.scanned >= r.stop(a.TopicPartition) {
		r.partitions.of(a.TopicPartition).Idle = true
	}
}

// checkEnd returns errEndReached, or how soon to check again if nothing happens: 0 for never.
func (r *groupReader) checkEnd(ctx context.Context) (patience time.Duration, err error) {
	g := r.group
	if r.ends == nil {
		if g.cfg.Until.IsZero() {
			return 0, nil
		}
		if left := time.Until(g.cfg.Until); left > 0 {
			return left, nil
		}
		if r.ends, err = r.findEnds(ctx); err != nil {
			return 0, err
		}
		g.mu.Lock()
		for _, a := range g.assignments {
			r.idleIfStopped(a)
		}
		g.mu.Unlock()
	}
	finished, owned := r.finished()
	if !finished {
		return 0, g.client.awaitEnds(ctx, r.unfinished)
	}
	if len(owned) < len(r.ends) {
		d, err := g.client.DescribeGroup(ctx, g.cfg.Group)
		if err != nil && !errors.Is(err, ErrUnknownGroup) { // which means that the member must join again
			return 0, err
		}
		if err != nil || r.expectsMore(d, owned) {
			return sharePoll, nil
		}
	}
	g.commitSkipped(ctx)
	return 0, errEndReached
}

// finished reports whether every assignment has been read to its stop, and if so which they are.
func (r *groupReader) finished() (bool, map[TopicPartition]bool) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unprepared || !g.leased() {
		return false, nil
	}
	for _, a := range g.assignments {
		if a.active() && !a.done && !r.atStop(a) {
			return false, nil
		}
	}
	owned := map[TopicPartition]bool{}
	for tp := range g.assignments {
		if _, bounded := r.ends[tp]; bounded {
			owned[tp] = true
		}
	}
	return true, owned
}

// expectsMore reports whether a partition with records to read may yet come to
// this member: it is on its way, has no owner, or has one that has more than its share or may be dead.
func (r *groupReader) expectsMore(d GroupDescription, owned map[TopicPartition]bool) bool {
	me := r.group.MemberID()
	described, shares := map[TopicPartition]GroupPartition{}, map[string]int{}
	for _, p := range d.Partitions {
		described[TopicPartition{p.Topic, p.Partition}] = p
		shares[p.Owner]++
	}
	r.owners.observe(d, time.Now())
	for tp, end := range r.ends {
		p := described[tp]
		unread := !owned[tp] && max(p.Committed, p.StartOffset, 0) < end.stop
		if unread && (p.Owner == "" || p.Owner == me || shares[p.Owner] > shares[me]+1 || r.owners.mayBeDead(p.Owner, r.group.cfg.SessionTimeout)) {
			return true
		}
	}
	return false
}
