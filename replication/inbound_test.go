package replication

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// founding is where every founder's log starts.
var founding = at(1, 1)

func at(term, index uint64) segment.Position { return segment.Position{Term: term, Index: index} }

// loneFollower returns the only running node of three. The test speaks for the other two.
func loneFollower(t *testing.T) *node {
	n := newCluster(t, 3, 0).nodes[0]
	n.start()
	return n
}

func (n *node) handle(from int32, call *peerpb.Call) *peerpb.Reply {
	t := n.cluster.t
	t.Helper()
	call.Group, call.Disk = groupID, n.self.Disk
	reply, err := n.host.Handle(t.Context(), member(from), call)
	if err != nil {
		t.Error(err)
	}
	return reply
}

func appendCall(term uint64, previous segment.Position, commit uint64, heads ...string) *peerpb.Call {
	var entries []segment.Entry
	for _, head := range heads {
		entries = append(entries, segment.Entry{Term: term, Kind: statemachine.KindCommand, Head: []byte(head)})
	}
	wire, _ := entriesToWire(entries)
	return &peerpb.Call{Body: &peerpb.Call_Append{Append: &peerpb.Append{Term: term, Previous: positionToProto(previous), Commit: commit, Entries: wire}}}
}

func voteCall(term uint64, last segment.Position) *peerpb.Call {
	return &peerpb.Call{Body: &peerpb.Call_Vote{Vote: &peerpb.Vote{Term: term, Last: positionToProto(last)}}}
}

func (n *node) accepts(call *peerpb.Call) {
	n.cluster.t.Helper()
	if reply := n.handle(2, call); !reply.GetAppended().GetSuccess() {
		n.cluster.t.Errorf("%v got %v", call, reply)
	}
}

func (n *node) install(term uint64, base segment.Position, heads string) {
	state, err := encodeSnapshot(quorum.Membership{Voters: n.cluster.placement.Voters}, []byte(heads))
	testkit.Must(n.cluster.t, err)
	n.handle(2, &peerpb.Call{Body: &peerpb.Call_Install{Install: &peerpb.Install{
		Term: term, Base: positionToProto(base), Data: state, TotalBytes: uint64(len(state)), Checksum: checksum(state),
	}}})
}

func TestAFollowerThatHoldsTheBaseIsNotWiped(t *testing.T) {
	n := loneFollower(t)
	n.accepts(appendCall(2, founding, 0, "a", "b", "c"))
	expect := func(after string, base, last segment.Position) {
		t.Helper()
		if log := n.log(); log.BasePosition() != base || log.Last() != last {
			t.Fatalf("after %s the log is %v to %v, want %v to %v", after, log.BasePosition(), log.Last(), base, last)
		}
	}
	n.install(2, at(2, 3), "a b")
	expect("a base that it holds", founding, at(2, 4))
	n.install(3, at(3, 3), "a B")
	expect("a base of another term", at(3, 3), at(3, 3))
	n.accepts(appendCall(3, at(3, 3), 0, "C"))
	n.install(3, at(2, 2), "a")
	expect("a base below its own", at(3, 3), at(3, 4))
	n.install(2, at(2, 9), "deposed")
	expect("a deposed leader's base", at(3, 3), at(3, 4))
	n.accepts(appendCall(3, at(2, 2), 5, "B", "C", "D"))
	expect("an append that starts below its base", at(3, 3), at(3, 5))
	eventually(t, "the log is applied", func() bool { return n.applied() == 5 })
	n.expectJournal("a", "B", "C", "D")
}

func TestTheCommitIndexIsClampedToWhatTheRequestProves(t *testing.T) {
	n := loneFollower(t)
	n.accepts(appendCall(2, founding, 0, "a", "stale", "stale"))
	// The next leader has committed other entries at 3 and 4, and sends none of them yet.
	n.accepts(appendCall(3, at(2, 2), 4))
	eventually(t, "the proven entry is applied", func() bool { return n.applied() >= 2 })
	n.accepts(appendCall(3, at(2, 2), 4, "b", "c"))
	eventually(t, "the rest is applied", func() bool { return n.applied() == 4 })
	n.expectJournal("a", "b", "c")
}

func TestARepeatedAppendWaitsForTheSyncToo(t *testing.T) {
	n := loneFollower(t)
	held, release := n.holdSyncs()
	var answered atomic.Int32
	for range 2 {
		go func() {
			n.accepts(appendCall(2, founding, 0, "a"))
			answered.Add(1)
		}()
	}
	eventually(t, "a sync is held", func() bool { return held.Load() > 0 })
	notFor(t, 100*time.Millisecond, "an append was answered before its sync", func() bool { return answered.Load() > 0 })
	release()
	eventually(t, "both are answered", func() bool { return answered.Load() == 2 })
}

func TestACallForAnotherDiskOrGroupOrWithDamageIsRefused(t *testing.T) {
	n := loneFollower(t)
	damaged := appendCall(5, founding, 0, "a")
	damaged.GetAppend().GetEntries()[0].Head[0] ^= 1
	for name, tc := range map[string]struct {
		group, disk string
		call        *peerpb.Call
		want        errcode.Code
	}{
		"a vote for another disk":     {groupID, "replaced", voteCall(5, founding), errcode.Unavailable},
		"an append for another disk":  {groupID, "replaced", appendCall(5, founding, 0, "a"), errcode.Unavailable},
		"a vote that names no disk":   {groupID, "", voteCall(5, founding), errcode.Unavailable},
		"a vote for another group":    {"other", n.self.Disk, voteCall(5, founding), errcode.Unavailable},
		"an entry damaged in transit": {groupID, n.self.Disk, damaged, errcode.Invalid},
	} {
		tc.call.Group, tc.call.Disk = tc.group, tc.disk
		_, err := n.host.Handle(t.Context(), member(2), tc.call)
		if errcode.CodeOf(err) != tc.want || n.group.hard.term() != 1 || n.log().Last() != founding {
			t.Errorf("%s got %v, and left %+v and a log to %v", name, err, n.group.hard.get(), n.log().Last())
		}
	}
}

func TestAVoteIsStoredBeforeItIsGrantedAndIsNotGivenTwice(t *testing.T) {
	n := loneFollower(t)
	if !n.handle(2, voteCall(5, founding)).GetGranted() {
		t.Fatal("the first vote was refused")
	}
	stored, err := n.votes.Get(groupID)
	testkit.Must(t, err)
	if stored.GetTerm() != 5 || stored.GetVoteTerm() != 5 || stored.GetVotedFor() != "2/disk2" {
		t.Errorf("the stored hard state is %v", stored)
	}
	n.stop()
	n.start()
	if n.handle(3, voteCall(5, founding)).GetGranted() {
		t.Error("the restarted replica voted twice in a term")
	}
}

func TestAReplicaThatLostItsLogVotesAsIfItStillHadIt(t *testing.T) {
	n := loneFollower(t)
	n.accepts(appendCall(2, founding, 0, "a"))
	n.stop()
	testkit.Must(t, n.group.spec.Storage.Remove())
	n.start()
	if n.handle(3, voteCall(3, founding)).GetGranted() || n.group.Err() == nil {
		t.Errorf("it votes for a log without the lost entry, or hides its trouble: %v", n.group.Err())
	}
}
