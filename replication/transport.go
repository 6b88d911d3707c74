package replication

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/replication/peer"
)

const voteTimeout = 10 * time.Second

var errTermOver = errors.New("the term or the follower's membership has ended")

// transport is the raft.Transport of one instance.
type transport struct{ in *instance }

func (t transport) Consumer() <-chan raft.RPC { return t.in.rpcs }

func (t transport) LocalAddr() raft.ServerAddress {
	return raft.ServerAddress(serverID(t.in.group.host.self))
}

func (transport) EncodePeer(_ raft.ServerID, address raft.ServerAddress) []byte {
	return []byte(address)
}

func (transport) DecodePeer(address []byte) raft.ServerAddress { return raft.ServerAddress(address) }

// SetHeartbeatHandler drops the handler, which would change Raft's state off its main goroutine.
func (transport) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines: Raft's pipeline can deadlock.
func (transport) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// AppendEntries takes from the request only where the follower is thought to
// be. It waits until there is something to send, sends what fits, and puts the
// last entry that the follower confirmed in the request, where Raft looks for it.
func (t transport) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if request.Entries == nil {
		return errUnused // a heartbeat, which says nothing of the follower's position
	}
	leader := t.in.leading()
	if leader == nil || leader.term != request.Term {
		return errTermOver
	}
	follower := leader.follower(memberOf(id))
	if follower == nil {
		return errTermOver
	}
	answer, err := follower.advance(request.PrevLogEntry)
	if err != nil {
		return err
	}
	*response = raft.AppendEntriesResponse{Term: answer.term, Success: answer.success, LastLog: answer.index, NoRetryBackoff: true}
	request.Entries = []*raft.Log{{Index: answer.index}}
	return nil
}

func (t transport) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	// The term must be durable, so that a restart cannot campaign in it with another log.
	// The candidate's vote for itself is flushed before it writes as leader.
	if err := t.in.check(t.in.group.ballot.flush()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(t.in.ctx, voteTimeout)
	defer cancel()
	reply, err := t.in.group.call(ctx, memberOf(id), peer.Control, &peerpb.Call{Body: &peerpb.Call_Vote{Vote: &peerpb.Vote{
		Term: request.Term, Last: &statepb.Position{Term: request.LastLogTerm, Index: request.LastLogIndex},
	}}})
	if err != nil {
		return err
	}
	*response = raft.RequestVoteResponse{Term: reply.GetTerm(), Granted: reply.GetGranted()}
	return nil
}

// InstallSnapshot is never called: see skeleton.GetLog.
func (transport) InstallSnapshot(raft.ServerID, raft.ServerAddress, *raft.InstallSnapshotRequest, *raft.InstallSnapshotResponse, io.Reader) error {
	return errUnused
}

// TimeoutNow is never called: Raft's own transfer relies on its election timer. See Leader.transfer.
func (transport) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errUnused
}
