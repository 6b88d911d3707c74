package cluster

import (
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// previewMoves returns the view that a command would make. It refuses one whose moves would wait for a broker that is down.
func (s *Metadata) previewMoves(before *metadata.View, command *statepb.MetadataCommand) (*metadata.View, error) {
	after, err := before.With(command, before.Index()+1)
	if err != nil {
		return nil, err
	}
	refuse := func(what string, id int32) error {
		return errcode.New(errcode.Invalid, "%s could not be moved without broker %d, which is down: bring it back, add a broker, or decommission it first", what, id)
	}
	planned := after.Placed()
	for i, topic := range before.Placed() {
		for j, partition := range topic.GetPartitions() {
			if id, needed := s.needsDown(before.Placement(partition), after.Placement(planned[i].GetPartitions()[j])); needed {
				return nil, refuse(partitionName(topic, j), id)
			}
		}
	}
	if id, needed := s.needsDown(before.OwnPlacement(), after.OwnPlacement()); needed {
		return nil, refuse("the vote on the metadata", id)
	}
	return after, nil
}

// needsDown returns a broker that is down, and that a move must copy to or count in its new majority.
func (s *Metadata) needsDown(from, to statemachine.Placement) (id int32, needed bool) {
	down := slices.DeleteFunc(slices.Clone(to.Voters), s.Host.Alive)
	for _, voter := range down {
		if !slices.Contains(from.Voters, voter) {
			return voter.Node, true
		}
	}
	drops := slices.ContainsFunc(from.Voters, func(voter statemachine.Member) bool { return !slices.Contains(to.Voters, voter) })
	if drops && 2*len(down) >= len(to.Voters) {
		return down[0].Node, true
	}
	return 0, false
}

// countMoves counts the partitions that get other replicas, and those that get only another leader.
func countMoves(before, after *metadata.View) (moving, leaders int32) {
	planned := after.Placed()
	for i, topic := range before.Placed() {
		for j, partition := range topic.GetPartitions() {
			was, will := partition.GetReplicas(), planned[i].GetPartitions()[j].GetReplicas()
			if !slices.Equal(slices.Sorted(slices.Values(was)), slices.Sorted(slices.Values(will))) {
				moving++
			} else if was[0] != will[0] {
				leaders++
			}
		}
	}
	return moving, leaders
}
