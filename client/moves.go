package client

import (
	"context"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Decommission names a broker, live or dead, to take out of the cluster.
type Decommission struct {
	Broker int32
	// DryRun checks the change and reports its effect, but does not make it.
	DryRun bool
}

// Rebalance describes a request to even out replicas and leaders.
type Rebalance struct {
	// DryRun reports the effect, but moves nothing.
	DryRun bool
}

// Cancel describes a request to cancel the moves that are under way.
type Cancel struct {
	// DryRun reports the effect, but cancels nothing.
	DryRun bool
}

// Cancellation is the effect of [Client.CancelMoves].
type Cancellation struct {
	// Partitions counts those that turn back, internal ones included.
	Partitions int
	// BrokersKept were being decommissioned, and stay.
	BrokersKept []int32
	// TopicsShrinking go back to a lower replication factor.
	TopicsShrinking []string
}

// MovePlan counts what a change moves, internal partitions included.
type MovePlan struct {
	// Partitions get other replicas. Leaders keep theirs, and get another leader.
	Partitions, Leaders int
}

// Moves is the work that is under way after [Client.DecommissionBroker],
// [Client.Rebalance] or a change of replication factor.
type Moves struct {
	// Total counts the partitions that are moving. Partitions has at most 1,000 of them.
	Total      int
	Partitions []Move
	// Draining lists the brokers that are being decommissioned.
	Draining []int32
	// Cancellations grows each time moves are cancelled, so that one who waits can tell that from their end.
	Cancellations uint64
}

// Move is a partition whose replicas are changing. Brokers are given by id.
type Move struct {
	// Topic is empty for a coordinator, which holds group offsets and transactions.
	Topic     string
	Partition int32
	// Replicas is where it is going. Leaving keep their data until it is there.
	Replicas, Leaving []int32
	// Copied is how much of the log the slowest of Replicas has, from 0 to 1.
	Copied float64
	// Stalled means that the partition has no leader, so the move cannot go on.
	Stalled bool
}

// DecommissionBroker starts to move every replica off a broker, and returns.
// The broker is removed, and exits, once [Client.ListMoves] no longer has it as draining.
// It is refused if the moves need a broker that is down.
func (c *Client) DecommissionBroker(ctx context.Context, d Decommission) (MovePlan, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	// This learns of the other brokers, in case the only one known is the one that goes.
	if _, err := c.metadata(ctx, reading, &pb.MetadataRequest{}); err != nil {
		return MovePlan{}, err
	}
	resp, err := call(ctx, c, writingUnless(d.DryRun), pb.BrokerServiceClient.DecommissionBroker,
		&pb.DecommissionBrokerRequest{Id: d.Broker, DryRun: d.DryRun})
	return MovePlan{Partitions: int(resp.GetPartitionsMoving())}, err
}

// Rebalance starts to even out replicas and leaders over the brokers and racks,
// and returns. It is refused while a broker is down.
func (c *Client) Rebalance(ctx context.Context, r Rebalance) (MovePlan, error) {
	resp, err := call(ctx, c, writingUnless(r.DryRun), pb.BrokerServiceClient.Rebalance, &pb.RebalanceRequest{DryRun: r.DryRun})
	return MovePlan{Partitions: int(resp.GetPartitionsMoving()), Leaders: int(resp.GetLeadersMoving())}, err
}

// ListMoves returns the moves that have yet to finish.
func (c *Client) ListMoves(ctx context.Context) (Moves, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.ListMoves, &pb.ListMovesRequest{})
	if err != nil {
		return Moves{}, err
	}
	moves := Moves{Total: int(resp.GetTotal()), Draining: resp.GetDraining(), Cancellations: resp.GetCancellations()}
	for _, m := range resp.GetMoves() {
		moves.Partitions = append(moves.Partitions, Move{
			Topic: m.GetTopic(), Partition: m.GetPartition(), Replicas: m.GetReplicas(), Leaving: m.GetLeaving(),
			Copied: m.GetCopied(), Stalled: m.GetStalled(),
		})
	}
	return moves, nil
}

// CancelMoves sends every moving partition back to the replicas that it had, ends every decommission,
// and returns. [Client.ListMoves] shows the way back. A partition whose move has finished stays where
// it is, unless its topic goes back to another replication factor.
func (c *Client) CancelMoves(ctx context.Context, cancel Cancel) (Cancellation, error) {
	resp, err := call(ctx, c, writingUnless(cancel.DryRun), pb.BrokerServiceClient.CancelMoves, &pb.CancelMovesRequest{DryRun: cancel.DryRun})
	return Cancellation{Partitions: int(resp.GetPartitionsMoving()), BrokersKept: resp.GetBrokersKept(), TopicsShrinking: resp.GetTopicsShrinking()}, err
}

func writingUnless(dryRun bool) callKind {
	if dryRun {
		return reading
	}
	return writing
}
