package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const repairTimeout = 5 * time.Second

// Segments implements History.
func (r *replica) Segments() []uint64 { return r.log.Segments() }

// Read implements History.
func (r *replica) Read(ctx context.Context, from, to uint64, maxBytes int) ([]segment.Entry, error) {
	var repaired uint64
	for {
		entries, err := r.log.Read(from, to, maxBytes)
		damage, damaged := errors.AsType[*segment.DamageError](err)
		// A wide range takes several repairs. One that stays damaged takes no second.
		if !damaged || damage.First <= repaired || !r.repair(ctx, damage) {
			return entries, err
		}
		repaired = damage.First
	}
}

// repair rewrites the start of a damaged range from any peer that has it. It
// needs no leader: an entry with the same index and term is the same entry.
func (r *replica) repair(ctx context.Context, damage *segment.DamageError) bool {
	g := r.group
	g.host.counters.DamagedEntries.Add(1)
	ctx, cancel := context.WithTimeout(ctx, repairTimeout)
	defer cancel()
	for _, member := range g.others() {
		entries := r.fetchCopy(ctx, member, damage)
		if len(entries) == 0 {
			continue
		}
		err := r.log.Repair(entries)
		if err == nil {
			r.unrepaired.forget(damage.First, damage.First+uint64(len(entries)))
			g.host.counters.Repairs.Add(1)
			g.logger.Warn("repaired damaged entries", "first", damage.First, "count", len(entries), "broker", member.Node)
			return true
		}
		if errors.Is(err, segment.ErrUnrepairable) {
			g.condemn(err)
		}
		r.unrepaired.add(*damage)
		g.host.counters.FailedRepairs.Add(1)
		g.complain("cannot repair damaged entries", err)
		return false
	}
	r.unrepaired.add(*damage)
	g.host.counters.FailedRepairs.Add(1)
	g.complain("no peer has a good copy of damaged entries", damage)
	return false
}

func (r *replica) fetchCopy(ctx context.Context, member statemachine.Member, damage *segment.DamageError) []segment.Entry {
	reply, err := r.group.call(ctx, member, peer.Bulk, &peerpb.Call{Body: &peerpb.Call_ReadEntries{
		ReadEntries: &peerpb.ReadEntries{First: damage.First, Last: damage.Last},
	}})
	if err != nil {
		return nil
	}
	entries, err := entriesFromWire(damage.First, reply.GetEntries().GetEntries())
	if err != nil {
		return nil
	}
	for i, entry := range entries {
		if term, ok := r.log.Term(entry.Index); !ok || term != entry.Term {
			return entries[:i]
		}
	}
	return entries
}

// Lookup implements History.
func (r *replica) Lookup(ctx context.Context, first uint64) ([]byte, error) {
	checkpoint, err := r.sealedCheckpoint(ctx, first)
	return checkpoint.Lookup, err
}

// sealedCheckpoint returns a sealed segment's final checkpoint. If that is lost,
// it replays the log from the nearest one before it.
func (r *replica) sealedCheckpoint(ctx context.Context, first uint64) (segment.Checkpoint, error) {
	segments := r.log.Segments()
	target, found := slices.BinarySearch(segments, first)
	if !found {
		return segment.Checkpoint{}, segment.ErrDropped
	}
	if target == len(segments)-1 || segments[target+1]-1 > r.applied.Load() {
		return segment.Checkpoint{}, fmt.Errorf("segment %d is still in use", first)
	}
	if checkpoint, ok, err := r.loadFinal(segments, target); ok || err != nil {
		return checkpoint, err
	}

	r.rebuilding.Lock()
	defer r.rebuilding.Unlock()
	checkpoint, from := r.log.Base(), 0
	for i := target; i >= 0; i-- {
		if loaded, ok, err := r.loadFinal(segments, i); err != nil {
			return loaded, err
		} else if ok {
			checkpoint, from = loaded, i+1
			break
		}
	}
	for i := from; i <= target; i++ {
		var err error
		if checkpoint, err = r.rebuild(ctx, checkpoint, segments[i], segments[i+1]-1); err != nil {
			return checkpoint, err
		}
	}
	return checkpoint, nil
}

func (r *replica) loadFinal(segments []uint64, i int) (segment.Checkpoint, bool, error) {
	checkpoint, err := r.log.LoadCheckpoint(segments[i])
	if errors.Is(err, segment.ErrNoCheckpoint) {
		return checkpoint, false, nil
	}
	return checkpoint, err == nil && checkpoint.Index == segments[i+1]-1, err
}

func (r *replica) rebuild(ctx context.Context, before segment.Checkpoint, first, last uint64) (segment.Checkpoint, error) {
	if before.Index != first-1 {
		return before, segment.ErrDropped
	}
	c := cursor{machine: r.group.spec.NewMachine()}
	if err := c.restore(before, first); err != nil {
		return before, err
	}
	for c.at.Index < last {
		entries, err := r.Read(ctx, c.at.Index+1, last, applyBytes)
		if err != nil {
			return before, err
		}
		for _, entry := range entries {
			if _, err := c.step(entry); err != nil {
				return before, err
			}
		}
	}
	checkpoint, err := c.checkpoint()
	if err != nil {
		return before, err
	}
	r.group.host.counters.DamagedCheckpoints.Add(1)
	r.group.logger.Warn("rebuilt a checkpoint from the log", "segment", first)
	if err := r.log.SaveCheckpoint(checkpoint); err != nil {
		r.group.complain("cannot save a rebuilt checkpoint", err)
	}
	return checkpoint, nil
}
