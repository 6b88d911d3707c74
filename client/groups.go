package client

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// GroupOffset is the next offset that a group will read in a partition.
type GroupOffset struct {
	Topic string
	// TopicID is optional. It keeps an offset from being applied to a later
	// topic of the same name.
	TopicID   string
	Partition int32
	Offset    int64
}

// GroupDescription is the progress of a group.
type GroupDescription struct {
	Group string
	State GroupState
	// Lag is the sum over the partitions, in offsets, or -1 if any is unknown.
	Lag int64
	// Coordinator is the id of the broker that keeps the group's offsets.
	Coordinator int32
	Members     []GroupMember
	Partitions  []GroupPartition
	// ProtectedBy has the topics that name the group in protect.groups.
	ProtectedBy []string

	// IngestRate and ProcessRate are the records per second that were appended to the
	// partitions and committed by the group, over at most the last RateWindow.
	// Both leave out partitions that have no leader. They and RateWindow are 0 if the caller may not see a topic.
	IngestRate, ProcessRate float64
	RateWindow              time.Duration
	// CatchUp is when the lag will be 0 at these rates, and Overtaken when retention will
	// remove a record that the group has not read. Either can be [Never].
	CatchUp, Overtaken time.Duration
}

// GroupState says how a group is doing. A group has readers while it has members, while
// the pipeline of its name runs, and for 10 seconds after a commit from outside has moved it on.
type GroupState string

// The states of a group. It is in the first that holds.
const (
	GroupNotReading GroupState = "not_reading"  // it has lag and no readers
	GroupOutOfRange GroupState = "out_of_range" // an offset is before the start of its log, or past the end
	GroupUnknown    GroupState = "unknown"      // a partition has no leader, or the caller may not see a topic
	GroupCaughtUp   GroupState = "caught_up"    // it has no lag
	GroupStalled    GroupState = "stalled"      // its readers have neither committed nor changed for a minute
	GroupKeepingUp  GroupState = "keeping_up"   // its lag is at most 5 seconds of its work
	GroupCatchingUp GroupState = "catching_up"  // it processes faster than records come in
	GroupBehind     GroupState = "behind"       // it does not
)

var groupStates = map[pb.GroupState]GroupState{
	pb.GroupState_GROUP_STATE_NOT_READING: GroupNotReading, pb.GroupState_GROUP_STATE_OUT_OF_RANGE: GroupOutOfRange,
	pb.GroupState_GROUP_STATE_CAUGHT_UP: GroupCaughtUp, pb.GroupState_GROUP_STATE_STALLED: GroupStalled,
	pb.GroupState_GROUP_STATE_KEEPING_UP: GroupKeepingUp, pb.GroupState_GROUP_STATE_CATCHING_UP: GroupCatchingUp,
	pb.GroupState_GROUP_STATE_BEHIND: GroupBehind,
}

func groupStateOf(state pb.GroupState) GroupState { return cmp.Or(groupStates[state], GroupUnknown) }

func lagOrUnknown(lag *int64) int64 {
	if lag == nil {
		return -1
	}
	return *lag
}

// GroupSummary is a [GroupDescription] in brief.
type GroupSummary struct {
	Group string
	State GroupState
	// Members and Lag are -1 when they are unknown. Lag counts offsets.
	Members int
	Lag     int64
}

// Never is the time until something that is not foreseen.
const Never time.Duration = math.MaxInt64

func forecast(seconds *float64) time.Duration {
	if seconds == nil || *seconds >= float64(Never/time.Second) {
		return Never
	}
	return time.Duration(*seconds * float64(time.Second))
}

// GroupMember is one live member of a group.
type GroupMember struct {
	ID, StaticID, ClientName string
	Topics                   []string
	Protocol                 GroupProtocol
}

// GroupProtocol is how a member takes part in its group. It is empty if the broker is too old to say.
type GroupProtocol string

// Only Kafka's two protocols can be mixed in one group.
const (
	// ProtocolGRPC is that of this package's consumers.
	ProtocolGRPC GroupProtocol = "grpc"
	// ProtocolClassic is Kafka's group.protocol=classic.
	ProtocolClassic GroupProtocol = "classic"
	// ProtocolConsumer is Kafka's group.protocol=consumer (KIP-848).
	ProtocolConsumer GroupProtocol = "consumer"
)

var groupProtocols = map[pb.GroupProtocol]GroupProtocol{
	pb.GroupProtocol_GROUP_PROTOCOL_GRPC:     ProtocolGRPC,
	pb.GroupProtocol_GROUP_PROTOCOL_CLASSIC:  ProtocolClassic,
	pb.GroupProtocol_GROUP_PROTOCOL_CONSUMER: ProtocolConsumer,
}

// GroupPartition is the progress of a group in one partition.
type GroupPartition struct {
	Topic     string
	Partition int32
	// Committed is -1 when the group has no offset.
	Committed int64
	// These are -1 when the partition has no leader. Lag counts offsets, which
	// include transaction markers, and records that were aborted or compacted away.
	StartOffset, EndOffset, Lag int64
	// Owner is the ID of the member that has the partition, if any does.
	Owner string
}

// CommitOffsets durably records a group's progress. It never moves a group
// back: an offset below the committed one is ignored. A partition that is shared
// among members fails with [ErrNotOwner]: they use [Group.Commit].
func (c *Client) CommitOffsets(ctx context.Context, group string, offsets ...GroupOffset) error {
	if len(offsets) == 0 {
		return nil
	}
	wire, subjects := offsetsToWire(offsets)
	_, err := callAbout(ctx, c, writing, pb.BrokerServiceClient.CommitOffsets, &pb.CommitOffsetsRequest{Group: group, Offsets: wire}, subjects...)
	return err
}

// FetchOffsets returns a group's committed offsets in the given topics, or in
// all if none is given. A group that does not exist has none. They include
// those of every transaction that has committed, and it waits for no open one.
// In a partition that was added after the group began to read the topic, the
// offset is 0 until the group commits another.
func (c *Client) FetchOffsets(ctx context.Context, group string, topics ...string) ([]GroupOffset, error) {
	var subjects []subject
	for _, topic := range topics {
		subjects = append(subjects, subject{topic: topic})
	}
	resp, err := callAbout(ctx, c, reading, pb.BrokerServiceClient.FetchOffsets, &pb.FetchOffsetsRequest{Group: group, Topics: topics}, subjects...)
	if err != nil {
		return nil, err
	}
	var offsets []GroupOffset
	for _, o := range resp.GetOffsets() {
		offsets = append(offsets, GroupOffset{o.GetTopic(), o.GetTopicId(), o.GetPartition(), o.GetOffset()})
	}
	return offsets, nil
}

// SeekGroup sets a group's offsets, backwards too, and returns those that it
// had in the same partitions just before. It fails with [ErrGroupInUse] while the
// group has members.
func (c *Client) SeekGroup(ctx context.Context, group string, offsets ...GroupOffset) (previous []GroupOffset, err error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	// The response lists previous offsets too, but not if it answers a retry.
	if previous, err = c.FetchOffsets(ctx, group); err != nil {
		return nil, err
	}
	wire, subjects := offsetsToWire(offsets)
	req := &pb.SeekGroupRequest{Group: group, Offsets: wire, RequestId: newRequestID()}
	if _, err := callAbout(ctx, c, writing, pb.BrokerServiceClient.SeekGroup, req, subjects...); err != nil {
		return nil, err
	}
	moved := map[TopicPartition]bool{}
	for _, o := range offsets {
		moved[TopicPartition{o.Topic, o.Partition}] = true
	}
	return slices.DeleteFunc(previous, func(o GroupOffset) bool { return !moved[TopicPartition{o.Topic, o.Partition}] }), nil
}

// ListGroups returns the name of every group, sorted.
func (c *Client) ListGroups(ctx context.Context) ([]string, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.ListGroups, &pb.ListGroupsRequest{})
	return slices.Sorted(slices.Values(resp.GetGroups())), err
}

// SummarizeGroups returns the state of every group, sorted by name.
func (c *Client) SummarizeGroups(ctx context.Context) ([]GroupSummary, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.ListGroups, &pb.ListGroupsRequest{Summarize: true})
	measured := map[string]*pb.GroupSummary{}
	for _, g := range resp.GetSummaries() {
		measured[g.GetGroup()] = g
	}
	var summaries []GroupSummary
	for _, name := range resp.GetGroups() {
		summary := GroupSummary{Group: name, State: GroupUnknown, Members: -1, Lag: -1}
		if g := measured[name]; g != nil {
			summary.State, summary.Members, summary.Lag = groupStateOf(g.GetState()), int(g.GetMembers()), lagOrUnknown(g.Lag)
		}
		summaries = append(summaries, summary)
	}
	return summaries, err
}

// DescribeGroup returns a group's state, members, offsets, lag and pace.
func (c *Client) DescribeGroup(ctx context.Context, group string) (GroupDescription, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.DescribeGroup, &pb.DescribeGroupRequest{Group: group})
	if err != nil {
		return GroupDescription{}, err
	}
	pace := cmp.Or(resp.GetPace(), &pb.GroupPace{})
	d := GroupDescription{
		Group: resp.GetGroup(), State: groupStateOf(resp.GetState()), Lag: lagOrUnknown(resp.Lag),
		Coordinator: resp.GetCoordinator(), ProtectedBy: resp.GetProtectedBy(),
		IngestRate: pace.GetIngestRate(), ProcessRate: pace.GetProcessRate(), RateWindow: time.Duration(pace.GetWindowMs()) * time.Millisecond,
		CatchUp: forecast(pace.CatchUpSeconds), Overtaken: forecast(pace.OvertakenSeconds),
	}
	for _, m := range resp.GetMembers() {
		d.Members = append(d.Members, GroupMember{
			ID: m.GetId(), StaticID: m.GetStaticId(), ClientName: m.GetClientName(), Topics: m.GetTopics(), Protocol: groupProtocols[m.GetProtocol()],
		})
	}
	for _, p := range resp.GetPartitions() {
		d.Partitions = append(d.Partitions, GroupPartition{
			Topic: p.GetTopic(), Partition: p.GetPartition(), Committed: p.GetCommitted(),
			StartOffset: p.GetStartOffset(), EndOffset: p.GetEndOffset(), Lag: p.GetLag(), Owner: p.GetOwner(),
		})
	}
	return d, nil
}

// DeleteGroup deletes a group and its offsets, or fails with [ErrGroupInUse] or [ErrGroupProtected].
func (c *Client) DeleteGroup(ctx context.Context, group string) error {
	_, err := call(ctx, c, writing, pb.BrokerServiceClient.DeleteGroup, &pb.DeleteGroupRequest{Group: group, RequestId: newRequestID()})
	if errors.Is(err, ErrUnknownGroup) && errors.Is(err, ErrOutcomeUnknown) {
		return nil // an attempt went unanswered, and now the group is gone
	}
	return err
}

func offsetsToWire(offsets []GroupOffset) (wire []*pb.GroupOffset, subjects []subject) {
	for _, o := range offsets {
		wire = append(wire, &pb.GroupOffset{Topic: o.Topic, TopicId: o.TopicID, Partition: o.Partition, Offset: o.Offset})
		subjects = append(subjects, subject{o.Topic, o.TopicID, o.Partition})
	}
	return wire, subjects
}
