//go:build interop

package interop

import "github.com/twmb/franz-go/pkg/kmsg"

// A member speaks to the coordinator of a classic group.
type member struct {
	*wire
	group, id  string
	instanceID *string
	generation int32
}

// join tries once, and takes on the id and generation that it is given.
func (m *member) join(protocolType string, sessionTimeoutMs int32) int16 {
	subscription := kmsg.ConsumerMemberMetadata{Topics: []string{"subscribed"}}
	response := exchange[*kmsg.JoinGroupResponse](m.wire, 7, &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instanceID, ProtocolType: protocolType,
		SessionTimeoutMillis: sessionTimeoutMs, RebalanceTimeoutMillis: 60_000,
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription.AppendTo(nil)}},
	})
	m.id, m.generation = response.MemberID, response.Generation
	return response.ErrorCode
}

func (m *member) joinAsConsumer() int16 { return m.join("consumer", 60_000) }

func (m *member) sync() int16 {
	return exchange[*kmsg.SyncGroupResponse](m.wire, 4, &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instanceID, Generation: m.generation,
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{
			{MemberID: m.id, MemberAssignment: new(kmsg.ConsumerMemberAssignment).AppendTo(nil)},
		},
	}).ErrorCode
}

func (m *member) heartbeat() int16 {
	return exchange[*kmsg.HeartbeatResponse](m.wire, 4, &kmsg.HeartbeatRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instanceID, Generation: m.generation,
	}).ErrorCode
}

func (m *member) leave() int16 {
	return exchange[*kmsg.LeaveGroupResponse](m.wire, 2, &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id}).ErrorCode
}

func (m *member) commit(topic string, offset int64) int16 {
	return exchange[*kmsg.OffsetCommitResponse](m.wire, 8, &kmsg.OffsetCommitRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instanceID, Generation: m.generation,
		Topics: []kmsg.OffsetCommitRequestTopic{{
			Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}},
		}},
	}).Topics[0].Partitions[0].ErrorCode
}

// stableOffset fetches the group's offset, unless a transaction is changing it.
func (m *member) stableOffset(topic string) (code int16, offset int64) {
	response := exchange[*kmsg.OffsetFetchResponse](m.wire, 7, &kmsg.OffsetFetchRequest{
		Group: m.group, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}},
	})
	if response.ErrorCode != 0 {
		return response.ErrorCode, -1
	}
	return response.Topics[0].Partitions[0].ErrorCode, response.Topics[0].Partitions[0].Offset
}

func (m *member) deleteGroup() int16 {
	return exchange[*kmsg.DeleteGroupsResponse](m.wire, 2, &kmsg.DeleteGroupsRequest{Groups: []string{m.group}}).Groups[0].ErrorCode
}

// outsider returns a client of a group that has not joined it.
func (p *probe) outsider(group string) member {
	m := member{wire: p.coordinator(ofGroup, group), group: group, generation: -1}
	p.must(p.settled(func() int16 {
		code, _ := m.stableOffset("subscribed")
		return code
	}))
	return m
}

func groupEdges(p *probe) {
	const topic = "subscribed"
	p.newShard(topic)
	outsider := p.outsider("edges")
	p.noting("offset of an unknown group")(outsider.stableOffset(topic))
	p.note("delete an unknown group", outsider.deleteGroup())
	p.note("commit without joining an empty group", outsider.commit(topic, 5))
	p.note("commit to an unknown topic", outsider.commit("unknown", 5))

	m, hasty, alien := outsider, outsider, outsider
	p.note("join with a session of 1 ms", hasty.join("consumer", 1))
	p.note("first join", m.joinAsConsumer())
	p.note("join with the given id", m.joinAsConsumer())
	p.note("commit before the assignment", m.commit(topic, 6))
	p.note("sync", m.sync())
	p.note("join with another protocol", alien.join("connect", 60_000))

	stale := m
	p.note("the leader joins again", m.joinAsConsumer(), int64(m.generation-stale.generation))
	p.note("sync with a stale generation", stale.sync())
	p.note("sync again", m.sync())
	p.note("heartbeat with a stale generation", stale.heartbeat())
	p.note("commit with a stale generation", stale.commit(topic, 7))
	p.note("commit without joining a live group", outsider.commit(topic, 8))
	p.noting("offset after the refused commits")(m.stableOffset(topic))
	p.note("commit backwards", m.commit(topic, 3))
	p.noting("offset after committing backwards")(m.stableOffset(topic))
	p.note("delete a live group", m.deleteGroup())

	p.note("leave", m.leave())
	p.note("leave twice", m.leave())
	p.note("heartbeat after leaving", m.heartbeat())
	p.note("commit after leaving", m.commit(topic, 9))
	p.note("join with the old id", m.joinAsConsumer())
	p.note("delete an empty group", m.deleteGroup())
	p.noting("offset of a deleted group")(outsider.stableOffset(topic))
}

func staticMemberEdges(p *probe) {
	p.newShard("static")
	first := p.outsider("static")
	first.instanceID = new("instance")
	second := first
	p.note("join", first.joinAsConsumer())
	p.note("sync", first.sync())
	p.note("a successor joins", second.joinAsConsumer(), int64(second.generation-first.generation))
	p.note("the successor syncs", second.sync())
	p.note("heartbeat of the replaced member", first.heartbeat())
	p.note("commit of the replaced member", first.commit("static", 1))
	p.note("commit of the successor", second.commit("static", 1))
}
