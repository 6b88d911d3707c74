// Package raftnode is the only importer of hashicorp/raft. It runs it unforked as a bare consensus
// core, which decides who leads, which entries match and what is committed. A Driver does the rest,
// which at a thousand groups would cost too much inside Raft: payloads, syncs, timers and snapshots.
//
// That relies on these behaviours of v1.7.3, which its contract does not promise. contract_test.go
// pins each under its number, and fails on any other version: read Raft's source before upgrading.
//
//  1. After a successful AppendEntries, Raft takes the follower's match index from the last of
//     request.Entries as it is then. The transport sends what it likes, and overwrites that field.
//  2. AppendEntries may block without limit, and is called again within CommitTimeout even with
//     nothing to send. An idle follower's call is parked, and takes the place of heartbeats.
//  3. Timeouts of decades are accepted, and then Raft does nothing until it gets a message. A
//     TimeoutNow, even from itself, starts an election, which nothing but a new Node restarts.
//  4. An observer's filter runs on Raft's main goroutine, inside the change of state. So the driver
//     hears of a term of leadership before its first write, and of its end before another leader's.
//  5. Raft never compares what it stored with what it reads back, and passes on Extensions untouched.
//     So a proposal can be an empty ticket, and GetLog can answer from memory with no payload.
//  6. Raft sends a snapshot only if GetLog fails. GetLog answers below the base too, so a follower
//     that is behind it reaches the driver like any other.
//  7. With NoSnapshotRestoreOnStart, NewRaft takes what is applied and the membership from a listed
//     snapshot that it never opens, and reads only the entries after that.
//  8. Raft checks a candidate against its own membership, which may be stale, only if the request has
//     an ID, and against the leader that it remembers only if LeadershipTransfer is false.
//  9. A follower bounds the commit index by its own last entry, not by the last that the request
//     matched (Figure 2 of the Raft paper), so Node.Append bounds it first.
//  10. A vote is written as three keys: term, vote's term, candidate. Raft panics if the first write
//     fails, so they go to memory, and the driver syncs them together before anyone can act on them.
//  11. Raft drops what a learner acknowledges, even of the entry that promotes it. So one more entry
//     follows a promotion, for the new voter to acknowledge.
//  12. Raft's own no-op is never passed to the FSM, so a new leader proposes one to learn its commit index.
//  13. A TimeoutNow makes a candidate of a member that is not a voter, which then counts only the voters'
//     votes and copies.
//  14. A new leader's first write is one no-op, alone, and it first calls each follower from that index. So
//     Resume can pass an entry that the log has for that no-op. Raft then commits nothing until a follower
//     answers, and takes no change of membership until it has committed something.
//
// Futures are never awaited, because a shutdown can strand them.
package raftnode

import (
	"context"
	"math"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// never stands for no timer. Raft waits for up to three times its settings, which must not overflow.
	never = 90 * 365 * 24 * time.Hour
	// maxBatch bounds the entries in one log write. Raft allocates room for as many at each append and each commit.
	maxBatch = 32
)

// ErrStopped answers a message for a node whose context has ended.
var ErrStopped = errcode.New(errcode.Unavailable, "the replica is not running")

// Driver is a Node's disk, network and state machine.
type Driver interface {
	// These are called on Raft's main goroutine. No write need be durable on return.
	BecameLeader(term uint64)
	BecameNonLeader()
	SetVote(Vote)
	// Append writes entries. The leader's own have no head yet: a command is a
	// ticket from Node.Propose, and a membership entry is to hold proposed.
	Append(entries []segment.Entry, proposed quorum.Membership) error
	TruncateFrom(index uint64) error

	// Commit is called on one other goroutine, with rising indexes.
	Commit(index uint64)
	// Replicate sends a follower any number of the entries from next on. Each follower has a goroutine.
	Replicate(to statemachine.Member, term, next uint64) (AppendResponse, error)
	RequestVote(to statemachine.Member, term uint64, last segment.Position) (VoteResponse, error)
}

// AppendResponse is a follower's answer. Index is the last that matches, or after a rejection the last that may.
type AppendResponse struct {
	Term, Index uint64
	Success     bool
}

// VoteResponse is a voter's answer.
type VoteResponse struct {
	Term    uint64
	Granted bool
}

// Config is the state that a Node starts from.
type Config struct {
	Self statemachine.Member
	Log  Log
	Vote Vote
	// Applied is the last applied entry, and Members is the membership as of it.
	Applied segment.Position
	Members quorum.Membership
	// Unapplied holds the membership entries after Applied, by index.
	Unapplied map[uint64]quorum.Membership
}

// Node is one raft.Raft. It holds no state that a new one could not get from its Config.
type Node struct {
	raft    *raft.Raft
	self    statemachine.Member
	log     Log
	rpcs    chan raft.RPC
	stopped <-chan struct{}
	halt    func() raft.Future
}

// Start returns a follower, which takes messages until ctx ends.
func Start(ctx context.Context, config Config, driver Driver) (*Node, error) {
	ctx, cancel := context.WithCancel(ctx)
	n := &Node{self: config.Self, log: config.Log, rpcs: make(chan raft.RPC), stopped: ctx.Done()}
	settings := &raft.Config{
		ProtocolVersion:          raft.ProtocolVersionMax,
		LocalID:                  serverID(n.self),
		HeartbeatTimeout:         never,
		ElectionTimeout:          never,
		LeaderLeaseTimeout:       never,
		SnapshotInterval:         never,
		SnapshotThreshold:        math.MaxUint64,
		NoSnapshotRestoreOnStart: true,
		CommitTimeout:            5 * time.Millisecond, // until an idle follower's append is parked
		MaxAppendEntries:         maxBatch,
		BatchApplyCh:             true,
		PreVoteDisabled:          true, // the driver runs one that knows of lost tails
		NoLegacyTelemetry:        true,
		Logger:                   hclog.NewNullLogger(),
	}
	var err error
	n.raft, err = raft.NewRaft(settings, fsmAdapter{driver}, &logStoreAdapter{driver, config.Log, config.Unapplied},
		&stableStoreAdapter{driver, config.Vote}, snapshotStoreAdapter{config.Applied, config.Members}, transportAdapter{driver, n.self, n.rpcs})
	if err != nil {
		cancel()
		return nil, err
	}
	n.halt = sync.OnceValue(func() raft.Future {
		cancel()
		return n.raft.Shutdown()
	})
	n.raft.RegisterObserver(raft.NewObserver(nil, false, func(o *raft.Observation) bool {
		switch state, ok := o.Data.(raft.RaftState); {
		case ok && state == raft.Leader:
			driver.BecameLeader(n.raft.CurrentTerm())
		case ok && state != raft.Shutdown: // which is reported on the goroutine of Stop
			driver.BecameNonLeader()
		}
		return false
	}))
	return n, nil
}

// Halt makes the node take no more messages or proposals, and frees those who wait to give it one. It does not block.
func (n *Node) Halt() { n.halt() }

// Stop halts the node, and returns once no call to the driver is under way. The caller must first make those return.
func (n *Node) Stop() { _ = n.halt().Error() }

func (n *Node) IsCandidate() bool { return n.raft.State() == raft.Candidate }

// CommitIndex counts a leader's own copy of an entry as soon as it is written, synced or not.
func (n *Node) CommitIndex() uint64 { return n.raft.CommitIndex() }

// Members returns the latest membership in the log, committed or not, without its epoch.
func (n *Node) Members() quorum.Membership {
	return fromConfiguration(n.raft.GetConfiguration().Configuration())
}

// Propose asks for one ticket in Driver.Append. Raft refuses it only when the term is over.
func (n *Node) Propose() { n.raft.Apply(nil, 0) }

// ProposeChange waits up to timeout for Raft to take a change. Only the log shows whether it did.
func (n *Node) ProposeChange(change quorum.Change, timeout time.Duration) {
	if n.CommitIndex() == 0 {
		n.raft.Apply(nil, timeout) // behaviour 14
	}
	switch id := serverID(change.Member); change.Kind {
	case quorum.AddLearner:
		n.raft.AddNonvoter(id, raft.ServerAddress(id), 0, timeout)
	case quorum.Promote:
		n.raft.AddVoter(id, raft.ServerAddress(id), 0, timeout)
		n.raft.Apply(nil, timeout) // behaviour 11
	case quorum.Demote:
		n.raft.DemoteVoter(id, 0, timeout)
	case quorum.Remove:
		n.raft.RemoveServer(id, 0, timeout)
	}
}

// Campaign starts an election in the next term.
func (n *Node) Campaign() error {
	_, err := step[raft.TimeoutNowResponse](n, &raft.TimeoutNowRequest{RPCHeader: headerFrom(n.self)})
	return err
}

// EnterTerm makes the node a follower in a term, unless it is in a later one. It casts no vote.
func (n *Node) EnterTerm(term uint64) error {
	_, err := step[raft.AppendEntriesResponse](n, &raft.AppendEntriesRequest{RPCHeader: headerFrom(n.self), Term: term})
	return err
}

// Append handles a leader's AppendEntries. Success means that the entries are written, not that they are synced.
func (n *Node) Append(from statemachine.Member, term uint64, previous segment.Position, entries []segment.Entry, commit uint64) (AppendResponse, error) {
	commit = min(commit, previous.Index+uint64(len(entries))) // behaviour 9
	// Entries up to the base are committed, so they match, and Raft cannot look at them.
	if base := n.log.BasePosition(); previous.Index < base.Index {
		entries, previous = entries[min(uint64(len(entries)), base.Index-previous.Index):], base
		if len(entries) == 0 {
			previous, commit = segment.Position{}, 0
		}
	}
	request := &raft.AppendEntriesRequest{
		RPCHeader: headerFrom(from), Term: term, LeaderCommitIndex: commit,
		PrevLogEntry: previous.Index, PrevLogTerm: previous.Term, Entries: make([]*raft.Log, len(entries)),
	}
	for i, entry := range entries {
		var err error
		if request.Entries[i], err = toLog(entry); err != nil {
			return AppendResponse{}, err
		}
	}
	response, err := step[raft.AppendEntriesResponse](n, request)
	return AppendResponse{Term: response.Term, Index: response.LastLog, Success: response.Success}, err
}

// Vote handles a candidate's RequestVote, by term and log alone (behaviour 8). With no timer Raft
// never forgets a leader, and it is the pre-vote that keeps removed members from disrupting one.
func (n *Node) Vote(from statemachine.Member, term uint64, last segment.Position) (VoteResponse, error) {
	request := &raft.RequestVoteRequest{RPCHeader: headerFrom(from), Term: term, LastLogTerm: last.Term, LastLogIndex: last.Index, LeadershipTransfer: true}
	request.ID = nil
	response, err := step[raft.RequestVoteResponse](n, request)
	return VoteResponse{Term: response.Term, Granted: response.Granted}, err
}

// step hands a message to Raft's main goroutine, which answers whatever it has taken.
func step[Response any](n *Node, command raft.WithRPCHeader) (none Response, err error) {
	responses := make(chan raft.RPCResponse, 1)
	select {
	case n.rpcs <- raft.RPC{Command: command, RespChan: responses}:
	case <-n.stopped:
		return none, ErrStopped
	}
	answer := <-responses
	if answer.Error != nil {
		return none, answer.Error
	}
	return *answer.Response.(*Response), nil
}

func headerFrom(sender statemachine.Member) raft.RPCHeader {
	id := []byte(serverID(sender))
	return raft.RPCHeader{ProtocolVersion: raft.ProtocolVersionMax, ID: id, Addr: id}
}

// serverID is a member's address too, and is stored as Vote.For.
func serverID(m statemachine.Member) raft.ServerID {
	return raft.ServerID(strconv.Itoa(int(m.Node)) + "/" + m.Disk)
}

func memberOf(id raft.ServerID) statemachine.Member {
	node, disk, _ := strings.Cut(string(id), "/")
	number, _ := strconv.ParseInt(node, 10, 32) // every id comes from serverID
	return statemachine.Member{Node: int32(number), Disk: disk}
}

func toConfiguration(m quorum.Membership) (c raft.Configuration) {
	for _, member := range m.All() {
		server := raft.Server{Suffrage: raft.Nonvoter, ID: serverID(member), Address: raft.ServerAddress(serverID(member))}
		if m.IsVoter(member) {
			server.Suffrage = raft.Voter
		}
		c.Servers = append(c.Servers, server)
	}
	return c
}

func fromConfiguration(c raft.Configuration) (m quorum.Membership) {
	for _, server := range c.Servers {
		if server.Suffrage == raft.Voter {
			m.Voters = append(m.Voters, memberOf(server.ID))
		} else {
			m.Learners = append(m.Learners, memberOf(server.ID))
		}
	}
	return m
}
