package service

import (
	"context"
	"fmt"
	"slices"

	"github.com/millpond-log/millpond/internal/metadata"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const maxFindings = 20

// findings keeps the first few of possibly thousands.
type findings []string

func (f *findings) add(format string, args ...any) {
	if len(*f) < maxFindings {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

// ClusterStatus reports the cluster as this node sees it.
func (s *Service) ClusterStatus(ctx context.Context, _ *api.ClusterStatusRequest) (*api.ClusterStatusResponse, error) {
	view, err := s.recentView(ctx)
	if err != nil {
		return nil, err
	}
	var problems, warnings findings
	brokers := s.describeBrokers(view)
	var ids []int32
	for _, broker := range brokers {
		if ids = append(ids, broker.GetId()); !broker.GetAlive() {
			problems.add("broker %d is down", broker.GetId())
		} else if broker.GetDraining() {
			problems.add("broker %d is being decommissioned", broker.GetId())
		}
	}
	if len(brokers) < metadata.DefaultReplicas {
		warnings.add("with fewer than %d brokers, the cluster tolerates no broker failure", metadata.DefaultReplicas)
	}
	s.checkGroup(&problems, "the metadata", metadata.GroupID, ids, 1)
	for _, topic := range view.Placed() {
		for i, placement := range topic.GetPartitions() {
			s.checkGroup(&problems, partitionName(topic, i), topic.GroupID(int32(i)), placement.GetReplicas(), placement.GetEpoch())
		}
	}
	for _, topic := range view.Topics() {
		if replicas := len(topic.GetPartitions()[0].GetReplicas()); replicas < metadata.DefaultReplicas {
			warnings.add("topic %q has replication factor %d and tolerates no broker failure", topic.GetName(), replicas)
		}
	}
	claim, _ := s.Host.Claim(metadata.GroupID)
	return &api.ClusterStatusResponse{
		ClusterId: s.ClusterID, Healthy: len(problems) == 0, Brokers: brokers,
		Problems: problems, Warnings: warnings, MetadataLeader: claim.Leader.Node,
	}, nil
}

func (s *Service) checkGroup(problems *findings, name, id string, replicas []int32, epoch uint64) {
	if g := s.Host.Group(id); g != nil {
		if err := g.Trouble(); err != nil {
			problems.add("%s on broker %d: %v", name, s.Self.Node, err)
		}
	}
	claim, _ := s.Host.Claim(id)
	behind := slices.DeleteFunc(slices.Clone(replicas), func(node int32) bool { return slices.Contains(claim.InSync, node) })
	switch {
	case len(claim.InSync) == 0:
		problems.add("%s has no leader that is ready", name)
	case len(behind) > 0:
		problems.add("%s is not in sync on brokers %v", name, behind)
	case claim.SettledEpoch < epoch:
		problems.add("%s is changing its replicas", name)
	}
}
