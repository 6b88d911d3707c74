package kafka

import (
	"context"
	"math/rand/v2"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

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
