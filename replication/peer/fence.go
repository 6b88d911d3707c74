package peer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// incumbentTimeout is how long a member's present run has to answer when another one calls.
const incumbentTimeout = time.Second

// The reasons for which a peer fences a node.
var (
	ErrDuplicate  = errors.New("a copy of this data directory is in use")
	ErrRolledBack = errors.New("this data directory is older than it has been: it was restored from a snapshot or a copy")
)

var errSuperseded = errors.New("the broker has been started again")

// Witness knows this node's runs, and judges those of the others. Package lineage has the reasoning.
type Witness interface {
	Runs() []*statepb.Run
	// Admit reports whether the sender may speak as its member. If so, it supersedes any other run of that member.
	Admit(hello *peerpb.Hello) bool
	Superseded(hello *peerpb.Hello) bool
}

// Fenced is closed once a peer has refused this node. From then on the network carries nothing.
func (n *Network) Fenced() <-chan struct{} { return n.fenced.Done() }

// Err returns an error that wraps ErrDuplicate or ErrRolledBack if the node is fenced, and otherwise nil.
func (n *Network) Err() error { return context.Cause(n.fenced) }

// obey fences this node on the word of another.
func (n *Network) obey(witness *peerpb.Hello, fence *peerpb.Fence) error {
	by := witness.GetMember().GetNode()
	if address := fence.GetDuplicateOf(); address != "" {
		n.fence(fmt.Errorf("%w: broker %d is talking to another broker %d, at %s, that runs on it; stop that one first, "+
			"or give this one an empty directory and an id of its own", ErrDuplicate, by, n.self.GetMember().GetNode(), address))
	} else {
		n.fence(fmt.Errorf("%w, as broker %d can tell", ErrRolledBack, by))
	}
	n.cancel()
	return n.Err()
}

// introduce returns the hello for a new connection.
func (n *Network) introduce() *peerpb.Hello {
	hello := proto.CloneOf(n.self)
	if n.Witness != nil {
		hello.Runs = n.Witness.Runs()
	}
	return hello
}

// judge returns nil if the sender of a hello may speak as its member, and otherwise the answer for it.
func (n *Network) judge(ctx context.Context, hello *peerpb.Hello) *peerpb.Fence {
	if n.Witness == nil {
		return nil
	}
	node := hello.GetMember().GetNode()
	// Two processes cannot lock one directory. So if the earlier run answers a call that
	// is made after the later one has spoken, there are two directories.
	if control, incumbent := n.open(node, Control); rivals(incumbent, hello) {
		ctx, cancel := context.WithTimeout(ctx, incumbentTimeout)
		defer cancel()
		if watch, err := control.send(ctx, &peerpb.Call{Body: &peerpb.Call_Watch{Watch: &peerpb.Watch{}}}); err == nil {
			if reply, _ := watch.Wait(ctx); reply.GetNode() != nil {
				return &peerpb.Fence{DuplicateOf: control.address}
			}
		}
	}
	if !n.Witness.Admit(hello) {
		return &peerpb.Fence{}
	}
	for lane := range laneCount {
		if l, remote := n.open(node, lane); rivals(remote, hello) {
			l.cancel(errSuperseded)
		}
	}
	return nil
}

// rivals reports whether two hellos are of different runs of one member.
func rivals(a, b *peerpb.Hello) bool {
	return a != nil && proto.Equal(a.GetMember(), b.GetMember()) && a.Run().GetId() != b.Run().GetId()
}

func (n *Network) superseded(hello *peerpb.Hello) bool {
	return n.Witness != nil && n.Witness.Superseded(hello)
}
