package client

import (
	"context"
	"errors"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// This file is how a groupReader puts each claim in position.

// prepare acts on what has happened to the claims, and starts fetching those that are idle.
func (r *groupReader) prepare(ctx context.Context) error {
	g := r.group
	g.mu.Lock()
	g.unprepared = false
	g.mu.Unlock()
	for _, step := range []func(context.Context) error{r.learnOffsets, r.applyRewinds, r.pinStarts, r.applyResets, r.startFetching} {
		if err := step(ctx); err != nil {
			g.mu.Lock()
			g.unprepared = true
			g.mu.Unlock()
			if errors.Is(err, ErrNotOwner) || errors.Is(err, errStillOpen) {
				return nil
			}
			return err
		}
	}
	return nil
}

func (g *Group) activeClaims(wanted func(*claim) bool) (claims []*claim) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.claims {
		if c.active() && wanted(c) {
			claims = append(claims, c)
		}
	}
	return claims
}

// errStillOpen is worth waiting out: a transaction's own timeout bounds it.
var errStillOpen = errors.New("a transaction still holds the group's offsets")

// learnOffsets asks where the group stands after a commit with an unknown outcome.
func (r *groupReader) learnOffsets(ctx context.Context) error {
	g := r.group
	unsure, req := map[topicPartition]*claim{}, &pb.FetchOffsetsRequest{Group: g.cfg.Group, Stable: true}
	for _, c := range g.activeClaims(func(c *claim) bool { return c.unsure }) {
		unsure[c.topicPartition] = c
		req.Partitions = append(req.Partitions, &pb.TopicPartition{Topic: c.topic, Partition: c.partition})
	}
	if len(unsure) == 0 {
		return nil
	}
	resp, err := call(ctx, g.client, reading, pb.BrokerServiceClient.FetchOffsets, req)
	if errors.Is(err, ErrUnavailable) {
		return errStillOpen // or the coordinator is down, which the heartbeats will report
	} else if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, o := range resp.GetOffsets() {
		if c := unsure[topicPartition{o.GetTopic(), o.GetPartition()}]; c != nil {
			c.committed = max(c.committed, o.GetOffset())
		}
	}
	for _, c := range unsure {
		c.unsure, c.rewindDue = false, true
	}
	return nil
}

func (r *groupReader) applyRewinds(context.Context) error {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.claims {
		if !c.rewindDue || c.unsure || !c.active() {
			continue
		}
		if c.rewindDue = false; c.committed < c.delivered || c.committed > c.scanned {
			c.seek(c.committed)
		}
	}
	return nil
}

func (r *groupReader) pinStarts(ctx context.Context) error {
	g, starts := r.group, positions{}
	claims := g.activeClaims(func(c *claim) bool { return c.unpinned })
	for _, c := range claims {
		starts[c] = r.starts[c.topicPartition]
	}
	if err := g.commit(ctx, starts); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range claims {
		c.unpinned = false
	}
	return nil
}

// applyResets commits each reset, or the next owner would make it again, and with
// ResetLatest skip what has come since.
func (r *groupReader) applyResets(ctx context.Context) error {
	g := r.group
	for _, c := range g.activeClaims(func(c *claim) bool { return c.outOfRange != nil }) {
		e := c.outOfRange // only the reader changes it
		to := e.StartOffset
		if !c.floating || e.Lost() == 0 {
			if g.cfg.Reset == ResetNever {
				return e
			}
			loss := g.cfg.Reset.after(e)
			to = loss.To
			if err := g.sendOffsets(ctx, positions{c: to}, &pb.CommitOffsetsRequest{Rewind: to < e.Offset, Skip: true, RequestId: c.resetID}); err != nil {
				return err
			}
			r.losses = append(r.losses, loss)
		}
		g.mu.Lock()
		c.seek(to)
		g.mu.Unlock()
	}
	return nil
}

func (r *groupReader) reportLosses() {
	r.mu.Lock()
	losses := r.losses
	r.losses = nil
	r.mu.Unlock()
	for _, loss := range losses {
		r.group.resumeClock()
		r.group.cfg.OnDataLoss(loss)
		r.group.putDown() // in case it was stuck
		r.group.stopClock()
	}
}

func (r *groupReader) startFetching(ctx context.Context) error {
	g := r.group
	for _, c := range g.activeClaims(func(c *claim) bool { return !c.fetching && !c.done && !c.unpinned }) {
		if err := r.awaitRoute(ctx, c); err != nil {
			return err
		}
		g.mu.Lock()
		if c.active() {
			*r.standings.of(c.topicPartition) = unreadPartition
			r.idleIfStopped(c)
			r.follow(c)
		}
		g.mu.Unlock()
	}
	return nil
}

// awaitRoute waits for the router to hear of a partition that was added lately.
func (r *groupReader) awaitRoute(ctx context.Context, c *claim) error {
	ctx, cancel := r.group.client.bound(ctx)
	defer cancel()
	for {
		switch route := r.fetcher.router.route(c.topic); {
		case route.gone != nil || route.id != c.topicID:
			return topicDeleted(c.topic)
		case int(c.partition) < len(route.leaders):
			return nil
		}
		r.fetcher.router.refreshSoon()
		if !wait.Sleep(ctx, retryPause) {
			return c.wrap(failure("no broker has described it", ErrUnavailable))
		}
	}
}
