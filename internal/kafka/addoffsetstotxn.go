package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func addOffsetsToTxn(ctx context.Context, c *call, request *kmsg.AddOffsetsToTxnRequest, response *kmsg.AddOffsetsToTxnResponse) {
	err := c.service.AddKafkaOffsets(ctx, transactionOf(request.TransactionalID, request.ProducerID, request.ProducerEpoch), request.Group)
	response.ErrorCode = transactionCode(err, request.Version >= 2)
}
