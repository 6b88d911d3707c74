// Package forward runs a request on the leader of a group, wherever that is. It also has what the
// services that do so have in common: their state for a term, its read barrier and fan-out.
package forward

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/protoitems"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// leaderWait covers an election. After it the caller should try another broker.
	leaderWait = 3 * time.Second
	retryDelay = 50 * time.Millisecond
	// maxDuration bounds any one call, long polls included.
	maxDuration = 40 * time.Second
)

// Effect says what may be done when a request's outcome is unknown.
type Effect int

// The effects.
const (
	Reads      Effect = iota // repeated; a failure is never "unknown"
	Repeatable               // a write that does no harm twice
	Once                     // a write that is never repeated
)

// Router holds the methods that leaders serve.
type Router struct {
	self    statemachine.Member
	host    Host
	network *peer.Network
	methods map[string]func(context.Context, Leader, []byte) ([]byte, error)
}

// NewRouter returns a router with no methods.
func NewRouter(self statemachine.Member, host Host, network *peer.Network) *Router {
	return &Router{self, host, network, map[string]func(context.Context, Leader, []byte) ([]byte, error){}}
}

// Method calls a group's leader. Its error is errcode.OutcomeUnknown if any attempt may have taken effect.
type Method[Request, Response proto.Message] func(ctx context.Context, group string, request Request) (Response, error)

// Register adds a method, named by its request type, before the router is used.
func Register[Request, Response proto.Message](r *Router, effect Effect, serve func(context.Context, Leader, Request) (Response, error)) Method[Request, Response] {
	var sample Request
	name := string(proto.MessageName(sample))
	r.methods[name] = func(ctx context.Context, leader Leader, encoded []byte) ([]byte, error) {
		request := empty[Request]()
		// A broker of 0.1.0 passes on whatever its client sent.
		if err := protoitems.Unmarshal(encoded, request, protoitems.MaxForwarded); errors.Is(err, protoitems.ErrTooMany) {
			return nil, errcode.New(errcode.TooLarge, "%v", err)
		} else if err != nil {
			return nil, errcode.New(errcode.Invalid, "decode %s: %v", name, err)
		}
		response, err := serve(ctx, leader, request)
		if err != nil {
			return nil, err
		}
		return proto.Marshal(response)
	}
	return func(ctx context.Context, group string, request Request) (response Response, err error) {
		err = r.retry(ctx, group, effect, func(ctx context.Context, to statemachine.Member) error {
			if to != r.self {
				encoded, err := r.send(ctx, to, group, name, request)
				if err == nil {
					response = empty[Response]()
					err = protoitems.UnmarshalOwn(encoded, response)
				}
				return err
			}
			leader, err := r.host.Leader(ctx, group)
			if err == nil {
				response, err = serve(ctx, leader, request)
			}
			return err
		})
		return response, err
	}
}

func empty[M proto.Message]() M {
	var sample M
	return sample.ProtoReflect().Type().New().Interface().(M)
}

func (r *Router) retry(ctx context.Context, group string, effect Effect, attempt func(context.Context, statemachine.Member) error) error {
	ctx, cancel := context.WithTimeout(ctx, maxDuration)
	defer cancel()
	var unknown error
	for began := time.Now(); ; {
		changed := r.host.LeadersChanged()
		err := errcode.New(errcode.NotLeader, "no broker leads it")
		if info, ok := r.host.LeaderOf(group); ok {
			err = attempt(ctx, info.Leader)
		}
		switch code := errcode.CodeOf(err); {
		case err == nil, code == errcode.OutcomeUnknown && effect == Once:
			return err
		case code == errcode.OutcomeUnknown && effect == Repeatable:
			unknown = err
		case code != errcode.OutcomeUnknown && code != errcode.NotLeader:
			return cmp.Or(unknown, err)
		}
		if time.Since(began) > leaderWait || !wait.For(ctx, changed, retryDelay) {
			return cmp.Or(unknown, r.unavailable(group, err))
		}
	}
}

func (r *Router) unavailable(group string, last error) error {
	if g := r.host.Group(group); g != nil && g.Err() != nil {
		last = fmt.Errorf("on broker %d: %w", r.self.Node, g.Err())
	}
	return errcode.New(errcode.Unavailable, "Raft group %s is unavailable; a majority of its replicas may be down (%v)", group, last)
}

func (r *Router) send(ctx context.Context, to statemachine.Member, group, method string, request proto.Message) ([]byte, error) {
	encoded, err := proto.Marshal(request)
	if err != nil {
		return nil, errcode.New(errcode.Invalid, "encode %s: %v", method, err)
	}
	deadline, _ := ctx.Deadline()
	reply, err := r.network.Call(ctx, to.Node, peer.Forward, &peerpb.Call{Group: group, Disk: to.Disk, Body: &peerpb.Call_Forward{
		Forward: &peerpb.Forward{Method: method, Request: encoded, TimeoutMs: time.Until(deadline).Milliseconds()},
	}})
	if errors.Is(err, peer.ErrNotSent) {
		return nil, errcode.New(errcode.NotLeader, "%v", err)
	} else if err != nil {
		return nil, err
	}
	return reply.GetForwarded(), errcode.FromProto(reply.GetError())
}

// Handle serves a request from another node's router. It does not pass it on.
func (r *Router) Handle(ctx context.Context, group string, request *peerpb.Forward) (*peerpb.Reply, error) {
	method := r.methods[request.GetMethod()]
	if method == nil {
		return nil, errcode.New(errcode.Invalid, "broker %d does not know the request %q", r.self.Node, request.GetMethod())
	}
	ctx, cancel := context.WithTimeout(ctx, min(time.Duration(request.GetTimeoutMs())*time.Millisecond, maxDuration))
	defer cancel()
	leader, err := r.host.Leader(ctx, group)
	if err != nil {
		return nil, err
	}
	response, err := method(ctx, leader, request.GetRequest())
	return &peerpb.Reply{Body: &peerpb.Reply_Forwarded{Forwarded: response}}, err
}
