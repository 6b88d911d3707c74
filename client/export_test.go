package client

import (
	"context"
	"slices"

	"google.golang.org/grpc"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Intercept passes the unary calls of a new client through hook, so that tests
// can lose the requests and answers of real brokers.
func (c *Client) Intercept(hook grpc.UnaryClientInterceptor) error {
	plain := c.brokers.options
	defer func() { c.brokers.options = plain }()
	c.brokers.options = append(slices.Clip(plain), grpc.WithUnaryInterceptor(hook))
	for _, address := range c.brokers.seeds {
		if _, err := c.brokers.get(address); err != nil {
			return err
		}
	}
	return nil
}

// StepBackInSmallSteps is a query for the last records whose first answer is cut short.
func (c *Client) StepBackInSmallSteps(ctx context.Context, topic string, records int64) (int64, error) {
	req := &pb.ListOffsetsRequest{Topic: topic, LastRecords: &records, StepMaxBytes: 1}
	resp, err := c.listOffsets(ctx, req)
	if err != nil || !resp.GetPartitions()[0].GetLastRecordsUnfinished() {
		return -1, err
	}
	return c.finishStep(ctx, req, resp.GetPartitions()[0])
}
