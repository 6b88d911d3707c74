package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// arrivalWait is how long this node may take to hear from a broker that has just started.
const arrivalWait = 750 * time.Millisecond

// previewMoves returns the view that a command would make. It refuses one whose moves would wait for a broker that is down.
func (s *Metadata) previewMoves(ctx context.Context, before *metadata.View, command *statepb.MetadataCommand) (*metadata.View, error) {
	after, err := before.With(command, before.Index()+1)
	if err != nil {
		return nil, err
	}
	return after, s.allowingForArrivals(ctx, func() error { return s.checkCanMove(before, after) })
}

// allowingForArrivals repeats a check of which brokers are alive, until it passes or arrivalWait is over.
func (s *Metadata) allowingForArrivals(ctx context.Context, check func() error) error {
	ctx, cancel := context.WithTimeout(ctx, forward.WithinHalf(ctx, arrivalWait))
	defer cancel()
	for {
		changed := s.Host.LeadersChanged()
		if err := check(); err == nil || !wait.For(ctx, changed, arrivalWait) {
			return err
		}
	}
}

func errNeedsDown(what string, id int32) error {
	return errcode.New(errcode.Invalid, "%s could not be moved without broker %d, which is down: bring it back, add a broker, or decommission it first", what, id)
}

func (s *Metadata) checkCanMove(before, after *metadata.View) error {
	planned := after.Placed()
	for i, topic := range before.Placed() {
		for j, partition := range topic.GetPartitions() {
			if id, needed := s.needsDown(before.Placement(partition), after.Placement(planned[i].GetPartitions()[j])); needed {
				return errNeedsDown(partitionName(topic, j), id)
			}
		}
	}
	if id, needed := s.needsDown(before.OwnPlacement(), after.OwnPlacement()); needed {
		return errNeedsDown("the vote on the metadata", id)
	}
	return nil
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
