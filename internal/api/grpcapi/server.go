// Package grpcapi is the gRPC front end: it turns calls and streams into calls on the service.
package grpcapi

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const maxAnswerMargin = 250 * time.Millisecond

// Source returns the node's service, or why there is none yet.
type Source func() (*Services, error)

type server struct {
	api.UnimplementedBrokerServiceServer
	source Source
	chain  *chain.Chain
	polls  longPolls
}

// Register adds the client API to a gRPC server, which must be under a budget. Every method, unary
// or not, gets a stream handler, so that a caller is logged in before any of its messages is read.
func Register(registrar grpc.ServiceRegistrar, source Source, c *chain.Chain) {
	s, desc := &server{source: source, chain: c}, api.BrokerService_ServiceDesc
	streams := slices.Clone(desc.Streams)
	for _, method := range desc.Methods {
		streams = append(streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: answerOnce(method.Handler)})
	}
	for i := range streams {
		streams[i].Handler = budget.Meter(s.throughChain(streams[i].StreamName, streams[i].Handler))
	}
	desc.Methods, desc.Streams = nil, streams
	registrar.RegisterService(&desc, s)
}

// call is a stream whose context has its request.
type call struct {
	grpc.ServerStream
	ctx     context.Context
	request access.Request
}

func (c *call) Context() context.Context { return c.ctx }

// throughChain asks only for a login before it admits a call, since its resources are in its messages.
func (s *server) throughChain(method string, handle grpc.StreamHandler) grpc.StreamHandler {
	return func(srv any, stream grpc.ServerStream) error {
		client, _ := peer.FromContext(stream.Context())
		c := &call{ServerStream: stream, request: access.Request{Protocol: "gRPC", Operation: method, Address: client.Addr}}
		c.ctx = access.WithRequest(stream.Context(), &c.request)
		return s.chain.Serve(&c.request, chain.Steps{
			Authorize: func() error { return toStatus(s.login(c.ctx, &c.request, client.AuthInfo)) },
			Admit: func() error {
				listen.LoggedIn(client.Addr)
				budget.Admit(c.ctx)
				return nil
			},
		}, func() error { return handle(srv, c) })
	}
}

// answerOnce serves a unary method, within what the caller is entitled to.
func answerOnce(handle grpc.MethodHandler) grpc.StreamHandler {
	return func(srv any, stream grpc.ServerStream) error {
		request := access.RequestOf(stream.Context())
		var frozen *access.Caller
		response, err := handle(srv, stream.Context(), func(message any) error {
			if err := stream.RecvMsg(message); err != nil {
				return err
			}
			// The response is redacted by the ACLs that let the request in. Otherwise a revocation
			// during the call could pass for an answer, such as that a group has no offsets.
			live := request.Caller
			frozen = live.Frozen()
			request.Caller = frozen
			defer func() { request.Caller = live }()
			return toStatus(authorize(request, message.(proto.Message)))
		}, nil)
		if err != nil {
			return err
		}
		if err := authorizeResponse(frozen, response.(proto.Message)); err != nil {
			return toStatus(err)
		}
		redact(frozen, response.(proto.Message))
		return stream.SendMsg(response)
	}
}

var statusCodes = map[errcode.Code]codes.Code{
	errcode.Invalid:            codes.InvalidArgument,
	errcode.NotLeader:          codes.Unavailable,
	errcode.Unavailable:        codes.Unavailable,
	errcode.UnknownTopic:       codes.NotFound,
	errcode.UnknownPartition:   codes.NotFound,
	errcode.TopicExists:        codes.AlreadyExists,
	errcode.OutOfRange:         codes.OutOfRange,
	errcode.CorruptBatch:       codes.InvalidArgument,
	errcode.TooLarge:           codes.InvalidArgument,
	errcode.OutOfOrderSequence: codes.FailedPrecondition,
	errcode.UnknownProducer:    codes.FailedPrecondition,
	errcode.ProducerFenced:     codes.FailedPrecondition,
	errcode.UnknownGroup:       codes.NotFound,
	errcode.UnknownBroker:      codes.NotFound,
	errcode.DiskFull:           codes.ResourceExhausted,
	errcode.DataDamaged:        codes.DataLoss,
	errcode.InvalidConfig:      codes.InvalidArgument,
	errcode.InvalidReplication: codes.InvalidArgument,
	errcode.UnknownMember:      codes.NotFound,
	errcode.MemberFenced:       codes.FailedPrecondition,
	errcode.NotOwner:           codes.FailedPrecondition,
	errcode.GroupInUse:         codes.FailedPrecondition,
	errcode.UnknownTransaction: codes.NotFound,
	errcode.TransactionEnded:   codes.FailedPrecondition,
	errcode.GroupBehind:        codes.ResourceExhausted,
	errcode.Held:               codes.FailedPrecondition,
	errcode.UnknownHold:        codes.NotFound,
	errcode.GroupProtected:     codes.FailedPrecondition,
	errcode.Unauthenticated:    codes.Unauthenticated,
	errcode.Denied:             codes.PermissionDenied,
	errcode.UnknownUser:        codes.NotFound,
	errcode.UserExists:         codes.AlreadyExists,
	errcode.UnknownACL:         codes.NotFound,
}

// toStatus gives err the nearest gRPC code, and puts the exact one in the details.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	wire := errcode.ToProto(err)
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
	method func(*Services, context.Context, *Request) (*Response, error),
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
