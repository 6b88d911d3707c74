package kafka

import (
	"context"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/google/uuid"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/errcode"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// metadataTimeout bounds a request that creates topics. The client asks again for those that are left.
const metadataTimeout = 8 * time.Second

// listedAfterExit is how long a broker that has stopped or crashed stays in the answer to producers and consumers, which
// name their topics. Kafka's stays for its broker.session.timeout.ms. A transactional producer of librdkafka 2.16 looks for a
// group's new coordinator only while it tries to reach the old one, and waits for good if that has left the list first.
const listedAfterExit = 9 * time.Second

func describeMetadata(ctx context.Context, c *call, request *kmsg.MetadataRequest) finisher {
	return func() (kmsg.Response, error) {
		ctx, cancel := context.WithTimeout(ctx, metadataTimeout)
		defer cancel()
		// The response has no error of its own, and an empty one would say that no topic exists.
		catalog, err := c.service.Metadata.RecentCatalog(ctx)
		if err != nil {
			return nil, err
		}
		response := request.ResponseKind().(*kmsg.MetadataResponse)
		reach := catalog.Reach(ctx)
		brokers, cutOff := listBrokers(reach), reach.CutOff()
		response.ClusterID, response.ControllerID = &c.service.Metadata.ClusterID, brokers.controller(reach)
		for _, b := range brokers {
			if !b.IsFenced || cutOff || len(request.Topics) > 0 && time.Since(c.service.Metadata.Host.ExitedAt(b.NodeID)) < listedAfterExit {
				response.Brokers = append(response.Brokers, kmsg.MetadataResponseBroker{NodeID: b.NodeID, Host: b.Host, Port: b.Port, Rack: b.Rack})
			}
		}
		if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
			for _, topic := range catalog.Topics() {
				if !c.HidesTopic(topic.GetName()) {
					response.Topics = append(response.Topics, topicMetadata(reach.Describe(topic), brokers))
				}
			}
		} else {
			response.Topics = namedTopicMetadata(ctx, c, catalog, reach, request, brokers)
		}
		c.addOperations(request, response)
		if cutOff && leadAway(response, reach) {
			c.dismiss = true
		}
		return response, nil
	}
}

func namedTopicMetadata(ctx context.Context, c *call, catalog *cluster.Catalog, reach *cluster.Reach, request *kmsg.MetadataRequest, brokers brokerList) (topics []kmsg.MetadataResponseTopic) {
	create := c.service.Configs.AutoCreates() && (request.AllowAutoTopicCreation || request.Version < 4)
	for _, t := range distinct(request.Topics, newTopicRef) {
		ref := newTopicRef(t)
		var described *api.Topic
		topic, err := ref.find(ctx, c, catalog)
		if err == nil {
			described = reach.Describe(topic)
		} else if create && errcode.CodeOf(err) == errcode.UnknownTopic {
			described, err = createOnDemand(ctx, c, ref.name)
		}
		if err == nil {
			topics = append(topics, topicMetadata(described, brokers))
			continue
		}
		failed := kmsg.NewMetadataResponseTopic()
		failed.Topic, failed.TopicID = t.Topic, t.TopicID
		if t.Topic == nil && request.Version < 12 {
			failed.Topic = new("")
		}
		failed.ErrorCode = errorCode(recode(err, kerr.LeaderNotAvailable, errcode.TopicExists, errcode.NotLeader, errcode.Unavailable, errcode.OutcomeUnknown))
		// Another broker may know whether the topic exists. That another client has just created it is no reason to leave.
		c.dismiss = c.dismiss || failed.ErrorCode == kerr.LeaderNotAvailable.Code && errcode.CodeOf(err) != errcode.TopicExists
		topics = append(topics, failed)
	}
	return topics
}

func createOnDemand(ctx context.Context, c *call, name string) (*api.Topic, error) {
	if err := c.checkCreate(name, nil); err != nil {
		return nil, err
	}
	created, err := c.service.Topics.CreateTopic(ctx, &api.CreateTopicRequest{Name: name})
	return created.GetTopic(), err
}

func topicMetadata(topic *api.Topic, brokers brokerList) kmsg.MetadataResponseTopic {
	described := kmsg.NewMetadataResponseTopic()
	described.Topic, described.TopicID = new(topic.GetName()), topicUUID(topic.GetId())
	for _, p := range topic.GetPartitions() {
		answer := kmsg.MetadataResponseTopicPartition{
			Partition: p.GetPartition(), Leader: p.GetLeader(), LeaderEpoch: leaderEpoch(p.GetLeaderEpoch()),
			Replicas: withLeaving(p), ISR: p.GetInSync(), OfflineReplicas: slices.DeleteFunc(withLeaving(p), brokers.reachable),
		}
		if !brokers.reachable(answer.Leader) {
			answer.Leader, answer.ErrorCode = noBroker, kerr.LeaderNotAvailable.Code
		} else if len(answer.ISR) == 0 {
			answer.ISR = []int32{answer.Leader} // it is about to be ready
		}
		described.Partitions = append(described.Partitions, answer)
	}
	return described
}

func topicUUID(id string) [16]byte {
	parsed, _ := uuid.Parse(id) // checked when the topic was created
	return parsed
}

const (
	noBroker = -1
	// The types of endpoint (KIP-919).
	brokerEndpoints, controllerEndpoints = 1, 2
)

// brokerList has the brokers that have a Kafka listener. One that no peer of this broker reaches either counts as fenced.
type brokerList []kmsg.DescribeClusterResponseBroker

// splitAddress reports false for the address of a broker that has no Kafka listener.
func splitAddress(address string) (host string, port int32, ok bool) {
	host, portText, _ := net.SplitHostPort(address) // on failure, the port does not parse either
	number, err := strconv.ParseUint(portText, 10, 16)
	return host, int32(number), err == nil
}

func listBrokers(reach *cluster.Reach) (brokers brokerList) {
	for _, b := range reach.Brokers() {
		if host, port, ok := splitAddress(b.GetKafkaAddress()); ok {
			brokers = append(brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.GetId(), Host: host, Port: port, Rack: orNull(b.GetRack()), IsFenced: !b.GetAlive()})
		}
	}
	return brokers
}

func (l brokerList) reachable(id int32) bool {
	return slices.ContainsFunc(l, func(b kmsg.DescribeClusterResponseBroker) bool { return b.NodeID == id && !b.IsFenced })
}

// controller says where to send administration, which any broker passes on.
func (l brokerList) controller(reach *cluster.Reach) int32 {
	id := reach.Controller()
	if slices.ContainsFunc(l, func(b kmsg.DescribeClusterResponseBroker) bool { return b.NodeID == id }) {
		return id
	}
	return noBroker
}

func describeCluster(ctx context.Context, c *call, request *kmsg.DescribeClusterRequest, response *kmsg.DescribeClusterResponse) {
	catalog, err := c.service.Metadata.RecentCatalog(ctx)
	if request.EndpointType == controllerEndpoints {
		err = refuse(kerr.MismatchedEndpointType, "Millpond has brokers only: connect with bootstrap.servers")
	} else if request.EndpointType != brokerEndpoints {
		err = refuse(kerr.UnsupportedEndpointType, "there is no endpoint of type %d", request.EndpointType)
	}
	response.ErrorCode, response.ErrorMessage = c.adminError(err)
	if err != nil {
		return
	}
	reach := catalog.Reach(ctx)
	brokers, cutOff := listBrokers(reach), reach.CutOff()
	response.ClusterID, response.ControllerID = c.service.Metadata.ClusterID, brokers.controller(reach)
	response.ClusterAuthorizedOperations = c.clusterOperations(request.IncludeClusterAuthorizedOperations)
	for _, b := range brokers {
		if !b.IsFenced || request.IncludeFencedBrokers || cutOff {
			response.Brokers = append(response.Brokers, b)
		}
	}
}
