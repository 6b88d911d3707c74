package stream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/wait"
)

// leaveTimeout bounds a goodbye, which only spares a standby the wait for SessionTimeout.
const leaveTimeout = 2 * time.Second

var errTurnLost = errors.New("the process lost its turn: it was out of touch for SessionTimeout, or a batch took longer than BatchTimeout")

// candidate is a member of the group that picks a pipeline's process: the one that
// is given the control partition. That only spares them fencing each other in turn.
// Safety rests on the transactional id.
type candidate struct {
	store store
	group *client.Group
}

func (s store) joinElection(ctx context.Context, cfg *Config) (*candidate, error) {
	group, err := s.client.JoinGroup(ctx, client.GroupConfig{
		Group: s.topic, Topics: []string{s.topic}, SessionTimeout: cfg.SessionTimeout, ProcessingTimeout: cfg.BatchTimeout, Logger: cfg.Logger,
	})
	return &candidate{s, group}, err
}

func (c *candidate) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveTimeout)
	defer cancel()
	_ = c.group.Close(ctx)
}

func (c *candidate) elected() bool {
	return slices.Contains(c.group.Assignment(), client.TopicPartition{Topic: c.store.topic, Partition: pipelinelog.ControlPartition})
}

// showProgress keeps the member in its group for another BatchTimeout. A member does
// that by asking for a batch. This one wants none, so it asks with a context that has ended.
func (c *candidate) showProgress(ctx context.Context) error {
	ended, cancel := context.WithCancel(ctx)
	cancel()
	for _, err := range c.group.Batches(ended) {
		if ctx.Err() == nil && !errors.Is(err, context.Canceled) {
			return err
		}
	}
	return context.Cause(ctx)
}

// rest waits, which does not count as a stall.
func (c *candidate) rest(ctx context.Context, d time.Duration) error {
	for until := time.Now().Add(d); ; {
		if err := c.showProgress(ctx); err != nil || !time.Now().Before(until) {
			return err
		}
		wait.Sleep(ctx, min(time.Until(until), 5*pollInterval)) // showProgress reports the end of ctx
	}
}

// awaitTurn also reports whether it stood by for a whole SessionTimeout, in a cluster that answered.
func (c *candidate) awaitTurn(ctx context.Context, cfg *Config) (stoodBy bool, _ error) {
	if !c.elected() {
		cfg.Logger.Info("standing by: another process has the pipeline, or had it within its SessionTimeout")
	}
	for checked := time.Now(); !c.elected(); {
		if err := c.rest(ctx, pollInterval); err != nil {
			return stoodBy, err
		}
		if time.Since(checked) > cfg.SessionTimeout { // the group would never say that the topic is gone
			if err := c.store.confirm(ctx); err != nil {
				return stoodBy, err
			}
			checked, stoodBy = time.Now(), true
		}
	}
	return stoodBy, nil
}

// watch calls endTurn when the turn is lost, or returns when ctx ends.
func (c *candidate) watch(ctx context.Context, endTurn context.CancelCauseFunc) {
	for wait.Sleep(ctx, pollInterval) {
		if !c.elected() {
			endTurn(errTurnLost)
		}
	}
}

// processes returns the names of a pipeline's processes, the active one first.
func (s store) processes(ctx context.Context) (names []string, _ error) {
	group, err := s.client.DescribeGroup(ctx, s.topic)
	if errors.Is(err, client.ErrUnknownGroup) {
		return nil, nil
	}
	for _, m := range group.Members {
		at := len(names)
		if slices.ContainsFunc(group.Partitions, func(p client.GroupPartition) bool {
			return p.Partition == pipelinelog.ControlPartition && p.Owner == m.ID
		}) {
			at = 0
		}
		names = slices.Insert(names, at, m.ClientName)
	}
	return names, err
}
