package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
)

func TestAClientThatMeansAnotherBrokerIsSentBackToItsSeeds(t *testing.T) {
	t.Parallel()
	w := start(t, broker.Config{}).dial()
	cluster := w.ask(&kmsg.MetadataRequest{Version: 12}).(*kmsg.MetadataResponse).ClusterID
	greet := func(cluster *string, node int32) int16 {
		return w.ask(&kmsg.ApiVersionsRequest{Version: 5, ClusterID: cluster, NodeID: node}).(*kmsg.ApiVersionsResponse).ErrorCode
	}
	expectCode(t, "this broker", greet(cluster, 1), nil)
	expectCode(t, "another broker", greet(cluster, 2), kerr.RebootstrapRequired)
	expectCode(t, "another cluster", greet(new("other"), 1), kerr.RebootstrapRequired)
	expectCode(t, "half an address", greet(cluster, -1), kerr.InvalidRequest)
}
