package replication

import (
	"errors"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// maxBaseBytes bounds the state that a follower accepts from a leader.
const maxBaseBytes = 1 << 30

// handle answers a call from another member.
func (g *Group) handle(from statemachine.Member, call *peerpb.Call) (*peerpb.Reply, error) {
	if call.GetReadTerm() != nil {
		return &peerpb.Reply{Term: g.hard.term()}, nil
	}
	in := g.running()
	if in == nil {
		// This replica is discarded only once its peers can elect a leader, and one
		// with a torn tail cannot until all have answered. So it answers as an empty one.
		if call.GetPreVote() != nil && errors.Is(g.Err(), segment.ErrUnrepairable) {
			empty := &peerpb.ReplicaState{LostTail: lostTailToProto(quorum.WholeLog)}
			return &peerpb.Reply{Term: g.hard.term(), Body: &peerpb.Reply_PreVote{PreVote: empty}}, nil
		}
		return nil, raftnode.ErrStopped
	}
	switch body := call.GetBody().(type) {
	case *peerpb.Call_Append:
		return g.handleAppend(in, from, body.Append)
	case *peerpb.Call_Install:
		return g.handleInstall(in, from, body.Install)
	case *peerpb.Call_Vote:
		return g.handleVote(in, from, body.Vote)
	case *peerpb.Call_PreVote:
		return g.handlePreVote(in, from), nil
	case *peerpb.Call_TimeoutNow:
		g.hearTerm(body.TimeoutNow.GetTerm())
		err := g.campaign(body.TimeoutNow.GetTerm())
		if err == nil {
			g.counters.Handovers.Add(1)
		}
		return &peerpb.Reply{}, err
	case *peerpb.Call_RequestAppend:
		if leader := in.leading(); leader != nil {
			leader.probe(from)
		}
		return &peerpb.Reply{}, nil
	case *peerpb.Call_ReadEntries:
		return handleReadEntries(in.log, body.ReadEntries)
	}
	return nil, errcode.New(errcode.Invalid, "unknown call to group %q", call.GetGroup())
}

func (g *Group) handleAppend(in *instance, from statemachine.Member, request *peerpb.Append) (*peerpb.Reply, error) {
	term, previous := request.GetTerm(), positionFromProto(request.GetPrevious())
	entries, err := entriesFromWire(previous.Index+1, request.GetEntries())
	if err != nil {
		return nil, err
	}
	if Space(g.space.Load()).refuses(entries) {
		in.replica.setLeaderBase(request.GetLeaderBase())
		return nil, errcode.New(errcode.DiskFull, "the disk of broker %d is full", g.self.Node)
	}
	if err := in.compareTerms(term, request.GetTermStarts()); err != nil {
		return nil, err
	}
	response, err := g.append(in, from, term, previous, entries, request.GetCommit())
	if err != nil {
		return nil, err
	}
	if response.Success {
		match := previous
		if len(entries) > 0 {
			match = entries[len(entries)-1].Position()
		}
		// Raft says yes to entries that it holds, synced or not.
		if in.check(in.log.SyncTo(match.Index)) != nil {
			return nil, raftnode.ErrStopped
		}
		in.followedTerm.Store(term)
		g.hard.shrinkLostTail(positionFromProto(request.GetLeaderLast()), match)
		if in.check(g.hard.sync()) != nil {
			return nil, raftnode.ErrStopped
		}
		if invariants.Enabled && in.log.Synced() < match.Index && g.hard.term() == term { // a later leader may have cut the log
			invariants.Violated("%s acknowledges entry %d, and has synced only %d", g.id, match.Index, in.log.Synced())
		}
	} else if previous.Index <= response.Index {
		// The terms differ. Skip to where the logs must agree, instead of one entry per round trip.
		response.Index = in.replica.appliedIndex()
	}
	return &peerpb.Reply{Term: response.Term, Body: &peerpb.Reply_Appended{Appended: &peerpb.Appended{Success: response.Success, Hint: response.Index}}}, nil
}

func (g *Group) append(in *instance, from statemachine.Member, term uint64, previous segment.Position, entries []segment.Entry, commit uint64) (raftnode.AppendResponse, error) {
	response, err := in.node.Append(from, term, previous, entries, commit)
	err = in.syncReply(err)
	if err == nil && response.Term == term {
		g.heardFrom(from)
	}
	return response, err
}

// handleInstall is InstallSnapshot (the Raft paper, §7), with the leader's base. An empty append first settles the term.
func (g *Group) handleInstall(in *instance, from statemachine.Member, request *peerpb.Install) (*peerpb.Reply, error) {
	if err := in.compareTerms(request.GetTerm(), request.GetTermStarts()); err != nil {
		return nil, err
	}
	response, err := g.append(in, from, request.GetTerm(), segment.Position{}, nil, 0)
	if err != nil {
		return nil, err
	}
	reply := &peerpb.Reply{Term: response.Term}
	if response.Term > request.GetTerm() {
		return reply, nil
	}
	state, complete, err := g.collectBase(request)
	if err != nil || !complete {
		return reply, err
	}
	base := request.GetBase()
	if term, held := in.log.Term(base.GetIndex()); held && term != base.GetTerm() && base.GetIndex() <= in.replica.committedIndex() {
		return nil, in.check(in.replica.conflictAfter(in.log.BasePosition().Index))
	}
	return reply, g.install(request.GetTerm(), segment.Checkpoint{Index: base.GetIndex(), Term: base.GetTerm(), State: state})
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

func (g *Group) handleVote(in *instance, from statemachine.Member, request *peerpb.Vote) (*peerpb.Reply, error) {
	term, last, hard := request.GetTerm(), positionFromProto(request.GetLast()), g.hard.get()
	if !hard.lostTail.CoveredBy(last) {
		// The vote is refused, but its term counts like any other.
		var err error
		if term > hard.vote.CurrentTerm {
			err = in.node.EnterTerm(term)
		}
		err = in.syncReply(err)
		return &peerpb.Reply{Term: g.hard.term()}, err
	}
	// Raft drops its leader before the vote is synced. Seeing nobody meanwhile, this
	// replica would campaign against the one that it is voting for, and undo a transfer.
	if term > hard.vote.CurrentTerm && !last.Less(in.log.Last()) {
		g.voting.Add(1)
		defer g.voting.Add(-1)
	}
	response, err := in.node.Vote(from, term, last)
	if err := in.syncReply(err); err != nil {
		return nil, err
	}
	if response.Granted {
		g.heardFrom(from)
	}
	if invariants.Enabled && response.Granted {
		// Only a later instance can have a longer lost tail.
		if stored, _ := g.hard.onDisk(); stored.vote.Term < term || (!stored.lostTail.CoveredBy(last) && in.ctx.Err() == nil) {
			invariants.Violated("%s votes in term %d for a log that ends at %v, with %+v on disk", g.id, term, last, stored)
		}
	}
	return &peerpb.Reply{Term: response.Term, Body: &peerpb.Reply_Granted{Granted: response.Granted}}, nil
}

// handleReadEntries does not repair: two damaged replicas would ask each other for ever.
func handleReadEntries(log Log, request *peerpb.ReadEntries) (*peerpb.Reply, error) {
	if request.GetFirst() > request.GetLast() {
		return nil, errcode.New(errcode.Invalid, "an empty range of entries")
	}
	entries, err := log.Read(request.GetFirst(), min(request.GetLast(), log.Last().Index), appendBytes)
	if errors.Is(err, segment.ErrDropped) {
		return nil, errcode.New(errcode.OutOfRange, "%v", err)
	} else if err != nil {
		return nil, err
	}
	wire, _ := entriesToWire(entries)
	return &peerpb.Reply{Body: &peerpb.Reply_Entries{Entries: &peerpb.Entries{Entries: wire}}}, nil
}
