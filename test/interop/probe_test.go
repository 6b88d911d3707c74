//go:build interop

package interop

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/testkit"
)

// A probe puts single requests to a cluster, and writes down the answers.
type probe struct {
	t       *testing.T
	seed    *wire
	answers []answer
}

type answer struct{ question, text string }

// note records an error code, and whatever else of the response should be the same on every broker.
func (p *probe) note(question string, code int16, details ...int64) {
	text := codeName(code)
	if len(details) > 0 {
		text += fmt.Sprint(" ", details)
	}
	p.answers = append(p.answers, answer{question, text})
}

func codeName(code int16) string {
	if code == 0 {
		return "NONE"
	}
	return kerr.TypedErrorForCode(code).Message
}

// settled repeats a request while its answer says only that the broker is not ready for it.
func (p *probe) settled(attempt func() int16) (code int16) {
	p.t.Helper()
	notReady := []int16{
		kerr.CoordinatorLoadInProgress.Code, kerr.CoordinatorNotAvailable.Code, kerr.NotCoordinator.Code,
		kerr.ConcurrentTransactions.Code, kerr.NotLeaderForPartition.Code, kerr.LeaderNotAvailable.Code,
	}
	eventually(p.t, "a final answer", func() error {
		if code = attempt(); slices.Contains(notReady, code) {
			return kerr.ErrorForCode(code)
		}
		return nil
	})
	return code
}

// must is for the requests that only set the scene.
func (p *probe) must(code int16) {
	p.t.Helper()
	testkit.Must(p.t, kerr.ErrorForCode(code))
}

func (p *probe) dial(host string, port int32) *wire {
	return dial(p.t, net.JoinHostPort(host, strconv.Itoa(int(port))))
}

func (p *probe) createTopic(topic kmsg.CreateTopicsRequestTopic) int16 {
	request := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{topic}, TimeoutMillis: 60_000}
	return exchange[*kmsg.CreateTopicsResponse](p.seed, 7, request).Topics[0].ErrorCode
}

func (p *probe) metadata(topic string) *kmsg.MetadataResponse {
	return exchange[*kmsg.MetadataResponse](p.seed, 12, &kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}})
}

// A shard is one partition, as reached through one broker.
type shard struct {
	*wire
	topic       string
	partition   int32
	leaderEpoch int32
}

// newShard creates a topic of one partition and connects to its leader.
func (p *probe) newShard(topic string) shard {
	p.t.Helper()
	return p.newShardWith(topic)
}

func (p *probe) leaderOf(topic string) (s shard) {
	p.t.Helper()
	eventually(p.t, "a leader", func() error {
		metadata := p.metadata(topic)
		for _, partition := range metadata.Topics[0].Partitions {
			for _, broker := range metadata.Brokers {
				if broker.NodeID == partition.Leader {
					s = shard{p.dial(broker.Host, broker.Port), topic, 0, partition.LeaderEpoch}
					code, _ := s.listOffset(-1)
					return kerr.ErrorForCode(code)
				}
			}
		}
		return fmt.Errorf("the metadata is %+v", metadata.Topics[0])
	})
	return s
}

func (s shard) produce(batch []byte) (code int16, offset int64) { return s.produceAs(nil, -1, batch) }

func (s shard) produceAs(transactionalID *string, acks int16, batch []byte) (code int16, offset int64) {
	response := exchange[*kmsg.ProduceResponse](s.wire, 9, &kmsg.ProduceRequest{
		TransactionID: transactionalID, Acks: acks, TimeoutMillis: 60_000,
		Topics: []kmsg.ProduceRequestTopic{{
			Topic: s.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: s.partition, Records: batch}},
		}},
	}).Topics[0].Partitions[0]
	return response.ErrorCode, response.BaseOffset
}

func (s shard) fetch(offset int64) (code int16, end int64) {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.FetchOffset = s.partition, offset
	partition.CurrentLeaderEpoch, partition.PartitionMaxBytes = s.leaderEpoch, 1<<20
	request := kmsg.NewPtrFetchRequest()
	request.Topics = []kmsg.FetchRequestTopic{{Topic: s.topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	response := exchange[*kmsg.FetchResponse](s.wire, 12, request).Topics[0].Partitions[0]
	return response.ErrorCode, response.HighWatermark
}

func (s shard) listOffset(timeMs int64) (code int16, offset int64) {
	response := exchange[*kmsg.ListOffsetsResponse](s.wire, 7, &kmsg.ListOffsetsRequest{
		ReplicaID: -1,
		Topics: []kmsg.ListOffsetsRequestTopic{{Topic: s.topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{
			{Partition: s.partition, CurrentLeaderEpoch: s.leaderEpoch, Timestamp: timeMs},
		}}},
	}).Topics[0].Partitions[0]
	return response.ErrorCode, response.Offset
}

func (s shard) deleteRecords(before int64) (code int16, start int64) {
	response := exchange[*kmsg.DeleteRecordsResponse](s.wire, 2, &kmsg.DeleteRecordsRequest{
		TimeoutMillis: 60_000,
		Topics: []kmsg.DeleteRecordsRequestTopic{{
			Topic: s.topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: s.partition, Offset: before}},
		}},
	}).Topics[0].Partitions[0]
	return response.ErrorCode, response.LowWatermark
}

// The kinds of coordinator.
const (
	ofGroup       = 0
	ofTransaction = 1
)

func (p *probe) coordinator(kind int8, key string) *wire {
	p.t.Helper()
	var response *kmsg.FindCoordinatorResponse
	p.must(p.settled(func() int16 {
		response = exchange[*kmsg.FindCoordinatorResponse](p.seed, 3, &kmsg.FindCoordinatorRequest{CoordinatorType: kind, CoordinatorKey: key})
		return response.ErrorCode
	}))
	return p.dial(response.Host, response.Port)
}

func (p *probe) initProducer(w *wire, transactionalID *string, timeoutMs int32, previous producer) (code int16, next producer) {
	code = p.settled(func() int16 {
		response := exchange[*kmsg.InitProducerIDResponse](w, 4, &kmsg.InitProducerIDRequest{
			TransactionalID: transactionalID, TransactionTimeoutMillis: timeoutMs, ProducerID: previous.id, ProducerEpoch: previous.epoch,
		})
		next = producer{response.ProducerID, response.ProducerEpoch}
		return response.ErrorCode
	})
	return code, next
}
