package budget

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/protoitems"
	"github.com/millpond-log/millpond/internal/format/rpccodec"
)

// itemLimits bound what the requests in hand have been decoded into. Their bytes do
// not: 48 MiB of empty records would take 3.6 GB. An item takes about 150 bytes at most.
var itemLimits = admit.Limits{
	Allowance: 256, Line: protoitems.MaxRequest, Express: protoitems.MaxRequest / 5,
	Grace: poolLimits.Grace, Tolerated: protoitems.MaxRequest / 2,
}

// decode counts a request's items and pays for them, and only then builds them.
func (call *call) decode(encoded *rpccodec.Encoded, m proto.Message) error {
	items, err := protoitems.Count(encoded.Bytes(), m, protoitems.MaxRequest)
	if err != nil {
		refusal, _ := status.New(codes.InvalidArgument, err.Error()).WithDetails(errcode.ToProto(errcode.New(errcode.TooLarge, "%v", err))) // both are valid
		return refusal.Err()
	}
	if items > 0 && !call.anonymous {
		if err := call.payForItems(items); err != nil {
			return err
		}
	}
	if err := encoded.Decode(m); err != nil {
		return status.Errorf(codes.Internal, "the request cannot be decoded: %v", err) // gRPC's own code for this
	}
	return nil
}

func (call *call) payForItems(items int) error {
	c := call.conn
	l, ok := c.items.TryBorrow(items, true)
	if !ok {
		ctx, cancel := context.WithTimeout(call.ctx, maxPause)
		defer cancel()
		var err error
		l, err = c.items.Borrow(ctx, items, false)
		if ended := call.ctx.Err(); err != nil && ended != nil {
			return status.FromContextError(ended).Err()
		} else if err != nil {
			c.budget.refused.Add(1)
			return errNoRoomForRequest
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	call.current.items = l
	return nil
}
