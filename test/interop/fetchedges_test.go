//go:build interop

package interop

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetchOf returns a request for a topic's first partition, once for each offset.
func fetchOf(topic string, id [16]byte, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: id}}
	for _, offset := range offsets {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.FetchOffset, partition.PartitionMaxBytes = offset, 1<<20
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, partition)
	}
	return request
}

// noteFetch notes the response's code, and each partition's with its high watermark, its preferred replica and its size.
func (p *probe) noteFetch(question string, w *wire, version int16, request *kmsg.FetchRequest) *kmsg.FetchResponse {
	response := exchange[*kmsg.FetchResponse](w, version, request)
	var details []int64
	for _, topic := range response.Topics {
		for _, answer := range topic.Partitions {
			details = append(details, int64(answer.ErrorCode), answer.HighWatermark, int64(answer.PreferredReadReplica), int64(len(answer.RecordBatches)))
		}
	}
	p.note(question, response.ErrorCode, details...)
	return response
}

func topicIDEdges(p *probe) {
	s := p.newShard("by-id")
	id := p.metadata(s.topic).Topics[0].TopicID
	p.noting("produce")(s.produce(plainBatch()))
	for version := int16(13); version <= 18; version++ {
		p.noteFetch(fmt.Sprint("fetch by id, version ", version), s.wire, version, fetchOf("", id, 0))
	}
	p.noteFetch("fetch by an unknown id", s.wire, 18, fetchOf("", [16]byte{1, 2}, 0))
	p.noteFetch("fetch by the id of zeros", s.wire, 18, fetchOf("", [16]byte{}, 0))
	request := fetchOf("", id, 0)
	request.Rack = "no such rack"
	p.noteFetch("fetch from a rack without replicas", s.wire, 18, request)
	request.Topics[0].Partitions[0].Partition = 1
	p.noteFetch("fetch an unknown partition by id", s.wire, 18, request)
	produce := func(question string, id [16]byte, partition int32) {
		answer := exchange[*kmsg.ProduceResponse](s.wire, 13, &kmsg.ProduceRequest{Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
			{TopicID: id, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: plainBatch()}}},
		}}).Topics[0].Partitions[0]
		p.note(question, answer.ErrorCode, answer.BaseOffset, int64(answer.CurrentLeader.LeaderID))
	}
	produce("produce by id", id, 0)
	produce("produce by an unknown id", [16]byte{1, 2}, 0)
	produce("produce to an unknown partition by id", id, 1)
	described := exchange[*kmsg.MetadataResponse](p.seed, 13, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{TopicID: id}, {TopicID: [16]byte{1, 2}}}})
	p.note("metadata by id", described.ErrorCode, int64(len(described.Topics)), int64(described.Topics[0].ErrorCode+described.Topics[1].ErrorCode))

	request = fetchOf("", id, 2)
	request.SessionEpoch = 0
	session := p.noteFetch("begin a session by id", s.wire, 18, request).SessionID
	next := func(epoch int32) *kmsg.FetchRequest {
		request := kmsg.NewPtrFetchRequest()
		request.SessionID, request.SessionEpoch = session, epoch
		return request
	}
	p.noteFetch("go on by name", s.wire, 12, next(1))
	p.noteFetch("go on with nothing new", s.wire, 18, next(1))
	p.noting("produce")(s.produce(plainBatch()))
	p.noteFetch("go on with a new record", s.wire, 18, next(2))

	p.must(exchange[*kmsg.DeleteTopicsResponse](p.seed, 5, &kmsg.DeleteTopicsRequest{TopicNames: []string{s.topic}, TimeoutMillis: 60_000}).Topics[0].ErrorCode)
	eventually(p.t, "the id of a deleted topic to be unknown", func() error {
		if code := exchange[*kmsg.FetchResponse](s.wire, 18, fetchOf("", id, 0)).Topics[0].Partitions[0].ErrorCode; code != kerr.UnknownTopicID.Code {
			return fmt.Errorf("got %s", codeName(code))
		}
		return nil
	})
}

// listOffsets asks about the first partition, once for each timestamp.
func (s shard) listOffsets(version int16, timestamps ...int64) []kmsg.ListOffsetsResponseTopicPartition {
	topic := kmsg.ListOffsetsRequestTopic{Topic: s.topic}
	for _, timestamp := range timestamps {
		topic.Partitions = append(topic.Partitions, kmsg.ListOffsetsRequestTopicPartition{CurrentLeaderEpoch: -1, Timestamp: timestamp})
	}
	request := &kmsg.ListOffsetsRequest{ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{topic}}
	return exchange[*kmsg.ListOffsetsResponse](s.wire, version, request).Topics[0].Partitions
}

func timestampEdges(p *probe) {
	s := p.newShard("special-timestamps")
	p.noting("produce")(s.produce(plainBatch()))
	p.noting("produce")(s.produce(plainBatch()))
	p.noting("delete records")(s.deleteRecords(1))
	for version := int16(6); version <= 11; version++ {
		for timestamp := int64(-4); timestamp >= -7; timestamp-- {
			answer := s.listOffsets(version, timestamp)[0]
			p.note(fmt.Sprintf("timestamp %d in version %d", timestamp, version), answer.ErrorCode, answer.Offset, answer.Timestamp, int64(min(answer.LeaderEpoch, 0)))
		}
	}
	p.note("the greatest timestamp before version 7", s.listOffsets(6, -3)[0].ErrorCode)
}

func repeatEdges(p *probe) {
	s := p.newShard("repeats")
	for range 3 {
		p.noting("produce")(s.produce(plainBatch()))
	}
	p.noteFetch("fetch a partition twice", s.wire, 12, fetchOf(s.topic, [16]byte{}, 0, 2))
	listed := s.listOffsets(7, -1, -2)
	p.note("list a partition's offsets twice", listed[0].ErrorCode, int64(len(listed)))

	epoch := kmsg.OffsetForLeaderEpochRequestTopicPartition{CurrentLeaderEpoch: -1, LeaderEpoch: s.leaderEpoch}
	for _, end := range exchange[*kmsg.OffsetForLeaderEpochResponse](s.wire, 4, &kmsg.OffsetForLeaderEpochRequest{
		ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{Topic: s.topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{epoch, epoch}}},
	}).Topics[0].Partitions {
		p.note("ask for an epoch's end twice", end.ErrorCode, end.EndOffset)
	}

	deleted := exchange[*kmsg.DeleteRecordsResponse](s.wire, 2, &kmsg.DeleteRecordsRequest{
		TimeoutMillis: 60_000,
		Topics:        []kmsg.DeleteRecordsRequestTopic{{Topic: s.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Offset: 2}, {Offset: 1}}}},
	}).Topics[0].Partitions
	p.note("delete a partition's records twice", deleted[0].ErrorCode, deleted[0].LowWatermark, int64(len(deleted)))
}
