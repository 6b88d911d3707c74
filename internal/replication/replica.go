package replication

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/segment"
)

const (
	// applyBytes bounds the entries that one replica holds in memory to apply them.
	applyBytes = 1 << 20
	// checkpointBytes bounds what a restart has to read again, give or take one round of tidying.
	checkpointBytes = 8 << 20
)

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
	untidy atomic.Bool

	mu sync.Mutex
	cursor
	checkpointed uint64
	dirtySince   time.Time // when applied passed checkpointed
	dirtyBytes   int

	// saving keeps checkpoints in order. It is taken under mu, and may outlast it.
	saving     sync.Mutex
	rebuilding sync.Mutex
}

// cursor is a machine at one position in the log.
type cursor struct {
	machine Machine
	at      segment.Position
	members membership
	segment uint64 // the first index of the segment that the machine is indexing
}

// restore moves the cursor to a checkpoint of the segment that starts at first.
func (c *cursor) restore(checkpoint segment.Checkpoint, first uint64) error {
	members, state, err := decodeSnapshot(checkpoint.State)
	if err != nil {
		return err
	}
	atBoundary := first > checkpoint.Index
	if atBoundary {
		checkpoint.Lookup = nil
	}
	if err := c.machine.Restore(state, checkpoint.Lookup); err != nil {
		return err
	}
	if atBoundary {
		c.machine.StartSegment(first)
	}
	c.at, c.members, c.segment = segment.Position{Term: checkpoint.Term, Index: checkpoint.Index}, members, first
	return nil
}

// outcome is what a machine made of a command.
type outcome struct {
	result  proto.Message
	refusal error
}

func (c *cursor) step(entry segment.Entry) (out outcome, err error) {
	switch entry.Kind {
	case kindCommand:
		out.result, out.refusal = c.machine.Apply(entry)
		if errors.Is(out.refusal, ErrUnreadable) {
			err = out.refusal
		}
	case kindMembership:
		var members membership
		if members, err = decodeMembership(entry.Head); err == nil {
			c.members = members
		}
	case kindNoop:
	default:
		err = ErrUnreadable
	}
	if err != nil {
		return outcome{}, fmt.Errorf("apply entry %d: %w", entry.Index, err)
	}
	c.at = segment.Position{Term: entry.Term, Index: entry.Index}
	return out, nil
}

func (c *cursor) checkpoint() (segment.Checkpoint, error) {
	machine, lookup, err := c.machine.Checkpoint()
	if err != nil {
		return segment.Checkpoint{}, err
	}
	state, err := encodeSnapshot(c.members, machine)
	return segment.Checkpoint{Index: c.at.Index, Term: c.at.Term, State: state, Lookup: lookup}, err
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
	if entry.Kind == kindMembership {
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
