package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const maxListedMoves = 1000

// Moves moves replicas between brokers.
type Moves struct {
	*env
	copied forward.Method[*statepb.CopyQuery, *statepb.CopyResult]
	// drainingAt has an index of the metadata at which each decommission had begun. Only removeDrained uses it.
	drainingAt map[decommission]uint64
}

// A decommission lasts until its broker's disk is removed, or the next cancellation.
type decommission struct {
	broker        statemachine.Member
	cancellations uint64
}

func partitionName(topic *metadata.Topic, partition int) string {
	if topic.GetId() == metadata.CoordinatorsID {
		return fmt.Sprintf("coordinator %d", partition)
	}
	return fmt.Sprintf("partition %d of %q", partition, topic.GetName())
}

// DecommissionBroker starts to move every replica off a broker. It is removed when they have gone.
func (s *Moves) DecommissionBroker(ctx context.Context, request *api.DecommissionBrokerRequest) (*api.DecommissionBrokerResponse, error) {
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	for _, topic := range view.Placed() {
		for i, placement := range topic.GetPartitions() {
			if slices.Contains(placement.GetReplicas(), request.GetId()) {
				err = s.checkAlive(view, topic, i)
			} else if slices.Contains(placement.GetLeaving(), request.GetId()) {
				err = s.checkCanLeave(view, topic, i)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	moving, _, err := s.replan(ctx, view, request.GetDryRun(), &statepb.MetadataCommand{
		Kind: &statepb.MetadataCommand_Decommission{Decommission: &statepb.Decommission{Id: request.GetId(), Down: s.Metadata.down(view)}},
	})
	if err == nil && !request.GetDryRun() {
		s.Logger.Info("decommissioning a broker", "broker", request.GetId(), "partitions", moving)
	}
	return &api.DecommissionBrokerResponse{PartitionsMoving: moving}, err
}

// checkAlive refuses to move a partition that can have no leader to copy from.
// The replicas of one that is moving are only its target, so it may have a leader without them.
func (s *Moves) checkAlive(view *metadata.View, topic *metadata.Topic, partition int) error {
	placement := topic.GetPartitions()[partition]
	if _, led := s.Host.LeaderOf(topic.GroupID(int32(partition))); (led && placement.GetMoving()) || s.Metadata.hasMajority(view, placement) {
		return nil
	}
	return errcode.New(errcode.Invalid, "%s cannot be moved while most of its replicas, %v, are down: bring one back, or delete the topic",
		partitionName(topic, partition), placement.GetReplicas())
}

// checkCanLeave refuses to wait for a move that has lost its leader, and most of the brokers that could vote for the next.
func (s *Moves) checkCanLeave(view *metadata.View, topic *metadata.Topic, partition int) error {
	placement := topic.GetPartitions()[partition]
	all := slices.Concat(placement.GetLeaving(), placement.GetReplicas())
	if _, led := s.Host.LeaderOf(topic.GroupID(int32(partition))); led || s.Metadata.hasMajority(view, &statepb.Placement{Replicas: all}) {
		return nil
	}
	return errcode.New(errcode.Invalid, "%s cannot finish its move without a majority of its old and new replicas, %v: bring one back, or delete the topic",
		partitionName(topic, partition), all)
}

// Rebalance starts to even out replicas and leaders.
func (s *Moves) Rebalance(ctx context.Context, request *api.RebalanceRequest) (*api.RebalanceResponse, error) {
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if down := slices.DeleteFunc(s.Metadata.down(view), view.Draining); len(down) > 0 {
		return nil, errcode.New(errcode.Invalid, "brokers %v are down: bring them back or decommission them first", down)
	}
	moving, leaders, err := s.replan(ctx, view, request.GetDryRun(),
		&statepb.MetadataCommand{Kind: &statepb.MetadataCommand_Rebalance{Rebalance: &statepb.Rebalance{}}})
	if err == nil && !request.GetDryRun() {
		s.Logger.Info("rebalancing", "partitions", moving, "leaders", leaders)
	}
	return &api.RebalanceResponse{PartitionsMoving: moving, LeadersMoving: leaders}, err
}

// replan runs a command, unless its moves could not finish.
func (s *Moves) replan(ctx context.Context, before *metadata.View, dryRun bool, command *statepb.MetadataCommand) (moving, leaders int32, err error) {
	after, err := s.Metadata.previewMoves(ctx, before, command)
	if err != nil {
		return 0, 0, err
	}
	moving, leaders = countMoves(before, after)
	if !dryRun {
		_, err = s.Metadata.change(ctx, command)
	}
	return moving, leaders, err
}

// CancelMoves sends every moving partition back to the replicas that it had, and ends every decommission.
// No broker that is down stands in its way, since that is what it is for.
func (s *Moves) CancelMoves(ctx context.Context, request *api.CancelMovesRequest) (*api.CancelMovesResponse, error) {
	before, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if before.FeatureLevel() < metadata.LevelCancel {
		return nil, errcode.New(errcode.Invalid, "moves cannot be cancelled until every broker is upgraded or decommissioned")
	}
	command := &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_CancelMoves{CancelMoves: &statepb.CancelMoves{Down: s.Metadata.down(before)}}}
	after, err := before.With(command, before.Index()+1)
	if err != nil {
		return nil, err
	}
	moving, leaders := countMoves(before, after)
	response := &api.CancelMovesResponse{PartitionsMoving: moving + leaders, BrokersKept: draining(before)}
	for i, topic := range before.Topics() {
		if shrinks(topic, after.Topics()[i]) {
			response.TopicsShrinking = append(response.TopicsShrinking, topic.GetName())
		}
	}
	if request.GetDryRun() {
		return response, nil
	}
	if _, err := s.Metadata.change(ctx, command); err != nil {
		return nil, err
	}
	s.Logger.Info("cancelled the moves", "partitions", response.GetPartitionsMoving(), "brokers_kept", response.GetBrokersKept())
	return response, nil
}

func shrinks(before, after *metadata.Topic) bool {
	for i, partition := range before.GetPartitions() {
		if len(after.GetPartitions()[i].GetReplicas()) < len(partition.GetReplicas()) {
			return true
		}
	}
	return false
}

func draining(view *metadata.View) (ids []int32) {
	for _, broker := range view.Brokers() {
		if view.Draining(broker.GetId()) {
			ids = append(ids, broker.GetId())
		}
	}
	return ids
}

// ListMoves reports on the partitions whose replicas are changing.
func (s *Moves) ListMoves(ctx context.Context, _ *api.ListMovesRequest) (*api.ListMovesResponse, error) {
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.ListMovesResponse{Draining: draining(view), Cancellations: view.Cancellations()}
	var raftGroups []string
	for _, topic := range view.Placed() {
		for i, p := range topic.GetPartitions() {
			if !p.GetMoving() {
				continue
			}
			response.Total++
			if len(raftGroups) < maxListedMoves {
				raftGroups = append(raftGroups, topic.GroupID(int32(i)))
				response.Moves = append(response.Moves, &api.Move{Topic: topic.GetName(), Partition: int32(i), Replicas: p.GetReplicas(), Leaving: p.GetLeaving()})
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, forward.FanOutTimeout)
	defer cancel()
	forward.Each(response.GetMoves(), func(i int, move *api.Move) {
		result, err := s.copied(ctx, raftGroups[i], &statepb.CopyQuery{Brokers: move.GetReplicas()})
		move.Copied, move.Stalled = result.GetCopied(), err != nil
	})
	return response, nil
}

func serveCopied(_ context.Context, leader forward.Leader, query *statepb.CopyQuery) (*statepb.CopyResult, error) {
	result := &statepb.CopyResult{Copied: 1}
	for _, broker := range query.GetBrokers() {
		result.Copied = min(result.Copied, leader.Copied(broker))
	}
	return result, nil
}

// finishMoves records the moves whose groups report the membership that was asked for.
func (s *Moves) finishMoves(ctx context.Context, view *metadata.View) {
	finished := new(statepb.FinishMoves)
	for _, topic := range view.Moving() {
		for i, placement := range topic.GetPartitions() {
			if !placement.GetMoving() {
				continue
			}
			if info, _ := s.Host.LeaderOf(topic.GroupID(int32(i))); info.SettledEpoch >= placement.GetEpoch() {
				finished.Moves = append(finished.Moves, &statepb.FinishedMove{TopicId: topic.GetId(), Partition: int32(i), Epoch: placement.GetEpoch()})
			}
		}
	}
	if len(finished.Moves) > 0 {
		_, _ = s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_FinishMoves{FinishMoves: finished}})
	}
}

// removeDrained removes the draining brokers that hold nothing and no longer vote on the metadata.
// Any placement since a decommission began shows that. The latest would not do: while the metadata keeps changing, none is reported in time.
func (s *Moves) removeDrained(ctx context.Context, view *metadata.View) {
	info, _ := s.Host.LeaderOf(metadata.GroupID)
	drainingAt := map[decommission]uint64{}
	for _, id := range draining(view) {
		d := decommission{metadata.Member(view.Broker(id)), view.Cancellations()}
		drainingAt[d] = cmp.Or(s.drainingAt[d], view.Index())
		if info.SettledEpoch >= drainingAt[d] && !view.Hosts(id) {
			_, _ = s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_RemoveBroker{RemoveBroker: id}})
		}
	}
	s.drainingAt = drainingAt
}
