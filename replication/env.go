package replication

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/lineage"
	"github.com/millpond-log/millpond/replication/internal/liveness"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// hostEnv is what a Host lends to all its groups. Every field is constant or synchronises itself.
type hostEnv struct {
	termReaders  sync.Map // of *termReader, by member
	readReplicas readReplicaSet

	self     statemachine.Member
	network  *peer.Network
	detector *liveness.Detector
	ledger   *lineage.Ledger
	leaders  *leaderDirectory
	counters *counters.Broker
	keep     func(ctx context.Context, group, name string) (path string, err error)
	// transfers bounds the leaders that move at one time, to restore the balance or leave a full disk.
	transfers  *semaphore.Weighted
	elections  electionQueue
	budgets    sync.Map // of appendBudget, by node
	inbound    sync.Map // of *semaphore.Weighted, by node: the bytes of its calls that are under way here
	space      atomic.Int32
	disk       liveness.DiskTimer
	resigned   atomic.Bool
	background *wait.Tasks

	// The supervisor is to review the groups that are due, or all, and hears of that on wakeups.
	due     groupSet
	allDue  atomic.Bool
	wakeups chan struct{}
	// dirtyGroups has the groups with work for checkpointAndTrim, and unstamped those that may have changed since the last stamp.
	dirtyGroups, unstamped groupSet
}

func newHostEnv(config Config) *hostEnv {
	e := &hostEnv{
		self: config.Self, network: config.Network, counters: counters.New(), ledger: lineage.Open(config.Votes), keep: config.Keep,
		transfers: semaphore.NewWeighted(maxParallel), wakeups: make(chan struct{}, 1), background: wait.NewTasks(),
	}
	e.elections.turns = semaphore.NewWeighted(maxElections)
	e.network.Witness = e.ledger
	e.leaders = newLeaderDirectory(e.self.Node, e.reviewSoon)
	e.detector = &liveness.Detector{
		Self: e.self, Network: e.network, Ledger: e.ledger, Now: config.Now, Logger: config.Logger, OnChange: e.reviewAllSoon, OnClaims: e.leaders.merge,
	}
	return e
}

// Counters returns the node's counts.
func (e *hostEnv) Counters() *counters.Broker { return e.counters }

// DiskFull reports whether a live member has less free space than its reserve.
func (e *hostEnv) DiskFull(member statemachine.Member) bool {
	if member == e.self {
		return Space(e.space.Load()) != Ample
	}
	return e.detector.DiskFull(member)
}

// ExitedAt returns when a node that is down stopped or crashed. It is zero for one that is up, or fell silent.
func (e *hostEnv) ExitedAt(node int32) time.Time { return e.detector.ExitedAt(node) }

func (e *hostEnv) reviewSoon(group string) {
	e.due.add(group)
	wait.Notify(e.wakeups)
}

func (e *hostEnv) reviewAllSoon() {
	e.allDue.Store(true)
	wait.Notify(e.wakeups)
}

// spawn runs a task that Host.Close waits for, unless that has been called.
func (e *hostEnv) spawn(task func()) { e.background.Go(func(context.Context) { task() }) }

// groupEnv is what a Group lends to its parts: its spec, its placement, and a way to call its peers.
type groupEnv struct {
	*hostEnv
	id        string // spec.ID
	spec      Spec
	logger    *slog.Logger
	placement atomic.Pointer[statemachine.Placement]
	loggedAt  sync.Map // of time.Time, by message
	// heardTerm is the latest term in any reply. It deposes a leader, and a campaign starts above it.
	heardTerm atomic.Uint64
}

func (e *groupEnv) wakeSupervisor() { e.reviewSoon(e.id) }

func (e *groupEnv) call(ctx context.Context, to statemachine.Member, lane peer.Lane, call *peerpb.Call) (*peerpb.Reply, error) {
	if !e.detector.Alive(to) {
		return nil, fmt.Errorf("broker %d is down", to.Node)
	}
	call.Group, call.Disk = e.id, to.Disk
	reply, err := e.network.Call(ctx, to.Node, lane, call)
	if err != nil {
		return nil, err
	}
	e.hearTerm(reply.GetTerm())
	return reply, errcode.FromProto(reply.GetError())
}

func (e *groupEnv) hearTerm(term uint64) {
	for heard := e.heardTerm.Load(); term > heard; heard = e.heardTerm.Load() {
		if e.heardTerm.CompareAndSwap(heard, term) {
			e.wakeSupervisor()
		}
	}
}

func (e *groupEnv) requestPreVote(ctx context.Context, to statemachine.Member) (*peerpb.Reply, error) {
	return e.call(ctx, to, peer.Control, &peerpb.Call{Body: &peerpb.Call_PreVote{PreVote: &peerpb.Probe{}}})
}

func (e *groupEnv) mayCampaign(ctx context.Context, member statemachine.Member) bool {
	reply, err := e.requestPreVote(ctx, member)
	return err == nil && reply.GetPreVote().GetMayCampaign()
}

// logHourly logs a lasting problem at most once an hour.
func (e *groupEnv) logHourly(message string, err error) {
	last, logged := e.loggedAt.LoadOrStore(message, time.Now())
	if !logged || (time.Since(last.(time.Time)) > time.Hour && e.loggedAt.CompareAndSwap(message, last, time.Now())) {
		e.logger.Error(message, "error", err)
	}
}
