package replication

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	// maxUnrepaired ranges are remembered for a replica. The scrub finds any others again.
	maxUnrepaired       = 16
	repairRetryInterval = 10 * time.Second
)

// unrepaired is the damage that a replica has met in its log and still has.
type unrepaired struct {
	mu     sync.Mutex
	ranges []segment.DamageError
}

func (u *unrepaired) add(damage segment.DamageError) {
	u.mu.Lock()
	defer u.mu.Unlock()
	known := slices.ContainsFunc(u.ranges, func(d segment.DamageError) bool { return d.First <= damage.First && damage.Last <= d.Last })
	if !known && len(u.ranges) < maxUnrepaired {
		u.ranges = append(u.ranges, damage)
	}
}

// forget takes the entries from first up to end, which are sound or gone, off the front of each range.
func (u *unrepaired) forget(first, end uint64) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for i, d := range u.ranges {
		if first <= d.First {
			u.ranges[i].First = max(d.First, end)
		}
	}
	u.ranges = slices.DeleteFunc(u.ranges, func(d segment.DamageError) bool { return d.First > d.Last })
}

// damage returns the unrepaired ranges that the log has not dropped.
func (r *replica) damage() []segment.DamageError {
	r.unrepaired.forget(0, r.log.BasePosition().Index+1)
	r.unrepaired.mu.Lock()
	defer r.unrepaired.mu.Unlock()
	return slices.Clone(r.unrepaired.ranges)
}

// Damage returns a range that the running replica cannot read and has failed to repair, or nil.
func (g *Group) Damage() error {
	if in := g.running(); in != nil {
		if ranges := in.replica.damage(); len(ranges) > 0 {
			return &ranges[0]
		}
	}
	return nil
}

// retryRepairs mends known damage soon after a peer with a good copy returns. The scrub could take hours to come back to it.
func (h *Host) retryRepairs() {
	for wait.Sleep(h.ctx, repairRetryInterval) {
		for _, g := range h.allGroups() {
			if in := g.running(); in != nil {
				in.replica.retryRepairs(in.ctx)
			}
		}
	}
}

func (r *replica) retryRepairs(ctx context.Context) {
	for _, known := range r.damage() {
		for next := known.First; next <= known.Last && ctx.Err() == nil; {
			after, err := r.log.Verify(next, scrubStepBytes)
			if damage, ok := errors.AsType[*segment.DamageError](err); ok {
				r.unrepaired.forget(next, damage.First)
				if !r.repair(ctx, damage) {
					break
				}
				after = damage.First
			} else if err != nil {
				break
			}
			after = max(after, next+1)
			r.unrepaired.forget(next, after)
			next = after
		}
	}
}
