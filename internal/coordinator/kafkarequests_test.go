package coordinator_test

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
)

// A seat is a member's place in a generation.
type seat struct {
	id         string
	instance   *string
	generation int32
}

var outsider = seat{generation: -1}

func joinRequest(s seat) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: group, MemberID: s.id, InstanceID: s.instance, SessionTimeoutMillis: 30_000, RebalanceTimeoutMillis: 30_000, ProtocolType: "consumer",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: (&kmsg.ConsumerMemberMetadata{Topics: []string{topic}}).AppendTo(nil)}},
	}
}

// join is for a member that has the group to itself.
func (c *cluster) join(s seat) seat {
	c.T.Helper()
	response := ask[*kmsg.JoinGroupResponse](c, joinRequest(s))
	if s.id == "" && s.instance == nil {
		s.id = response.MemberID
		response = ask[*kmsg.JoinGroupResponse](c, joinRequest(s))
	}
	c.expect(response.ErrorCode, nil)
	return seat{response.MemberID, s.instance, response.Generation}
}

func (c *cluster) sync(s seat, assignment string) *kmsg.SyncGroupResponse {
	return ask[*kmsg.SyncGroupResponse](c, &kmsg.SyncGroupRequest{
		Group: group, MemberID: s.id, InstanceID: s.instance, Generation: s.generation, ProtocolType: new("consumer"), Protocol: new("range"),
		GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: s.id, MemberAssignment: []byte(assignment)}},
	})
}

func (c *cluster) heartbeat(s seat) int16 {
	return ask[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{Group: group, MemberID: s.id, InstanceID: s.instance, Generation: s.generation}).ErrorCode
}

func (c *cluster) leave(s seat) int16 {
	request := &kmsg.LeaveGroupRequest{Group: group, Members: []kmsg.LeaveGroupRequestMember{{MemberID: s.id, InstanceID: s.instance}}}
	return ask[*kmsg.LeaveGroupResponse](c, request).Members[0].ErrorCode
}

func (c *cluster) commit(s seat, partition int32, offset int64, metadata string) int16 {
	return ask[*kmsg.OffsetCommitResponse](c, &kmsg.OffsetCommitRequest{
		Group: group, MemberID: s.id, InstanceID: s.instance, Generation: s.generation,
		Topics: []kmsg.OffsetCommitRequestTopic{{Topic: topic, TopicID: c.topicID(), Partitions: []kmsg.OffsetCommitRequestTopicPartition{
			{Partition: partition, Offset: offset, LeaderEpoch: 7, Metadata: &metadata},
		}}},
	}).Topics[0].Partitions[0].ErrorCode
}

// offset returns the group's offset in partition 0.
func (c *cluster) offset(stable bool) kmsg.OffsetFetchResponseTopicPartition {
	return ask[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{
		Group: group, RequireStable: stable, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: []int32{0}}},
	}).Topics[0].Partitions[0]
}

func (c *cluster) expectOffset(want int64) {
	c.T.Helper()
	if got := c.offset(false); got.ErrorCode != 0 || got.Offset != want {
		c.T.Errorf("the offset is %+v, want %d", got, want)
	}
}

func (c *cluster) deleteOffset() (whole, partition int16) {
	response := ask[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{
		Group: group, Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}}},
	})
	if response.ErrorCode != 0 {
		return response.ErrorCode, 0
	}
	return 0, response.Topics[0].Partitions[0].ErrorCode
}

func (c *cluster) describe() kmsg.DescribeGroupsResponseGroup {
	return ask[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Groups: []string{group}}).Groups[0]
}

func (c *cluster) deleteGroup() int16 {
	return ask[*kmsg.DeleteGroupsResponse](c, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode
}

const transactionalID = "payer"

// An epoch is what a transactional producer holds.
type epoch struct {
	producerID int64
	number     int16
}

var noEpoch = epoch{-1, -1}

func (c *cluster) tryInit(held epoch, timeoutMs int32) (epoch, int16) {
	response := ask[*kmsg.InitProducerIDResponse](c, &kmsg.InitProducerIDRequest{
		TransactionalID: new(transactionalID), TransactionTimeoutMillis: timeoutMs, ProducerID: held.producerID, ProducerEpoch: held.number,
	})
	return epoch{response.ProducerID, response.ProducerEpoch}, response.ErrorCode
}

func (c *cluster) init(held epoch) epoch {
	c.T.Helper()
	next, code := c.tryInit(held, 60_000)
	c.expect(code, nil)
	return next
}

// add returns the code of the first partition.
func (c *cluster) add(e epoch, partitions ...int32) int16 {
	for _, p := range ask[*kmsg.AddPartitionsToTxnResponse](c, &kmsg.AddPartitionsToTxnRequest{
		TransactionalID: transactionalID, ProducerID: e.producerID, ProducerEpoch: e.number,
		Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: partitions}},
	}).Topics[0].Partitions {
		if p.Partition == partitions[0] {
			return p.ErrorCode
		}
	}
	return -1
}

func (c *cluster) topicID() [16]byte {
	return ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: new(topic)}}}).Topics[0].TopicID
}

// write appends a record to partition 0 of a single broker.
func (c *cluster) write(e epoch, sequence int32, value string) int16 {
	var builder batch.Builder
	builder.Add(batch.Record{TimeMs: 1_700_000_000_000, Value: []byte(value)})
	records := builder.Finish(batch.Options{Producer: batch.Producer{ID: e.producerID, Epoch: e.number, Sequence: sequence}, Transactional: true})
	response, err := (&kmsg.ProduceRequest{
		TransactionID: new(transactionalID), Acks: -1, TimeoutMillis: 30_000,
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, TopicID: c.topicID(), Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}}},
	}).RequestWith(c.Ctx, c.kafka.SeedBrokers()[0])
	testkit.Must(c.T, err)
	return response.Topics[0].Partitions[0].ErrorCode
}

func (c *cluster) addOffsets(e epoch) int16 {
	return ask[*kmsg.AddOffsetsToTxnResponse](c, &kmsg.AddOffsetsToTxnRequest{
		TransactionalID: transactionalID, ProducerID: e.producerID, ProducerEpoch: e.number, Group: group,
	}).ErrorCode
}

func (c *cluster) stage(e epoch, s seat, offset int64) int16 {
	return ask[*kmsg.TxnOffsetCommitResponse](c, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: transactionalID, ProducerID: e.producerID, ProducerEpoch: e.number, Group: group, MemberID: s.id, Generation: s.generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: topic, TopicID: c.topicID(), Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}},
		}},
	}).Topics[0].Partitions[0].ErrorCode
}

func (c *cluster) end(e epoch, commit bool) int16 {
	_, code := c.tryEnd(e, commit)
	return code
}

// tryEnd also returns the next epoch, in the second protocol.
func (c *cluster) tryEnd(e epoch, commit bool) (epoch, int16) {
	response := ask[*kmsg.EndTxnResponse](c, &kmsg.EndTxnRequest{
		TransactionalID: transactionalID, ProducerID: e.producerID, ProducerEpoch: e.number, Commit: commit,
	})
	return epoch{response.ProducerID, response.ProducerEpoch}, response.ErrorCode
}
