//go:build interop

package interop

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A modernMember speaks the consumer protocol (KIP-848) about one topic. Its generation is its epoch.
type modernMember struct {
	member
	p       *probe
	topic   string
	topicID [16]byte
	// assigned is what it was last told.
	assigned []int32
}

// newModernMember creates a topic of two partitions, with the name of the group.
func (p *probe) newModernMember(group, id string) modernMember {
	p.must(p.createTopic(kmsg.CreateTopicsRequestTopic{Topic: group, NumPartitions: 2, ReplicationFactor: -1}))
	m := modernMember{member: p.outsider(group), p: p, topic: group}
	// Kafka's coordinator hears of a topic a moment after its broker does.
	scout := modernMember{member: p.outsider(group + "-scout"), p: p, topic: group}
	eventually(p.t, "the coordinator to know the topic", func() error {
		scout.id, scout.generation = "scout", 0
		if response := scout.send(scout.request()); len(scout.assigned) != 2 {
			return fmt.Errorf("a member was told %+v", response)
		}
		return nil
	})
	m.id, m.generation, m.topicID = id, 0, p.metadata(group).Topics[0].TopicID
	return m
}

// request says everything, and that the member owns the given partitions.
func (m *modernMember) request(owned ...int32) *kmsg.ConsumerGroupHeartbeatRequest {
	request := &kmsg.ConsumerGroupHeartbeatRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instanceID, MemberEpoch: m.generation, RebalanceTimeoutMillis: 60_000,
		SubscribedTopicNames: []string{m.topic}, ServerAssignor: new("range"), Topics: []kmsg.ConsumerGroupHeartbeatRequestTopic{},
	}
	if len(owned) > 0 {
		request.Topics = append(request.Topics, kmsg.ConsumerGroupHeartbeatRequestTopic{TopicID: m.topicID, Partitions: owned})
	}
	return request
}

// brief is a request that says only who sends it.
func (m *modernMember) brief(epoch int32) *kmsg.ConsumerGroupHeartbeatRequest {
	return &kmsg.ConsumerGroupHeartbeatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instanceID, MemberEpoch: epoch, RebalanceTimeoutMillis: -1}
}

func (m *modernMember) send(request *kmsg.ConsumerGroupHeartbeatRequest) *kmsg.ConsumerGroupHeartbeatResponse {
	response := exchange[*kmsg.ConsumerGroupHeartbeatResponse](m.wire, 1, request)
	if response.ErrorCode == 0 {
		m.generation = response.MemberEpoch
	}
	if response.Assignment != nil {
		m.assigned = nil
		for _, topic := range response.Assignment.Topics {
			m.assigned = slices.Sorted(slices.Values(topic.Partitions))
		}
	}
	return response
}

// beat notes the epoch, the interval and the number of partitions in the answer, or -1 if it has no assignment.
func (m *modernMember) beat(question string, request *kmsg.ConsumerGroupHeartbeatRequest) {
	response, count := m.send(request), -1
	if response.Assignment != nil {
		count = len(m.assigned)
	}
	m.p.note(question, response.ErrorCode, int64(response.MemberEpoch), int64(response.HeartbeatIntervalMillis), int64(count))
}

func (m *modernMember) commitIn(epoch, partition int32) int16 {
	return exchange[*kmsg.OffsetCommitResponse](m.wire, 10, &kmsg.OffsetCommitRequest{
		Group: m.group, MemberID: m.id, Generation: epoch,
		Topics: []kmsg.OffsetCommitRequestTopic{{TopicID: m.topicID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: 7, LeaderEpoch: -1}}}},
	}).Topics[0].Partitions[0].ErrorCode
}

func (m *modernMember) fetchIn(epoch, partition int32) (code int16, offset int64) {
	group := exchange[*kmsg.OffsetFetchResponse](m.wire, 10, &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{{
		Group: m.group, MemberID: &m.id, MemberEpoch: epoch, Topics: []kmsg.OffsetFetchRequestGroupTopic{{TopicID: m.topicID, Partitions: []int32{partition}}},
	}}}).Groups[0]
	if group.ErrorCode != 0 {
		return group.ErrorCode, -1
	}
	return group.Topics[0].Partitions[0].ErrorCode, group.Topics[0].Partitions[0].Offset
}

// describe notes what the three APIs that describe a group say.
func (m *modernMember) describe(when string) {
	say := func(question string, code int16, text ...string) {
		m.p.answers = append(m.p.answers, answer{question + " " + when, fmt.Sprintf("%s %q", codeName(code), text)})
	}
	group := exchange[*kmsg.ConsumerGroupDescribeResponse](m.wire, 1, &kmsg.ConsumerGroupDescribeRequest{Groups: []string{m.group}}).Groups[0]
	var members []string
	for _, each := range group.Members {
		members = append(members, fmt.Sprint("type ", each.MemberType, " in epoch ", each.MemberEpoch, " reads ", each.SubscribedTopics,
			" and has ", len(each.Assignment.TopicPartitions), " of ", len(each.TargetAssignment.TopicPartitions)))
	}
	slices.Sort(members)
	say("ConsumerGroupDescribe", group.ErrorCode, append(members, group.State, group.AssignorName, fmt.Sprint(group.Epoch, group.AssignmentEpoch))...)
	for _, version := range []int16{5, 6} {
		classic := exchange[*kmsg.DescribeGroupsResponse](m.wire, version, &kmsg.DescribeGroupsRequest{Groups: []string{m.group}}).Groups[0]
		say(fmt.Sprint("DescribeGroups ", version), classic.ErrorCode, classic.State)
	}
	var listed []string
	for _, each := range exchange[*kmsg.ListGroupsResponse](m.wire, 5, &kmsg.ListGroupsRequest{}).Groups {
		if each.Group == m.group {
			listed = append(listed, each.GroupType, each.ProtocolType, each.GroupState)
		}
	}
	say("ListGroups", 0, listed...)
}

func heartbeatEdges(p *probe) {
	m := p.newModernMember("heartbeats", "m")
	type request = kmsg.ConsumerGroupHeartbeatRequest
	for _, c := range []struct {
		question string
		spoil    func(*request)
	}{
		{"no group id", func(r *request) { r.Group = "" }},
		{"no member id", func(r *request) { r.MemberID = "" }},
		{"an empty instance id", func(r *request) { r.InstanceID = new("") }},
		{"an empty rack", func(r *request) { r.RackID = new("") }},
		{"no rebalance timeout", func(r *request) { r.RebalanceTimeoutMillis = -1 }},
		{"no list of owned partitions", func(r *request) { r.Topics = nil }},
		{"owned partitions", func(r *request) { r.Topics = m.request(0).Topics }},
		{"no subscription", func(r *request) { r.SubscribedTopicNames = nil }},
		{"an unknown assignor", func(r *request) { r.ServerAssignor = new("fair") }},
		{"a bad pattern", func(r *request) { r.SubscribedTopicRegex = new("[") }},
		{"epoch -3", func(r *request) { r.MemberEpoch = -3 }},
		{"epoch -2 and no instance id", func(r *request) { r.MemberEpoch = -2 }},
		{"epoch -1", func(r *request) { r.MemberEpoch = -1 }},
		{"epoch 5", func(r *request) { r.MemberEpoch = 5 }},
	} {
		spoiled := m.request()
		c.spoil(spoiled)
		m.beat("a first heartbeat with "+c.question, spoiled)
	}
	p.note("commit to an unknown group", m.commitIn(1, 0))
	p.noting("fetch from an unknown group")(m.fetchIn(1, 0))
	m.describe("of an unknown group")
	p.note("find a coordinator of an unknown kind", exchange[*kmsg.FindCoordinatorResponse](p.seed, 5,
		&kmsg.FindCoordinatorRequest{CoordinatorType: 2, CoordinatorKeys: []string{"g"}}).Coordinators[0].ErrorCode)
	p.note("find a coordinator", exchange[*kmsg.FindCoordinatorResponse](p.seed, 6, &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"g"}}).Coordinators[0].ErrorCode)
}

func consumerGroupEdges(p *probe) {
	a := p.newModernMember("consumers", "a")
	b, stranger, elsewhere := a, a, a
	b.id, stranger.id, elsewhere.topicID = "b", "stranger", [16]byte{1}
	a.beat("join", a.request())
	a.beat("join again", a.request())
	a.beat("a heartbeat with no news", a.brief(a.generation))
	a.beat("a heartbeat from a later epoch", a.brief(a.generation+1))
	stranger.beat("a stranger's heartbeat", stranger.brief(a.generation))
	stranger.beat("a stranger leaves", stranger.brief(-1))
	a.describe("with one member")

	first := a.generation
	tr := transactor{probe: p, coordinator: p.coordinator(ofTransaction, a.group), name: a.group}.succeed()
	p.must(tr.addGroup(a.group))
	p.note("stage an offset", tr.commitOffset(a.member, a.topic, 3))
	b.instanceID = new("second") // The range assignor gives partition 0 to a static member.
	b.beat("a second member joins", b.request())
	a.beat("the first is asked for a partition", a.brief(first))
	kept, lost := a.assigned[0], 1-a.assigned[0]
	a.beat("it still has both", a.request(0, 1))
	b.beat("the second waits", b.brief(b.generation))
	a.describe("in a rebalance")
	p.note("commit to a partition that is being revoked", a.commitIn(first, lost))
	a.beat("the first lets go", a.request(kept))
	late := a.member
	late.generation = first
	p.note("stage an offset in the earlier epoch", tr.commitOffset(late, a.topic, 4))
	p.noting("the stable offset of a partition with a staged one")(b.stableOffset(a.topic))
	p.must(tr.end(false))
	a.generation = first
	a.beat("it has missed the answer, and does not say what it has", a.brief(first))
	a.beat("it has missed the answer, and has both", a.request(0, 1))
	a.beat("it has missed the answer", a.request(kept))
	b.beat("the second gets the partition", b.brief(b.generation))

	p.note("commit in the earlier epoch to the partition that was kept", a.commitIn(first, kept))
	p.note("commit in the earlier epoch to the one that was lost", a.commitIn(first, lost))
	p.note("commit in an epoch before the partition came", b.commitIn(first, lost))
	p.note("commit in a later epoch", a.commitIn(a.generation+1, kept))
	p.note("commit by a stranger", stranger.commitIn(a.generation, kept))
	p.note("commit with an old version", a.commit(a.topic, 1))
	p.note("commit to an unknown topic id", elsewhere.commitIn(a.generation, kept))
	p.noting("fetch")(a.fetchIn(a.generation, kept))
	p.noting("fetch in the earlier epoch")(a.fetchIn(first, kept))
	p.noting("fetch by a stranger")(stranger.fetchIn(a.generation, kept))
	p.noting("fetch of an unknown topic id")(elsewhere.fetchIn(a.generation, kept))
	p.note("delete the offset of a subscribed topic", exchange[*kmsg.OffsetDeleteResponse](a.wire, 0, &kmsg.OffsetDeleteRequest{
		Group: a.group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: a.topic, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, 1)}},
	}).Topics[0].Partitions[0].ErrorCode)
	p.note("delete a live group", exchange[*kmsg.DeleteGroupsResponse](a.wire, 3, &kmsg.DeleteGroupsRequest{Groups: []string{a.group}}).Groups[0].ErrorCode)

	b.beat("the second leaves", b.brief(-1))
	a.beat("the first gets both again", a.brief(a.generation))
	a.beat("it leaves", a.brief(-1))
	a.beat("it leaves twice", a.brief(-1))
	p.note("commit without joining an empty group", stranger.commitIn(-1, 0))
	p.note("delete an empty group", a.deleteGroup())
}

func staticConsumerEdges(p *probe) {
	first := p.newModernMember("static-consumers", "first")
	first.instanceID = new("instance")
	second, other := first, first
	second.id, other.instanceID = "second", new("other")
	first.beat("join", first.request())
	epoch := first.generation
	second.beat("a successor joins too early", second.request())
	other.beat("a heartbeat with an unknown instance id", other.brief(epoch))
	first.beat("leave for a while", first.brief(-2))
	first.describe("with a member that is away")
	first.beat("a heartbeat while away", first.brief(epoch))
	p.note("commit while away", first.commitIn(epoch, 0))
	second.beat("the successor joins", second.request())
	first.beat("a heartbeat of the replaced member", first.brief(epoch))
	first.beat("the replaced member leaves", first.brief(-2))
	p.note("commit of the replaced member", first.commitIn(epoch, 0))
	p.note("a tool removes the successor", exchange[*kmsg.LeaveGroupResponse](first.wire, 5, &kmsg.LeaveGroupRequest{
		Group: first.group, Members: []kmsg.LeaveGroupRequestMember{{InstanceID: first.instanceID}},
	}).Members[0].ErrorCode)
	second.beat("its heartbeat", second.brief(second.generation))
}

// rejoin is a cooperative classic member's join and sync. If it leads, it takes both partitions.
func (m *modernMember) rejoin(question string, userData []byte) {
	subscription := kmsg.ConsumerMemberMetadata{Version: 1, Topics: []string{m.topic}}
	subscription.OwnedPartitions = []kmsg.ConsumerMemberMetadataOwnedPartition{{Topic: m.topic, Partitions: m.assigned}}
	joined := &kmsg.JoinGroupResponse{ErrorCode: kerr.MemberIDRequired.Code}
	for joined.ErrorCode == kerr.MemberIDRequired.Code {
		joined = exchange[*kmsg.JoinGroupResponse](m.wire, 7, &kmsg.JoinGroupRequest{
			Group: m.group, MemberID: m.id, ProtocolType: "consumer", SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
			Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "cooperative-sticky", Metadata: subscription.AppendTo(nil)}},
		})
		m.id, m.generation = joined.MemberID, joined.Generation
	}
	assignment := kmsg.ConsumerMemberAssignment{Topics: []kmsg.ConsumerMemberAssignmentTopic{{Topic: m.topic, Partitions: []int32{0, 1}}}, UserData: userData}
	synced := exchange[*kmsg.SyncGroupResponse](m.wire, 4, &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, Generation: m.generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: m.id, MemberAssignment: assignment.AppendTo(nil)}},
	})
	m.p.must(max(joined.ErrorCode, synced.ErrorCode))
	if err := assignment.ReadFrom(synced.MemberAssignment); err != nil {
		m.t.Fatalf("%s: %v", question, err)
	}
	m.assigned = assignment.Topics[0].Partitions
	m.p.note(question, 0, int64(m.generation), int64(len(joined.Members)), int64(len(m.assigned)))
}

func upgradeEdges(p *probe) {
	old := p.newModernMember("upgraded", "")
	modern, alien := old, old
	modern.id = "modern"
	old.rejoin("a classic member joins, with an assignor that has data of its own", []byte("data"))
	modern.beat("a member of the new protocol joins that group", modern.request())
	old.rejoin("the classic member assigns without such data", nil)
	modern.beat("a heartbeat of the new protocol without a join", modern.brief(old.generation))
	old.describe("before the upgrade")

	modern.beat("a member of the new protocol joins", modern.request())
	old.describe("after the upgrade")
	p.note("a member that is no consumer joins", alien.join("connect", 60_000))
	p.note("the classic member commits", old.commit(old.topic, 1))
	p.note("its heartbeat", old.heartbeat())
	old.rejoin("it joins with both partitions", nil)
	stale := old
	p.note("its heartbeat before it has let go", old.heartbeat())
	old.rejoin("it joins with one", nil)
	p.note("its heartbeat after that", old.heartbeat())
	p.note("its heartbeat in the earlier generation", stale.heartbeat())
	modern.beat("the new member gets the other", modern.brief(modern.generation))
	old.describe("with a member of each protocol")

	modern.beat("the new member leaves", modern.brief(-1))
	old.describe("after the rollback")
	p.note("the classic member commits again", old.commit(old.topic, 2))
	p.note("its heartbeat after the rollback", old.heartbeat())
	old.rejoin("it leads again", nil)
}
