package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// maxUnrepaired ranges are remembered for a replica. The scrub finds any others again.
	maxUnrepaired       = 16
	repairTimeout       = 5 * time.Second
	repairRetryInterval = 10 * time.Second
	scrubStepBytes      = 1 << 20
	// Each replica is charged at least this much, so that many small ones are paced too.
	scrubMinBytes = 256 << 10
	// Each pass over all replicas begins with a pause worth this much.
	scrubPauseBytes = 64 * scrubStepBytes
)

// ErrLogFailed from a Log's VerifyBase means that the log takes no more writes until it is opened again.
var ErrLogFailed = errors.New("the log has failed")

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
func (g *Group) retryRepairs() {
	if in := g.running(); in != nil {
		in.replica.retryRepairs(in.ctx)
	}
}

func (r *replica) retryRepairs(ctx context.Context) {
	for _, known := range r.damage() {
		for next := known.First; next <= known.Last && ctx.Err() == nil; {
			after, err := r.log.Verify(next, scrubStepBytes)
			if damage, ok := errors.AsType[*segment.DamageError](err); ok {
				r.unrepaired.forget(next, damage.First)
				if repaired, dropped := r.repair(ctx, damage); dropped {
					// Segments end at other entries on each replica. So this one may have to read through
					// the damage to reach what it retains, where a peer has dropped all up to there.
					r.markCorrupt(fmt.Errorf("%w, and a peer has dropped it: %w", damage, segment.ErrUnrepairable))
					return
				} else if !repaired {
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

// repair rewrites the start of a damaged range from any peer that has it. It
// needs no leader: an entry with the same index and term is the same entry.
// dropped means that it failed, and that a peer's log starts after the damage does.
func (r *replica) repair(ctx context.Context, damage *segment.DamageError) (repaired, dropped bool) {
	r.counters.DamagedEntries.Add(1)
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	message, err := "no peer has a good copy of damaged entries", error(damage)
	for _, member := range r.peers() {
		entries, refusal := r.fetchCopy(ctx, member, damage)
		if len(entries) == 0 {
			r.logger.Debug("a peer gave no copy of damaged entries", "broker", member.Node, "error", refusal)
			dropped = dropped || errcode.CodeOf(refusal) == errcode.OutOfRange
			continue
		}
		message, err = "cannot repair damaged entries", r.log.Repair(entries)
		if err == nil {
			r.unrepaired.forget(damage.First, damage.First+uint64(len(entries)))
			r.counters.Repairs.Add(1)
			r.logger.Warn("repaired damaged entries", "first", damage.First, "count", len(entries), "broker", member.Node)
			return true, false
		}
		if errors.Is(err, segment.ErrUnrepairable) {
			r.markCorrupt(err)
		}
		break
	}
	r.unrepaired.add(*damage)
	r.counters.FailedRepairs.Add(1)
	r.logHourly(message, err)
	return false, dropped
}

func (r *replica) fetchCopy(ctx context.Context, member statemachine.Member, damage *segment.DamageError) ([]segment.Entry, error) {
	reply, err := r.call(ctx, member, peer.Bulk, &peerpb.Call{Body: &peerpb.Call_ReadEntries{
		ReadEntries: &peerpb.ReadEntries{First: damage.First, Last: damage.Last},
	}})
	if err != nil {
		return nil, err
	}
	entries, err := entriesFromWire(damage.First, reply.GetEntries().GetEntries())
	if err != nil {
		return nil, err
	}
	for i, entry := range entries {
		if term, ok := r.log.Term(entry.Index); !ok || term != entry.Term {
			return entries[:i], nil
		}
	}
	return entries, nil
}

// scrub reads the replica from disk, slowly, so that damage is repaired while a
// peer still has a good copy. pace waits for as long as so many bytes may take.
func (g *Group) scrub(pace func(bytes int) bool) {
	if in := g.running(); pace(scrubMinBytes) && in != nil {
		err := in.replica.scrub(in.ctx, pace)
		if errors.Is(err, ErrLogFailed) {
			_ = in.check(err) // The group records it, and opens the log again.
		} else if err != nil && in.ctx.Err() == nil && !errors.Is(err, segment.ErrDropped) {
			g.logHourly("cannot check the log", err)
		}
	}
}

func (r *replica) scrub(ctx context.Context, pace func(bytes int) bool) error {
	rewritten, err := r.log.VerifyBase()
	if err != nil {
		return err
	}
	if rewritten {
		r.logger.Warn("rewrote a damaged base from memory")
		r.counters.DamagedCheckpoints.Add(1)
	}
	end := r.appliedIndex()
	for next := r.log.BasePosition().Index + 1; next <= end && ctx.Err() == nil; {
		after, err := r.log.Verify(next, scrubStepBytes)
		if damage, ok := errors.AsType[*segment.DamageError](err); ok {
			after = damage.Last + 1
			if repaired, _ := r.repair(ctx, damage); repaired {
				after = damage.First + 1
			}
		} else if err != nil {
			return err
		}
		next = max(after, next+1)
		if next <= end && !pace(scrubStepBytes) {
			return nil
		}
	}
	segments := r.log.Segments()
	for i := 1; i < len(segments) && segments[i] <= end; i++ {
		if _, err := r.sealedCheckpoint(ctx, segments[i-1]); err != nil {
			return err
		}
	}
	return nil
}
