package kafka_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func consumerJoin(group, member string, topics ...string) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{
		Version: 1, Group: group, MemberID: member, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: topics, Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
}

func (s *scene) joinAsConsumer() { s.admin.succeed(consumerJoin(s.name, "member", s.name)) }

// addOffsetTopicIDs completes an OffsetCommit or an OffsetFetch request whose version gives topics by id.
func (w wire) addOffsetTopicIDs(request kmsg.Request) {
	switch r := request.(type) {
	case *kmsg.OffsetCommitRequest:
		for i := 0; r.Version >= 10 && i < len(r.Topics); i++ {
			r.Topics[i].TopicID = w.describe(r.Topics[i].Topic).TopicID
		}
	case *kmsg.TxnOffsetCommitRequest:
		for i := 0; r.Version >= 6 && i < len(r.Topics); i++ {
			r.Topics[i].TopicID = w.describe(r.Topics[i].Topic).TopicID
		}
	case *kmsg.OffsetFetchRequest:
		for i := 0; r.Version >= 10 && i < len(r.Groups[0].Topics); i++ {
			r.Groups[0].Topics[i].TopicID = w.describe(r.Groups[0].Topics[i].Topic).TopicID
		}
	}
}

// groupMember speaks the consumer protocol in group "g". It says everything in each heartbeat, and owns what it is told to.
type groupMember struct {
	wire
	request *kmsg.ConsumerGroupHeartbeatRequest
}

func (w wire) member(id string, topics ...string) groupMember {
	return groupMember{w, consumerJoin("g", id, topics...)}
}

// beat returns the number of partitions that the member is given in each topic.
func (m groupMember) beat() map[[16]byte]int {
	m.t.Helper()
	response := m.succeed(m.request).(*kmsg.ConsumerGroupHeartbeatResponse)
	m.request.MemberEpoch, m.request.Topics = response.MemberEpoch, m.request.Topics[:0]
	counts := map[[16]byte]int{}
	for _, topic := range response.Assignment.Topics {
		m.request.Topics = append(m.request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: topic.TopicID, Partitions: topic.Partitions})
		counts[topic.TopicID] = len(topic.Partitions)
	}
	return counts
}

func (m groupMember) expect(when string, want map[[16]byte]int) {
	m.t.Helper()
	if got := m.beat(); !maps.Equal(got, want) {
		m.t.Fatalf("%s, %s has %v, want %v", when, m.request.MemberID, got, want)
	}
}

func (m groupMember) offsets(id [16]byte, partitions ...int32) (offsets []int64) {
	m.t.Helper()
	response := m.succeed(&kmsg.OffsetFetchRequest{Version: 10, Groups: []kmsg.OffsetFetchRequestGroup{{
		Group: "g", MemberID: &m.request.MemberID, MemberEpoch: m.request.MemberEpoch,
		Topics: []kmsg.OffsetFetchRequestGroupTopic{{TopicID: id, Partitions: partitions}},
	}}}).(*kmsg.OffsetFetchResponse)
	for _, p := range response.Groups[0].Topics[0].Partitions {
		offsets = append(offsets, p.Offset)
	}
	return offsets
}

func (m groupMember) commit(id [16]byte, offset int64) int16 {
	return m.ask(&kmsg.OffsetCommitRequest{
		Version: 10, Group: "g", MemberID: m.request.MemberID, Generation: m.request.MemberEpoch,
		Topics: []kmsg.OffsetCommitRequestTopic{{TopicID: id, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}},
	}).(*kmsg.OffsetCommitResponse).Topics[0].Partitions[0].ErrorCode
}

func TestEveryVersionOfTheGroupAPIsKnowsAConsumerGroup(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	id := w.describe("t").TopicID
	m := w.member("", "t")
	m.request.Version = 0
	m.request.MemberID = *w.succeed(m.request).(*kmsg.ConsumerGroupHeartbeatResponse).MemberID
	m.request.Version = 1
	m.expect("having been given its id", map[[16]byte]int{id: 1})

	for version := int16(9); version <= 10; version++ {
		commit, fetch := commitRequest("g", "t"), groupOffsetsRequest("g")
		commit.Version, commit.MemberID, commit.Generation, commit.Topics[0].TopicID = version, m.request.MemberID, m.request.MemberEpoch, id
		commit.Topics[0].Partitions[0].Offset, fetch.Version = int64(version), version
		w.succeed(commit)
		if got := w.succeed(fetch).(*kmsg.OffsetFetchResponse).Groups[0].Topics[0]; got.Partitions[0].Offset != int64(version) || (got.Topic != "t" && got.TopicID != id) {
			t.Errorf("OffsetFetch v%d gave %+v", version, got)
		}
	}
	for version := range int16(2) {
		group := w.succeed(&kmsg.ConsumerGroupDescribeRequest{Version: version, Groups: []string{"g"}}).(*kmsg.ConsumerGroupDescribeResponse).Groups[0]
		if group.State != "Stable" || group.AssignorName != "uniform" || group.Members[0].Assignment.TopicPartitions[0].Topic != "t" {
			t.Errorf("ConsumerGroupDescribe v%d gave %+v", version, group)
		}
	}
	for kind, want := range map[string]int{"Consumer": 1, "classic": 0} {
		if listed := w.succeed(&kmsg.ListGroupsRequest{Version: 5, TypesFilter: []string{kind}}).(*kmsg.ListGroupsResponse).Groups; len(listed) != want {
			t.Errorf("the groups of type %s are %+v", kind, listed)
		}
	}
	expectCode(t, "DescribeGroups v6", w.ask(&kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{"g"}}).(*kmsg.DescribeGroupsResponse).Groups[0].ErrorCode, kerr.GroupIDNotFound)
	if refused := w.ask(&kmsg.DeleteGroupsRequest{Version: 3, Groups: []string{"g"}}).(*kmsg.DeleteGroupsResponse).Groups[0]; !strings.Contains(*refused.ErrorMessage, "1 live member") {
		t.Errorf("DeleteGroups v3 gave %+v", refused)
	}
}

func TestAConsumerGroupReadsNewPartitionsAndNewTopicsFromTheirStart(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	m, old := w.member("m", "t", "later"), w.describe("t").TopicID
	m.expect("at first", map[[16]byte]int{old: 1})

	w.succeed(&kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 2}}})
	n.create("later", 1)
	later := w.describe("later").TopicID
	m.expect("after the topics grew", map[[16]byte]int{old: 2, later: 1})
	if got := slices.Concat(m.offsets(old, 0, 1), m.offsets(later, 0)); !slices.Equal(got, []int64{-1, 0, 0}) {
		t.Errorf("the offsets of an old partition, an added one and a new topic's are %v", got)
	}

	expectCode(t, "a commit", m.commit(old, 5), nil)
	w.succeed(&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}})
	n.create("t", 3)
	again := w.describe("t").TopicID
	m.expect("until it has let go of the deleted topic", map[[16]byte]int{later: 1})
	m.expect("then", map[[16]byte]int{again: 3, later: 1})
	expectCode(t, "a commit to the deleted topic", m.commit(old, 6), kerr.UnknownTopicID)
	if got := m.offsets(again, 0, 2); !slices.Equal(got, []int64{0, 0}) {
		t.Errorf("the offsets of the topic that took the name are %v", got)
	}
}

func TestAPatternMatchesOnlyWhatItsUserMaySee(t *testing.T) {
	t.Parallel()
	w := startWalk(t)
	for _, name := range []string{"t1", "t2", "t1x"} {
		w.create(name, 1)
	}
	w.grant("u", "read group g", "read topic t1", "read topic t1x")
	first, second := w.admin.describe("t1").TopicID, w.admin.describe("t2").TopicID
	m := w.user.member("m")
	m.request.SubscribedTopicRegex = new(`t\d`)
	m.expect("at first", map[[16]byte]int{first: 1})
	w.grant("u", "read topic t2")
	m.expect("after a grant", map[[16]byte]int{first: 1, second: 1})
	w.revoke("u", "read topic t1")
	m.expect("after a revocation", map[[16]byte]int{second: 1})

	for _, pattern := range []string{"a)|(b", "(?=a)", strings.Repeat("a", 9000), strings.Repeat(".{1000}", 30)} {
		m.request.SubscribedTopicRegex = &pattern
		expectCode(t, fmt.Sprintf("the pattern %.20q", pattern), m.ask(m.request).(*kmsg.ConsumerGroupHeartbeatResponse).ErrorCode, kerr.InvalidRegularExpression)
	}
}

func TestGRPCDescribesAConsumerGroupAndKeepsOut(t *testing.T) {
	t.Parallel()
	n, ctx := start(t, broker.Config{}), testkit.Context(t)
	n.create("t", 1, "protect.groups=g")
	w := n.dial()
	n.fill("t", "v", 3)
	m := w.member("m", "t")
	m.beat()
	expectCode(t, "a commit", m.commit(w.describe("t").TopicID, 1), nil)

	group, err := n.grpc.DescribeGroup(ctx, &api.DescribeGroupRequest{Group: "g"})
	testkit.Must(t, err)
	if member := group.GetMembers()[0]; group.GetLag() != 2 || group.GetPartitions()[0].GetOwner() != "m" || group.GetState() == api.GroupState_GROUP_STATE_NOT_READING ||
		member.GetProtocol() != api.GroupProtocol_GROUP_PROTOCOL_CONSUMER || !slices.Equal(member.GetTopics(), []string{"t"}) {
		t.Errorf("the group is %v", group)
	}
	offsets := []*api.GroupOffset{{Topic: "t", Offset: 3}}
	join := &api.HeartbeatRequest{Group: "g", MemberId: "native", Join: &api.Join{Topics: []string{"t"}}}
	_, commitErr := n.grpc.CommitOffsets(ctx, &api.CommitOffsetsRequest{Group: "g", Offsets: offsets})
	_, seekErr := n.grpc.SeekGroup(ctx, &api.SeekGroupRequest{Group: "g", Offsets: offsets})
	if _, joinErr := n.grpc.Heartbeat(ctx, join); commitErr == nil || seekErr == nil || joinErr == nil {
		t.Errorf("beside a Kafka member, a commit, a seek and a join gave %v, %v and %v", commitErr, seekErr, joinErr)
	}

	m.request.MemberEpoch = -1
	w.succeed(m.request)
	expectCode(t, "deleting a protected group", w.ask(&kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).(*kmsg.DeleteGroupsResponse).Groups[0].ErrorCode, kerr.PolicyViolation)
	joined, err := n.grpc.Heartbeat(ctx, join)
	if err != nil || joined.GetAssignments()[0].GetCommitted() != 1 {
		t.Errorf("after it had left, a join gave %v, %v", joined, err)
	}
	expectCode(t, "a join beside a gRPC member", w.ask(consumerJoin("g", "m", "t")).(*kmsg.ConsumerGroupHeartbeatResponse).ErrorCode, kerr.GroupIDNotFound)
}

func TestAConsumerThatKeepsARevokedPartitionIsRemoved(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 2)
	w := n.dial()
	id, stuck, next := w.describe("t").TopicID, w.member("stuck", "t"), w.member("next", "t")
	stuck.request.RebalanceTimeoutMillis = 100
	stuck.beat()
	next.expect("while the other has both", map[[16]byte]int{})
	stuck.expect("once asked for one", map[[16]byte]int{id: 1})
	testkit.Eventually(t, "the other has both partitions", func() bool { return next.beat()[id] == 2 })
	expectCode(t, "its commit", stuck.commit(id, 1), kerr.UnknownMemberID)
}
