package replication

import (
	"errors"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	scrubStepBytes = 1 << 20
	// Each replica is charged at least this much, so that many small ones are paced too.
	scrubMinBytes = 256 << 10
)

// scrub reads every replica from disk, slowly and for ever, so that damage is
// repaired while a peer still has a good copy.
func (h *Host) scrub(bytesPerSecond int) {
	pace := func(bytes int) bool {
		return wait.Sleep(h.ctx, time.Duration(bytes)*time.Second/time.Duration(bytesPerSecond))
	}
	for pace(64 * scrubStepBytes) {
		for _, g := range h.allGroups() {
			in := g.running()
			if !pace(scrubMinBytes) {
				return
			}
			if in == nil {
				continue
			}
			err := in.replica.scrub(in, func() bool { return pace(scrubStepBytes) })
			if err != nil && in.ctx.Err() == nil && !errors.Is(err, segment.ErrDropped) {
				g.complain("cannot check the log", err)
			}
		}
	}
}

func (r *replica) scrub(in *instance, pace func() bool) error {
	rewritten, err := r.log.VerifyBase()
	if err != nil {
		return err
	}
	if rewritten {
		r.group.logger.Warn("rewrote a damaged base from memory")
		r.group.host.counters.DamagedCheckpoints.Add(1)
	}
	end := r.applied.Load()
	for next := r.log.BasePosition().Index + 1; next <= end && in.ctx.Err() == nil; {
		after, err := r.log.Verify(next, scrubStepBytes)
		if damage, ok := errors.AsType[*segment.DamageError](err); ok {
			if after = damage.Last + 1; r.repair(in.ctx, damage) {
				after = damage.First + 1
			}
		} else if err != nil {
			return err
		}
		if next = max(after, next+1); next <= end && !pace() {
			return nil
		}
	}
	segments := r.log.Segments()
	for i := 1; i < len(segments) && segments[i] <= end; i++ {
		if _, err := r.sealedCheckpoint(in.ctx, segments[i-1]); err != nil {
			return err
		}
	}
	return nil
}
