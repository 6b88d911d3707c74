package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// skipInterval spaces out the commits that only pass markers and aborted records.
const skipInterval = 100 * time.Millisecond

// positions holds an offset for each of some assignments of one member.
type positions map[*assignment]int64

// ErrUnfinished means that a batch was not committed, because records before it in its partition are not finished.
var ErrUnfinished = errors.New("earlier records are unfinished")

// Commit durably records that the batches are processed. Use [Batch.Split] to commit part of one.
//
// It never passes a record that was handed out and has not been given to Commit, in this call or an
// earlier one. It commits up to such a gap, and the error matches [ErrUnfinished]: give it the
// later batches again with, or after, the one that is missing.
//
// If a partition is no longer the member's, the error matches [ErrNotOwner]; the
// member carries on, and what it could not commit goes to the new owner.
func (g *Group) Commit(ctx context.Context, batches ...Batch) error {
	batches, err := committable(batches)
	if err != nil {
		return err
	}
	for _, b := range batches {
		if b.assignment.group != g {
			return invalid("the batch of topic %q came from another member; commit it there", b.Topic)
		}
	}
	if err := g.failure(); err != nil {
		return err
	}
	reached, refusal := g.finish(batches)
	defer g.keepDuringCommit(reached)()
	return cmp.Or(g.commit(ctx, reached), refusal)
}

// keepDuringCommit stops a revoked partition from being released under a commit that is slow.
func (g *Group) keepDuringCommit(reached positions) (done func()) {
	add := func(n int) {
		g.mu.Lock()
		defer g.mu.Unlock()
		for a := range reached {
			a.commitsInFlight += n
			a.releaseIfFree()
		}
	}
	add(1)
	return func() { add(-1) }
}

// finish notes that the batches are processed. It returns how far their assignments can be committed,
// and why that leaves some of them out.
func (g *Group) finish(batches []Batch) (reached positions, refusal error) {
	slices.SortFunc(batches, func(a, b Batch) int { return cmp.Compare(a.after, b.after) })
	reached = positions{}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.commitsAlone = g.commitsAlone || (len(batches) > 0 && g.loop != runLoop)
	var lost, gap error
	for _, b := range batches {
		a := b.assignment
		a.finished = max(a.finished, a.committed)
		switch {
		case a.gone != nil:
			lost = a.gone
		case b.after <= a.finished:
			reached[a] = max(reached[a], a.stretch(b.Next.Offset))
			a.finished = max(a.finished, reached[a])
		case gap == nil:
			gap = b.wouldSkip(a.finished)
		}
	}
	return reached, cmp.Or(gap, lost)
}

func (b Batch) wouldSkip(from int64) error {
	return b.assignment.wrap(failure(fmt.Sprintf("committing the batch at offset %d would skip the unfinished records from %d; commit every batch", b.first, from), ErrUnfinished))
}

// stretch moves the end of the latest batch past whatever follows that is not for processing.
func (a *assignment) stretch(offset int64) int64 {
	if offset == a.delivered {
		return a.scanned
	}
	return offset
}

func (g *Group) commit(ctx context.Context, reached positions) error {
	err := g.sendOffsets(ctx, reached, &pb.CommitOffsetsRequest{})
	if err == nil {
		g.noteCommitted(reached)
	}
	return err
}

// sendOffsets fills in the group and the offsets of req, and sends it.
func (g *Group) sendOffsets(ctx context.Context, reached positions, req *pb.CommitOffsetsRequest) error {
	if len(reached) == 0 {
		return nil
	}
	req.Group = g.cfg.Group
	var subjects []subject
	for a, offset := range reached {
		req.Offsets = append(req.Offsets, &pb.GroupOffset{Topic: a.Topic, TopicId: a.topicID, Partition: a.Partition, Offset: offset, Grant: a.grant})
		subjects = append(subjects, subject{a.Topic, a.topicID, a.Partition})
	}
	_, err := callAbout(ctx, g.client, writing, pb.BrokerServiceClient.CommitOffsets, req, subjects...)
	if errors.Is(err, ErrNotOwner) {
		g.doubtLease()
	}
	return err
}

func (g *Group) noteCommitted(reached positions) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for a, offset := range reached {
		a.committed = max(a.committed, offset)
		if a.scanned > a.committed {
			wait.Notify(g.skipped)
		}
		a.releaseIfFree()
	}
}

func (g *Group) hasCommitted(b Batch) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return b.assignment.committed >= b.Next.Offset
}

// commitSkipped moves the group past markers and aborted records that follow its
// last commit, so that its lag reaches 0. Nothing depends on it, so it may fail.
func (g *Group) commitSkipped(ctx context.Context) {
	reached := positions{}
	g.mu.Lock()
	for _, a := range g.assignments {
		if a.active() && a.delivered <= a.committed && a.committed < a.scanned && a.since.Before(time.Now()) {
			reached[a] = a.scanned
		}
	}
	g.mu.Unlock()
	if g.commit(ctx, reached) != nil {
		wait.Notify(g.skipped)
	}
}

func (g *Group) commitSkippedOften() {
	for {
		select {
		case <-g.life.Done():
			return
		case <-g.skipped:
		}
		// In a busy partition, the next batch's commit makes this one needless.
		if wait.Sleep(g.life, skipInterval) {
			g.commitSkipped(g.life)
		}
	}
}
