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

// survey finds the topics and, if the settings need them, each partition's start and stop.
func (r *groupReader) survey(ctx context.Context) (err error) {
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

func (r *groupReader) findStarts(ctx context.Context) (map[topicPartition]int64, error) {
	cfg, located := &r.group.cfg, map[topicPartition]int64{}
	for _, topic := range cfg.Topics {
		offsets, err := r.group.client.ListOffsets(ctx, cfg.From.query(topic, nil, cfg.Clock, cfg.Isolation))
		if err != nil {
			return nil, err
		}
		for _, o := range offsets {
			located[topicPartition{topic, o.Partition}] = cfg.From.offset(o, cfg.Isolation)
		}
	}
	return located, nil
}

func (r *groupReader) findEnds(ctx context.Context) (map[topicPartition]*readEnd, error) {
	cfg, all := &r.group.cfg, map[topicPartition]*readEnd{}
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
func (r *groupReader) stop(tp topicPartition) int64 {
	if end := r.ends[tp]; end != nil {
		return end.stop
	}
	return 0
}

// unfinished yields the position and the end of each claim that has more to read.
func (r *groupReader) unfinished(yield func(int64, *readEnd) bool) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.claims {
		if c.active() && !c.done && !r.atStop(c) && !yield(c.scanned, cmp.Or(r.ends[c.topicPartition], &endless)) {
			return
		}
	}
}

// atStop needs the leader's answer, or an offset past the end would pass for finished.
func (r *groupReader) atStop(c *claim) bool {
	return r.ends != nil && c.answered && c.scanned >= r.stop(c.topicPartition)
}

// idleIfStopped keeps a claim with nothing left to read from holding the watermark back. It needs the group's lock.
func (r *groupReader) idleIfStopped(c *claim) {
	if r.ends != nil && c.scanned >= r.stop(c.topicPartition) {
		r.standings.of(c.topicPartition).Idle = true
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
		for _, c := range g.claims {
			r.idleIfStopped(c)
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

// finished reports whether every claim has been read to its stop, and if so which they are.
func (r *groupReader) finished() (bool, map[topicPartition]bool) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.unprepared || !g.leased() {
		return false, nil
	}
	for _, c := range g.claims {
		if c.active() && !c.done && !r.atStop(c) {
			return false, nil
		}
	}
	owned := map[topicPartition]bool{}
	for tp := range g.claims {
		if _, bounded := r.ends[tp]; bounded {
			owned[tp] = true
		}
	}
	return true, owned
}

// expectsMore reports whether a partition with records to read may yet come to
// this member: it is on its way, has no owner, or has one that has more than its share or may be dead.
func (r *groupReader) expectsMore(d GroupDescription, owned map[topicPartition]bool) bool {
	me := r.group.MemberID()
	described, shares := map[topicPartition]GroupPartition{}, map[string]int{}
	for _, p := range d.Partitions {
		described[topicPartition{p.Topic, p.Partition}] = p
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
