package kafka

import (
	"context"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
)

// firstTopicIDVersion is the version of both Fetch and Produce from which topics go by their ids (KIP-516).
const firstTopicIDVersion = 13

func unknownTopicID(id uuid.UUID) error {
	return refuse(kerr.UnknownTopicID, "there is no topic with id %s", id)
}

// topicWithID checks no permission. As in Kafka, a client that knows an id is told whether it may use the topic.
func topicWithID(ctx context.Context, c *call, catalog *cluster.Catalog, id uuid.UUID) (*metadata.Topic, error) {
	text := id.String()
	// Clients keep asking for a deleted topic, which must not cost a call to the metadata's leader each time.
	if c.service.Metadata.View().Deleted(text) {
		return nil, unknownTopicID(id)
	}
	topic, err := catalog.FindByID(ctx, text)
	if errcode.CodeOf(err) == errcode.UnknownTopic || (err == nil && topic.Staged()) {
		return nil, unknownTopicID(id)
	}
	return topic, err
}
