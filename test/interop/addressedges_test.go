//go:build interop

package interop

import "github.com/twmb/franz-go/pkg/kmsg"

// The seed is broker 1 in both clusters.
func addressEdges(p *probe) {
	cluster := p.metadata("unknown").ClusterID
	greet := func(question string, cluster *string, node int32) {
		p.note(question, exchange[*kmsg.ApiVersionsResponse](p.seed, 5, &kmsg.ApiVersionsRequest{
			ClientSoftwareName: "edges", ClientSoftwareVersion: "1", ClusterID: cluster, NodeID: node,
		}).ErrorCode)
	}
	produce := exchange[*kmsg.ApiVersionsResponse](p.seed, 0, new(kmsg.ApiVersionsRequest)).ApiKeys[0]
	p.note("the first version of Produce", 0, int64(produce.ApiKey), int64(produce.MinVersion))
	greet("any broker", nil, -1)
	greet("this broker", cluster, 1)
	greet("another broker", cluster, 2)
	greet("another cluster", new("other"), 1)
	greet("a cluster and no broker", cluster, -1)
	greet("a broker and no cluster", nil, 1)
}
