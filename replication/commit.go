package replication

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// The commit path, from a proposal to its answer:
//
//  1. Propose queues the command, and gives Raft an empty ticket.
//  2. Raft gives a batch of tickets their indexes. fill exchanges each for the head of the queue, and
//     instance.Append writes them without a sync.
//  3. At once, run syncs the leader's log, and each follower sends the entries on (follower.go). A
//     member syncs them before it acknowledges (Group.handleAppend).
//  4. Raft commits what a majority has, and counts the leader's copy from step 2, synced or not.
//  5. So replica.applyThrough waits for the local sync before it applies, and then resolve answers.
//
// The obvious way is to hand Raft the command, sync in its log store and wait for its future. Then
// the leader's sync and its followers' run one after the other, where they can overlap (Ongaro's
// thesis, §10.2.1). Raft holds every payload, with no bound in bytes. And a command that waits in its
// queue while leadership is lost and won again is written in a term whose state nobody checked it against.
//
// Invariants:
//
//   - applied <= commit <= last, and applied <= synced. Outside Raft, the applied index serves as the
//     commit index, for followers too, so nobody hears of a commit that is not on a majority's disks.
//   - A committed entry is never truncated.
//   - Commands are written in the order of the calls to Propose, and only in their Leader's term.
//   - Done is called once. NotLeader means that the command is not in the log and never will be. If the
//     term ends after step 2 the outcome is unknown, since the next leader may have the entry.

var errLeadershipLost = errcode.New(errcode.OutcomeUnknown, "leadership changed before the write was committed: its outcome is unknown")

// Proposal is a command on its way into the log.
type Proposal struct {
	// Head must not be empty. Neither slice may be changed afterwards.
	Head, Body []byte
	// Synced, if set, is called once the entry is on the leader's own disk. It
	// may be skipped, or called after Done. It must not block.
	Synced func()
	// Copies, if set, is how many members must have synced the entry before Done hears of success (copies.go).
	Copies int
	// Done is called exactly once, and must not block. errcode.NotLeader means that
	// the command is not in the log and never will be.
	Done func(result proto.Message, err error)
}

type pending struct {
	Proposal
	index uint64
}

// Propose appends a command. Commands are written in the order of the calls. It
// blocks only while Raft is busy writing earlier ones.
func (l *Leader) Propose(p Proposal) {
	if bytes := len(p.Head) + len(p.Body); bytes > segment.MaxEntryBytes {
		p.Done(nil, errcode.New(errcode.TooLarge, "the request takes %d bytes in the log, and the limit is %d", bytes, segment.MaxEntryBytes))
		return
	}
	if l.spec.Gate != nil {
		if err := l.spec.Gate(p.Head); err != nil {
			p.Done(nil, err)
			return
		}
	}
	if p.Copies > 0 && l.ctx.Err() == nil && len(l.inSync(time.Now())) < p.Copies {
		p.Done(nil, ErrTooFewInSync)
		return
	}
	l.mu.Lock()
	if l.ended || l.draining {
		l.mu.Unlock()
		p.Done(nil, errNotLeader)
		return
	}
	if len(l.queued)+len(l.written) == 0 {
		l.movedAt = time.Now()
	}
	l.queued = append(l.queued, pending{Proposal: p})
	l.mu.Unlock()
	l.node.Propose()
}

// Commit proposes a command and waits for its result.
func Commit[Result proto.Message](ctx context.Context, l interface{ Propose(Proposal) }, command proto.Message, body []byte) (Result, error) {
	var none Result
	head, err := proto.Marshal(command)
	if err != nil {
		return none, errcode.New(errcode.Invalid, "encode the command: %v", err)
	}
	done := make(chan outcome, 1)
	l.Propose(Proposal{Head: head, Body: body, Done: func(result proto.Message, err error) { done <- outcome{result, err} }})
	select {
	case out := <-done:
		result, _ := out.result.(Result)
		return result, out.refusal
	case <-ctx.Done():
		return none, fmt.Errorf("the write was not committed in time, so its outcome is unknown: %w", ctx.Err())
	}
}

// fill gives the leader's own entries their contents.
func (l *Leader) fill(entries []segment.Entry, proposed quorum.Membership) (err error) {
	for i := 0; i < len(entries) && err == nil; i++ {
		switch entry := &entries[i]; entry.Kind {
		case statemachine.KindMembership:
			entry.Head, err = proto.Marshal(l.adopt(proposed).ToProto())
		case statemachine.KindCommand:
			entry.Head, entry.Body = l.take(entry.Index)
			entry.Checksum = entry.Sum()
			if len(entry.Head) == 0 {
				entry.Kind = statemachine.KindNoop
			}
		}
		if len(entries[i].Head)+len(entries[i].Body) > smallAppendBytes {
			l.replica.lastLarge.Store(entries[i].Index)
		}
	}
	return err
}

// take gives a ticket its command. A ticket left over from an earlier term gets none.
func (l *Leader) take(index uint64) (head, body []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queued) == 0 {
		return nil, nil
	}
	p := l.queued[0]
	l.queued[0] = pending{}
	l.queued = l.queued[1:]
	l.written = append(l.written, pending{Proposal{Synced: p.Synced, Copies: p.Copies, Done: p.Done}, index})
	return p.Head, p.Body
}

func (l *Leader) appended() {
	wait.Notify(l.toSync)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		f.wake()
	}
}

// run syncs the leader's log while the followers sync theirs, until the term ends or check returns an error.
func (l *Leader) run(check func(error) error) {
	// The proposals are answered when the term ends, even if a sync never returns.
	end := sync.OnceFunc(l.end)
	defer end()
	defer context.AfterFunc(l.ctx, end)()
	// A leader knows what is committed only once an entry of its own term is (the Raft paper, §8).
	l.Propose(Proposal{Done: func(_ proto.Message, err error) {
		if err == nil {
			close(l.ready)
			l.wakeSupervisor()
		}
	}})
	l.wakeSupervisor()
	for {
		select {
		case <-l.toSync:
		case <-l.ctx.Done():
			return
		}
		last := l.log.Last().Index
		if check(l.log.SyncTo(last)) != nil {
			return
		}
		l.reportSynced(last)
	}
}

func (l *Leader) reportSynced(through uint64) {
	l.mu.Lock()
	// After the term, through may be the index of another leader's entry.
	if l.ctx.Err() != nil {
		l.mu.Unlock()
		return
	}
	var callbacks []func()
	for i := len(l.written) - 1; i >= 0 && l.written[i].index > l.reported; i-- {
		if p := l.written[i]; p.index <= through && p.Synced != nil {
			callbacks = append(callbacks, p.Synced)
		}
	}
	l.reported = through
	l.mu.Unlock()
	for _, synced := range slices.Backward(callbacks) {
		synced()
	}
}

// resolve reports an applied entry. The leader was loaded after the entry was
// applied, so the entry at that index is still this term's.
func (l *Leader) resolve(index uint64, out outcome) {
	l.mu.Lock()
	var p pending
	if len(l.written) > 0 && l.written[0].index == index {
		p = l.written[0]
		l.written[0] = pending{}
		l.written = l.written[1:]
		l.movedAt = time.Now()
	}
	l.mu.Unlock()
	if p.Done != nil {
		if invariants.Enabled {
			if at, _ := l.replica.position(); at != (segment.Position{Term: l.term, Index: index}) {
				invariants.Violated("%s answers entry %d of term %d with its machine at %v", l.id, index, l.term, at)
			}
		}
		if p.Copies > 0 && out.refusal == nil {
			l.awaitCopies(p, out.result)
		} else {
			p.Done(out.result, out.refusal)
		}
	}
	l.advanced.Broadcast()
}

func (l *Leader) end() {
	l.mu.Lock()
	queued, written := l.queued, l.written
	l.ended, l.queued, l.written = true, nil, nil
	l.mu.Unlock()
	l.answerCopyWaits()
	for _, p := range written {
		p.Done(nil, errLeadershipLost)
	}
	for _, p := range queued {
		p.Done(nil, errNotLeader)
	}
	l.wakeSupervisor()
}

// pendingSince reports whether proposals are waiting, and since when none has been resolved.
func (l *Leader) pendingSince() (movedAt time.Time, waiting bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.movedAt, len(l.queued)+len(l.written) > 0
}
