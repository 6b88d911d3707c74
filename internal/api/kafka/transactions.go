package kafka

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/security/access"
)

func initProducerID(ctx context.Context, c *call, request *kmsg.InitProducerIDRequest, response *kmsg.InitProducerIDResponse) {
	response.ProducerID, response.ProducerEpoch = -1, -1
	if response.ErrorCode = coordinatorCode(c.checkInit(request.TransactionalID)); response.ErrorCode != 0 {
		return
	}
	if (request.ProducerID == -1) != (request.ProducerEpoch == -1) {
		response.ErrorCode = kerr.InvalidRequest.Code
		return
	}
	if request.TransactionalID == nil {
		// With 63 random bits, nobody has to keep count.
		response.ProducerID, response.ProducerEpoch = rand.Int64(), 0
		return
	}
	// A producer that gives its id and epoch asks for the next epoch, and is fenced if another has had it (KIP-360).
	var held *statepb.TransactionRef
	if request.ProducerID != -1 {
		held = transactionOf(*request.TransactionalID, request.ProducerID, request.ProducerEpoch)
	}
	next, err := c.service.Transactions.InitKafkaProducer(ctx, *request.TransactionalID, int64(request.TransactionTimeoutMillis), held)
	response.ErrorCode = transactionCode(err, request.Version >= 4)
	if err == nil {
		response.ProducerID, response.ProducerEpoch = next.GetProducerId(), int16(next.GetEpoch())
	}
}

func (c *call) checkInit(transactionalID *string) error {
	if transactionalID == nil {
		return denial(c.CheckProducer(), kerr.ClusterAuthorizationFailed)
	}
	return c.checkTransactionalID(access.Write, *transactionalID)
}

func addPartitionsToTxn(ctx context.Context, c *call, request *kmsg.AddPartitionsToTxnRequest, response *kmsg.AddPartitionsToTxnResponse) {
	var partitions screened[metadata.TopicPartition]
	idRefusal := c.checkTransactionalID(access.Write, request.TransactionalID)
	for _, topic := range request.Topics {
		refusal := cmp.Or(idRefusal, c.checkTopic(access.Write, topic.Topic))
		for _, partition := range topic.Partitions {
			partitions.add(metadata.TopicPartition{Topic: topic.Topic, Partition: partition}, refusal)
		}
	}
	// All are added or none.
	errs := slices.Repeat([]error{coordinator.ErrNotAttempted}, len(partitions.allowed))
	if cmp.Or(partitions.refusals...) == nil {
		errs = c.service.Transactions.AddKafkaPartitions(ctx, transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), partitions.allowed)
	}
	errs = partitions.merge(errs)
	for _, topic := range request.Topics {
		answer := kmsg.AddPartitionsToTxnResponseTopic{Topic: topic.Topic}
		for _, partition := range topic.Partitions {
			answer.Partitions = append(answer.Partitions,
				kmsg.AddPartitionsToTxnResponseTopicPartition{Partition: partition, ErrorCode: transactionCode(errs[0], request.Version >= 2)})
			errs = errs[1:]
		}
		response.Topics = append(response.Topics, answer)
	}
}

func addOffsetsToTxn(ctx context.Context, c *call, request *kmsg.AddOffsetsToTxnRequest, response *kmsg.AddOffsetsToTxnResponse) {
	err := cmp.Or(c.checkTransactionalID(access.Write, request.TransactionalID), c.checkGroup(access.Read, request.Group))
	if err == nil {
		err = c.service.Transactions.AddKafkaOffsets(ctx, transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), request.Group)
	}
	response.ErrorCode = transactionCode(err, request.Version >= 2)
}

func endTxn(ctx context.Context, c *call, request *kmsg.EndTxnRequest, response *kmsg.EndTxnResponse) {
	err := c.checkTransactionalID(access.Write, request.TransactionalID)
	switch ref := transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch); {
	case err != nil:
	case request.Version < firstBumpingEndVersion:
		err = c.service.Transactions.EndKafkaTransaction(ctx, ref, request.Commit)
	default:
		var next *statepb.TransactionRef
		if next, err = c.service.Transactions.EndKafkaEpoch(ctx, ref, request.Commit); err == nil {
			response.ProducerID, response.ProducerEpoch = next.GetProducerId(), int16(next.GetEpoch())
		}
	}
	response.ErrorCode = transactionCode(err, request.Version >= 2)
}
