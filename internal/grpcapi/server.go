// Package grpcapi is the gRPC front end: it turns calls and streams into calls on the service.
package grpcapi

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/access"
	"github.com/millpond-log/millpond/internal/budget"
	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/service"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const maxAnswerMargin = 250 * time.Millisecond

// Source returns the node's service, or why there is none yet.
type Source func() (*service.Service, error)

type server struct {
	api.UnimplementedBrokerServiceServer
	source Source
	guard  *access.Guard
	polls  longPolls
}

// Register adds the client API to a gRPC server, which must be under a budget. Every method, unary
// or not, gets a stream handler, so that a caller is logged in before any of its messages is read.
func Register(registrar grpc.ServiceRegistrar, source Source, guard *access.Guard) {
	s, desc := &server{source: source, guard: guard}, api.BrokerService_ServiceDesc
	streams := slices.Clone(desc.Streams)
	for _, method := range desc.Methods {
		streams = append(streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: answerOnce(method.Handler)})
	}
	for i := range streams {
		streams[i].Handler = budget.Meter(s.admit(streams[i].Handler))
	}
	desc.Methods, desc.Streams = nil, streams
	registrar.RegisterService(&desc, s)
}

// admitted is the stream of a caller who has logged in.
type admitted struct {
	grpc.ServerStream
	ctx context.Context
}

func (a *admitted) Context() context.Context { return a.ctx }

func (s *server) admit(handle grpc.StreamHandler) grpc.StreamHandler {
	return func(srv any, stream grpc.ServerStream) error {
		ctx, err := s.login(stream.Context())
		if err != nil {
			return toStatus(err)
		}
		budget.Admit(ctx)
		return handle(srv, &admitted{stream, ctx})
	}
}

// answerOnce serves a unary method, within what the caller is entitled to.
func answerOnce(handle grpc.MethodHandler) grpc.StreamHandler {
	return func(srv any, stream grpc.ServerStream) error {
		var caller *access.Caller
		response, err := handle(srv, stream.Context(), func(request any) error {
			if err := stream.RecvMsg(request); err != nil {
				return err
			}
			// Otherwise a revocation during the call could pass for an answer, such as that a group has no offsets.
			caller = callerOf(stream.Context()).Frozen()
			if err := authorize(caller, request.(proto.Message)); err != nil {
				return toStatus(err)
			}
			return nil
		}, nil)
		if err != nil {
			return err
		}
		if err := authorizeResponse(caller, response.(proto.Message)); err != nil {
			return toStatus(err)
		}
		redact(caller, response.(proto.Message))
		return stream.SendMsg(response)
	}
}

var statusCodes = map[fault.Code]codes.Code{
	fault.Invalid:            codes.InvalidArgument,
	fault.NotLeader:          codes.Unavailable,
	fault.Unavailable:        codes.Unavailable,
	fault.UnknownTopic:       codes.NotFound,
	fault.UnknownPartition:   codes.NotFound,
	fault.TopicExists:        codes.AlreadyExists,
	fault.OutOfRange:         codes.OutOfRange,
	fault.CorruptBatch:       codes.InvalidArgument,
	fault.TooLarge:           codes.InvalidArgument,
	fault.OutOfOrderSequence: codes.FailedPrecondition,
	fault.UnknownProducer:    codes.FailedPrecondition,
	fault.ProducerFenced:     codes.FailedPrecondition,
	fault.UnknownGroup:       codes.NotFound,
	fault.UnknownBroker:      codes.NotFound,
	fault.DiskFull:           codes.ResourceExhausted,
	fault.DataDamaged:        codes.DataLoss,
	fault.InvalidConfig:      codes.InvalidArgument,
	fault.InvalidReplication: codes.InvalidArgument,
	fault.UnknownMember:      codes.NotFound,
	fault.MemberFenced:       codes.FailedPrecondition,
	fault.NotOwner:           codes.FailedPrecondition,
	fault.GroupInUse:         codes.FailedPrecondition,
	fault.UnknownTransaction: codes.NotFound,
	fault.TransactionEnded:   codes.FailedPrecondition,
	fault.GroupBehind:        codes.ResourceExhausted,
	fault.Held:               codes.FailedPrecondition,
	fault.UnknownHold:        codes.NotFound,
	fault.GroupProtected:     codes.FailedPrecondition,
	fault.Unauthenticated:    codes.Unauthenticated,
	fault.Denied:             codes.PermissionDenied,
	fault.UnknownUser:        codes.NotFound,
	fault.UserExists:         codes.AlreadyExists,
	fault.UnknownACL:         codes.NotFound,
}

// toStatus gives err the nearest gRPC code, and puts the exact one in the details.
func toStatus(err error) error {
	wire := fault.ToProto(err)
	code, ok := statusCodes[wire.GetCode()]
	if !ok {
		code = codes.Unknown
	}
	plain := status.New(code, wire.GetMessage())
	if detailed, err := plain.WithDetails(wire); err == nil {
		return detailed.Err()
	}
	return plain.Err()
}

func unary[Request, Response any](ctx context.Context, s *server, request *Request,
	method func(*service.Service, context.Context, *Request) (*Response, error),
) (*Response, error) {
	svc, err := s.source()
	if err != nil {
		return nil, toStatus(err)
	}
	// Giving up a little early gets the reason to the caller, in place of a bare deadline.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/8, maxAnswerMargin)))
		defer cancel()
	}
	response, err := method(svc, ctx, request)
	if err != nil {
		return nil, toStatus(err)
	}
	return response, nil
}
