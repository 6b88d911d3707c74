package service

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"sync"

	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication"
)

const maxIDBytes = 255

func coordinatorOf(leader *replication.Leader) *coordstate.Machine {
	return leader.Machine().(*coordstate.Machine)
}

func commitCoordinator(ctx context.Context, leader *replication.Leader, command *statepb.CoordinatorCommand) (*statepb.CoordinatorResult, error) {
	command.TimeMs = leader.Now().UnixMilli()
	if command.GetInit() != nil || command.GetEnd() != nil {
		var random [8]byte
		_, _ = rand.Read(random[:]) // never fails
		command.SpareProducerId = int64(binary.BigEndian.Uint64(random[:]) >> 1)
	}
	count := countCommand(leader, command)
	result, err := replication.Commit[*statepb.CoordinatorResult](ctx, leader, command, nil)
	count(err)
	return result, err
}

func queryCoordinator(ctx context.Context, leader *replication.Leader, query *statepb.CoordinatorQuery) (*statepb.CoordinatorResult, error) {
	if err := leader.ReadIndex(ctx); err != nil {
		return nil, err
	}
	result := coordinatorOf(leader).Query(query)
	result.TimeMs = leader.Now().UnixMilli()
	return result, afterRead(leader, nil)
}

// coordinatorRef names one coordinator.
type coordinatorRef struct {
	number int32
	group  string
}

// coordinatorFor returns the coordinator that holds a consumer group or a transactional id.
func (s *Service) coordinatorFor(ctx context.Context, what, name string) (coordinatorRef, error) {
	if err := checkID(what, name); err != nil {
		return coordinatorRef{}, err
	}
	view := s.Metadata.View()
	if view.Index() == 0 {
		var err error
		if view, err = s.Sync(ctx); err != nil {
			return coordinatorRef{}, err
		}
	}
	coordinators := view.Coordinators()
	number := coordstate.Of(name, len(coordinators.GetPartitions()))
	return coordinatorRef{number, coordinators.GroupID(number)}, nil
}

func checkID(what, id string) error {
	if id == "" || len(id) > maxIDBytes {
		return errcode.New(errcode.Invalid, "a %s has 1 to %d bytes, not %d", what, maxIDBytes, len(id))
	}
	return nil
}

// queryAll puts a query to every coordinator. Collect is called for one result at a time.
func (s *Service) queryAll(ctx context.Context, query *statepb.CoordinatorQuery, collect func(leader int32, result *statepb.CoordinatorResult)) error {
	view, err := s.recentView(ctx)
	if err != nil {
		return err
	}
	var mu sync.Mutex
	coordinators := view.Coordinators()
	return inParallel(len(coordinators.GetPartitions()), func(i int) error {
		group := coordinators.GroupID(int32(i))
		result, err := s.queryCoordinator(ctx, group, query)
		claim, _ := s.Host.LeaderOf(group)
		mu.Lock()
		defer mu.Unlock()
		collect(claim.Leader.Node, result)
		return err
	})
}
