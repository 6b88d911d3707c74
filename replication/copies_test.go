package replication

import (
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func proposeCopies(l *Leader, head string, copies int) *ticket {
	k := &ticket{head: head}
	l.Propose(Proposal{Head: []byte(head), Copies: copies, Done: func(_ proto.Message, err error) {
		k.err.Store(&err)
		k.dones.Add(1)
	}})
	return k
}

// awaitingThirdCopy returns a proposal that is committed, and that the slow node has yet to sync.
func awaitingThirdCopy(t *testing.T) (l *Leader, k *ticket, others []*node, release func()) {
	l, leading, others := newCluster(t, 3, 0).start().settle()
	eventually(t, "all are in sync", func() bool { return len(l.inSync(time.Now())) == 3 })
	_, release = others[0].holdSyncs()
	t.Cleanup(release)
	k = proposeCopies(l, "all", 3)
	testkit.Must(t, propose(l, "majority", 1).wait(t))
	leading.expectJournal("all", "majority")
	notFor(t, time.Second, "the proposal was answered with two copies", k.done)
	return l, k, others, release
}

func TestAnAnswerWaitsForTheLastCopyToBeSynced(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		_, k, _, release := awaitingThirdCopy(t)
		release()
		testkit.Must(t, k.wait(t))
	})
}

func TestAFollowerThatFallsOutOfSyncEndsTheWaitAndThenProposalsAreRefused(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		l, k, others, release := awaitingThirdCopy(t)
		if err := k.wait(t); !errors.Is(err, ErrTooFewCopies) {
			t.Fatalf("the waiting proposal got %v", err)
		}
		if err := proposeCopies(l, "refused", 3).wait(t); !errors.Is(err, ErrTooFewInSync) {
			t.Fatalf("the next proposal got %v", err)
		}
		release()
		eventually(t, "all are in sync again", func() bool { return len(l.inSync(time.Now())) == 3 })
		testkit.Must(t, proposeCopies(l, "again", 3).wait(t))
		eventually(t, "the slow node has all but the refused one", func() bool {
			return slices.Equal(others[0].journal.all(), []string{"all", "majority", "again"})
		})
	})
}

func TestTheEndOfATermEndsAWaitForCopies(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		l, k, _, _ := awaitingThirdCopy(t)
		began := time.Now()
		l.cancel()
		if err := k.wait(t); !errors.Is(err, ErrTooFewCopies) || k.dones.Load() != 1 || time.Since(began) > time.Second {
			t.Fatalf("after %v the proposal has %d answers, the last %v", time.Since(began), k.dones.Load(), err)
		}
	})
}

func TestATransferLetsAWaitForCopiesFinish(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		l, k, others, release := awaitingThirdCopy(t)
		defer time.AfterFunc(transferTimeout/2, release).Stop()
		if !l.transferTo(t.Context(), others[1].self) {
			t.Fatal("the transfer was given up")
		}
		testkit.Must(t, k.wait(t))
	})
}
