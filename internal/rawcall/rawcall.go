// Package rawcall makes the calls of the gRPC API for which package client has no method,
// with a client's connections, retries and errors. It keeps gRPC out of that package's API.
package rawcall

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Send makes one attempt at one broker.
type Send func(context.Context, pb.BrokerServiceClient, ...grpc.CallOption) (proto.Message, error)

// Retrier repeats send until a broker gives a final answer. A client embeds one.
type Retrier func(ctx context.Context, first string, send Send) (proto.Message, error)

func (r Retrier) retrier() Retrier { return r }

// Client is a *client.Client.
type Client interface{ retrier() Retrier }

// Do makes a unary call, which must be safe to repeat. It goes first to the broker at first, unless that is empty.
func Do[Req, Resp proto.Message](ctx context.Context, c Client, first string,
	method func(pb.BrokerServiceClient, context.Context, Req, ...grpc.CallOption) (Resp, error), req Req,
) (Resp, error) {
	answer, err := c.retrier()(ctx, first, func(ctx context.Context, broker pb.BrokerServiceClient, options ...grpc.CallOption) (proto.Message, error) {
		return method(broker, ctx, req, options...)
	})
	resp, _ := answer.(Resp) // nil after an error
	return resp, err
}

// ClusterHeader is the gRPC metadata in which a client may name its cluster. A broker of another refuses the call.
const ClusterHeader = "millpond-cluster"
