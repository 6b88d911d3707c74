package forward

import (
	"context"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/wait"
)

// ErrTermOver fails a read or a wait whose term ended before it did.
var ErrTermOver = errcode.New(errcode.NotLeader, "this broker no longer leads the partition")

// Term is a Leader whose state machine is an M.
type Term[M any] struct {
	Leader
	machine M
}

// TermOf panics if the leader's machine is not an M.
func TermOf[M any](leader Leader) *Term[M] { return &Term[M]{leader, leader.Machine().(M)} }

// Read is a linearizable read: the state holds every write that was acknowledged before the call.
// It takes the read barrier first (ReadIndex, section 6.4 of Ongaro's dissertation).
func (t *Term[M]) Read(ctx context.Context, read func(M) error) error {
	if err := t.ReadIndex(ctx); err != nil {
		return err
	}
	return t.AfterRead(read(t.machine))
}

// Applied returns the state with no barrier, so a later leader may have gone past it. It
// is for planning a command, which the log then orders or refuses, and for hints.
func (t *Term[M]) Applied() M { return t.machine }

// Ended reports whether the term is over.
func (t *Term[M]) Ended() bool { return wait.Closed(t.Done()) }

// AfterRead voids a read that outlasted its term: the replica may have been replaced under it.
func (t *Term[M]) AfterRead(err error) error {
	if t.Ended() {
		return ErrTermOver
	}
	if errcode.CodeOf(err) == errcode.OutcomeUnknown {
		return errcode.New(errcode.Unavailable, "read the log: %v", err)
	}
	return err
}

// Terms keeps exactly one T for each term of leadership that has needed one.
type Terms[T any] struct {
	node  Node
	begin func(Leader) *T
	// mu is held to add to byLeader. Every request reads that, so a read takes no lock.
	mu       sync.Mutex
	byLeader sync.Map
}

// NewTerms takes the function that makes a term's T.
func NewTerms[T any](node Node, begin func(Leader) *T) *Terms[T] {
	return &Terms[T]{node: node, begin: begin}
}

// Of returns a leader's T.
func (t *Terms[T]) Of(leader Leader) *T {
	if known, ok := t.byLeader.Load(leader); ok {
		return known.(*T)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	known, ok := t.byLeader.Load(leader)
	if !ok {
		known = t.begin(leader)
		t.byLeader.Store(leader, known)
	}
	return known.(*T)
}

// Leader returns the T of a group that this node leads, or errcode.NotLeader.
func (t *Terms[T]) Leader(ctx context.Context, group string) (*T, error) {
	leader, err := t.node.Host.Leader(ctx, group)
	if err != nil {
		return nil, err
	}
	return t.Of(leader), nil
}

// Leading is Leader without the wait for a new leader to get ready, and with nil for the error.
func (t *Terms[T]) Leading(group string) *T {
	if leader := t.node.Host.Leading(group); leader != nil {
		return t.Of(leader)
	}
	return nil
}

// Prune forgets the terms that are over.
func (t *Terms[T]) Prune() {
	for leader := range t.byLeader.Range {
		if wait.Closed(leader.(Leader).Done()) {
			t.byLeader.Delete(leader)
		}
	}
}

// Serve is Register for a method of a term's T.
func Serve[T any, Request, Response proto.Message](t *Terms[T], effect Effect, serve func(*T, context.Context, Request) (Response, error)) Method[Request, Response] {
	return Register(t.node.Router, effect, func(ctx context.Context, leader Leader, request Request) (Response, error) {
		return serve(t.Of(leader), ctx, request)
	})
}
