package fakelog

import (
	"cmp"
	"context"
	"sync"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// firstIndex follows the entry that founds a group.
const firstIndex = 2

var self = statemachine.Member{Node: 1, Disk: "disk"}

// Node is the one broker of a cluster. It is a forward.Host, and the Metadata of the partition and coordinator services.
type Node struct {
	forward.Node
	*metadata.Machine
	t        testing.TB
	counters *counters.Broker
	changed  wait.Signal
	mu       sync.Mutex
	logs     map[string]*Log
}

// NewNode returns a node that leads only the metadata. Its tasks end with the test.
func NewNode(t testing.TB) *Node {
	n := &Node{Machine: metadata.NewMachine(), t: t, counters: counters.New(), logs: map[string]*Log{}}
	n.Node = forward.Node{Self: self, Host: n, Router: forward.NewRouter(self, n, nil), Tasks: wait.NewTasks(), Now: time.Now, Logger: testkit.Logger(t)}
	t.Cleanup(n.Tasks.Close)
	genesis, err := metadata.Genesis([]*statepb.Broker{{Id: self.Node, Disk: self.Disk, FeatureLevel: metadata.FeatureLevel}})
	testkit.Must(t, err, n.Restore(genesis, nil))
	n.Lead(metadata.GroupID, n.Machine)
	return n
}

// Lead begins a group's next term, on the entries of the last.
func (n *Node) Lead(group string, machine statemachine.Machine) *Log {
	l := &Log{node: n, machine: machine, term: 1}
	l.ctx, l.end = context.WithCancel(n.t.Context())
	n.mu.Lock()
	defer n.mu.Unlock()
	if last := n.logs[group]; last != nil {
		last.EndTerm()
		last.applying.Lock()
		defer last.applying.Unlock()
		l.term, l.entries = last.term+1, last.stored()
	} else {
		machine.StartSegment(firstIndex)
	}
	n.logs[group] = l
	n.changed.Broadcast()
	return l
}

// CreateTopic adds a topic of one partition to the metadata. Nobody leads that yet.
func (n *Node) CreateTopic(name string, settings ...string) *metadata.Topic {
	create := &statepb.CreateTopic{Name: name, Id: uuid.NewString(), Partitions: 1, ReplicationFactor: 1, Config: testkit.Settings(settings...)}
	command := &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_CreateTopic{CreateTopic: create}}
	_, err := replication.Commit[*statepb.MetadataResult](n.t.Context(), n.Leading(metadata.GroupID), command, nil)
	testkit.Must(n.t, err)
	return n.View().Topic(name)
}

// Leading implements forward.Host.
func (n *Node) Leading(group string) forward.Leader {
	n.mu.Lock()
	defer n.mu.Unlock()
	if l := n.logs[group]; l != nil && l.ctx.Err() == nil {
		return l
	}
	return nil
}

// Leader implements forward.Host.
func (n *Node) Leader(_ context.Context, group string) (forward.Leader, error) {
	if l := n.Leading(group); l != nil {
		return l, nil
	}
	return nil, errDeposed
}

// LeaderOf implements forward.Host.
func (n *Node) LeaderOf(group string) (replication.LeaderInfo, bool) {
	if l := n.Leading(group); l != nil {
		return replication.LeaderInfo{Leader: self, Term: l.Term(), InSync: []int32{self.Node}, SettledEpoch: n.View().Index()}, true
	}
	return replication.LeaderInfo{}, false
}

// LeadersChanged implements forward.Host.
func (n *Node) LeadersChanged() <-chan struct{} { return n.changed.Next() }

// Group implements forward.Host. There is no real replica.
func (n *Node) Group(string) *replication.Group { return nil }

// Alive implements forward.Host.
func (n *Node) Alive(member statemachine.Member) bool { return member == self }

// DiskFull implements forward.Host.
func (n *Node) DiskFull(statemachine.Member) bool { return false }

// ExitedAt implements forward.Host.
func (n *Node) ExitedAt(int32) time.Time { return time.Time{} }

// Counters implements forward.Host.
func (n *Node) Counters() *counters.Broker { return n.counters }

// Sync returns the view, which is never behind.
func (n *Node) Sync(context.Context) (*metadata.View, error) { return n.View(), nil }

// QuickSync is Sync.
func (n *Node) QuickSync(context.Context) (*metadata.View, bool) { return n.View(), true }

// RecentView is Sync.
func (n *Node) RecentView(context.Context) (*metadata.View, error) { return n.View(), nil }

// Topic looks in the view.
func (n *Node) Topic(_ context.Context, name, id string, partition int32) (*metadata.Topic, error) {
	return n.View().Find(name, id, partition)
}

// TopicByID looks in the view.
func (n *Node) TopicByID(_ context.Context, id string, partition int32) (*metadata.Topic, error) {
	return n.View().Find(cmp.Or(n.View().TopicByID(id), new(metadata.Topic)).GetName(), id, partition)
}

// StagedTopic finds none.
func (n *Node) StagedTopic(context.Context, string, int32) (*metadata.Topic, error) {
	return nil, errcode.New(errcode.Invalid, "no topic is being restored")
}

// FindAll looks in the view.
func (n *Node) FindAll(_ context.Context, partitions []metadata.TopicPartition) (topics []*metadata.Topic, errs []error) {
	for _, p := range partitions {
		topic, err := n.View().Find(p.Topic, "", p.Partition)
		topics, errs = append(topics, topic), append(errs, err)
	}
	return topics, errs
}

// WantCode ends the test unless err has the code.
func WantCode(t testing.TB, what string, err error, code api.ErrorCode) {
	t.Helper()
	if errcode.CodeOf(err) != code {
		t.Fatalf("%s: got %v, want %v", what, err, code)
	}
}
