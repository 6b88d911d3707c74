package replication

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// appendBytes bounds one append, unless a single entry is larger.
	appendBytes = 4 << 20
	// Appends up to this size need no budget and take the control lane, so they pass other groups' bulk data.
	smallAppendBytes = 4 << 10
	appendTimeout    = 30 * time.Second
	// Appends that begin within this time of one another share a deadline, and so a timer.
	deadlineSlack = time.Second
	// A commit index waits this long for entries to travel with, or the second with Spec.LazyFollowers.
	commitDelay, lazyCommitDelay = 10 * time.Millisecond, 250 * time.Millisecond
	// A lazy follower applies this many small entries at a time, unless lazyCommitDelay passes first.
	lazyEntries = 32
	// An idle follower is still checked this often.
	idleInterval = time.Minute
)

// follower sends a leader's log to one other member, for one term.
type follower struct {
	*groupEnv
	tracker
	member  statemachine.Member
	term    uint64
	replica *replica
	log     Log
	budget  appendBudget
	ctx     context.Context // ends with the term, or when the member is removed
	cancel  context.CancelFunc

	// promptUntil is set while the follower has readers (readreplica.go).
	promptUntil atomic.Pointer[time.Time]

	appended chan struct{}
	// These two are the leader's.
	acknowledged func()
	retryNow     *wait.Signal
	// sending is held by the goroutine that Raft runs for the follower, and guards the rest.
	sending wait.Lock
	backoff wait.Backoff
	alarm   wait.Alarm
	// commitSentAt is when an append last had the latest commit index.
	commitSentAt time.Time
	// calls bounds the appends that begin before callsUntil.
	calls      context.Context
	endCalls   context.CancelFunc
	callsUntil time.Time
}

func newFollower(ctx context.Context, env *groupEnv, member statemachine.Member, term uint64, r *replica, acknowledged func(), retryNow *wait.Signal) *follower {
	budget, _ := env.budgets.LoadOrStore(member.Node, newAppendBudget())
	ctx, cancel := context.WithCancel(ctx)
	return &follower{
		groupEnv: env, member: member, term: term, replica: r, log: r.log, budget: budget.(appendBudget), ctx: ctx, cancel: cancel,
		appended: make(chan struct{}, 1), acknowledged: acknowledged, retryNow: retryNow,
		backoff: wait.Backoff{First: 10 * time.Millisecond, Max: 2 * time.Second},
	}
}

func (f *follower) wake() { wait.Notify(f.appended) }

// replicate sends one append, from next on. It parks while there is nothing to say
// and retries failures, so that an idle or dead follower costs Raft nothing.
func (f *follower) replicate(next uint64) (raftnode.AppendResponse, error) {
	f.sending.Lock()
	defer f.sending.Unlock()
	f.setNext(next)
	for f.park() && f.detector.WaitAlive(f.ctx, f.member) == nil {
		response, err := f.sendAppend(next - 1)
		if err == nil {
			// An empty append may succeed every time where one with entries fails.
			if response.Success && (response.Index >= next || f.get().holds(f.log.Last().Index)) {
				f.backoff.Reset()
			}
			return response, nil
		}
		f.becomeProbe()
		if f.ctx.Err() == nil {
			f.logger.Debug("append failed", "broker", f.member.Node, "error", err)
		}
		// New entries must not hurry a retry, or a broken follower would be sent each many times.
		wait.For(f.ctx, f.retryNow.Next(), f.backoff.Next())
	}
	return raftnode.AppendResponse{}, errTermOver
}

// park waits for a reason to send, and reports whether the term goes on.
func (f *follower) park() bool {
	commitDelay := commitDelay
	// A follower that applies large entries late has lost them from its cache, and reads them from the disk.
	if f.spec.LazyFollowers && f.replica.lastLarge.Load() <= f.get().sentCommit {
		commitDelay = lazyCommitDelay
	}
	began := time.Now()
	for now := began; f.ctx.Err() == nil; now = time.Now() {
		pr, waited := f.get(), now.Sub(began)
		if pr.state != stateReplicate || f.log.Last().Index >= pr.next || waited >= idleInterval ||
			((waited >= commitDelay || f.isPrompt(now)) && f.replica.appliedIndex() > pr.sentCommit) {
			return true
		}
		until := began.Add(idleInterval)
		if pr.sentCommit < pr.next-1 { // the commit index is about to move
			until = began.Add(commitDelay)
			if waited >= commitDelay {
				until = now.Add(min(waited, time.Second))
			}
		}
		f.alarm.Wait(f.ctx, f.appended, until)
	}
	return false
}

// callContext returns a context that ends a little over appendTimeout from now.
func (f *follower) callContext(now time.Time) context.Context {
	if !now.Before(f.callsUntil) {
		if f.endCalls != nil {
			f.endCalls()
		}
		f.callsUntil = now.Add(deadlineSlack)
		f.calls, f.endCalls = context.WithDeadline(f.ctx, f.callsUntil.Add(appendTimeout))
	}
	return f.calls
}

func (f *follower) sendAppend(previous uint64) (none raftnode.AppendResponse, err error) {
	term, held := f.log.Term(previous)
	if !held {
		return f.sendBase()
	}
	now, pr := time.Now(), f.get()
	ctx := f.callContext(now)
	commitIndex, last := f.replica.appliedIndex(), f.log.Last()
	request := &peerpb.Append{
		Term: f.term, Commit: commitIndex, LeaderLast: positionToProto(last), LeaderBase: f.log.BasePosition().Index,
		Previous: &statepb.Position{Term: term, Index: previous},
	}
	if pr.state != stateReplicate {
		request.TermStarts = f.replica.hard.get().terms.ToProto()
	}
	lane := peer.Control
	switch {
	// Entries are loaded only once the follower's position is known, or if they are new.
	case last.Index <= previous || (previous < commitIndex && pr.state != stateReplicate):
	case pr.state == stateReplicate && f.loadSmall(request):
		if f.spec.LazyFollowers && !f.isPrompt(now) && commitIndex-pr.sentCommit < lazyEntries && now.Sub(f.commitSentAt) < lazyCommitDelay {
			request.Commit = pr.sentCommit
		}
	default:
		bytes, release, err := f.load(ctx, request, previous < commitIndex)
		if errors.Is(err, segment.ErrDropped) {
			return f.sendBase()
		} else if err != nil {
			return none, err
		}
		defer release()
		if bytes > smallAppendBytes {
			lane = peer.Bulk
		}
	}
	// The log may since have become another leader's. The term ends before that can happen.
	if err := f.ctx.Err(); err != nil {
		return none, err
	}
	match, sentCommit := previous+uint64(len(request.GetEntries())), request.GetCommit()
	if sentCommit == commitIndex {
		f.commitSentAt = now
	}
	reply, err := f.call(ctx, f.member, lane, &peerpb.Call{Body: &peerpb.Call_Append{Append: request}})
	if err != nil {
		return none, err
	}
	if !reply.GetAppended().GetSuccess() {
		f.becomeBacktrack()
		return raftnode.AppendResponse{Term: reply.GetTerm(), Index: reply.GetAppended().GetHint()}, nil
	}
	if f.becomeReplicate(match, commitIndex, sentCommit) {
		f.wakeSupervisor()
	}
	f.acknowledged()
	return raftnode.AppendResponse{Term: reply.GetTerm(), Index: match, Success: true}, nil
}

// loadSmall puts the rest of the log in the request if that makes a small append, and reports whether it does.
// A read returns its first entry whatever the size, so it is tried only where none is large. A failure is left to load.
func (f *follower) loadSmall(request *peerpb.Append) bool {
	previous, last := request.GetPrevious(), request.GetLeaderLast().GetIndex()
	if previous.GetTerm() != f.term || previous.GetIndex() < f.replica.lastLarge.Load() {
		return false
	}
	entries, err := f.log.Read(previous.GetIndex()+1, last, smallAppendBytes)
	if err != nil || entries[len(entries)-1].Index != last {
		return false
	}
	request.Entries, _ = entriesToWire(entries)
	return true
}

// load puts entries in the request, within the memory allowed for its recipient.
func (f *follower) load(ctx context.Context, request *peerpb.Append, behind bool) (bytes int, release func(), err error) {
	budget := f.budget.live
	if behind && time.Since(f.get().caughtUpAt) >= inSyncWindow {
		budget = f.budget.catchUp
	}
	if err := budget.Acquire(ctx, appendBytes); err != nil {
		return 0, nil, err
	}
	entries, err := f.replica.Read(ctx, request.GetPrevious().GetIndex()+1, request.GetLeaderLast().GetIndex(), appendBytes)
	if err != nil {
		budget.Release(appendBytes)
		return 0, nil, err
	}
	request.Entries, bytes = entriesToWire(entries)
	held := int64(min(bytes, appendBytes))
	budget.Release(appendBytes - held)
	return bytes, f.budget.hold(budget, held), nil
}

// sendBase restarts a follower that is behind the log at the log's base.
func (f *follower) sendBase() (raftnode.AppendResponse, error) {
	base := f.log.Base()
	sum := checksum(base.State)
	for offset := 0; f.ctx.Err() == nil; {
		piece := base.State[offset:min(offset+appendBytes, len(base.State))]
		ctx, cancel := context.WithTimeout(f.ctx, appendTimeout)
		reply, err := f.call(ctx, f.member, peer.Bulk, &peerpb.Call{Body: &peerpb.Call_Install{Install: &peerpb.Install{
			Term: f.term, Base: positionToProto(base.Position()), TermStarts: f.replica.hard.get().terms.ToProto(),
			Offset: uint64(offset), Data: piece, TotalBytes: uint64(len(base.State)), Checksum: sum,
		}}})
		cancel()
		if err != nil {
			return raftnode.AppendResponse{}, err
		}
		if reply.GetTerm() > f.term {
			return raftnode.AppendResponse{Term: reply.GetTerm()}, nil
		}
		offset += len(piece)
		if offset == len(base.State) {
			f.becomeProbe() // so that an append follows, with the commit index
			return raftnode.AppendResponse{Term: reply.GetTerm(), Index: base.Index, Success: true}, nil
		}
	}
	return raftnode.AppendResponse{}, f.ctx.Err()
}
