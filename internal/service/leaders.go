package service

import (
	"context"
	"maps"
	"sync"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
)

var errTermOver = errcode.New(errcode.NotLeader, "this broker no longer leads the partition")

func (s *Service) leading(topic *metadata.Topic, partition int) *replication.Leader {
	return s.leadingGroup(topic.GroupID(int32(partition)))
}

func (s *Service) leadingGroup(id string) *replication.Leader {
	if g := s.Host.Group(id); g != nil {
		return g.Leading()
	}
	return nil
}

func partitionOf(leader *replication.Leader) *partition.Partition {
	return leader.Machine().(*partition.Partition)
}

func commitPartition(ctx context.Context, leader *replication.Leader, command *statepb.PartitionCommand, body []byte) error {
	_, err := replication.Commit[*statepb.PartitionResult](ctx, leader, command, body)
	return err
}

func termOver(leader *replication.Leader) bool {
	select {
	case <-leader.Done():
		return true
	default:
		return false
	}
}

// afterRead voids a read that outlasted its term: the replica may have been replaced under it.
func afterRead(leader *replication.Leader, err error) error {
	if termOver(leader) {
		return errTermOver
	}
	if errcode.CodeOf(err) == errcode.OutcomeUnknown {
		return errcode.New(errcode.Unavailable, "read the log: %v", err)
	}
	return err
}

// perTerm keeps a value for each term of leadership that has needed one. Its zero value is ready to use.
type perTerm[V any] struct {
	mu       sync.Mutex
	byLeader map[*replication.Leader]*V
}

func (t *perTerm[V]) of(leader *replication.Leader) *V {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byLeader == nil {
		t.byLeader = map[*replication.Leader]*V{}
	}
	if t.byLeader[leader] == nil {
		t.byLeader[leader] = new(V)
	}
	return t.byLeader[leader]
}

// prune forgets the terms that are over.
func (t *perTerm[V]) prune() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.byLeader, func(leader *replication.Leader, _ *V) bool { return termOver(leader) })
}
