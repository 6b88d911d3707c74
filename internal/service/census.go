package service

import (
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Census is the state of the cluster as a node has it in memory. Taking one sends no message.
type Census struct {
	Brokers, BrokersAlive          int
	Topics, Coordinators, Metadata GroupCensus
	// These are of the coordinators that the node leads.
	OpenTransactions  int
	OldestTransaction time.Duration
}

// GroupCensus counts Raft groups of one kind.
type GroupCensus struct {
	// Of the whole cluster.
	Total, Leaderless int
	// Of this node. Behind counts the replicas, on any node, of the groups that it leads.
	Replicas, Stopped, Led, Behind int
}

// Census looks at every group.
func (s *Service) Census() (census Census) {
	view := s.Metadata.View()
	var ids []int32
	for _, broker := range view.Brokers() {
		if ids = append(ids, broker.GetId()); s.Host.Alive(metadata.Member(broker)) {
			census.BrokersAlive++
		}
	}
	census.Brokers = len(ids)
	s.countGroup(&census.Metadata, metadata.GroupID, ids)
	for _, topic := range view.Topics() {
		for i, placement := range topic.GetPartitions() {
			s.countGroup(&census.Topics, topic.GroupID(int32(i)), placement.GetReplicas())
		}
	}
	coordinators := view.Coordinators()
	for i, placement := range coordinators.GetPartitions() {
		s.countGroup(&census.Coordinators, coordinators.GroupID(int32(i)), placement.GetReplicas())
		leader := s.leading(coordinators, i)
		if leader == nil {
			continue
		}
		busy := coordinatorOf(leader).Query(&statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_ListTransactions{ListTransactions: true}})
		for _, state := range busy.GetTransactions() {
			started := time.UnixMilli(s.describeTransaction(state, s.Self.Node).GetStartedMs())
			census.OpenTransactions++
			census.OldestTransaction = max(census.OldestTransaction, leader.Now().Sub(started))
		}
	}
	return census
}

func (s *Service) countGroup(census *GroupCensus, id string, replicas []int32) {
	census.Total++
	if g := s.Host.Group(id); g != nil {
		if census.Replicas++; g.Err() != nil {
			census.Stopped++
		}
	}
	switch claim, _ := s.Host.LeaderOf(id); {
	case len(claim.InSync) == 0:
		census.Leaderless++
	case claim.Leader == s.Self:
		census.Led++
		for _, node := range replicas {
			if !slices.Contains(claim.InSync, node) {
				census.Behind++
			}
		}
	}
}
