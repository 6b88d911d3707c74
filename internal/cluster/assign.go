package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// assignableView is Sync for a request that chooses replicas. The metadata's gate is not enough,
// since an older leader has none, and would drop the choice without a word.
func (s *Metadata) assignableView(ctx context.Context) (*metadata.View, error) {
	view, err := s.Sync(ctx)
	if err != nil {
		return nil, err
	}
	return view, view.CheckLevel(metadata.LevelAssignments, "a choice of replicas")
}

// assignNew puts the replicas that the caller has chosen, if any, in a creation.
func (s *Topics) assignNew(ctx context.Context, create *statepb.CreateTopic, chosen []*api.ReplicaAssignment) (err error) {
	if len(chosen) == 0 {
		return nil
	}
	create.Partitions = cmp.Or(create.GetPartitions(), int32(len(chosen)))
	create.ReplicationFactor = cmp.Or(create.GetReplicationFactor(), int32(len(chosen[0].GetReplicas())))
	create.Assignments, err = s.checkAssignments(ctx, chosen)
	return err
}

// checkAssignments refuses replicas for a new partition that could not elect a leader now.
func (s *Topics) checkAssignments(ctx context.Context, chosen []*api.ReplicaAssignment) ([]*statepb.Assignment, error) {
	if len(chosen) == 0 {
		return nil, nil
	}
	view, err := s.Metadata.assignableView(ctx)
	if err != nil {
		return nil, err
	}
	assignments := make([]*statepb.Assignment, len(chosen))
	for i, assignment := range chosen {
		if err := view.CheckAssignment(assignment.GetReplicas()); err != nil {
			return nil, err
		}
		assignments[i] = &statepb.Assignment{Replicas: assignment.GetReplicas()}
	}
	return assignments, s.Metadata.allowingForArrivals(ctx, func() error {
		for _, assignment := range assignments {
			if !s.Metadata.hasMajority(view, &statepb.Placement{Replicas: assignment.GetReplicas()}) {
				return errcode.New(errcode.Invalid, "a partition on brokers %v could have no leader, since brokers %v are down", assignment.GetReplicas(), s.Metadata.down(view))
			}
		}
		return nil
	})
}

// reassignment is one item of a request, with what is known of it so far.
type reassignment struct {
	topic         *metadata.Topic
	command       *statepb.ReassignedPartition
	before, after []int32
	err           error
}

func (r *reassignment) changes() bool { return r.err == nil && !slices.Equal(r.before, r.after) }

// ReassignPartitions starts to move partitions to the brokers named, or back to where they were.
func (s *Moves) ReassignPartitions(ctx context.Context, request *api.ReassignPartitionsRequest) (*api.ReassignPartitionsResponse, error) {
	view, err := s.Metadata.assignableView(ctx)
	if err != nil {
		return nil, err
	}
	planned := planReassignments(view, request)
	stuck := make([]error, len(planned))
	_ = s.Metadata.allowingForArrivals(ctx, func() error { // each refusal goes to its own result
		for i, r := range planned {
			stuck[i] = s.checkCanReassign(view, r)
		}
		return cmp.Or(stuck...)
	})
	command, response := new(statepb.Reassign), new(api.ReassignPartitionsResponse)
	for i, r := range planned {
		result := &api.ReassignmentResult{Before: r.before, After: r.after}
		if err := cmp.Or(r.err, stuck[i]); err != nil {
			result = &api.ReassignmentResult{Error: errcode.ToProto(err)}
		} else if r.changes() {
			command.Partitions = append(command.Partitions, r.command)
		}
		response.Results = append(response.Results, result)
	}
	if request.GetDryRun() || len(command.GetPartitions()) == 0 {
		return response, nil
	}
	if _, err := s.Metadata.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_Reassign{Reassign: command}}); err != nil {
		return nil, err
	}
	s.Logger.Info("reassigning replicas", "partitions", len(command.GetPartitions()))
	return response, nil
}

func planReassignments(view *metadata.View, request *api.ReassignPartitionsRequest) []*reassignment {
	named := map[metadata.TopicPartition]int{}
	for _, r := range request.GetReassignments() {
		named[metadata.TopicPartition{Topic: r.GetTopic(), Partition: r.GetPartition()}]++
	}
	planned := make([]*reassignment, len(request.GetReassignments()))
	for i, r := range request.GetReassignments() {
		plan := planReassignment(view, r)
		switch times := named[metadata.TopicPartition{Topic: r.GetTopic(), Partition: r.GetPartition()}]; {
		case plan.err != nil:
		case times > 1:
			plan.err = errcode.New(errcode.Invalid, "the request names the partition %d times", times)
		case request.GetKeepReplicationFactor() && !r.GetCancel() && len(plan.after) != len(plan.before):
			plan.err = errcode.New(errcode.InvalidReplication, "the partition has %d replicas, and the request does not allow a change to %d", len(plan.before), len(plan.after))
		}
		planned[i] = plan
	}
	return planned
}

func planReassignment(view *metadata.View, r *api.Reassignment) *reassignment {
	topic, err := view.Find(r.GetTopic(), "", r.GetPartition())
	if err != nil {
		return &reassignment{err: err}
	}
	if r.GetCancel() && len(r.GetReplicas()) > 0 {
		return &reassignment{err: errcode.New(errcode.Invalid, "give a partition replicas or cancel its move, and not both")}
	}
	plan := &reassignment{
		topic: topic, before: topic.GetPartitions()[r.GetPartition()].GetReplicas(),
		command: &statepb.ReassignedPartition{TopicId: topic.GetId(), Partition: r.GetPartition(), Replicas: r.GetReplicas(), Cancel: r.GetCancel()},
	}
	plan.after, plan.err = view.Target(plan.command)
	return plan
}

// checkCanReassign refuses a move that would wait for a broker that is down.
// Nothing stands in the way of a cancellation, since that is the way out of such a wait.
func (s *Moves) checkCanReassign(view *metadata.View, r *reassignment) error {
	if !r.changes() || r.command.GetCancel() {
		return nil
	}
	partition := int(r.command.GetPartition())
	if err := s.checkAlive(view, r.topic, partition); err != nil {
		return err
	}
	from, to := view.Placement(&statepb.Placement{Replicas: r.before}), view.Placement(&statepb.Placement{Replicas: r.after})
	if id, needed := s.Metadata.needsDown(from, to); needed {
		return errNeedsDown(partitionName(r.topic, partition), id)
	}
	return nil
}
