package kafka

import (
	"context"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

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

// topicToProduce returns the name of a topic in a Produce request, and why the caller may not write to it.
func topicToProduce(ctx context.Context, c *call, catalog *cluster.Catalog, request *kmsg.ProduceRequest, ref topicRef) (name string, refusal error) {
	transactionalID := orEmpty(request.TransactionID)
	if request.Version < firstTopicIDVersion {
		return ref.name, c.checkProduce(ref.name, transactionalID)
	}
	topic, err := topicWithID(ctx, c, catalog, ref.id)
	if err != nil {
		return "", err
	}
	refusal = c.checkProduce(topic.GetName(), transactionalID)
	if errorCode(refusal) == kerr.TopicAuthorizationFailed.Code && c.HidesTopic(topic.GetName()) {
		// The usual text has the name.
		refusal = refuse(kerr.TopicAuthorizationFailed, "the user may not write to the topic with id %s", ref.id)
	}
	return topic.GetName(), refusal
}

// findPartition takes a name with the id that led to it, if any. The catalog may have moved on to another topic of that name since.
func (r topicRef) findPartition(ctx context.Context, catalog *cluster.Catalog, partition int32) (*metadata.Topic, error) {
	topic, err := catalog.Find(ctx, r.name, partition)
	if r.isGone(topic, err) {
		return nil, unknownTopicID(r.id)
	}
	return topic, err
}

// isGone reports whether the lookup of a name shows that it has left the topic with r's id.
func (r topicRef) isGone(found *metadata.Topic, err error) bool {
	return r.id != uuid.Nil && (errcode.CodeOf(err) == errcode.UnknownTopic || (found != nil && topicUUID(found.GetId()) != r.id))
}
