package served

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

// plannedRemovals is the node's one round of retention, and its one compaction, that are under way.
type plannedRemovals struct {
	// mu is held from the look at the fields until the removal has its place in the log.
	mu sync.RWMutex
	// canceled has the ids of the topics whose protection has changed since the round began.
	canceled map[string]bool
	// finishing is the id of the topic whose compaction is at its last checks. A change of its protection clears it.
	finishing string
}

var errCanceled = errcode.New(errcode.Unavailable, "the topic's protection has changed")

// proposer lets a function stand in for the leader in replication.Commit.
type proposer func(replication.Proposal)

func (f proposer) Propose(proposal replication.Proposal) { f(proposal) }

// ifPlanned proposes a removal only if it is still planned, in one step that cancelRemovals cannot come into.
func (p *Partition) ifPlanned(planned func() bool) proposer {
	return func(proposal replication.Proposal) {
		p.removals.mu.RLock()
		defer p.removals.mu.RUnlock()
		if planned() {
			p.leader.Propose(proposal)
		} else {
			proposal.Done(nil, errCanceled)
		}
	}
}

// CancelRemovals stops the removals that were planned before the call. See metadata.RemovalMayFinish.
func (s *Retention) CancelRemovals(ctx context.Context, view *metadata.View, partitions []metadata.PartitionID) error {
	return forward.AskAll(ctx, partitions, func(ctx context.Context, p metadata.PartitionID) error {
		if _, err := s.cancel(ctx, p.RaftGroup(), &statepb.Settle{TopicId: p.TopicID, MetadataIndex: view.Index()}); err != nil {
			return fmt.Errorf("partition %d of %q did not answer: %w", p.Partition, view.TopicByID(p.TopicID).GetName(), err)
		}
		return nil
	})
}

// cancelRemovals returns once every removal that was planned before it has been applied or dropped.
func (p *Partition) cancelRemovals(ctx context.Context, request *statepb.Settle) (*api.TrimPartitionResponse, error) {
	p.removals.mu.Lock()
	if p.removals.canceled != nil {
		p.removals.canceled[request.GetTopicId()] = true
	}
	if p.removals.finishing == request.GetTopicId() {
		p.removals.finishing = ""
	}
	p.removals.mu.Unlock()
	if _, err := p.Metadata.WaitFor(ctx, request.GetMetadataIndex()); err != nil {
		return nil, err
	}
	// This trim removes nothing, and follows the others in the log.
	return p.trim(ctx, &api.TrimPartitionRequest{})
}

// unread tells what protected groups have not read. It asks for each group's offsets once, and after it was made.
type unread struct {
	mu      sync.Mutex
	byGroup map[string]func() (committedOffsets, error)
}

// from returns the first offset that retention must keep. A group with no offset keeps everything, and so does a failure.
func (u *unread) from(ctx context.Context, e *env, topic *metadata.Topic, partition int32) (int64, error) {
	held := int64(math.MaxInt64)
	for _, group := range topic.Protected {
		u.mu.Lock()
		if u.byGroup == nil {
			u.byGroup = map[string]func() (committedOffsets, error){}
		}
		if u.byGroup[group] == nil {
			u.byGroup[group] = sync.OnceValues(func() (committedOffsets, error) { return e.coordinators.Offsets.Committed(ctx, group) })
		}
		ask := u.byGroup[group]
		u.mu.Unlock()
		offsets, err := ask()
		if err != nil {
			return 0, err
		}
		held = min(held, offsets[metadata.PartitionID{TopicID: topic.GetId(), Partition: partition}])
	}
	return held, nil
}

// SpreadHolds returns once every partition of the topic has committed its holds.
func (s *Retention) SpreadHolds(ctx context.Context, topic *metadata.Topic) error {
	return forward.FanOut(len(topic.GetPartitions()), func(i int) error {
		_, err := s.hold(ctx, topic.GroupID(int32(i)), topic.PartitionHolds())
		return err
	})
}

func (p *Partition) setHolds(ctx context.Context, holds *statepb.Holds) (*statepb.PartitionResult, error) {
	if p.leader.Applied().HoldsIndex() >= holds.GetMetadataIndex() {
		return &statepb.PartitionResult{}, nil
	}
	return p.commit(ctx, &statepb.PartitionCommand{Kind: &statepb.PartitionCommand_Holds{Holds: holds}}, nil)
}

// refreshHolds is for the partitions that are new, or were out of reach. Until then a new one is
// kept by its leader's view, which cannot have the partition without the holds that came before it.
func (s *Retention) refreshHolds(ctx context.Context, view *metadata.View) {
	var topics []*metadata.Topic
	var behind []*Partition
	for _, topic := range view.Topics() {
		if topic.GetHoldsIndex() == 0 {
			continue
		}
		for _, p := range s.leading(topic) {
			if p.leader.Applied().HoldsIndex() < topic.GetHoldsIndex() {
				topics, behind = append(topics, topic), append(behind, p)
			}
		}
	}
	forward.Each(behind, func(i int, p *Partition) {
		ctx, cancel := unlessStalled(ctx)
		defer cancel()
		_, _ = p.setHolds(ctx, topics[i].PartitionHolds()) // the next round tries again
	})
}
