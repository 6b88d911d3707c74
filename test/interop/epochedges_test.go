//go:build interop

package interop

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func (p *probe) newTransactor(name string, timeoutMs int32) transactor {
	tr := transactor{probe: p, coordinator: p.coordinator(ofTransaction, name), name: name}
	p.must(p.settled(func() int16 {
		response := exchange[*kmsg.InitProducerIDResponse](tr.coordinator, 5, &kmsg.InitProducerIDRequest{
			TransactionalID: &name, TransactionTimeoutMillis: timeoutMs, ProducerID: -1, ProducerEpoch: -1,
		})
		tr.producer = producer{response.ProducerID, response.ProducerEpoch}
		return response.ErrorCode
	}))
	return tr
}

// send writes one record with a version of Produce. From version 12 on, that adds the partition.
func (tr transactor) send(version int16, s shard, sequence int32) (code int16, offset int64) {
	answer := exchange[*kmsg.ProduceResponse](s.wire, version, &kmsg.ProduceRequest{
		TransactionID: &tr.name, Acks: -1, TimeoutMillis: 60_000,
		Topics: []kmsg.ProduceRequestTopic{{
			Topic: s.topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: encodeBatch(tr.producer, sequence, transactionalBit, 10)}},
		}},
	}).Topics[0].Partitions[0]
	return answer.ErrorCode, answer.BaseOffset
}

// sendOffset adds the group from version 5 on, and gives the topic's id from version 6 on.
func (tr transactor) sendOffset(version int16, m member, topic string, offset int64) int16 {
	return tr.probe.settled(func() int16 {
		return exchange[*kmsg.TxnOffsetCommitResponse](m.wire, version, &kmsg.TxnOffsetCommitRequest{
			TransactionalID: tr.name, ProducerID: tr.id, ProducerEpoch: tr.epoch, Group: m.group, MemberID: m.id, Generation: m.generation,
			Topics: []kmsg.TxnOffsetCommitRequestTopic{{
				Topic: topic, TopicID: tr.probe.metadata(topic).Topics[0].TopicID,
				Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}},
			}},
		}).Topics[0].Partitions[0].ErrorCode
	})
}

// finish notes the answer to EndTxn, and returns the producer as it goes on once the markers are written.
func (tr transactor) finish(question string, version int16, commit bool) transactor {
	var response *kmsg.EndTxnResponse
	code := tr.probe.settled(func() int16 {
		response = exchange[*kmsg.EndTxnResponse](tr.coordinator, version, &kmsg.EndTxnRequest{
			TransactionalID: tr.name, ProducerID: tr.id, ProducerEpoch: tr.epoch, Commit: commit,
		})
		return response.ErrorCode
	})
	tr.probe.note(question, code, int64(response.ProducerEpoch))
	if response.ProducerID >= 0 {
		tr.producer = producer{response.ProducerID, response.ProducerEpoch}
	}
	tr.awaitStateOtherThan("PrepareCommit", "PrepareAbort")
	return tr
}

func (tr transactor) describe() kmsg.DescribeTransactionsResponseTransactionState {
	return exchange[*kmsg.DescribeTransactionsResponse](tr.coordinator, 0, &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{tr.name}}).TransactionStates[0]
}

func (tr transactor) awaitStateOtherThan(states ...string) {
	eventually(tr.probe.t, "the transaction to end", func() error {
		if state := tr.describe().State; slices.Contains(states, state) {
			return fmt.Errorf("it is %s", state)
		}
		return nil
	})
}

func (tr transactor) noteDescription(question string) {
	d := tr.describe()
	tr.probe.answers = append(tr.probe.answers, answer{question, fmt.Sprintf("%s %q, same producer %v, epoch %d, timeout %d, started %v, in %d topics",
		codeName(d.ErrorCode), d.State, d.ProducerID == tr.id, d.ProducerEpoch, d.TimeoutMillis, d.StartTimestamp > 0, len(d.Topics))})
}

// epochEdges is for the second transaction protocol of KIP-890.
func epochEdges(p *probe) {
	s, m := p.newShard("epochs"), p.outsider("epochs")
	first := p.newTransactor("epochs", 60_000)
	impostor := first
	impostor.id++
	p.noting("produce under another producer id")(impostor.send(12, s, 0))
	impostor.finish("abort under another producer id", 5, false)
	p.noting("a transactional batch with no transactional id")(s.produce(encodeBatch(first.producer, 0, transactionalBit, 10)))
	p.noting("Produce 11 before adding the partition")(first.send(11, s, 0))
	p.note("TxnOffsetCommit 4 before adding the group", first.sendOffset(4, m, s.topic, 1))
	first.finish("commit before beginning", 5, true)
	second := first.finish("abort before beginning", 5, false)
	first.finish("abort twice", 5, false)
	p.noting("a late write of the empty transaction")(first.send(12, s, 0))

	p.noting("produce")(second.send(12, s, 0))
	p.note("send an offset", second.sendOffset(5, m, s.topic, 1))
	p.note("send it by topic id", second.sendOffset(6, m, s.topic, 1))
	p.note("send one for an unknown topic id", second.sendOffset(6, m, "unknown", 1))
	stranger := p.outsider("no such group")
	stranger.id, stranger.generation = "stranger", 1
	p.note("send one as a member of an unknown group", second.sendOffset(5, stranger, s.topic, 1))
	p.note("the same in version 6", second.sendOffset(6, stranger, s.topic, 1))
	p.noting("stable offset while it is pending")(m.stableOffset(s.topic))
	first.finish("a late abort while the next is open", 5, false)
	third := second.finish("commit", 5, true)
	p.noting("stable offset after the commit")(m.stableOffset(s.topic))
	second.finish("commit twice", 5, true)
	second.finish("abort after the commit", 5, false)
	second.finish("commit again in the first protocol", 4, true)
	third.finish("commit nothing", 5, true)
	p.noting("a late write")(second.send(12, s, 1))
	p.note("a late offset", second.sendOffset(5, m, s.topic, 2))
	code, recovered := p.initProducer(second.coordinator, &second.name, 60_000, second.producer)
	p.note("ask for the epoch that a lost answer gave", code, int64(recovered.epoch))

	p.noting("the sequence does not carry on")(third.send(12, s, 1))
	p.noting("it starts again")(third.send(12, s, 0))
	fourth := third.finish("abort", 5, false)
	p.note("back to the first protocol", fourth.addPartition(s.topic))
	p.note("AddOffsetsToTxn 4", exchange[*kmsg.AddOffsetsToTxnResponse](fourth.coordinator, 4, &kmsg.AddOffsetsToTxnRequest{
		TransactionalID: fourth.name, ProducerID: fourth.id, ProducerEpoch: fourth.epoch, Group: m.group,
	}).ErrorCode)
	p.noting("produce in the first protocol")(fourth.send(11, s, 0))
	fourth.finish("commit in the first protocol", 4, true)
	p.noting("on to the second, in the same epoch")(fourth.send(12, s, 1))
	fourth.finish("commit in the second protocol", 5, true)
	fourth.succeed()
	fourth.finish("commit twice when fenced", 5, true)

	slow := p.newTransactor("slow", 500)
	p.note("begin a slow transaction", slow.sendOffset(5, m, s.topic, 3))
	slow.awaitStateOtherThan("Ongoing", "PrepareEpochFence", "PrepareAbort")
	p.noting("produce after the timeout")(slow.send(12, s, 0))
	slow.finish("commit after the timeout", 5, true)
	slow.finish("abort after the timeout", 5, false)
	p.noting("a producer's first batch does not start at 0")(p.newTransactor("gap", 60_000).send(12, p.newShard("gap"), 1))
}

// noteProducers notes the epoch, last sequence and open offset of each.
func (p *probe) noteProducers(question string, s shard) {
	answer := exchange[*kmsg.DescribeProducersResponse](s.wire, 0, &kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: s.topic, Partitions: []int32{s.partition}}},
	}).Topics[0].Partitions[0]
	var details []int64
	for _, producer := range answer.ActiveProducers {
		details = append(details, int64(producer.ProducerEpoch), int64(producer.LastSequence), producer.CurrentTxnStartOffset)
	}
	p.note(question, answer.ErrorCode, details...)
}

// noteListing notes how many ids of this producer pass a filter, and how many of its states are unknown.
func (tr transactor) noteListing(question string, version int16, request kmsg.ListTransactionsRequest) {
	request.ProducerIDFilters = []int64{tr.id}
	var response *kmsg.ListTransactionsResponse
	code := tr.probe.settled(func() int16 {
		response = exchange[*kmsg.ListTransactionsResponse](tr.coordinator, version, &request)
		return response.ErrorCode
	})
	tr.probe.note(question, code, int64(len(response.TransactionStates)), int64(len(response.UnknownStateFilters)))
}

func (tr transactor) abortIn(version int16, s shard) int16 {
	return exchange[*kmsg.WriteTxnMarkersResponse](s.wire, version, &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: tr.id, ProducerEpoch: tr.epoch, CoordinatorEpoch: 1000,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: s.topic, Partitions: []int32{s.partition}}},
	}}}).Markers[0].Topics[0].Partitions[0].ErrorCode
}

// inspectionEdges is for the APIs of KIP-664.
func inspectionEdges(p *probe) {
	s := p.newShard("inspected")
	unknownTopic, badTopic, unknownPartition := s, s, s
	unknownTopic.topic, badTopic.topic, unknownPartition.partition = "unknown", "a b", 1
	p.noteProducers("producers of an empty partition", s)
	p.noteProducers("producers of an unknown topic", unknownTopic)
	p.noteProducers("producers of a topic with a bad name", badTopic)
	p.noteProducers("producers of an unknown partition", unknownPartition)
	old := p.newTransactor("inspected", 60_000)
	transactor{probe: p, coordinator: p.coordinator(ofTransaction, "unknown"), name: "unknown", producer: anonymous}.noteDescription("describe an unknown id")
	p.note("describe an empty id", transactor{coordinator: old.coordinator}.describe().ErrorCode)
	old.noteDescription("describe a new id")
	old.noteListing("a new id is older than an hour", 1, kmsg.ListTransactionsRequest{DurationFilterMillis: 3_600_000})

	for sequence := range int32(2) {
		p.noting("produce")(old.send(12, s, sequence))
	}
	old.noteDescription("describe an open transaction")
	p.noteProducers("producers while it is open", s)
	old.noteListing("list", 0, kmsg.ListTransactionsRequest{})
	old.noteListing("list by state", 0, kmsg.ListTransactionsRequest{StateFilters: []string{"Ongoing", "Dead", "PrepareEpochFence", "Stuck"}})
	old.noteListing("list by an unknown state", 0, kmsg.ListTransactionsRequest{StateFilters: []string{"ongoing"}})
	old.noteListing("list those older than an hour", 1, kmsg.ListTransactionsRequest{DurationFilterMillis: 3_600_000})
	for _, pattern := range []string{"ins.*", "inspect", "ins|inspected", "", "("} {
		old.noteListing("list by the pattern "+pattern, 2, kmsg.ListTransactionsRequest{DurationFilterMillis: -1, TransactionalIDPattern: &pattern})
	}
	tr := old.finish("commit", 5, true)
	tr.noteDescription("describe a committed transaction")
	p.noteProducers("producers after the commit", s)
	tr = tr.finish("abort nothing", 5, false)
	tr.noteDescription("describe an aborted transaction")
	tr = tr.succeed()
	tr.noteDescription("describe an id that has been taken over")

	p.noting("produce again")(tr.send(12, s, 0))
	p.note("an operator aborts in an unknown topic", tr.abortIn(1, unknownTopic))
	p.note("an operator aborts an earlier epoch", old.abortIn(1, s))
	p.note("an operator aborts", tr.abortIn(2, s))
}
