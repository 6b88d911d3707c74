package replication

import (
	"path/filepath"
	"reflect"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/vfs/faultfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestARestartReadsOnlyTheTail(t *testing.T) {
	c := newCluster(t, 1, 0).start()
	l, n, _ := c.settle()
	heads := fill(t, l, "c", 500)
	segments := len(n.log().Segments())
	testkit.Must(t, n.fs.PowerCut())
	n.stop()

	var mu sync.Mutex
	files := map[string]bool{}
	n.start(func(b *boot) {
		b.fs.FailWhen(func(op faultfs.Op, path string) error {
			mu.Lock()
			if op == faultfs.OpRead {
				files[filepath.Base(path)] = true
			}
			mu.Unlock()
			return nil
		})
	})
	c.settle()
	n.expectJournal(heads...)
	mu.Lock()
	defer mu.Unlock()
	if segments < 40 || len(files) > 6 {
		t.Errorf("with %d segments, the restart read %v", segments, files)
	}
}

func TestAFollowerBehindTheBaseGetsItAndAllThatIsRetained(t *testing.T) {
	c := newCluster(t, 3, 0).start()
	l, leading, others := c.settle()
	behind := others[0]
	behind.stop()
	heads := fill(t, l, "a", 100)
	segments := leading.log().Segments()
	keepFrom := segments[len(segments)/2]
	leading.journal.keepFrom.Store(keepFrom)
	leading.group.life.Lock()
	err := leading.group.replica.checkpointAndTrim(t.Context(), true)
	leading.group.life.Unlock()
	testkit.Must(t, err)

	var installs atomic.Int32
	c.intercept(func(e exchange) (*peerpb.Reply, error) {
		if e.GetInstall() != nil {
			installs.Add(1)
		}
		return e.handle()
	})
	for _, prefix := range []string{"b", "c"} { // the second start is from the installed base
		behind.start()
		heads = append(heads, fill(t, l, prefix, 5)...)
		c.settle()
		behind.expectJournal(heads...)
		if got := behind.entries(); got[0].Index != keepFrom || !reflect.DeepEqual(got, leading.entries()) {
			t.Fatalf("the follower holds %d entries from %d, want the leader's %d from %d", len(got), got[0].Index, len(leading.entries()), keepFrom)
		}
		behind.stop()
	}
	if installs.Load() != 1 {
		t.Errorf("the base was sent %d times", installs.Load())
	}
}

func TestAnAppendSplitByBytesIsCreditedOnlyForWhatWasSent(t *testing.T) {
	c := newCluster(t, 3, 0).start()
	l, leading, _ := c.settle()
	start := leading.applied()
	// An append waits until the entries that it follows are let through.
	var through, asked atomic.Uint64
	c.intercept(func(e exchange) (*peerpb.Reply, error) {
		if request := e.GetAppend(); len(request.GetEntries()) > 0 {
			if bytes := proto.Size(request); bytes > appendBytes {
				t.Errorf("an append carries %d bytes", bytes)
			}
			previous := request.GetPrevious().GetIndex()
			for asked.Store(previous); previous >= through.Load() && e.ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
		}
		return e.handle()
	})
	propose(l, "small", 0)
	eventually(t, "an append is held", func() bool { return asked.Load() == start })
	first, second, third := propose(l, "first", appendBytes*2/3), propose(l, "second", appendBytes*2/3), propose(l, "third", appendBytes*2/3)
	eventually(t, "the leader has all three", third.synced.Load)

	through.Store(start + 1)
	eventually(t, "the small command is committed", func() bool { return leading.applied() > start })
	// Raft now asks for all that is left in one request.
	through.Store(start + 2)
	testkit.Must(t, first.wait(t))
	notFor(t, 100*time.Millisecond, "an entry that was never sent is committed", func() bool { return second.done() || l.node.CommitIndex() > start+2 })

	through.Store(start + 4)
	testkit.Must(t, third.wait(t))
	c.settle()
	for _, n := range c.nodes {
		n.expectJournal("small", "first", "second", "third")
	}
}

func TestNothingIsAcknowledgedOrShownBeforeTheLeadersOwnSync(t *testing.T) {
	c := newCluster(t, 3, 0).start()
	l, leading, others := c.settle()
	index := leading.applied() + 1
	_, release := leading.holdSyncs()
	k := propose(l, "x", 10)
	eventually(t, "Raft has counted a majority", func() bool { return l.node.CommitIndex() >= index })
	notFor(t, 10*commitDelay, "the entry took effect before the leader had synced it", func() bool {
		return k.done() || k.synced.Load() || max(leading.applied(), others[0].applied(), others[1].applied()) >= index
	})
	release()
	testkit.Must(t, k.wait(t))
}

func TestNothingIsAcknowledgedBeforeAFollowersSync(t *testing.T) {
	c := newCluster(t, 3, 0).start()
	l, _, others := c.settle()
	held0, release := others[0].holdSyncs()
	held1, _ := others[1].holdSyncs()
	k := propose(l, "x", 10)
	eventually(t, "only the leader has synced", func() bool { return k.synced.Load() && held0.Load() > 0 && held1.Load() > 0 })
	notFor(t, 100*time.Millisecond, "the entry was acknowledged with one copy on disk", k.done)
	release()
	testkit.Must(t, k.wait(t))
}

func TestWhatWasAcknowledgedSurvivesAPowerCutOfEveryNode(t *testing.T) {
	c := newCluster(t, 3, 0).start()
	l, _, _ := c.settle()
	heads := fill(t, l, "a", 25)
	for range 20 {
		propose(l, "unsure", 100)
	}
	for _, n := range c.nodes {
		testkit.Must(t, n.fs.PowerCut())
	}
	for _, n := range c.nodes {
		n.stop()
	}
	_, leading, _ := c.start().settle()
	for range len(leading.journal.all()) - len(heads) {
		heads = append(heads, "unsure")
	}
	for _, n := range c.nodes {
		n.expectJournal(heads...)
	}
}

func TestAFailedSyncStopsTheReplicaAndAnotherLeads(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := newCluster(t, 3, 0).start()
		l, broken, _ := c.settle()
		broken.fs.FailWhen(func(op faultfs.Op, _ string) error {
			if op == faultfs.OpSync {
				return syscall.EIO
			}
			return nil
		})
		k := propose(l, "x", 10)
		if err := k.wait(t); errcode.CodeOf(err) != errcode.OutcomeUnknown || k.synced.Load() || broken.group.Err() == nil {
			t.Fatalf("the write got %v, synced: %v, and the replica reports %v", err, k.synced.Load(), broken.group.Err())
		}
		successor, _, _ := c.leaderAfter(l.Term())
		testkit.Must(t, propose(successor, "y", 10).wait(t))
	})
}

func TestAFollowerThatLosesWhatItAcknowledgedIsSentItAgain(t *testing.T) {
	c := newCluster(t, 3, 0).start()
	eventually(t, "the preferred replica leads", func() bool { return c.nodes[0].group.Leading() != nil })
	l, _, others := c.settle()
	heads, loser := fill(t, l, "a", 3), others[0]
	c.settle()
	loser.stop()
	testkit.Must(t, loser.group.spec.Storage.Remove())
	loser.start()
	c.settle()
	loser.expectJournal(heads...)
	eventually(t, "its lost tail is cleared", func() bool { return loser.group.Err() == nil })
}
