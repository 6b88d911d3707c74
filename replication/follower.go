package replication

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// appendBytes bounds one append, unless a single entry is larger.
	appendBytes = 4 << 20
	// Appends up to this size take the control lane, ahead of other groups' bulk data.
	smallAppendBytes = 4 << 10
	appendTimeout    = 30 * time.Second
	// A commit index waits this long for entries to travel with.
	commitDelay = 10 * time.Millisecond
	// An idle follower is still checked this often.
	idleInterval = time.Minute
	// A follower that was level with the commit index this recently is in sync.
	inSyncWindow = 5 * time.Second
)

// follower is a leader's view of another member, for one term.
type follower struct {
	leader *Leader
	member statemachine.Member
	ctx    context.Context // ends with the term, or when the member is removed
	cancel context.CancelFunc
	news   chan struct{}
	// backoff belongs to the one goroutine that Raft runs for the follower.
	backoff wait.Backoff

	mu        sync.Mutex
	agreed    bool // the last exchange succeeded, and the follower has not asked for another
	match     uint64
	told      uint64 // the commit index that it knows
	levelAt   time.Time
	syncedFor time.Time // since when it has been in sync; zero if it is not
}

// answer is a follower's response: where its log now ends, or where to try next.
type answer struct {
	term    uint64
	success bool
	index   uint64
}

func newFollower(l *Leader, member statemachine.Member) *follower {
	ctx, cancel := context.WithCancel(l.ctx)
	return &follower{
		leader: l, member: member, ctx: ctx, cancel: cancel, news: make(chan struct{}, 1),
		backoff: wait.Backoff{First: 10 * time.Millisecond, Max: 2 * time.Second},
	}
}

// advance sends what follows previous. It parks while there is nothing to say
// and retries failures, so that an idle or dead follower costs Raft nothing.
func (f *follower) advance(previous uint64) (answer, error) {
	host := f.leader.group.host
	for f.park(previous) {
		if host.detector.waitAlive(f.ctx, f.member) != nil {
			break
		}
		a, err := f.send(previous)
		if err == nil {
			// An empty append may succeed every time where one with entries fails.
			if a.success && (a.index > previous || f.holds(f.leader.in.log.Last().Index)) {
				f.backoff.Reset()
			}
			return a, nil
		}
		f.disagree()
		if f.ctx.Err() == nil {
			f.leader.group.logger.Debug("append failed", "broker", f.member.Node, "error", err)
		}
		// New entries must not hurry a retry, or a broken follower would be sent each many times.
		wait.For(f.ctx, f.leader.nudged.Next(), f.backoff.Next())
	}
	return answer{}, errTermOver
}

// park waits for a reason to send, and reports whether the term goes on.
func (f *follower) park(previous uint64) bool {
	replica := f.leader.in.replica
	for began := time.Now(); f.ctx.Err() == nil; {
		f.mu.Lock()
		agreed, told := f.agreed, f.told
		f.mu.Unlock()
		waited := time.Since(began)
		if !agreed || replica.log.Last().Index > previous || waited >= idleInterval ||
			(waited >= commitDelay && replica.applied.Load() > told) {
			return true
		}
		delay := idleInterval - waited
		if told < previous {
			delay = min(max(commitDelay, waited), time.Second) // the commit index is about to move
		}
		wait.For(f.ctx, f.news, delay)
	}
	return false
}

func (f *follower) send(previous uint64) (answer, error) {
	log := f.leader.in.log
	term, held := log.Term(previous)
	if !held {
		return f.sendBase()
	}
	ctx, cancel := context.WithTimeout(f.ctx, appendTimeout)
	defer cancel()
	commit, last := f.leader.in.replica.applied.Load(), log.Last()
	request := &peerpb.Append{
		Term: f.leader.term, Commit: commit, LeaderLast: positionToProto(last), LeaderBase: log.BasePosition().Index,
		Previous: positionToProto(segment.Position{Term: term, Index: previous}),
	}
	lane := peer.Control
	// Entries are loaded only once the follower's position is known, or if they are new.
	if last.Index > previous && (previous >= commit || f.isAgreed()) {
		bytes, release, err := f.load(ctx, request, previous < commit)
		if errors.Is(err, segment.ErrDropped) {
			return f.sendBase()
		} else if err != nil {
			return answer{}, err
		}
		defer release()
		if bytes > smallAppendBytes {
			lane = peer.Bulk
		}
	}
	// The log may since have become another leader's. The term ends before that can happen.
	if err := f.ctx.Err(); err != nil {
		return answer{}, err
	}
	through := previous + uint64(len(request.GetEntries()))
	reply, err := f.leader.group.call(ctx, f.member, lane, &peerpb.Call{Body: &peerpb.Call_Append{Append: request}})
	if err != nil {
		return answer{}, err
	}
	if !reply.GetAppended().GetSuccess() {
		f.disagree()
		return answer{term: reply.GetTerm(), index: reply.GetAppended().GetHint()}, nil
	}
	f.agree(through, commit)
	return answer{term: reply.GetTerm(), success: true, index: through}, nil
}

// load puts entries in the request, within the memory allowed for its recipient.
func (f *follower) load(ctx context.Context, request *peerpb.Append, behind bool) (bytes int, release func(), err error) {
	budget := f.leader.group.host.budgetFor(f.member.Node, behind && !f.recentlyLevel())
	if err := budget.Acquire(ctx, appendBytes); err != nil {
		return 0, nil, err
	}
	entries, err := f.leader.in.replica.Read(ctx, request.GetPrevious().GetIndex()+1, request.GetLeaderLast().GetIndex(), appendBytes)
	if err != nil {
		budget.Release(appendBytes)
		return 0, nil, err
	}
	request.Entries, bytes = entriesToWire(entries)
	held := int64(min(bytes, appendBytes))
	budget.Release(appendBytes - held)
	return bytes, func() { budget.Release(held) }, nil
}

// sendBase restarts a follower that is behind the log at the log's base.
func (f *follower) sendBase() (answer, error) {
	base := f.leader.in.log.Base()
	sum := checksum(base.State)
	for offset := 0; ; {
		piece := base.State[offset:min(offset+appendBytes, len(base.State))]
		if err := f.ctx.Err(); err != nil {
			return answer{}, err
		}
		ctx, cancel := context.WithTimeout(f.ctx, appendTimeout)
		reply, err := f.leader.group.call(ctx, f.member, peer.Bulk, &peerpb.Call{Body: &peerpb.Call_Install{Install: &peerpb.Install{
			Term: f.leader.term, Base: positionToProto(segment.Position{Term: base.Term, Index: base.Index}),
			Offset: uint64(offset), Data: piece, TotalBytes: uint64(len(base.State)), Checksum: sum,
		}}})
		cancel()
		if err != nil {
			return answer{}, err
		}
		if reply.GetTerm() > f.leader.term {
			return answer{term: reply.GetTerm()}, nil
		}
		if offset += len(piece); offset == len(base.State) {
			f.disagree() // so that an append follows, with the commit index
			return answer{term: reply.GetTerm(), success: true, index: base.Index}, nil
		}
	}
}

func (f *follower) agree(match, commit uint64) {
	f.mu.Lock()
	wasInSync := !f.syncedFor.IsZero()
	f.agreed, f.match, f.told = true, match, min(commit, match)
	if match >= commit {
		f.levelAt = time.Now()
	}
	f.mu.Unlock()
	f.leader.progress.Broadcast()
	if !wasInSync && match >= commit {
		f.leader.group.host.wakeSupervisor()
	}
}

func (f *follower) disagree() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.agreed, f.levelAt = false, time.Time{}
}

func (f *follower) isAgreed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.agreed
}

func (f *follower) recentlyLevel() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return time.Since(f.levelAt) < inSyncWindow
}

func (f *follower) holds(index uint64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.agreed && f.match >= index
}

// inSyncFor returns for how long the follower has been in sync, and whether it is.
func (f *follower) inSyncFor(now time.Time, alive bool, commit uint64) (time.Duration, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if alive && f.agreed && f.match >= commit {
		f.levelAt = now
	}
	if !alive || now.Sub(f.levelAt) >= inSyncWindow {
		f.syncedFor = time.Time{}
		return 0, false
	}
	if f.syncedFor.IsZero() {
		f.syncedFor = now
	}
	return now.Sub(f.syncedFor), true
}
