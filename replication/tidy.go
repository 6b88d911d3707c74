package replication

import (
	"context"
	"errors"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

// checkpointBytes bounds what a restart has to read again, give or take one round of tidying.
const checkpointBytes = 8 << 20

// tidy checkpoints and drops segments for the groups that have applied something.
func (h *Host) tidy() {
	for wait.Sleep(h.ctx, time.Second) {
		for _, g := range h.allGroups() {
			in := g.running()
			if in == nil || !in.replica.untidy.Load() {
				continue
			}
			if err := g.tidy(); err != nil && g.ctx.Err() == nil && !errors.Is(err, segment.ErrDropped) {
				in.replica.untidy.Store(true)
				g.complain("cannot drop old segments", err)
			}
		}
	}
}

func (g *Group) tidy() error {
	// An install or a close must not pull the log away.
	g.life.Lock()
	defer g.life.Unlock()
	if g.running() == nil {
		return nil
	}
	return g.replica.tidy(g.ctx)
}

// tidy saves a checkpoint if one is due and drops the segments that nobody needs.
func (r *replica) tidy(ctx context.Context) error {
	r.untidy.Store(false)
	current := r.checkpointIfDue()
	retention, err := r.machine.Retain(ctx, r)
	if err != nil {
		return err
	}
	if retention.Roll {
		if err := r.log.Roll(); err != nil {
			return err
		}
		r.untidy.Store(true)
	}
	// The new base is the final checkpoint of the last segment dropped.
	segments := r.log.Segments()
	for i := len(segments) - 1; i > 0; i-- {
		if segments[i] <= min(max(retention.From, r.leaderBase.Load()+1), current) {
			if _, err := r.sealedCheckpoint(ctx, segments[i-1]); err != nil {
				return err
			}
			return r.log.DropBefore(segments[i])
		}
	}
	return nil
}

// checkpointIfDue returns the segment that the machine is indexing.
func (r *replica) checkpointIfDue() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sealIfDue()
	if time.Since(r.dirtySince) >= r.group.spec.CheckpointAfter || r.dirtyBytes >= checkpointBytes {
		save := r.beginCheckpoint()
		r.mu.Unlock() // Acknowledgements must not wait for the disk.
		saved := save()
		r.mu.Lock()
		r.checkpointed = max(r.checkpointed, saved)
	}
	if r.at.Index != r.checkpointed {
		r.untidy.Store(true)
	}
	return r.segment
}
