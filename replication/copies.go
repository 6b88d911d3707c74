package replication

import (
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
)

// A proposal can ask for more copies than a majority, as Kafka's min.insync.replicas does. Raft commits it as any
// other, and only its answer waits. A retry is a later entry, so its copies cover those of the first attempt.
var (
	// ErrTooFewInSync refuses a proposal that asks for more copies than there are replicas in sync. It is not in the log.
	ErrTooFewInSync = errcode.New(errcode.Unavailable, "fewer replicas are in sync than min.insync.replicas")
	// ErrTooFewCopies is for a proposal that was committed, and did not get its copies.
	ErrTooFewCopies = errcode.New(errcode.OutcomeUnknown, "the write is on a majority of the replicas, but on fewer than min.insync.replicas")
)

// copyWaits has the proposals that are applied and wait for their copies, by index. Those who propose bound it, since
// Done has not been called. A wait ends within inSyncWindow of the entry's commit, as the follower then has it or is out of sync.
type copyWaits struct {
	// nonEmpty spares the lock to the partitions that never wait.
	nonEmpty atomic.Bool
	// mu is held through the calls of Done, which keeps them in order. It is taken before Leader.mu.
	mu      sync.Mutex
	waiting []copyWait
}

type copyWait struct {
	pending
	result proto.Message
}

func (l *Leader) awaitCopies(p pending, result proto.Message) {
	l.copyWaits.mu.Lock()
	l.copyWaits.waiting = append(l.copyWaits.waiting, copyWait{p, result})
	l.copyWaits.nonEmpty.Store(true)
	l.copyWaits.mu.Unlock()
	l.answerCopyWaits()
}

// answerCopyWaits answers those that have their copies, or cannot get them in this term.
func (l *Leader) answerCopyWaits() {
	w := &l.copyWaits
	if !w.nonEmpty.Load() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.waiting) > 0 {
		first := w.waiting[0]
		var err error
		if copies, ended := l.copiesOf(first.index); copies < first.Copies {
			if !ended && len(l.inSync(time.Now())) >= first.Copies {
				return
			}
			err = ErrTooFewCopies
		}
		w.waiting[0] = copyWait{}
		w.waiting = w.waiting[1:]
		first.Done(first.result, err)
	}
	w.nonEmpty.Store(false)
}

// copiesOf counts the members that have synced an applied entry, and reports whether the term is over.
func (l *Leader) copiesOf(index uint64) (copies int, ended bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	copies = 1
	for _, f := range l.followers {
		if f.get().holds(index) {
			copies++
		}
	}
	return copies, l.ended
}
