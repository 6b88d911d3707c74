package traffic

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// pack copies the events in Kafka's transactions, with its group's offsets. Each member has a transactional
// id of its own, so only its member epoch keeps it from committing after a partition has moved on (KIP-447).
func (a *actor) pack() {
	var producer *kafkaClient
	drop := func() {
		if producer != nil {
			producer.close()
			producer = nil
		}
	}
	defer drop()
	a.belong(kafkaCopyGroup, func(ctx context.Context, s *shipper, number int32) {
		var err error
		if producer == nil {
			if producer, err = a.dialKafka(kgo.TransactionalID(a.name), kgo.TransactionTimeout(transactionTimeout)); err != nil {
				a.surprise(err)
				return
			}
		}
		// This comes before the read, which would wait for the offsets that the last producer left open.
		if !a.identify(producer) || !s.copyOnce(ctx, producer, number) {
			drop()
		}
	})
}

// copyOnce copies what is new in a partition, and reports whether the producer may go on.
func (s *shipper) copyOnce(ctx context.Context, producer *kafkaClient, number int32) (alive bool) {
	records := s.read(ctx, number)
	if len(records) == 0 {
		return true
	}
	if err := producer.BeginTransaction(); err != nil {
		s.noteKafka(err, transactionLost...)
		s.owned[number].next = history.NoOffset
		return false
	}
	committed, alive := s.transactKafkaOnce(producer, s.oneIn(10), func(transaction string) error {
		var writes []history.Write
		for _, r := range records {
			writes = append(writes, history.Write{Partition: copies, Transaction: transaction, CopyOf: r.Value})
		}
		if err := s.fillKafka(producer, writes); err != nil {
			return err
		}
		err := s.stageOffset(producer, number)
		s.noteKafka(err, slices.Concat(transactionLost, membershipLost, []error{context.DeadlineExceeded})...)
		return err
	})
	if !committed {
		s.owned[number].next = history.NoOffset
	}
	return alive
}

// stageOffset adds the member's position in a partition to the open transaction.
func (s *shipper) stageOffset(producer *kafkaClient, number int32) error {
	ctx, cancel := context.WithTimeout(s.readers.ctx, hastyTimeout)
	defer cancel()
	id, epoch, err := producer.ProducerID(ctx)
	if err != nil {
		return err
	}
	request := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: s.name, ProducerID: id, ProducerEpoch: epoch, Group: s.group, MemberID: s.id, Generation: s.epoch,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{
			Topic: eventsTopic, TopicID: s.eventsID,
			Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: number, Offset: s.owned[number].next, LeaderEpoch: -1}},
		}},
	}
	response, err := request.RequestWith(ctx, producer)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(response.Topics[0].Partitions[0].ErrorCode)
}
