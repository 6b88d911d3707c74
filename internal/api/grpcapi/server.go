// Package grpcapi is the gRPC front end: it turns calls and streams into calls on the services.
package grpcapi

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/api/chain"
	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const maxAnswerMargin = 250 * time.Millisecond

// Source returns the node's services, or why there are none yet.
type Source func() (*Services, error)

type server struct {
	source Source
	chain  *chain.Chain
	polls  longPolls
}

// Register adds the client API to a gRPC server, which must be under a budget. Every method, unary or not, gets
// a stream handler that goes through the chain, so that a caller is logged in before any of its messages is read.
func Register(registrar grpc.ServiceRegistrar, source Source, c *chain.Chain) {
	s, desc := &server{source: source, chain: c, polls: longPolls{waiting: map[position]*longPoll{}}}, api.BrokerService_ServiceDesc
	var streams []grpc.StreamDesc
	for _, stream := range desc.Streams {
		stream.Handler = s.throughChain(stream.StreamName, serveStream(stream.Handler))
		streams = append(streams, stream)
	}
	for _, method := range desc.Methods {
		streams = append(streams, grpc.StreamDesc{StreamName: method.MethodName, Handler: s.throughChain(method.MethodName, serveUnary(method.Handler))})
	}
	desc.Methods, desc.Streams = nil, streams
	registrar.RegisterService(&desc, nil)
}

// call is a stream whose context has its request.
type call struct {
	grpc.ServerStream
	ctx     context.Context
	request access.Request
	methods methods
}

func (c *call) Context() context.Context { return c.ctx }

// bind gives the call its services. It fails until the node is in a cluster, and if the client names another.
func (c *call) bind() (err error) {
	if c.methods.Services, err = c.methods.server.source(); err != nil {
		return err
	}
	own := c.methods.Services.Metadata
	if named := metadata.ValueFromIncomingContext(c.ctx, rawcall.ClusterHeader); len(named) > 0 && named[0] != own.ClusterID {
		return errcode.New(errcode.Unavailable, "broker %d belongs to cluster %s, and this client to cluster %.40q: if the cluster was replaced, restart the client",
			own.Self.Node, own.ClusterID, named[0])
	}
	return nil
}

// throughChain asks only for a login before it admits a call, since its resources are in its messages.
func (s *server) throughChain(method string, serve func(*call) error) grpc.StreamHandler {
	return budget.Meter(func(_ any, stream grpc.ServerStream) error {
		client, _ := peer.FromContext(stream.Context())
		c := &call{ServerStream: stream, request: access.Request{Protocol: "gRPC", Operation: method, Address: client.Addr}, methods: methods{server: s}}
		c.ctx = access.WithRequest(stream.Context(), &c.request)
		return s.chain.Serve(&c.request, chain.Steps{
			Authorize: func() error { return toStatus(s.login(c.ctx, &c.request, client.AuthInfo)) },
			Admit: func() error {
				listen.LoggedIn(client.Addr)
				budget.Admit(c.ctx)
				return nil
			},
		}, func() error { return serve(c) })
	})
}

// serveStream leaves it to the handler to take each of the stream's requests through the chain.
func serveStream(handle grpc.StreamHandler) func(*call) error {
	return func(c *call) error {
		if err := c.bind(); err != nil {
			return toStatus(err)
		}
		return handle(&c.methods, boundStream{c})
	}
}

// boundStream ends once its services are no longer the node's, which has then rejoined its cluster as a new member.
type boundStream struct{ *call }

func (s boundStream) RecvMsg(message any) error {
	if err := s.call.RecvMsg(message); err != nil {
		return err
	}
	if present, _ := s.methods.server.source(); present != s.methods.Services { // nil while it has none
		return toStatus(errcode.New(errcode.Unavailable, "broker %d has become a new member of its cluster: open another stream", s.methods.Self.Node))
	}
	return nil
}

// serveUnary answers within what the caller is entitled to.
func serveUnary(handle grpc.MethodHandler) func(*call) error {
	return func(c *call) error {
		ctx := c.ctx
		// Giving up a little early gets the reason to the caller, in place of a bare deadline.
		if deadline, ok := ctx.Deadline(); ok {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/8, maxAnswerMargin)))
			defer cancel()
		}
		var frozen *access.Caller
		var receiveErr error
		response, err := handle(&c.methods, ctx, func(message any) (err error) {
			receiveErr = c.RecvMsg(message)
			if receiveErr != nil {
				return receiveErr
			}
			frozen, err = authorizeFrozen(&c.request, message.(proto.Message))
			if err != nil {
				return err
			}
			return c.bind()
		}, nil)
		if receiveErr != nil {
			return receiveErr // it is a status already
		}
		if err == nil {
			err = authorizeResponse(frozen, response.(proto.Message))
		}
		if err != nil {
			return toStatus(err)
		}
		redact(frozen, response.(proto.Message))
		return c.SendMsg(response)
	}
}

// login sets a request's caller. A password counts before a certificate.
func (s *server) login(ctx context.Context, request *access.Request, auth credentials.AuthInfo) (err error) {
	var state *tls.ConnectionState
	if info, ok := auth.(credentials.TLSInfo); ok {
		state = &info.State
	}
	headers := metadata.ValueFromIncomingContext(ctx, "authorization")
	if len(headers) == 0 || state == nil {
		request.Caller, err = s.chain.Guard.Unnamed(state)
		return err
	}
	scheme, encoded, _ := strings.Cut(headers[0], " ")
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	user, password, ok := strings.Cut(string(decoded), ":")
	if err != nil || !ok || !strings.EqualFold(scheme, "Basic") {
		return errcode.New(errcode.Unauthenticated, `the authorization metadata is not "Basic " and the base64 of USER:PASSWORD`)
	}
	return s.chain.Guard.Password(ctx, request, user, password)
}
