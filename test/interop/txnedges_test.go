//go:build interop

package interop

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A transactor holds a transactional id, and speaks to its coordinator.
type transactor struct {
	probe       *probe
	coordinator *wire
	name        string
	producer
}

func (tr transactor) addPartition(topic string) int16 {
	return tr.probe.settled(func() int16 {
		return exchange[*kmsg.AddPartitionsToTxnResponse](tr.coordinator, 3, &kmsg.AddPartitionsToTxnRequest{
			TransactionalID: tr.name, ProducerID: tr.id, ProducerEpoch: tr.epoch,
			Topics: []kmsg.AddPartitionsToTxnRequestTopic{{Topic: topic, Partitions: []int32{0}}},
		}).Topics[0].Partitions[0].ErrorCode
	})
}

func (tr transactor) addGroup(group string) int16 {
	return tr.probe.settled(func() int16 {
		return exchange[*kmsg.AddOffsetsToTxnResponse](tr.coordinator, 3, &kmsg.AddOffsetsToTxnRequest{
			TransactionalID: tr.name, ProducerID: tr.id, ProducerEpoch: tr.epoch, Group: group,
		}).ErrorCode
	})
}

func (tr transactor) commitOffset(m member, topic string, offset int64) int16 {
	return exchange[*kmsg.TxnOffsetCommitResponse](m.wire, 3, &kmsg.TxnOffsetCommitRequest{
		TransactionalID: tr.name, ProducerID: tr.id, ProducerEpoch: tr.epoch,
		Group: m.group, MemberID: m.id, Generation: m.generation,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset, LeaderEpoch: -1}},
		}},
	}).Topics[0].Partitions[0].ErrorCode
}

func (tr transactor) end(commit bool) int16 {
	return tr.probe.settled(func() int16 {
		return exchange[*kmsg.EndTxnResponse](tr.coordinator, 3, &kmsg.EndTxnRequest{
			TransactionalID: tr.name, ProducerID: tr.id, ProducerEpoch: tr.epoch, Commit: commit,
		}).ErrorCode
	})
}

func (tr transactor) produce(s shard, sequence int32) (code int16, offset int64) {
	return s.produceAs(&tr.name, -1, encodeBatch(tr.producer, sequence, transactionalBit, 10))
}

// succeed returns the next holder of the id.
func (tr transactor) succeed() transactor {
	var code int16
	code, tr.producer = tr.probe.initProducer(tr.coordinator, &tr.name, 60_000, anonymous)
	tr.probe.must(code)
	return tr
}

func transactionEdges(p *probe) {
	s := p.newShard("transactions")
	tr := transactor{probe: p, coordinator: p.coordinator(ofTransaction, "edges"), name: "edges"}
	code, _ := p.initProducer(tr.coordinator, &tr.name, 1<<31-1, anonymous)
	p.note("a timeout of 24 days", code)
	tr = tr.succeed()
	impostor := tr
	impostor.id++
	p.note("add a partition under another producer id", impostor.addPartition(s.topic))
	p.note("add an unknown topic", tr.addPartition("unknown"))
	p.note("commit before beginning", tr.end(true))
	p.noting("produce before adding the partition")(tr.produce(s, 0))
	p.note("add the partition", tr.addPartition(s.topic))
	p.noting("produce")(tr.produce(s, 0))
	pendingOffsetEdges(p, tr, s.topic)
	p.note("commit twice", tr.end(true))
	p.note("abort after the commit", tr.end(false))
	p.noting("produce after the commit")(tr.produce(s, 1))

	p.note("begin the next", tr.addPartition(s.topic))
	p.noting("the sequence carries on")(tr.produce(s, 1))
	successor := tr.succeed()
	p.noting("produce when fenced")(tr.produce(s, 2))
	p.note("add a partition when fenced", tr.addPartition(s.topic))
	p.note("add a group when fenced", tr.addGroup("pending"))
	p.note("commit when fenced", tr.end(true))
	code, _ = p.initProducer(tr.coordinator, &tr.name, 60_000, tr.producer)
	p.note("ask for a new epoch when fenced", code)
	p.note("the successor begins", successor.addPartition(s.topic))
	p.noting("the successor produces")(successor.produce(s, 0))
}

// pendingOffsetEdges adds an offset to an open transaction, and commits it.
func pendingOffsetEdges(p *probe, tr transactor, topic string) {
	m := p.outsider("pending")
	m.instanceID = new("instance")
	p.must(m.joinAsConsumer())
	p.must(m.sync())
	stale := m
	p.must(m.joinAsConsumer())
	p.must(m.sync())

	p.note("add a group", tr.addGroup(m.group))
	p.note("send an offset with a stale generation", tr.commitOffset(stale, topic, 2))
	p.note("send an offset", tr.commitOffset(m, topic, 1))
	p.noting("stable offset while it is pending")(m.stableOffset(topic))
	p.note("commit", tr.end(true))
	eventually(p.t, "the offset to be stable", func() error {
		code, _ := m.stableOffset(topic)
		return kerr.ErrorForCode(code)
	})
	p.noting("stable offset after the commit")(m.stableOffset(topic))
}
