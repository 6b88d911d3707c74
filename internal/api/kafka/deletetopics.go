package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func deleteTopics(ctx context.Context, c *call, request *kmsg.DeleteTopicsRequest, response *kmsg.DeleteTopicsResponse) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout(request.TimeoutMillis))
	defer cancel()
	for _, name := range request.TopicNames {
		request.Topics = append(request.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
	}
	catalog := c.service.Metadata.Catalog()
	for _, t := range request.Topics {
		answer := kmsg.DeleteTopicsResponseTopic{Topic: t.Topic, TopicID: t.TopicID}
		var err error
		switch byID := t.TopicID != [16]byte{}; {
		case byID == (t.Topic != nil):
			err = refuse(kerr.InvalidRequest, "give a topic's name or its id, and not both")
		case byID:
			topic, findErr := topicRef{id: t.TopicID}.find(ctx, c, catalog)
			if err = findErr; err == nil {
				answer.Topic = new(topic.GetName())
				err = deleteTopic(ctx, c, topic.GetName(), topic.GetId())
			}
		default:
			err = deleteTopic(ctx, c, *t.Topic, "")
		}
		answer.ErrorCode, answer.ErrorMessage = adminError(err)
		response.Topics = append(response.Topics, answer)
	}
}

func deleteTopic(ctx context.Context, c *call, name, id string) error {
	if err := c.checkTopic(access.Admin, name); err != nil {
		return err
	}
	_, err := c.service.Topics.DeleteTopic(ctx, &api.DeleteTopicRequest{Name: name, Id: id})
	return err
}
