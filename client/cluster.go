package client

import (
	"context"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// ClusterStatus is the state of a cluster as one broker sees it.
type ClusterStatus struct {
	ClusterID string
	// Healthy means that every replica is caught up under a leader, none has known damage, and no disk is full.
	Healthy bool
	Brokers []Broker
	// MetadataLeader is a broker id, or 0 while there is none.
	MetadataLeader int32
	// Problems says why the cluster is not healthy: a line for each cause, worst first.
	Problems []string
	// Warnings names what would not survive the loss of a broker.
	Warnings []string
}

// Broker describes a member of the cluster.
type Broker struct {
	ID      int32
	Address string
	Rack    string
	Alive   bool
	// Draining means that it is being decommissioned.
	Draining bool
}

// ClusterStatus reports on the brokers and the health of the replicas.
func (c *Client) ClusterStatus(ctx context.Context) (ClusterStatus, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.ClusterStatus, &pb.ClusterStatusRequest{})
	if err != nil {
		return ClusterStatus{}, err
	}
	c.brokers.learn(resp.GetBrokers())
	status := ClusterStatus{
		ClusterID: resp.GetClusterId(), Healthy: resp.GetHealthy(), MetadataLeader: resp.GetMetadataLeader(),
		Problems: resp.GetProblems(), Warnings: resp.GetWarnings(),
	}
	for _, b := range resp.GetBrokers() {
		status.Brokers = append(status.Brokers, Broker{b.GetId(), b.GetAddress(), b.GetRack(), b.GetAlive(), b.GetDraining()})
	}
	return status, nil
}
