package replication

import (
	"context"
	"errors"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// maxBaseBytes bounds the state that a follower accepts from a leader.
const maxBaseBytes = 1 << 30

// Handle answers a call from another node's Host.
func (h *Host) Handle(ctx context.Context, from statemachine.Member, call *peerpb.Call) (*peerpb.Reply, error) {
	if watch := call.GetWatch(); watch != nil {
		return &peerpb.Reply{Body: &peerpb.Reply_Node{Node: h.watched(ctx, watch.GetSeenVersion())}}, nil
	}
	g := h.Group(call.GetGroup())
	if g == nil || call.GetDisk() != h.self.Disk {
		return nil, errcode.New(errcode.Unavailable, "broker %d has no such replica of %q", h.self.Node, call.GetGroup())
	}
	if call.GetReadTerm() != nil {
		return &peerpb.Reply{Term: g.ballot.get().term}, nil
	}
	in := g.running()
	if in == nil {
		// This replica is discarded only once its peers can elect a leader, and one
		// with a torn tail cannot until all have answered. So it answers as an empty one.
		if call.GetProbe() != nil && errors.Is(g.Err(), segment.ErrUnrepairable) {
			lost := &peerpb.ReplicaState{Floor: floor{everything, true}.toProto()}
			return &peerpb.Reply{Term: g.ballot.get().term, Body: &peerpb.Reply_Replica{Replica: lost}}, nil
		}
		return nil, errReplicaStopped
	}
	switch body := call.GetBody().(type) {
	case *peerpb.Call_Append:
		return in.handleAppend(from, body.Append)
	case *peerpb.Call_Install:
		return in.handleInstall(from, body.Install)
	case *peerpb.Call_Vote:
		return in.handleVote(from, body.Vote)
	case *peerpb.Call_Probe:
		return &peerpb.Reply{Term: g.ballot.get().term, Body: &peerpb.Reply_Replica{Replica: in.standing()}}, nil
	case *peerpb.Call_Campaign:
		err := g.campaign(body.Campaign.GetTerm())
		if err == nil {
			h.counters.Handovers.Add(1)
		}
		return &peerpb.Reply{}, err
	case *peerpb.Call_Nudge:
		in.handleNudge(from)
		return &peerpb.Reply{}, nil
	case *peerpb.Call_ReadEntries:
		return in.handleRead(body.ReadEntries)
	}
	return nil, errcode.New(errcode.Invalid, "unknown call to group %q", call.GetGroup())
}

func (in *instance) handleAppend(from statemachine.Member, request *peerpb.Append) (*peerpb.Reply, error) {
	previous := positionFromProto(request.GetPrevious())
	entries, err := entriesFromWire(previous.Index+1, request.GetEntries())
	if err != nil {
		return nil, err
	}
	if in.group.host.refusesData(entries) {
		if base := request.GetLeaderBase(); in.replica.leaderBase.Swap(base) != base {
			in.replica.untidy.Store(true)
		}
		return nil, errcode.New(errcode.DiskFull, "the disk of broker %d is full", in.group.host.self.Node)
	}
	through := previous
	if n := len(entries); n > 0 {
		through = segment.Position{Term: entries[n-1].Term, Index: entries[n-1].Index}
	}
	response, err := in.append(from, request.GetTerm(), previous, entries, min(request.GetCommit(), through.Index))
	if err != nil {
		return nil, err
	}
	result := &peerpb.Appended{Success: response.Success, Hint: response.LastLog}
	if response.Success {
		// Raft says yes to entries that it holds, synced or not.
		if in.check(in.log.SyncTo(through.Index)) != nil {
			return nil, errReplicaStopped
		}
		in.followedTerm.Store(request.GetTerm())
		in.group.ballot.lowerFloor(positionFromProto(request.GetLeaderLast()), through)
		if in.check(in.group.ballot.flush()) != nil {
			return nil, errReplicaStopped
		}
	} else if previous.Index <= response.LastLog {
		// The terms differ. Skip to where the logs must agree, instead of one entry per round trip.
		result.Hint = in.replica.applied.Load()
	}
	return &peerpb.Reply{Term: response.Term, Body: &peerpb.Reply_Appended{Appended: result}}, nil
}

// append passes entries to Raft. Raft bounds commit only by its own last index,
// so the caller must bound it by what the request proves.
func (in *instance) append(from statemachine.Member, term uint64, previous segment.Position, entries []segment.Entry, commit uint64) (*raft.AppendEntriesResponse, error) {
	// Entries up to the base are committed, so they match, and Raft cannot look at them.
	if base := in.log.BasePosition(); previous.Index < base.Index {
		entries = entries[min(uint64(len(entries)), base.Index-previous.Index):]
		if previous = base; len(entries) == 0 {
			previous, commit = segment.Position{}, 0
		}
	}
	request := &raft.AppendEntriesRequest{
		RPCHeader: headerFrom(from), Term: term, LeaderCommitIndex: commit,
		PrevLogEntry: previous.Index, PrevLogTerm: previous.Term, Entries: make([]*raft.Log, len(entries)),
	}
	for i, entry := range entries {
		var err error
		if request.Entries[i], err = logOf(entry); err != nil {
			return nil, err
		}
	}
	response, err := deliver[raft.AppendEntriesResponse](in, request)
	if err == nil && response.Term == term {
		in.group.heardFrom(from)
	}
	return response, err
}

// handleInstall takes a leader's base. An empty append first settles the term.
func (in *instance) handleInstall(from statemachine.Member, request *peerpb.Install) (*peerpb.Reply, error) {
	response, err := in.append(from, request.GetTerm(), segment.Position{}, nil, 0)
	if err != nil {
		return nil, err
	}
	reply := &peerpb.Reply{Term: response.Term}
	if response.Term > request.GetTerm() {
		return reply, nil
	}
	state, complete, err := in.group.collectBase(request)
	if err != nil || !complete {
		return reply, err
	}
	base := request.GetBase()
	return reply, in.group.install(request.GetTerm(), segment.Checkpoint{Index: base.GetIndex(), Term: base.GetTerm(), State: state})
}

// collectBase adds a piece to the base being received, and returns the whole after the last.
func (g *Group) collectBase(piece *peerpb.Install) (state []byte, complete bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	state, g.incoming = g.incoming, nil
	if piece.GetOffset() == 0 {
		state = nil
	}
	if piece.GetOffset() != uint64(len(state)) || piece.GetTotalBytes() > maxBaseBytes {
		return nil, false, errors.New("a piece of the base is missing, or the base is too large")
	}
	state = append(state, piece.GetData()...)
	if uint64(len(state)) < piece.GetTotalBytes() {
		g.incoming = state
		return nil, false, nil
	}
	if checksum(state) != piece.GetChecksum() {
		return nil, false, errors.New("the base was damaged in transit")
	}
	_, _, err = decodeSnapshot(state)
	return state, true, err
}

func (in *instance) handleVote(from statemachine.Member, request *peerpb.Vote) (*peerpb.Reply, error) {
	last, ballot := positionFromProto(request.GetLast()), in.group.ballot.get()
	if last.Less(ballot.floor.position) {
		return &peerpb.Reply{Term: ballot.term}, nil
	}
	// Raft drops its leader before the vote is synced. Seeing nobody meanwhile, this
	// replica would campaign against the one that it is voting for, and undo a handover.
	if request.GetTerm() > ballot.term && !last.Less(in.log.Last()) {
		in.group.voting.Add(1)
		defer in.group.voting.Add(-1)
	}
	// Given an id, Raft refuses a candidate that its own membership lacks, though
	// that may be out of date. The pre-vote is what keeps removed members quiet.
	header := headerFrom(from)
	header.ID = nil
	response, err := deliver[raft.RequestVoteResponse](in, &raft.RequestVoteRequest{
		RPCHeader: header, Term: request.GetTerm(), LastLogTerm: last.Term, LastLogIndex: last.Index,
		// With no timer, Raft never forgets a leader, and would otherwise refuse for ever.
		LeadershipTransfer: true,
	})
	if err != nil {
		return nil, err
	}
	if response.Granted {
		in.group.heardFrom(from)
	}
	return &peerpb.Reply{Term: response.Term, Body: &peerpb.Reply_Granted{Granted: response.Granted}}, nil
}

func (in *instance) handleNudge(from statemachine.Member) {
	if leader := in.leading(); leader != nil {
		if f := leader.follower(from); f != nil {
			f.disagree()
			wait.Notify(f.news)
			leader.nudged.Broadcast()
		}
	}
}

// handleRead does not repair: two damaged replicas would ask each other for ever.
func (in *instance) handleRead(request *peerpb.ReadEntries) (*peerpb.Reply, error) {
	if request.GetFirst() > request.GetLast() {
		return nil, errcode.New(errcode.Invalid, "an empty range of entries")
	}
	entries, err := in.log.Read(request.GetFirst(), min(request.GetLast(), in.log.Last().Index), appendBytes)
	if err != nil {
		return nil, err
	}
	wire, _ := entriesToWire(entries)
	return &peerpb.Reply{Body: &peerpb.Reply_Entries{Entries: &peerpb.Entries{Entries: wire}}}, nil
}
