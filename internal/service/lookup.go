package service

import (
	"context"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
)

// topic finds a topic by name and, if one is given, id. It asks the metadata
// leader before it calls one unknown, since this node's view may be behind.
func (s *Service) topic(ctx context.Context, name, id string, partition int32) (*metadata.Topic, error) {
	if topic, err := findTopic(s.Metadata.View(), name, id, partition); err == nil {
		return topic, nil
	}
	if err := metadata.CheckName(name); err != nil {
		return nil, err
	}
	view, err := s.Sync(ctx)
	if err != nil {
		return nil, err
	}
	return findTopic(view, name, id, partition)
}

func findTopic(view *metadata.View, name, id string, partition int32) (*metadata.Topic, error) {
	topic := view.Topic(name)
	switch {
	case topic == nil:
		return nil, errcode.New(errcode.UnknownTopic, "there is no topic %.300q", name)
	case id != "" && id != topic.GetId():
		return nil, errcode.New(errcode.UnknownTopic, "topic %q with id %.40q has been deleted; the name now belongs to another topic", name, id)
	case partition < 0 || int(partition) >= len(topic.GetPartitions()):
		return nil, errcode.New(errcode.UnknownPartition, "topic %q has partitions 0 to %d, not %d", name, len(topic.GetPartitions())-1, partition)
	}
	return topic, nil
}

// topicByID asks the metadata leader before it calls a topic unknown.
func (s *Service) topicByID(ctx context.Context, id string, partition int32) (*metadata.Topic, error) {
	has := func(topic *metadata.Topic) bool {
		return topic != nil && partition >= 0 && int(partition) < len(topic.GetPartitions())
	}
	if topic := s.Metadata.View().TopicByID(id); has(topic) {
		return topic, nil
	}
	view, err := s.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if topic := view.TopicByID(id); has(topic) {
		return topic, nil
	}
	return nil, errcode.New(errcode.UnknownTopic, "no topic with id %.40q has a partition %d", id, partition)
}

type partitionID struct {
	topicID   string
	partition int32
}

func partitionsOf(topics ...*metadata.Topic) (all []partitionID) {
	for _, topic := range topics {
		for i := range topic.GetPartitions() {
			all = append(all, partitionID{topic.GetId(), int32(i)})
		}
	}
	return all
}

// NamedPartition is a partition as clients name it, by its topic's name and not its id.
type NamedPartition struct {
	Topic     string
	Partition int32
}
