package cluster

import (
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
)

// Counts is the state of the cluster as a node has it in memory. Counting sends no message.
type Counts struct {
	Brokers, BrokersAlive          int
	Topics, Coordinators, Metadata RaftGroupCounts
}

// RaftGroupCounts counts Raft groups of one kind.
type RaftGroupCounts struct {
	// Of the whole cluster.
	Total, Leaderless int
	// Of this node. Behind counts the replicas, on any node, of the groups that it leads.
	Replicas, Stopped, Led, Behind int
}

// Counts looks at every group.
func (s *Status) Counts() (counts Counts) {
	view := s.Metadata.View()
	var ids []int32
	for _, broker := range view.Brokers() {
		ids = append(ids, broker.GetId())
		if s.Host.Alive(metadata.Member(broker)) {
			counts.BrokersAlive++
		}
	}
	counts.Brokers = len(ids)
	s.countGroup(&counts.Metadata, metadata.GroupID, ids)
	for _, topic := range view.Topics() {
		for i, placement := range topic.GetPartitions() {
			s.countGroup(&counts.Topics, topic.GroupID(int32(i)), placement.GetReplicas())
		}
	}
	coordinators := view.Coordinators()
	for i, placement := range coordinators.GetPartitions() {
		s.countGroup(&counts.Coordinators, coordinators.GroupID(int32(i)), placement.GetReplicas())

	}
	return counts
}

func (s *Status) countGroup(counts *RaftGroupCounts, id string, replicas []int32) {
	counts.Total++
	if g := s.Host.Group(id); g != nil {
		counts.Replicas++
		if g.Err() != nil {
			counts.Stopped++
		}
	}
	switch claim, _ := s.Host.LeaderOf(id); {
	case len(claim.InSync) == 0:
		counts.Leaderless++
	case claim.Leader == s.Self:
		counts.Led++
		for _, node := range replicas {
			if !slices.Contains(claim.InSync, node) {
				counts.Behind++
			}
		}
	}
}
