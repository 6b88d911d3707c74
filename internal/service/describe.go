package service

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Describe returns the brokers, and the leaders of the topics asked for.
func (s *Service) Describe(ctx context.Context, request *api.MetadataRequest) (*api.MetadataResponse, error) {
	view, err := s.recentView(ctx)
	if err != nil {
		return nil, err
	}
	response := &api.MetadataResponse{ClusterId: s.ClusterID, Brokers: s.describeBrokers(view)}
	if request.GetAllTopics() {
		for _, topic := range view.Topics() {
			response.Topics = append(response.Topics, s.describeTopic(topic))
		}
		return response, nil
	}
	seen := map[string]bool{}
	for _, name := range request.GetTopics() {
		topic, err := s.topic(ctx, name, "", 0)
		if err != nil {
			return nil, err
		}
		if !seen[name] {
			seen[name], response.Topics = true, append(response.Topics, s.describeTopic(topic))
		}
	}
	return response, nil
}

func (s *Service) describeBrokers(view *metadata.View) []*api.Broker {
	var brokers []*api.Broker
	for _, b := range view.Brokers() {
		brokers = append(brokers, &api.Broker{
			Id: b.GetId(), Address: b.GetAddress(), Rack: b.GetRack(), Alive: s.Host.Alive(metadata.Member(b)), Draining: view.Draining(b.GetId()),
			KafkaAddress: b.GetKafkaAddress(),
		})
	}
	return brokers
}

func (s *Service) describeTopic(topic *metadata.Topic) *api.Topic {
	described := &api.Topic{
		Name: topic.GetName(), Id: topic.GetId(), Config: topic.GetConfig(), MaxMessageBytes: int32(topic.Settings.MaxMessageBytes),
		RetentionMs: topic.Settings.RetentionMs, RetentionBytes: topic.Settings.RetentionBytes, MaxLag: topic.MaxLag(),
	}
	for i, placement := range topic.GetPartitions() {
		claim, _ := s.Host.LeaderOf(topic.GroupID(int32(i)))
		described.Partitions = append(described.Partitions, &api.Partition{
			Partition: int32(i), Leader: claim.Leader.Node, LeaderEpoch: claim.Term, Replicas: placement.GetReplicas(), InSync: claim.InSync,
		})
	}
	return described
}
