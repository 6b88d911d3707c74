package kafka

import (
	"context"
	"net"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
)

const (
	noBroker = -1
	// brokerEndpoints is the endpoint type that does not ask for Kafka's controllers (KIP-919).
	brokerEndpoints = 1
)

// brokerList has the brokers that have a Kafka listener. One that does not answer counts as fenced.
type brokerList []kmsg.DescribeClusterResponseBroker

// splitAddress reports false for the address of a broker that has no Kafka listener.
func splitAddress(address string) (host string, port int32, ok bool) {
	host, portText, _ := net.SplitHostPort(address) // on failure, the port does not parse either
	number, err := strconv.ParseUint(portText, 10, 16)
	return host, int32(number), err == nil
}

func listBrokers(catalog *cluster.Catalog) (brokers brokerList) {
	for _, b := range catalog.Brokers() {
		if host, port, ok := splitAddress(b.GetKafkaAddress()); ok {
			brokers = append(brokers, kmsg.DescribeClusterResponseBroker{NodeID: b.GetId(), Host: host, Port: port, Rack: orNull(b.GetRack()), IsFenced: !b.GetAlive()})
		}
	}
	return brokers
}

func (l brokerList) reachable(id int32) bool {
	return slices.ContainsFunc(l, func(b kmsg.DescribeClusterResponseBroker) bool { return b.NodeID == id && !b.IsFenced })
}

// controller says where to send administration. Any broker passes it on, and this one is known to be up.
func (l brokerList) controller(c *call) int32 {
	if self := c.service.Metadata.Self.Node; l.reachable(self) {
		return self
	}
	return noBroker
}

func describeCluster(ctx context.Context, c *call, request *kmsg.DescribeClusterRequest, response *kmsg.DescribeClusterResponse) {
	catalog, err := c.service.Metadata.RecentCatalog(ctx)
	if request.EndpointType != brokerEndpoints {
		err = refuse(kerr.MismatchedEndpointType, "Millpond has brokers only: connect with bootstrap.servers")
	}
	response.ErrorCode, response.ErrorMessage = adminError(err)
	if err != nil {
		return
	}
	brokers := listBrokers(catalog)
	response.ClusterID, response.ControllerID = c.service.Metadata.ClusterID, brokers.controller(c)
	for _, b := range brokers {
		if !b.IsFenced || request.IncludeFencedBrokers {
			response.Brokers = append(response.Brokers, b)
		}
	}
}
