package sim_test

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

func TestARolledBackBrokerDoesNotVoteIfAnyoneCanTell(t *testing.T) {
	for name, tc := range map[string]struct {
		part    func(*ledger) string
		stopped bool
	}{
		"a snapshot of the running broker": {func(*ledger) string { return "" }, false},
		"a snapshot of the stopped broker": {func(*ledger) string { return "" }, true},
		"only the votes":                   {func(*ledger) string { return "votes.db" }, false},
		"only the partition":               {func(l *ledger) string { return l.folder }, true},
	} {
		t.Run(name, func(t *testing.T) {
			withLedger(t, func(l *ledger) {
				time.Sleep(stampsSpread)
				if tc.stopped {
					l.stop(l.b)
				}
				rollBack := l.snapshot(tc.part(l))
				var early []string
				if tc.stopped {
					l.start(l.b)
				} else {
					early = l.write("early", 1)
				}
				time.Sleep(stampsSpread)
				testkit.Must(l.t, l.PowerCut(l.c))
				late := l.write("late", 100)
				time.Sleep(stampsSpread)
				l.Kill(l.a)
				rollBack()
				// Alone, it writes more stamps than the snapshot lacks.
				for range 10 {
					l.start(l.b)
					time.Sleep(stampsSpread)
				}
				l.start(l.b, l.c)
				l.expectNoLeader()
				if l.Trace().Count(l.b, rolledBack)+l.Trace().Count(l.b, "cut short") == 0 {
					l.t.Error("the rollback was not logged")
				}
				l.start(l.a)
				l.expectWhole(early, late)
			})
		})
	}
}

func TestARolledBackMetadataLogDoesNotVote(t *testing.T) {
	withLedger(t, func(l *ledger) {
		rollBack := l.snapshot("metadata.db")
		l.Kill(l.c)
		l.client.Alter("ledger", "retention.ms=12345678")
		time.Sleep(stampsSpread)
		l.Kill(l.a)
		rollBack()
		l.start(l.b, l.c)
		time.Sleep(15 * time.Second)
		l.start(l.a)
		l.expectWhole()
	})
}

func TestAStartingBrokerAsksASlowPeerBeforeItVotes(t *testing.T) {
	withLedger(t, func(l *ledger) {
		time.Sleep(stampsSpread)
		rollBack := l.snapshot("")
		l.Kill(l.c)
		values := l.write("late", 100)
		time.Sleep(stampsSpread)
		rollBack()
		l.Lag(l.a, 200*time.Millisecond)
		l.start(l.b, l.c)
		time.Sleep(stampsSpread)
		l.HealAll()
		l.expectWhole(values)
	})
}

func TestALogThatWasCutShortDoesNotVote(t *testing.T) {
	withLedger(t, func(l *ledger) {
		l.Kill(l.c)
		values := l.write("late", 100)
		time.Sleep(stampsSpread)
		l.cutLog(12)
		l.Kill(l.a)
		l.start(l.b, l.c)
		l.expectNoLeader()
		if l.Trace().Count(l.b, "cut short") != 1 {
			l.t.Error("the cut was not logged once")
		}
		l.start(l.a)
		l.expectWhole(values)
	})
}

func TestALogThatLacksItsLastSegmentsDoesNotVote(t *testing.T) {
	withLedger(t, func(l *ledger) {
		l.client.Alter("ledger", "segment.bytes=65536")
		l.Kill(l.c)
		var values []string
		for len(l.segments()) < 4 {
			values = append(values, l.write(fmt.Sprint(len(values), strings.Repeat("-", 20<<10)), 1)...)
		}
		time.Sleep(stampsSpread)
		l.Kill(l.a, l.b)
		// Their checkpoints go too.
		for _, segment := range l.segments()[2:] {
			for path := range l.files(l.b, l.folder) {
				if strings.HasPrefix(path, strings.TrimSuffix(segment, "log")) {
					testkit.Must(l.t, l.Disk(l.b).Remove(filepath.Join(l.Dir(l.b), path)))
				}
			}
		}
		l.start(l.b, l.c)
		l.expectNoLeader()
		if l.Trace().Count(l.b, "the log's tail is damaged") != 1 {
			l.t.Error("the loss was not logged once")
		}
		l.start(l.a)
		l.expectWhole(values)
	})
}

func TestARolledBackLeaderDoesNotVouchForTheEndOfItsTerm(t *testing.T) {
	withLedgerOn(t, 5, func(l *ledger) {
		behind := l.IDs(l.a, l.b, l.c)
		early := l.write("early", 1)
		time.Sleep(stampsSpread)
		snapshot := l.Snapshot(l.a)
		l.Kill(behind...)
		late := l.write("late", 100)
		time.Sleep(stampsSpread)
		// Two of five are harmed, and only c has the records.
		l.Kill(l.c)
		l.Restore(l.a, snapshot)
		l.cutLog(12)
		l.start(append(behind, l.b, l.a)...)
		l.expectNoLeader()
		l.start(l.c)
		l.expectWhole(early, late)
	})
}

func TestAStreamEndsWhenItsBrokerRejoinsAsANewMember(t *testing.T) {
	withLedger(t, func(l *ledger) {
		rollBack := l.snapshot("")
		l.write("early", 1)
		time.Sleep(stampsSpread)
		l.Isolate(l.b)
		rollBack()
		l.start(l.b)
		time.Sleep(stampsSpread)
		stream, err := l.API(l.b).ProduceStream(l.t.Context())
		testkit.Must(l.t, err)
		write := func() (*api.ProduceStreamResponse, error) {
			// Recv has the reason for a failure.
			_ = stream.Send(&api.ProduceStreamRequest{Produce: &api.ProduceRequest{Topic: "ledger", Records: []*api.Record{{}}}})
			return stream.Recv()
		}
		_, err = write()
		testkit.Must(l.t, err)
		l.HealAll()
		l.client.AwaitHealth()
		if response, err := write(); status.Code(err) != codes.Unavailable {
			l.t.Errorf("the stream answers {%v} (%v)", response, err)
		}
	})
}

func (l *ledger) address(id int) string {
	status, err := l.client.ClusterStatus(l.client.Ctx)
	testkit.Must(l.t, err)
	return status.Brokers[id-1].Address
}

func TestACopyBesideItsOriginalIsFenced(t *testing.T) {
	for name, sinceCopy := range map[string]int{"the original has been idle": 0, "the original has gone on": 10} {
		t.Run(name, func(t *testing.T) {
			withLedger(t, func(l *ledger) {
				time.Sleep(stampsSpread)
				twin, address := l.Copy(l.b), l.address(l.b)
				early := l.write("early", sinceCopy)
				time.Sleep(stampsSpread)
				for range 3 {
					l.Launch(twin)
					if !wait.For(l.t.Context(), l.Exited(twin), 5*time.Second) || !errors.Is(l.Err(twin), broker.ErrDuplicate) {
						l.t.Fatalf("the copy ends with %v", l.Err(twin))
					}
					if got := l.address(l.b); got != address || !strings.Contains(l.Err(twin).Error(), address) {
						l.t.Fatalf("the broker is at %s, not %s, and the copy says: %v", got, address, l.Err(twin))
					}
				}
				if l.Trace().Count(l.b, rolledBack) > 0 {
					l.t.Error("the original was fenced")
				}
				l.expectWhole(early, l.write("late", 10))
			})
		})
	}
}

func TestAnOriginalThatWasAwayWhileItsCopyTookOverIsFenced(t *testing.T) {
	withLedger(t, func(l *ledger) {
		time.Sleep(stampsSpread)
		twin := l.Copy(l.a)
		l.MayStop(l.a, true)
		l.Pause(l.a)
		l.start(twin)
		testkit.Must(l.t, l.Node(twin).Ready(l.client.Ctx))
		values := l.write("late", 10)
		time.Sleep(stampsSpread)
		l.Resume(l.a)
		if !wait.For(l.t.Context(), l.Exited(l.a), 5*time.Second) || !errors.Is(l.Err(l.a), broker.ErrDuplicate) {
			l.t.Fatalf("the original ends with %v", l.Err(l.a))
		}
		l.Forget(l.a)
		l.a = twin
		l.expectWhole(values)
	})
}

func TestOfTwoCopiesThatStartTogetherOneStays(t *testing.T) {
	withLedger(t, func(l *ledger) {
		l.stop(l.b)
		twin := l.Copy(l.b)
		l.MayStop(l.b, true)
		l.Launch(l.b)
		l.Launch(twin)
		values := l.write("late", 10)
		time.Sleep(15 * time.Second)
		if wait.Closed(l.Exited(l.b)) == wait.Closed(l.Exited(twin)) {
			l.t.Fatalf("one ends with %v, and the other with %v", l.Err(l.b), l.Err(twin))
		}
		if wait.Closed(l.Exited(l.b)) {
			l.Forget(l.b)
		}
		l.expectWhole(values)
	})
}

func TestNoHonestDirectoryIsTakenForAStaleOne(t *testing.T) {
	withLedger(t, func(l *ledger) {
		kept := l.write("kept", 5)
		l.stop(l.IDs()...)
		cold := map[int]sim.Snapshot{}
		for _, id := range l.IDs() {
			cold[id] = l.Snapshot(id)
		}
		l.start(l.IDs()...)
		l.write("dropped", 5)
		time.Sleep(stampsSpread)
		for id, snapshot := range cold {
			l.Restore(id, snapshot)
		}
		l.start(l.IDs()...)
		for i, fail := range []func(){
			func() { l.FailSyncs(l.b, "votes.db") },
			func() { l.FailWrites(l.b, "votes.db") },
			func() { l.SetFreeBytes(l.b, 0); l.start(l.b) },
			func() { l.SlowDisk(l.b, 10*time.Second) },
			func() { l.Pause(l.b) },
		} {
			l.client.AwaitHealth()
			fail()
			kept = append(kept, l.write(fmt.Sprint(i, "-"), 5)...)
			time.Sleep(stampsSpread)
			testkit.Must(l.t, l.PowerCut(l.IDs()...))
			l.HealDisk(l.b)
			l.SetFreeBytes(l.b, -1)
			l.start(l.IDs()...)
		}
		l.expectWhole(kept)
		for _, id := range l.IDs() {
			if l.Trace().Count(id, rolledBack)+l.Trace().Count(id, "cut short") > 0 {
				l.t.Errorf("broker %d was taken for stale", id)
			}
		}
	})
}

func TestAnIdleClusterStampsNothing(t *testing.T) {
	withLedger(t, func(l *ledger) {
		l.write("last", 1)
		time.Sleep(2 * stampsSpread)
		before := l.files(l.b, "votes.db")
		time.Sleep(70 * time.Second)
		if !maps.EqualFunc(before, l.files(l.b, "votes.db"), bytes.Equal) {
			l.t.Error("votes.db was written")
		}
	})
}
