package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
)

func endTxn(ctx context.Context, c *call, request *kmsg.EndTxnRequest, response *kmsg.EndTxnResponse) {
	err := c.checkTransactionalID(access.Write, request.TransactionalID)
	if err == nil {
		err = c.service.Transactions.EndKafkaTransaction(ctx, transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), request.Commit)
	}
	response.ErrorCode = transactionCode(err, request.Version >= 2)
}
