package replication

import (
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// noEntry is added to lazyNode.holds to make it negative.
const noEntry = -1 << 30

// lazyNode is a raftnode.Node that exists only while it is needed (sleep.go). Any message wakes it.
// The methods that only ask about its state do not, and never wait.
type lazyNode struct {
	// start must not wait for a disk or a peer.
	start  func() (*raftnode.Node, error)
	onWake func()

	// holds counts the calls that need the Node. It is negative while that is asleep, or may be about to be.
	holds atomic.Int32
	// heldAt is the time of the last hold, from created.
	heldAt  atomic.Int64
	created time.Time
	halted  atomic.Bool

	// switching is held to change awake.
	switching wait.Lock
	awake     atomic.Pointer[raftnode.Node]
	// members stands in for the Node's while there is none.
	members atomic.Pointer[quorum.Membership]
}

// newLazyNode returns one that is asleep.
func newLazyNode(members quorum.Membership, start func() (*raftnode.Node, error), onWake func()) *lazyNode {
	n := &lazyNode{start: start, onWake: onWake, created: time.Now()}
	n.holds.Store(noEntry)
	n.members.Store(&quorum.Membership{Voters: members.Voters, Learners: members.Learners})
	return n
}

// hold wakes the Node if need be. Unless it fails, the Node stays awake until release.
func (n *lazyNode) hold() (*raftnode.Node, error) {
	n.heldAt.Store(int64(time.Since(n.created)))
	if n.holdIfAwake() {
		return n.awake.Load(), nil
	}
	n.switching.Lock()
	defer n.switching.Unlock()
	if n.isAsleep() {
		if n.halted.Load() {
			return nil, raftnode.ErrStopped
		}
		node, err := n.start()
		if err != nil {
			return nil, err
		}
		n.awake.Store(node)
		n.holds.Add(-noEntry)
		n.onWake()
		if n.halted.Load() {
			node.Halt()
		}
	}
	n.holds.Add(1)
	return n.awake.Load(), nil
}

func (n *lazyNode) holdIfAwake() bool {
	if n.holds.Add(1) > 0 {
		return true
	}
	n.release()
	return false
}

func (n *lazyNode) release() { n.holds.Add(-1) }

func (n *lazyNode) lastHeld() time.Time { return n.created.Add(time.Duration(n.heldAt.Load())) }

func (n *lazyNode) isAsleep() bool { return n.awake.Load() == nil }

// sleep calls stop while nobody holds the Node or can, unless somebody does. stop reports whether it stopped the Node.
func (n *lazyNode) sleep(stop func(*raftnode.Node) bool) {
	n.switching.Lock()
	defer n.switching.Unlock()
	if !n.holds.CompareAndSwap(0, noEntry) {
		return
	}
	node := n.awake.Load()
	if !stop(node) {
		n.holds.Add(-noEntry)
		return
	}
	n.members.Store(new(node.Members()))
	n.awake.Store(nil)
}

// The rest are the methods of raftnode.Node.

func (n *lazyNode) Halt() {
	n.halted.Store(true)
	if node := n.awake.Load(); node != nil {
		node.Halt()
	}
}

func (n *lazyNode) Stop() {
	n.Halt()
	n.switching.Lock()
	node := n.awake.Load()
	n.switching.Unlock()
	if node != nil {
		node.Stop()
	}
}

func (n *lazyNode) IsCandidate() bool {
	node := n.awake.Load()
	return node != nil && node.IsCandidate()
}

// IsFollower is true of a sleeping leader too.
func (n *lazyNode) IsFollower() bool {
	node := n.awake.Load()
	return node == nil || node.IsFollower()
}

// CommitIndex starts from 0 each time that the Node wakes.
func (n *lazyNode) CommitIndex() uint64 {
	if node := n.awake.Load(); node != nil {
		return node.CommitIndex()
	}
	return 0
}

func (n *lazyNode) Members() quorum.Membership {
	if node := n.awake.Load(); node != nil {
		return node.Members()
	}
	return *n.members.Load()
}

func (n *lazyNode) Propose() {
	if node, err := n.hold(); err == nil { // Otherwise the term is over.
		defer n.release()
		node.Propose()
	}
}

func (n *lazyNode) ProposeChange(change quorum.Change, timeout time.Duration) {
	if node, err := n.hold(); err == nil {
		defer n.release()
		node.ProposeChange(change, timeout)
	}
}

func (n *lazyNode) Campaign() error {
	node, err := n.hold()
	if err != nil {
		return err
	}
	defer n.release()
	return node.Campaign()
}

func (n *lazyNode) EnterTerm(term uint64) error {
	node, err := n.hold()
	if err != nil {
		return err
	}
	defer n.release()
	return node.EnterTerm(term)
}

func (n *lazyNode) Append(from statemachine.Member, term uint64, previous segment.Position, entries []segment.Entry, commit uint64) (raftnode.AppendResponse, error) {
	node, err := n.hold()
	if err != nil {
		return raftnode.AppendResponse{}, err
	}
	defer n.release()
	return node.Append(from, term, previous, entries, commit)
}

func (n *lazyNode) Vote(from statemachine.Member, term uint64, last segment.Position) (raftnode.VoteResponse, error) {
	node, err := n.hold()
	if err != nil {
		return raftnode.VoteResponse{}, err
	}
	defer n.release()
	return node.Vote(from, term, last)
}
