package replication

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	groupID      = "g"
	waitLimit    = 20 * time.Second
	segmentBytes = 4 << 10
)

var errCut = errors.New("cut by the test")

var eventually = testkit.Within(waitLimit).Until

// notFor watches for something that must not happen. A slow machine can only make it pass.
func notFor(t *testing.T, window time.Duration, what string, happened func() bool) {
	t.Helper()
	time.Sleep(window)
	if happened() {
		t.Fatal(what)
	}
}

// journal is a Machine whose state is the heads of its commands.
type journal struct {
	mu       sync.Mutex
	heads    []string
	keepFrom atomic.Uint64
}

func (j *journal) Apply(entry segment.Entry) (proto.Message, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.heads = append(j.heads, string(entry.Head))
	return nil, nil
}

func (j *journal) Restore(state, _ []byte) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.heads = strings.Fields(string(state))
	return nil
}

func (j *journal) Checkpoint() (state, lookup []byte, err error) {
	return []byte(strings.Join(j.all(), " ")), nil, nil
}

func (j *journal) StartSegment(uint64) {}

func (j *journal) Retain(context.Context, statemachine.History) (statemachine.Retention, error) {
	return statemachine.Retention{From: j.keepFrom.Load()}, nil
}

func (j *journal) all() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.heads)
}

// exchange is a call that has reached its recipient, which answers if handle is called.
type exchange struct {
	*peerpb.Call
	ctx      context.Context
	from, to int32
	handle   func() (*peerpb.Reply, error)
}

// cluster is hosts of one group, on loopback.
type cluster struct {
	t          *testing.T
	nodes      []*node
	placement  statemachine.Placement
	sleepAfter time.Duration
	filter     atomic.Pointer[func(exchange) (*peerpb.Reply, error)]
	// lazyFollowers is for the Spec.
	lazyFollowers bool
}

// node keeps its port while it is stopped.
type node struct {
	*boot   // for the test's goroutine; the server uses current
	current atomic.Pointer[boot]
	cluster *cluster
	self    statemachine.Member
	dir     string
	address string
	version uint32 // of the protocol, if not the latest
}

// boot is what a node loses when it stops.
type boot struct {
	ctx     context.Context
	cancel  context.CancelFunc
	calls   sync.RWMutex
	fs      *faultfs.FS
	votes   *votes.Store
	network *peer.Network
	host    *Host
	group   *Group
	journal *journal
}

func member(id int32) statemachine.Member {
	return statemachine.Member{Node: id, Disk: fmt.Sprint("disk", id)}
}

// newCluster returns stopped nodes, the first of which found the group.
func newCluster(t *testing.T, voters, learners int32) *cluster {
	virtual.Parallel(t)
	c := &cluster{t: t}
	c.intercept(func(e exchange) (*peerpb.Reply, error) { return e.handle() })
	for id := int32(1); id <= voters+learners; id++ {
		listener, err := virtual.Listen(t, testkit.ReserveAddr(t))
		testkit.Must(t, err)
		n := &node{cluster: c, self: member(id), dir: t.TempDir(), address: listener.Addr().String()}
		server := peer.NewServer(n)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
		c.nodes = append(c.nodes, n)
		if id <= voters {
			c.placement.Voters = append(c.placement.Voters, n.self)
		} else {
			c.placement.Learners = append(c.placement.Learners, n.self)
		}
	}
	t.Cleanup(func() {
		for _, n := range c.nodes {
			n.stop()
		}
	})
	return c
}

func (c *cluster) start() *cluster {
	for _, n := range c.nodes {
		n.start()
	}
	return c
}

func (c *cluster) intercept(filter func(exchange) (*peerpb.Reply, error)) { c.filter.Store(&filter) }

func (*node) Identify(context.Context) *peerpb.IdentifyResponse { return nil }

func (n *node) Exchange(ctx context.Context, stream peer.Stream) error {
	b := n.current.Load()
	if b == nil {
		return errCut
	}
	return b.network.Serve(ctx, stream, func(ctx context.Context, hello *peerpb.Hello, call *peerpb.Call) (*peerpb.Reply, error) {
		b.calls.RLock()
		defer b.calls.RUnlock()
		if b.ctx.Err() != nil {
			return nil, errCut
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(b.ctx, cancel)()
		from := statemachine.MemberFrom(hello.GetMember())
		return (*n.cluster.filter.Load())(exchange{call, ctx, from.Node, n.self.Node, func() (*peerpb.Reply, error) {
			return b.host.Handle(ctx, from, call)
		}})
	})
}

// start runs each prepare before the replica is opened.
func (n *node) start(prepare ...func(*boot)) {
	c := n.cluster
	seed := uint64(time.Now().UnixNano())
	c.t.Logf("node %d starts with disk seed %d", n.self.Node, seed)
	b := &boot{fs: faultfs.New(seed, faultfs.SkipRealSync()), journal: new(journal)}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	open := votes.Open
	if n.boot == nil {
		open = votes.Create
	}
	var err error
	b.votes, err = open(vfs.OS, filepath.Join(n.dir, "votes.db"))
	testkit.Must(c.t, err)
	b.network = peer.NewNetwork(&peerpb.Hello{
		MaxVersion: cmp.Or(n.version, peer.MaxVersion), ClusterId: "test", Member: &statepb.Member{Node: n.self.Node, Disk: n.self.Disk}, Address: n.address,
	}, nil)
	if dial := virtual.Dialer(c.t); dial != nil {
		b.network.Dial = dial
	}
	for _, other := range c.nodes {
		b.network.SetAddress(other.self.Node, other.address)
	}
	logger := testkit.Logger(c.t).With("node", n.self.Node)
	b.host = NewHost(Config{Self: n.self, Network: b.network, Votes: b.votes, Now: time.Now, Logger: logger, ScrubBytesPerSecond: 1 << 10})
	for _, f := range prepare {
		f(b)
	}
	storage := NewSegmentStorage(segment.NewPool(segment.PoolConfig{FS: b.fs}), filepath.Join(n.dir, "log"))
	storage.SetSegmentBytes(segmentBytes)
	b.group, err = b.host.Open(Spec{
		ID: groupID, Founders: c.placement.Voters, Storage: storage, Machine: b.journal, LazyFollowers: c.lazyFollowers,
		NewMachine: func() statemachine.Machine { return new(journal) }, CheckpointAfter: time.Hour, SleepAfter: c.sleepAfter,
	}, c.placement)
	testkit.Must(c.t, err)
	n.boot = b
	n.current.Store(b)
}

func (n *node) stop() {
	b := n.current.Swap(nil)
	if b == nil {
		return
	}
	b.cancel()
	b.calls.Lock() // waits for the calls under way
	defer b.calls.Unlock()
	b.host.Close()
	b.network.Close()
	testkit.Must(n.cluster.t, b.votes.Close())
}

func (n *node) log() Log { return n.group.instance.Load().log }

func (n *node) applied() uint64 { return n.group.instance.Load().replica.appliedIndex() }

// entries returns all that the log holds.
func (n *node) entries() (all []segment.Entry) {
	log := n.log()
	for next, last := log.BasePosition().Index+1, log.Last().Index; next <= last; {
		entries, err := log.Read(next, last, 1<<20)
		testkit.Must(n.cluster.t, err)
		all, next = append(all, entries...), next+uint64(len(entries))
	}
	return all
}

// holdSyncs makes the log's syncs wait for release, and counts those that do.
func (n *node) holdSyncs() (held *atomic.Int32, release func()) {
	held = new(atomic.Int32)
	ctx, release := context.WithCancel(n.cluster.t.Context())
	n.fs.FailWhen(func(op faultfs.Op, _ string) error {
		if op == faultfs.OpSync {
			held.Add(1)
			<-ctx.Done()
		}
		return nil
	})
	return held, release
}

// leaderAfter waits for a leader of a term after the given one, and returns the other nodes too.
func (c *cluster) leaderAfter(term uint64) (l *Leader, leading *node, others []*node) {
	c.t.Helper()
	eventually(c.t, "there is a leader", func() bool {
		return slices.ContainsFunc(c.nodes, func(n *node) bool {
			if n.boot != nil {
				l, leading = n.group.Leading(), n
			}
			return l != nil && l.Term() > term
		})
	})
	return l, leading, slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n == leading })
}

// settle returns a leader whose whole log every running node has applied.
func (c *cluster) settle() (l *Leader, leading *node, others []*node) {
	c.t.Helper()
	eventually(c.t, "the replicas are caught up", func() bool {
		l, leading, others = c.leaderAfter(0)
		return !slices.ContainsFunc(c.nodes, func(n *node) bool {
			in := n.group.running()
			return n.current.Load() != nil && (in == nil || in.replica.appliedIndex() != l.log.Last().Index)
		})
	})
	return l, leading, others
}

// ticket follows a proposal.
type ticket struct {
	head   string
	synced atomic.Bool
	dones  atomic.Int32
	err    atomic.Pointer[error]
}

func propose(l *Leader, head string, bodyBytes int) *ticket {
	k := &ticket{head: head}
	l.Propose(Proposal{
		Head: []byte(head), Body: make([]byte, bodyBytes), Synced: func() { k.synced.Store(true) },
		Done: func(_ proto.Message, err error) {
			k.err.Store(&err)
			k.dones.Add(1)
		},
	})
	return k
}

func (k *ticket) done() bool { return k.dones.Load() > 0 }

func (k *ticket) wait(t *testing.T) error {
	t.Helper()
	eventually(t, k.head+" is resolved", k.done)
	return *k.err.Load()
}

// fill commits count commands, about ten to a segment, and returns their heads.
func fill(t *testing.T, l *Leader, prefix string, count int) (heads []string) {
	t.Helper()
	for i := range count {
		k := propose(l, fmt.Sprint(prefix, i), segmentBytes/10)
		heads = append(heads, k.head)
		if i%10 == 9 || i == count-1 {
			testkit.Must(t, k.wait(t))
		}
	}
	return heads
}

func (n *node) expectJournal(want ...string) {
	n.cluster.t.Helper()
	if got := n.journal.all(); !slices.Equal(got, want) {
		n.cluster.t.Fatalf("node %d applied %v, want %v", n.self.Node, got, want)
	}
}
