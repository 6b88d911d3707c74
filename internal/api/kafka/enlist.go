package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
)

// KIP-890 came in two steps. The first brought TRANSACTION_ABORTABLE. In the second, a write
// or a commit of offsets joins its transaction by itself, and the end brings a new epoch.
const (
	firstAbortableProduceVersion = 11
	firstAbortableOffsetsVersion = 4

	firstEnlistingProduceVersion = 12
	firstEnlistingOffsetsVersion = 5
	firstBumpingEndVersion       = 5
)

// abortable tells a producer that writes outside its transaction that it may abort and go on.
func abortable(err error) error {
	return recode(err, kerr.TransactionAbortable, errcode.TransactionEnded)
}

// enlist adds the partitions of a request's transactional writes to their transaction, or refuses those writes.
func (c *call) enlist(ctx context.Context, writes []write) {
	var producer batch.Header
	var joining []*write
	var partitions []metadata.PartitionID
	for i := range writes {
		w := &writes[i]
		if w.err != nil || w.transactionalID == "" {
			continue
		}
		header, _ := batch.ParseHeader(w.data) // check has parsed it
		if len(joining) == 0 {
			producer = header
		} else if header.ProducerID != producer.ProducerID || header.ProducerEpoch != producer.ProducerEpoch {
			w.err = refuse(kerr.InvalidProducerIDMapping, "the transactional batches of a request have one producer id and epoch")
			continue
		}
		// Sequences start at 0 in each transaction, so a partition that does not know the producer has missed a batch.
		w.Follows = true
		joining, partitions = append(joining, w), append(partitions, metadata.PartitionID{TopicID: w.topic.GetId(), Partition: w.partition})
	}
	if len(joining) == 0 {
		return
	}
	err := c.service.Writes.EnlistKafka(ctx, transactionOf(joining[0].transactionalID, producer.ProducerID, producer.ProducerEpoch), partitions)
	for _, w := range joining {
		w.err = err
	}
}

// stageOffsets returns an error for each.
func (c *call) stageOffsets(ctx context.Context, request *kmsg.TxnOffsetCommitRequest, offsets []coordinator.KafkaOffset) []error {
	ref := transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch)
	if request.Version >= firstEnlistingOffsetsVersion && len(offsets) > 0 {
		if err := c.service.Transactions.EnlistKafkaGroup(ctx, ref, request.Group); err != nil {
			return slices.Repeat([]error{err}, len(offsets))
		}
	}
	errs := c.service.Offsets.CommitKafkaOffsets(ctx, request.Group, memberOf(request.MemberID, request.InstanceID, request.Generation), ref, offsets)
	if request.Version >= firstAbortableOffsetsVersion {
		for i, err := range errs {
			errs[i] = abortable(err)
		}
	}
	return errs
}
