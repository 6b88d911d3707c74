package client

import (
	"context"
	"slices"
	"time"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Reassign describes a request to give partitions of a topic the replicas that it names.
type Reassign struct {
	Topic      string
	Partitions []Reassignment
	// DryRun checks the change and reports its effect, but does not make it.
	DryRun bool
}

// Reassignment says where one partition goes. Brokers are given by id.
type Reassignment struct {
	Partition int32
	// Replicas replace the target of a move that is under way. The first is the preferred leader.
	Replicas []int32
	// Cancel, instead of Replicas, sends the partition back to the replicas that it had before its move.
	Cancel bool
}

// Reassigned is the effect of a [Reassignment].
type Reassigned struct {
	Partition int32
	// Before is where the partition was, or was going. After equals it if there was nothing to change or to cancel.
	Before, After []int32
	// Err is why this one was refused. The others go ahead.
	Err error
}

// ReassignPartitions starts to move partitions, and returns a result for each. [Client.ListMoves] shows
// the moves. One is refused if it needs a broker that is down, but a cancellation is not.
func (c *Client) ReassignPartitions(ctx context.Context, r Reassign) ([]Reassigned, error) {
	req := &pb.ReassignPartitionsRequest{DryRun: r.DryRun}
	for _, p := range r.Partitions {
		req.Reassignments = append(req.Reassignments, &pb.Reassignment{Topic: r.Topic, Partition: p.Partition, Replicas: p.Replicas, Cancel: p.Cancel})
	}
	resp, err := call(ctx, c, writingUnless(r.DryRun), pb.BrokerServiceClient.ReassignPartitions, req)
	if err != nil {
		return nil, err
	}
	if len(resp.GetResults()) != len(r.Partitions) {
		return nil, failure("the broker did not answer for each partition", ErrOutcomeUnknown)
	}
	results := make([]Reassigned, len(r.Partitions))
	for i, result := range resp.GetResults() {
		results[i] = Reassigned{Partition: r.Partitions[i].Partition, Before: result.GetBefore(), After: result.GetAfter(), Err: itemError(result.GetError())}
	}
	return results, nil
}

func assignmentsToProto(assignments [][]int32) (converted []*pb.ReplicaAssignment) {
	for _, replicas := range assignments {
		converted = append(converted, &pb.ReplicaAssignment{Replicas: replicas})
	}
	return converted
}

// checkAssigned catches a broker of 0.1.0, which ignores the assignments of a topic's last partitions.
func checkAssigned(topic Topic, assignments [][]int32) error {
	last := topic.Partitions[max(len(topic.Partitions)-len(assignments), 0):]
	if slices.EqualFunc(last, assignments, func(p Partition, replicas []int32) bool { return slices.Equal(p.Replicas, replicas) }) {
		return nil
	}
	return failure("the topic does not have the replicas that were asked for: upgrade every broker, and then reassign its partitions", ErrOutcomeUnknown)
}

// Election is the outcome of [Client.ElectLeaders] for one partition.
type Election struct {
	TopicPartition
	// Preferred is the first of the partition's replicas.
	Preferred int32
	// Elected is false if that led it already, or with Err.
	Elected bool
	// Err is why it does not lead.
	Err error
}

// ElectLeaders hands partitions to their preferred leaders, and returns once those lead. Given no partitions, it takes
// all that have another leader, or none. The brokers do the same unasked, once a replica has been in sync for 3 s.
func (c *Client) ElectLeaders(ctx context.Context, partitions []TopicPartition) ([]Election, error) {
	req := &pb.ElectLeadersRequest{All: len(partitions) == 0}
	for _, p := range partitions {
		req.Partitions = append(req.Partitions, &pb.TopicPartition{Topic: p.Topic, Partition: p.Partition})
	}
	resp, err := call(ctx, c, writing, pb.BrokerServiceClient.ElectLeaders, req)
	var elections []Election
	for _, e := range resp.GetElections() {
		elections = append(elections, Election{
			TopicPartition: TopicPartition{e.GetTopic(), e.GetPartition()}, Preferred: e.GetPreferredLeader(), Elected: e.GetElected(), Err: itemError(e.GetError()),
		})
	}
	return elections, err
}

// Disk describes a broker's data directory.
type Disk struct {
	Broker int32
	// Err is why the broker could not say. The other fields are then zero.
	Err  error
	Path string
	// TotalBytes and FreeBytes are those of the file system, or -1 if it reports no size.
	TotalBytes, FreeBytes int64
	// ReplicaCount partitions have a replica here, and their files take ReplicaBytes.
	ReplicaCount int
	ReplicaBytes int64
	// Replicas has those of the topics that were asked for.
	Replicas []ReplicaSize
}

// ReplicaSize is the size of one replica's files.
type ReplicaSize struct {
	TopicPartition
	Bytes int64
}

// DescribeDisks returns every broker's data directory, with its replicas of the given topics.
func (c *Client) DescribeDisks(ctx context.Context, topics []string) ([]Disk, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.DescribeDisks, &pb.DescribeDisksRequest{Topics: topics})
	var disks []Disk
	for _, d := range resp.GetDisks() {
		disk := Disk{
			Broker: d.GetBroker(), Err: itemError(d.GetError()), Path: d.GetPath(), TotalBytes: d.GetTotalBytes(), FreeBytes: d.GetFreeBytes(),
			ReplicaCount: int(d.GetReplicaCount()), ReplicaBytes: d.GetReplicaBytes(),
		}
		for _, r := range d.GetReplicas() {
			disk.Replicas = append(disk.Replicas, ReplicaSize{TopicPartition{r.GetTopic(), r.GetPartition()}, r.GetBytes()})
		}
		disks = append(disks, disk)
	}
	return disks, err
}

// Quorum is the Raft group of the cluster's metadata, as its leader sees it.
type Quorum struct {
	Leader int32
	Term   uint64
	// CommitIndex is the last entry that a majority has.
	CommitIndex uint64
	Members     []QuorumMember
}

// QuorumMember is one broker's replica of the metadata.
type QuorumMember struct {
	Broker int32
	// Voter is false for one that only follows the log.
	Voter bool
	// LastIndex is the last entry that it is known to have.
	LastIndex uint64
	// Seen is when the leader last reached it, and CaughtUp when it last had every
	// committed entry. They and LastIndex are zero if that has not happened in this term.
	Seen, CaughtUp time.Time
}

// DescribeQuorum returns who votes on the metadata, and how far each broker has copied it.
func (c *Client) DescribeQuorum(ctx context.Context) (Quorum, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.DescribeQuorum, &pb.DescribeQuorumRequest{})
	quorum := Quorum{Leader: resp.GetLeader(), Term: resp.GetTerm(), CommitIndex: resp.GetCommitIndex()}
	for _, m := range resp.GetMembers() {
		quorum.Members = append(quorum.Members, QuorumMember{
			Broker: m.GetBroker(), Voter: m.GetVoter(), LastIndex: m.GetLastIndex(), Seen: timeOrZero(m.GetSeenMs()), CaughtUp: timeOrZero(m.GetCaughtUpMs()),
		})
	}
	return quorum, err
}

func timeOrZero(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}

// itemError returns the error of one item in a response, or nil.
func itemError(detail *pb.Error) error {
	if detail == nil {
		return nil
	}
	return &brokerError{detail}
}
