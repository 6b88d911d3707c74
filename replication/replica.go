package replication

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// replica is an open log and the machine that is derived from it.
type replica struct {
	*groupEnv
	log Log
	// peers returns the members that may have a good copy of damaged entries.
	peers func() []statemachine.Member
	// markCorrupt reports that the log cannot be repaired in place.
	markCorrupt func(error)
	// hard is for a leader's senders, which pass on its terms.
	hard *hardStateStore
	// appliedBefore is how far the log is known to have been applied before it was opened.
	appliedBefore uint64

	// These copy the cursor's index and membership, for readers that must not wait for mu.
	applied        atomic.Uint64
	appliedMembers atomic.Pointer[quorum.Membership]
	// leaderBase lets a follower with a full disk drop what was trimmed by entries that it has no room for.
	leaderBase atomic.Uint64
	// lastLarge is the last entry of over smallAppendBytes that this replica wrote as leader. It is set before the log has it.
	lastLarge atomic.Uint64
	// dirty is set when there may be something to checkpoint or drop.
	dirty      atomic.Bool
	unrepaired unrepaired
	// awaitsTurn is set while a checkpoint is put off because it would cover little.
	awaitsTurn atomic.Bool

	mu wait.Lock
	cursor
	checkpointed uint64
	dirtySince   time.Time // when applied passed checkpointed
	dirtyBytes   int
	stateBytes   int // in the last checkpoint

	// saving keeps checkpoints in order. It is taken under mu, and may outlast it.
	saving     wait.Lock
	rebuilding wait.Lock
}

// appliedIndex is committed, and synced here.
func (r *replica) appliedIndex() uint64 { return r.applied.Load() }

// appliedMembership returns the same pointer until another membership entry is applied.
func (r *replica) appliedMembership() *quorum.Membership { return r.appliedMembers.Load() }

// position returns the last applied entry and the membership as of it.
func (r *replica) position() (segment.Position, quorum.Membership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.at, r.members
}

func (r *replica) setLeaderBase(index uint64) {
	if r.leaderBase.Swap(index) != index {
		r.markDirty()
	}
}

func (r *replica) reset(checkpoint segment.Checkpoint) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	first := checkpoint.Index + 1
	for _, start := range r.log.Segments() {
		if start <= checkpoint.Index {
			first = start
		}
	}
	if err := r.restore(checkpoint, first); err != nil {
		return err
	}
	r.checkpointed, r.stateBytes = checkpoint.Index, len(checkpoint.State)
	r.applied.Store(checkpoint.Index)
	r.appliedMembers.Store(new(r.members))
	r.markDirty()
	return nil
}

// applyThrough applies the entries up to commitIndex, and reports each to done.
func (r *replica) applyThrough(ctx context.Context, commitIndex uint64, done func(index uint64, out outcome)) error {
	if invariants.Enabled && (r.appliedIndex() > commitIndex || commitIndex > r.log.Last().Index) {
		invariants.Violated("%s has applied %d, committed %d and written %d", r.id, r.appliedIndex(), commitIndex, r.log.Last().Index)
	}
	if err := r.log.SyncTo(commitIndex); err != nil {
		return err
	}
	return eachEntry(r.reader(ctx), r.appliedIndex()+1, commitIndex, func(entry segment.Entry) error {
		out, err := r.apply(entry)
		if err == nil {
			done(entry.Index, out)
		}
		return err
	})
}

func (r *replica) apply(entry segment.Entry) (outcome, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if invariants.Enabled && (entry.Index != r.at.Index+1 || entry.Index > r.log.Synced()) {
		invariants.Violated("%s applies entry %d after %d, and has synced %d", r.id, entry.Index, r.at.Index, r.log.Synced())
	}
	r.sealIfDue()
	if r.at.Index == r.checkpointed {
		r.dirtySince, r.dirtyBytes = time.Now(), 0
	}
	r.dirtyBytes += len(entry.Head) + len(entry.Body)
	out, err := r.step(entry)
	r.applied.Store(r.at.Index)
	if entry.Kind == statemachine.KindMembership {
		r.appliedMembers.Store(new(r.members))
	}
	r.markDirty()
	return out, err
}

// Segments implements History.
func (r *replica) Segments() []uint64 { return r.log.Segments() }

// Lookup implements History.
func (r *replica) Lookup(ctx context.Context, first uint64) ([]byte, error) {
	checkpoint, err := r.sealedCheckpoint(ctx, first)
	return checkpoint.Lookup, err
}

// Read implements History.
func (r *replica) Read(ctx context.Context, from, to uint64, maxBytes int) ([]segment.Entry, error) {
	var repaired uint64
	for {
		entries, err := r.log.Read(from, to, maxBytes)
		damage, damaged := errors.AsType[*segment.DamageError](err)
		// A wide range takes several repairs. One that stays damaged takes no second.
		if !damaged || damage.First <= repaired {
			return entries, err
		}
		if ok, _ := r.repair(ctx, damage); !ok {
			return entries, err
		}
		repaired = damage.First
	}
}

func (r *replica) reader(ctx context.Context) reader {
	return func(from, to uint64, maxBytes int) ([]segment.Entry, error) { return r.Read(ctx, from, to, maxBytes) }
}

// close saves a checkpoint and closes the log, and reports whether that may be opened again.
func (r *replica) close() (reopenable bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.saveCheckpoint()
	if err := r.log.Close(); err != nil {
		r.logHourly("cannot close the log", err)
	}
	return r.log.Reopenable()
}
