package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

// maxDescribedPartitions is the most in one page, as Kafka's max.request.partition.size.limit is by default.
const maxDescribedPartitions = 2000

// describeTopicPartitions is Metadata in pages (KIP-966). It builds a page as a Metadata response,
// so that a broker that is cut off treats the client in the same way.
func describeTopicPartitions(ctx context.Context, c *call, request *kmsg.DescribeTopicPartitionsRequest) finisher {
	return func() (kmsg.Response, error) {
		ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
		defer cancel()
		response := request.ResponseKind().(*kmsg.DescribeTopicPartitionsResponse)
		var names []string
		for _, t := range request.Topics {
			names = append(names, t.Topic)
		}
		slices.Sort(names)
		names = slices.Compact(names)
		var from kmsg.DescribeTopicPartitionsRequestCursor
		if request.Cursor != nil {
			from = *request.Cursor
		}
		if request.Cursor != nil && (from.Partition < 0 || (len(names) > 0 && !slices.Contains(names, from.Topic))) {
			for _, name := range names {
				response.Topics = append(response.Topics, pagedTopic(c, failedTopic(name, kerr.InvalidRequest.Code)))
			}
			return response, nil
		}
		// The response has no error of its own, and an empty one would say that no topic exists.
		catalog, err := c.service.Metadata.RecentCatalog(ctx)
		if err != nil {
			return nil, err
		}
		reach := catalog.Reach(ctx)
		p := &topicPage{call: c, catalog: catalog, reach: reach, brokers: listBrokers(reach), room: min(max(int(request.ResponsePartitionLimit), 1), maxDescribedPartitions)}
		response.NextCursor = p.fill(ctx, names, from)
		if reach.CutOff() {
			for _, b := range p.brokers {
				p.described.Brokers = append(p.described.Brokers, kmsg.MetadataResponseBroker{NodeID: b.NodeID})
			}
			c.dismiss = leadAway(&p.described, reach) || c.dismiss
		}
		for _, topic := range slices.Concat(p.described.Topics, p.denied) {
			response.Topics = append(response.Topics, pagedTopic(c, topic))
		}
		return response, nil
	}
}

// topicPage gathers topics until it has no room for more partitions.
type topicPage struct {
	*call
	catalog *cluster.Catalog
	reach   *cluster.Reach
	brokers brokerList
	room    int

	described kmsg.MetadataResponse
	// denied has the named topics that the caller may not see. They follow the others, on every page.
	denied []kmsg.MetadataResponseTopic
}

// fill takes the topics' names, sorted, or none for all. It returns where the next page begins, or nil.
func (p *topicPage) fill(ctx context.Context, names []string, from kmsg.DescribeTopicPartitionsRequestCursor) *kmsg.DescribeTopicPartitionsResponseNextCursor {
	for _, name := range p.allowed(names, from.Topic) {
		if p.room == 0 {
			return &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
		}
		topic, err := topicRef{name: name}.find(ctx, p.call, p.catalog)
		if err != nil {
			// A topic may be deleted while all are listed. Another broker may know whether a named one exists.
			if len(names) > 0 {
				code := errorCode(recode(err, kerr.LeaderNotAvailable, errcode.NotLeader, errcode.Unavailable, errcode.OutcomeUnknown))
				p.described.Topics = append(p.described.Topics, failedTopic(name, code))
				p.dismiss = p.dismiss || code == kerr.LeaderNotAvailable.Code
			}
			continue
		}
		described := p.reach.Describe(topic)
		total, first := len(described.GetPartitions()), 0
		if name == from.Topic {
			first = min(int(from.Partition), total)
		}
		end := min(first+p.room, total)
		described.Partitions = described.GetPartitions()[first:end]
		p.described.Topics = append(p.described.Topics, topicMetadata(described, p.brokers))
		p.room -= end - first
		if end < total {
			return &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: int32(end)}
		}
	}
	return nil
}

// allowed returns the topics from one on that the caller may see.
func (p *topicPage) allowed(names []string, from string) (allowed []string) {
	if len(names) == 0 {
		for _, topic := range p.catalog.Topics() {
			if name := topic.GetName(); name >= from && !p.HidesTopic(name) {
				allowed = append(allowed, name)
			}
		}
	}
	first, _ := slices.BinarySearch(names, from)
	for _, name := range names[first:] {
		if err := p.checkTopic(access.Describe, name); err != nil {
			p.denied = append(p.denied, failedTopic(name, errorCode(err)))
		} else {
			allowed = append(allowed, name)
		}
	}
	return allowed
}

func failedTopic(name string, code int16) kmsg.MetadataResponseTopic {
	return kmsg.MetadataResponseTopic{Topic: &name, ErrorCode: code}
}

func pagedTopic(c *call, topic kmsg.MetadataResponseTopic) kmsg.DescribeTopicPartitionsResponseTopic {
	paged := kmsg.DescribeTopicPartitionsResponseTopic{
		ErrorCode: topic.ErrorCode, Topic: topic.Topic, TopicID: topic.TopicID,
		AuthorizedOperations: c.authorizedOperations(topic.ErrorCode != kerr.TopicAuthorizationFailed.Code, access.Topic(*topic.Topic)),
	}
	for _, p := range topic.Partitions {
		// No leader is no error here. Raft has no eligible replicas to list, and Java's client fails on null.
		paged.Partitions = append(paged.Partitions, kmsg.DescribeTopicPartitionsResponseTopicPartition{
			Partition: p.Partition, LeaderID: p.Leader, LeaderEpoch: p.LeaderEpoch, Replicas: p.Replicas, ISR: p.ISR, OfflineReplicas: p.OfflineReplicas,
			EligibleLeaderReplicas: []int32{}, LastKnownELR: []int32{},
		})
	}
	return paged
}
