package client

import (
	"context"
	"errors"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// This file is how a groupReader puts each assignment in position.

// prepare acts on what has happened to the assignments, and starts fetching those that are idle.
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

func (g *Group) activeAssignments(wanted func(*assignment) bool) (assignments []*assignment) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.assignments {
		if a.active() && wanted(a) {
			assignments = append(assignments, a)
		}
	}
	return assignments
}

// errStillOpen is worth waiting out: a transaction's own timeout bounds it.
var errStillOpen = errors.New("a transaction still holds the group's offsets")

// learnOffsets asks where the group stands after a commit with an unknown outcome.
func (r *groupReader) learnOffsets(ctx context.Context) error {
	g := r.group
	unsure, req := map[TopicPartition]*assignment{}, &pb.FetchOffsetsRequest{Group: g.cfg.Group, Stable: true}
	for _, a := range g.activeAssignments(func(a *assignment) bool { return a.unsure }) {
		unsure[a.TopicPartition] = a
		req.Partitions = append(req.Partitions, &pb.TopicPartition{Topic: a.Topic, Partition: a.Partition})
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
		if a := unsure[TopicPartition{o.GetTopic(), o.GetPartition()}]; a != nil {
			a.committed = max(a.committed, o.GetOffset())
		}
	}
	for _, a := range unsure {
		a.unsure, a.rewindDue = false, true
	}
	return nil
}

func (r *groupReader) applyRewinds(context.Context) error {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.assignments {
		if !a.rewindDue || a.unsure || !a.active() {
			continue
		}
		a.rewindDue = false
		if a.committed < a.delivered || a.committed > a.scanned {
			a.seek(a.committed)
		}
	}
	return nil
}

func (r *groupReader) pinStarts(ctx context.Context) error {
	g, starts := r.group, positions{}
	assignments := g.activeAssignments(func(a *assignment) bool { return a.unpinned })
	for _, a := range assignments {
		starts[a] = r.starts[a.TopicPartition]
	}
	if err := g.commit(ctx, starts); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range assignments {
		a.unpinned = false
	}
	return nil
}

// applyResets commits each reset, or the next owner would make it again, and with
// ResetLatest skip what has come since.
func (r *groupReader) applyResets(ctx context.Context) error {
	g := r.group
	for _, a := range g.activeAssignments(func(a *assignment) bool { return a.outOfRange != nil }) {
		e := a.outOfRange // only the reader changes it
		to := e.StartOffset
		if !a.floating || e.Lost() == 0 {
			if g.cfg.Reset == ResetNever {
				return e
			}
			loss := g.cfg.Reset.after(e)
			to = loss.To
			if err := g.sendOffsets(ctx, positions{a: to}, &pb.CommitOffsetsRequest{Rewind: to < e.Offset, Skip: true, RequestId: a.resetID}); err != nil {
				return err
			}
			r.losses = append(r.losses, loss)
		}
		g.mu.Lock()
		a.seek(to)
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
	for _, a := range g.activeAssignments(func(a *assignment) bool { return !a.fetching && !a.done && !a.unpinned }) {
		if err := r.awaitRoute(ctx, a); err != nil {
			return err
		}
		g.mu.Lock()
		if a.active() {
			*r.partitions.of(a.TopicPartition) = unreadPartition
			r.idleIfStopped(a)
			r.follow(a)
		}
		g.mu.Unlock()
	}
	return nil
}

// awaitRoute waits for the router to hear of a partition that was added lately.
func (r *groupReader) awaitRoute(ctx context.Context, a *assignment) error {
	ctx, cancel := r.group.client.bound(ctx)
	defer cancel()
	for {
		switch route := r.fetcher.router.route(a.Topic); {
		case route.gone != nil || route.id != a.topicID:
			return topicDeleted(a.Topic)
		case int(a.Partition) < len(route.leaders):
			return nil
		}
		r.fetcher.router.refreshSoon()
		if !wait.Sleep(ctx, retryPause) {
			return a.wrap(failure("no broker has described it", ErrUnavailable))
		}
	}
}
