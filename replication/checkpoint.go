package replication

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

// checkpointBytes bounds what a restart has to read again, give or take one round of checkpointAndTrim.
const checkpointBytes = 8 << 20

// A checkpoint repeats the whole state. So one of a large state waits for entries of
// 1/maxCheckpointRatio of its size, which a restart reads in about the time that it takes to load it.
const maxCheckpointRatio = 4

// A checkpoint costs three syncs, however little it covers. An election or one record in each of thousands of
// groups would be followed by thousands. So those that cover under smallCheckpointBytes wait in line.
const (
	smallCheckpointBytes      = 64 << 10
	smallCheckpointsPerSecond = 10
)

const fullDiskRoundsPerSecond = 10

// checkpointer is the state of the goroutine that runs Host.keepCheckpoints.
type checkpointer struct {
	*Host
	// line has the groups that wait for a small checkpoint, each once, in the order of their times in dueAt.
	line  []string
	dueAt map[string]time.Time
}

func (h *Host) keepCheckpoints(ctx context.Context) {
	c := checkpointer{Host: h, dueAt: map[string]time.Time{}}
	for {
		// While the disk is full, writers wait for the segments that a round drops.
		rounds := 1
		if h.DiskFull(h.self) {
			rounds = fullDiskRoundsPerSecond
		}
		if !wait.Sleep(ctx, time.Second/time.Duration(rounds)) {
			return
		}
		for id := range h.dirtyGroups.take() {
			c.visit(id, false)
		}
		for range min(smallCheckpointsPerSecond/rounds, len(c.line)) {
			id := c.line[0]
			if time.Now().Before(c.dueAt[id]) {
				break
			}
			c.line = c.line[1:]
			delete(c.dueAt, id)
			c.visit(id, true)
		}
	}
}

func (c *checkpointer) visit(id string, itsTurn bool) {
	g := c.Group(id)
	if g == nil {
		return
	}
	g.checkpointAndTrim(itsTurn)
	r := g.opened.Load()
	if r == nil {
		return
	}
	if r.isDirty() {
		c.dirtyGroups.add(id)
	}
	if _, inLine := c.dueAt[id]; r.awaitsTurn.Load() && !inLine {
		due := time.Now().Add(g.spec.CheckpointAfter)
		place := sort.Search(len(c.line), func(i int) bool { return c.dueAt[c.line[i]].After(due) })
		c.line, c.dueAt[id] = slices.Insert(c.line, place, id), due
	}
}

// checkpointAndTrim saves a checkpoint if one is due, and drops the segments that nobody needs.
func (g *Group) checkpointAndTrim(itsTurn bool) {
	if in := g.running(); in == nil || (!itsTurn && !in.replica.isDirty()) {
		return
	}
	// An install or a close must not pull the log away.
	g.life.Lock()
	defer g.life.Unlock()
	if g.running() == nil {
		return
	}
	if err := g.replica.checkpointAndTrim(g.ctx, itsTurn); err != nil && g.ctx.Err() == nil && !errors.Is(err, segment.ErrDropped) {
		g.replica.markDirty()
		g.logHourly("cannot drop old segments", err)
	}
}

func (r *replica) isDirty() bool { return r.dirty.Load() }

func (r *replica) markDirty() {
	if !r.dirty.Swap(true) {
		r.dirtyGroups.add(r.id)
	}
}

func (r *replica) checkpointAndTrim(ctx context.Context, itsTurn bool) error {
	r.dirty.Store(false)
	current := r.checkpointIfDue(itsTurn)
	retention, err := r.machine.Retain(ctx, r)
	if err != nil {
		return err
	}
	if retention.Roll {
		if err := r.log.Roll(); err != nil {
			return err
		}
		r.markDirty()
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
func (r *replica) checkpointIfDue(itsTurn bool) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sealIfDue()
	worthwhile := r.spec.CheckpointAfter == 0 || r.stateBytes <= segment.SmallStateBytes || r.dirtyBytes >= r.stateBytes/maxCheckpointRatio
	small := r.spec.CheckpointAfter > 0 && r.dirtyBytes < smallCheckpointBytes
	due := !small && (time.Since(r.dirtySince) >= r.spec.CheckpointAfter || r.dirtyBytes >= checkpointBytes)
	if worthwhile && (due || (small && itsTurn)) {
		save := r.beginCheckpoint()
		r.mu.Unlock() // Acknowledgements must not wait for the disk.
		saved := save()
		r.mu.Lock()
		r.checkpointed = max(r.checkpointed, saved)
	}
	owed := worthwhile && r.at.Index != r.checkpointed
	r.awaitsTurn.Store(owed && small)
	if owed && !small {
		r.markDirty()
	}
	return r.segment
}

// sealIfDue writes the final checkpoint of a segment whose last entry has been applied.
func (r *replica) sealIfDue() {
	if next := r.at.Index + 1; r.segment != next && r.log.StartsSegment(next) {
		r.saveCheckpoint()
		r.machine.StartSegment(next)
		r.segment = next
	}
}

func (r *replica) saveCheckpoint() { r.checkpointed = max(r.checkpointed, r.beginCheckpoint()()) }

// beginCheckpoint takes the state, under mu. The function that it returns must be
// called, with or without mu: it writes the state, and returns its index or 0.
// That may fail without harm: a checkpoint is rebuilt from the log when it is needed.
func (r *replica) beginCheckpoint() func() uint64 {
	if r.at.Index == r.checkpointed || r.segment > r.at.Index {
		return func() uint64 { return 0 }
	}
	checkpoint, err := r.checkpoint()
	r.dirtySince, r.dirtyBytes, r.stateBytes = time.Now(), 0, len(checkpoint.State)
	r.saving.Lock()
	return func() uint64 {
		defer r.saving.Unlock()
		if err == nil {
			err = r.log.SaveCheckpoint(checkpoint)
		}
		if err != nil {
			r.logHourly("cannot save a checkpoint", err)
			return 0
		}
		return checkpoint.Index
	}
}

// sealedCheckpoint returns a sealed segment's final checkpoint. If that is lost,
// it replays the log from the nearest one before it.
func (r *replica) sealedCheckpoint(ctx context.Context, first uint64) (segment.Checkpoint, error) {
	segments := r.log.Segments()
	target, found := slices.BinarySearch(segments, first)
	if !found {
		return segment.Checkpoint{}, segment.ErrDropped
	}
	if target == len(segments)-1 || segments[target+1]-1 > r.appliedIndex() {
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
	c := cursor{machine: r.spec.NewMachine()}
	if err := c.replay(before, r.reader(ctx), last); err != nil {
		return before, err
	}
	checkpoint, err := c.checkpoint()
	if err != nil {
		return before, err
	}
	r.counters.DamagedCheckpoints.Add(1)
	r.logger.Warn("rebuilt a checkpoint from the log", "segment", first)
	if err := r.log.SaveCheckpoint(checkpoint); err != nil {
		r.logHourly("cannot save a rebuilt checkpoint", err)
	}
	return checkpoint, nil
}
