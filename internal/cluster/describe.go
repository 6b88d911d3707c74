package cluster

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

// Describe returns the brokers, and the leaders of the topics asked for. Clients route by this, so it answers
// while the metadata has no leader, and says so. It refuses to list the topics then: a list would pass for complete.
func (s *Metadata) Describe(ctx context.Context, request *api.MetadataRequest) (*api.MetadataResponse, error) {
	view, confirmed, err := s.recentView(ctx)
	if err != nil {
		return nil, err
	}
	if !confirmed && request.GetAllTopics() {
		// An election is waited for. A node that is cut off would wait in vain.
		if err = s.cutOff(); err == nil {
			view, err = s.Sync(ctx)
		}
		if err != nil {
			return nil, errcode.New(errcode.Unavailable, "broker %d cannot confirm that its list of topics is current: %v", s.Self.Node, err)
		}
		confirmed = true
	}
	response := &api.MetadataResponse{ClusterId: s.ClusterID, Brokers: s.describeBrokers(view), Unconfirmed: !confirmed}
	if request.GetAllTopics() {
		for _, topic := range view.Topics() {
			response.Topics = append(response.Topics, s.describeTopic(topic))
		}
		return response, nil
	}
	seen := map[string]bool{}
	for _, name := range request.GetTopics() {
		topic, err := s.Topic(ctx, name, "", 0)
		if err != nil {
			return nil, err
		}
		if !seen[name] {
			seen[name], response.Topics = true, append(response.Topics, s.describeTopic(topic))
		}
	}
	return response, nil
}

func (s *Metadata) describeBrokers(view *metadata.View) []*api.Broker {
	var brokers []*api.Broker
	for _, b := range view.Brokers() {
		brokers = append(brokers, &api.Broker{
			Id: b.GetId(), Address: b.GetAddress(), Rack: b.GetRack(), Alive: s.Host.Alive(metadata.Member(b)), Draining: view.Draining(b.GetId()),
			KafkaAddress: b.GetKafkaAddress(),
		})
	}
	return brokers
}

func (s *Metadata) describeTopic(topic *metadata.Topic) *api.Topic {
	return describeTopic(topic, s.Host.LeaderOf)
}

func describeTopic(topic *metadata.Topic, leaderOf func(group string) (replication.LeaderInfo, bool)) *api.Topic {
	described := &api.Topic{
		Name: topic.GetName(), Id: topic.GetId(), Config: topic.GetConfig(), Inherited: topic.Inherited, MaxMessageBytes: int32(topic.Settings.MaxMessageBytes),
		RetentionMs: topic.Settings.RetentionMs, RetentionBytes: topic.Settings.RetentionBytes, MaxLag: topic.MaxLag(),
	}
	for i, placement := range topic.GetPartitions() {
		info, _ := leaderOf(topic.GroupID(int32(i)))
		described.Partitions = append(described.Partitions, &api.Partition{
			Partition: int32(i), Leader: info.Leader.Node, LeaderEpoch: topic.LeaderEpoch(info.Term), Replicas: placement.GetReplicas(), InSync: info.InSync,
			Leaving: placement.GetLeaving(),
		})
	}
	return described
}

// lastTerm returns DeleteTopic.last_term, as far as the cluster's feature level allows one.
func (s *Metadata) lastTerm(topic *metadata.Topic) (term uint64) {
	if s.View().FeatureLevel() < metadata.LevelEpochBase {
		return 0
	}
	for i := range topic.GetPartitions() {
		info, led := s.Host.LeaderOf(topic.GroupID(int32(i)))
		if !led {
			return 0
		}
		term = max(term, info.Term)
	}
	return term
}

func (s *Metadata) down(view *metadata.View) (ids []int32) {
	for _, broker := range view.Brokers() {
		if !s.Host.Alive(metadata.Member(broker)) {
			ids = append(ids, broker.GetId())
		}
	}
	return ids
}

func (s *Metadata) hasMajority(view *metadata.View, placement *statepb.Placement) bool {
	alive := 0
	for _, voter := range view.Placement(placement).Voters {
		if s.Host.Alive(voter) {
			alive++
		}
	}
	return alive > len(placement.GetReplicas())/2
}
