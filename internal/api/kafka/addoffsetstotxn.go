package kafka

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
)

func addOffsetsToTxn(ctx context.Context, c *call, request *kmsg.AddOffsetsToTxnRequest, response *kmsg.AddOffsetsToTxnResponse) {
	err := cmp.Or(c.checkTransactionalID(access.Write, request.TransactionalID), c.checkGroup(access.Read, request.Group))
	if err == nil {
		err = c.service.Transactions.AddKafkaOffsets(ctx, transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), request.Group)
	}
	response.ErrorCode = transactionCode(err, request.Version >= 2)
}
