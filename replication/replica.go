package replication

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// applyBytes bounds the entries that one replica holds in memory to apply them.
const applyBytes = 1 << 20

// replica is an open log and the machine that is derived from it.
type replica struct {
	group *Group
	log   Log
	// applied is committed and synced here. It is written under mu.
	applied atomic.Uint64
	// committedMembers is the cursor's membership, for readers that must not wait for mu.
	committedMembers atomic.Pointer[membership]
	// leaderBase lets a follower with a full disk drop what was trimmed by entries that it has no room for.
	leaderBase atomic.Uint64
	// untidy is set when there may be something to checkpoint or drop.
	untidy     atomic.Bool
	unrepaired unrepaired

	mu sync.Mutex
	cursor
	checkpointed uint64
	dirtySince   time.Time // when applied passed checkpointed
	dirtyBytes   int

	// saving keeps checkpoints in order. It is taken under mu, and may outlast it.
	saving     sync.Mutex
	rebuilding sync.Mutex
}

func newReplica(g *Group, log Log, checkpoint segment.Checkpoint) (*replica, error) {
	r := &replica{group: g, log: log, cursor: cursor{machine: g.spec.Machine}}
	return r, r.reset(checkpoint)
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
	r.checkpointed = checkpoint.Index
	r.applied.Store(checkpoint.Index)
	r.committedMembers.Store(new(r.members))
	r.untidy.Store(true)
	return nil
}

// position returns the last applied entry and the membership as of it.
func (r *replica) position() (segment.Position, membership) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.at, r.members
}

// applyThrough applies the entries up to commit, and reports each to done.
func (r *replica) applyThrough(ctx context.Context, commit uint64, done func(index uint64, out outcome)) error {
	// Raft counts a leader's own copy as soon as it is written.
	if err := r.log.SyncTo(commit); err != nil {
		return err
	}
	for r.applied.Load() < commit {
		entries, err := r.Read(ctx, r.applied.Load()+1, commit, applyBytes)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			out, err := r.apply(entry)
			if err != nil {
				return err
			}
			done(entry.Index, out)
		}
	}
	return nil
}

func (r *replica) apply(entry segment.Entry) (outcome, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sealIfDue()
	if r.at.Index == r.checkpointed {
		r.dirtySince, r.dirtyBytes = time.Now(), 0
	}
	r.dirtyBytes += len(entry.Head) + len(entry.Body)
	out, err := r.step(entry)
	r.applied.Store(r.at.Index)
	if entry.Kind == statemachine.KindMembership {
		r.committedMembers.Store(new(r.members))
	}
	r.untidy.Store(true)
	return out, err
}

// sealIfDue writes the final checkpoint of a segment whose last entry has been applied.
func (r *replica) sealIfDue() {
	next := r.at.Index + 1
	if r.segment == next || !r.log.StartsSegment(next) {
		return
	}
	r.saveCheckpoint()
	r.machine.StartSegment(next)
	r.segment = next
}

func (r *replica) saveCheckpoint() {
	r.checkpointed = max(r.checkpointed, r.beginCheckpoint()())
}

// beginCheckpoint takes the state, under mu. The function that it returns must be
// called, with or without mu: it writes the state, and returns its index or 0.
// That may fail without harm: a checkpoint is rebuilt from the log when it is needed.
func (r *replica) beginCheckpoint() func() uint64 {
	if r.at.Index == r.checkpointed || r.segment > r.at.Index {
		return func() uint64 { return 0 }
	}
	checkpoint, err := r.checkpoint()
	r.dirtySince, r.dirtyBytes = time.Now(), 0
	r.saving.Lock()
	return func() uint64 {
		defer r.saving.Unlock()
		if err == nil {
			err = r.log.SaveCheckpoint(checkpoint)
		}
		if err != nil {
			r.group.complain("cannot save a checkpoint", err)
			return 0
		}
		return checkpoint.Index
	}
}

func (r *replica) close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.saveCheckpoint()
	return r.log.Close()
}
