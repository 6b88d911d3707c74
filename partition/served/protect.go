package served

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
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

// CancelRemovals stops the removals that were planned before the call. See metadata.RemovalMayFinish.
func (s *Retention) CancelRemovals(ctx context.Context, view *metadata.View, partitions []metadata.PartitionID) error {
	return forward.AskAll(ctx, len(partitions), func(ctx context.Context, i int) error {
		p := partitions[i]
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
	ask func(group string) (committedOffsets, error)

	mu      sync.Mutex
	byGroup map[string]func() (committedOffsets, error)
}

func (s *env) newUnread(ctx context.Context) *unread {
	return &unread{
		ask:     func(group string) (committedOffsets, error) { return s.coordinators.Offsets.Committed(ctx, group) },
		byGroup: map[string]func() (committedOffsets, error){},
	}
}

// from returns the first offset that retention must keep. A group with no offset keeps everything.
func (u *unread) from(topic *metadata.Topic, partition int32) (int64, error) {
	held := int64(math.MaxInt64)
	for _, group := range topic.Protected {
		u.mu.Lock()
		if u.byGroup[group] == nil {
			u.byGroup[group] = sync.OnceValues(func() (committedOffsets, error) { return u.ask(group) })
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
