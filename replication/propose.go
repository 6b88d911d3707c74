package replication

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
)

// Proposal is a command on its way into the log.
type Proposal struct {
	// Head must not be empty. Neither slice may be changed afterwards.
	Head, Body []byte
	// Synced, if set, is called once the entry is on the leader's own disk. It
	// may be skipped, or called after Done. It must not block.
	Synced func()
	// Done is called exactly once, and must not block. fault.NotLeader means that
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
	// Raft gets an empty ticket, and StoreLogs exchanges it for the head of the
	// queue. Its future is not needed, and could be stranded by a shutdown: Raft
	// refuses a ticket only when the term is over.
	l.in.raft.Apply(nil, 0)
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
	head, body = p.Head, p.Body
	p.index, p.Head, p.Body = index, nil, nil
	l.written = append(l.written, p)
	return head, body
}

func (l *Leader) appended() {
	wait.Notify(l.toSync)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		wait.Notify(f.news)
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
	var done func(proto.Message, error)
	if len(l.written) > 0 && l.written[0].index == index {
		done = l.written[0].Done
		l.written[0] = pending{}
		l.written = l.written[1:]
		l.movedAt = time.Now()
	}
	l.mu.Unlock()
	if done != nil {
		done(out.result, out.refusal)
	}
	l.progress.Broadcast()
}

func (l *Leader) idle() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.queued)+len(l.written) == 0
}

// stalledFor returns how long proposals have waited with none resolved.
func (l *Leader) stalledFor(now time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.queued)+len(l.written) == 0 {
		return 0
	}
	return now.Sub(l.movedAt)
}
