package raftnode

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math"
	"os/exec"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRaftIsTheVersionWhoseSourceWasRead(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-m", "github.com/hashicorp/raft").Output()
	// A replaced module prints more than this.
	if got := strings.TrimSpace(string(out)); err != nil || got != "github.com/hashicorp/raft v1.7.3" {
		t.Fatalf("the module is %q (%v): check each behaviour in this package's doc against its source, then change this test", got, err)
	}
}

var self, other, third = statemachine.Member{Node: 1, Disk: "a"}, statemachine.Member{Node: 2, Disk: "b"}, statemachine.Member{Node: 3, Disk: "c"}

func at(term, index uint64) segment.Position { return segment.Position{Term: term, Index: index} }

func command(term, index uint64) segment.Entry {
	return segment.Entry{Term: term, Index: index, Kind: statemachine.KindCommand, Head: []byte("head")}
}

// rig is a Node's Driver and Log, in memory. The test plays the followers, and every vote is granted.
// It runs in a synctest bubble, so synctest.Wait returns once Raft has done all that it is going to.
type rig struct {
	*testing.T
	node    *Node
	ctx     context.Context
	appends chan appendCall

	mu      sync.Mutex
	base    segment.Position
	entries []segment.Entry
	events  []string
	votes   []Vote
	commit  uint64
	lowest  uint64 // the lowest index whose term was read
	silent  bool   // no vote is answered
}

type appendCall struct {
	next  uint64
	reply chan AppendResponse
}

// run starts a node with a base, entries after it, and a membership of self and other unless config has one.
func run(t *testing.T, base segment.Position, entries []segment.Entry, config Config, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		r := &rig{T: t, ctx: ctx, appends: make(chan appendCall), base: base, entries: entries, lowest: math.MaxUint64}
		config.Self, config.Log, config.Vote = self, r, Vote{CurrentTerm: r.Last().Term}
		config.Applied = cmp.Or(config.Applied, base)
		if config.Members.Voters == nil {
			config.Members.Voters = []statemachine.Member{self, other}
		}
		var err error
		if r.node, err = Start(ctx, config, r); err != nil {
			t.Fatal(err)
		}
		defer r.node.Stop()
		defer cancel()
		test(r)
	})
}

func runFounded(t *testing.T, test func(*rig)) { run(t, at(1, 1), nil, Config{}, test) }

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) record(event ...any) {
	r.locked(func() { r.events = append(r.events, fmt.Sprint(event...)) })
}

func (r *rig) BecameLeader(term uint64) {
	for range 100 { // If Raft did not wait for this, its first write would overtake it.
		runtime.Gosched()
	}
	r.record("leads ", term)
}

func (r *rig) BecameNonLeader()               { r.record("does not lead") }
func (r *rig) SetVote(vote Vote)              { r.locked(func() { r.votes = append(r.votes, vote) }) }
func (r *rig) Commit(index uint64)            { r.locked(func() { r.commit = index }) }
func (r *rig) BasePosition() segment.Position { return r.base }

func (r *rig) Append(entries []segment.Entry, _ quorum.Membership) error {
	r.record("writes ", entries[0].Position())
	r.locked(func() { r.entries = append(r.entries, entries...) })
	return nil
}

func (r *rig) TruncateFrom(index uint64) error {
	r.locked(func() { r.entries = r.entries[:index-r.base.Index-1] })
	return nil
}

func (r *rig) Replicate(_ statemachine.Member, _, next uint64) (AppendResponse, error) {
	call := appendCall{next, make(chan AppendResponse)}
	select {
	case r.appends <- call:
	case <-r.ctx.Done():
	}
	select {
	case response := <-call.reply:
		return response, nil
	case <-r.ctx.Done():
		return AppendResponse{}, ErrStopped
	}
}

func (r *rig) RequestVote(_ statemachine.Member, term uint64, _ segment.Position) (response VoteResponse, _ error) {
	r.locked(func() { response = VoteResponse{Term: term, Granted: !r.silent} })
	return response, nil
}

func (r *rig) Last() (last segment.Position) {
	r.locked(func() {
		last = r.base
		if n := len(r.entries); n > 0 {
			last = r.entries[n-1].Position()
		}
	})
	return last
}

func (r *rig) Term(index uint64) (term uint64, held bool) {
	r.locked(func() {
		r.lowest = min(r.lowest, index)
		if index == r.base.Index {
			term, held = r.base.Term, true
		} else if index > r.base.Index && index-r.base.Index <= uint64(len(r.entries)) {
			term, held = r.entries[index-r.base.Index-1].Term, true
		}
	})
	return term, held
}

// expect compares a value, under the lock, once Raft is at rest.
func expect[T any](r *rig, what string, got *T, want T) {
	r.Helper()
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !reflect.DeepEqual(*got, want) {
		r.Fatalf("%s: got %+v, want %+v", what, *got, want)
	}
}

func (r *rig) campaign() {
	if err := r.node.Campaign(); err != nil {
		r.Fatal(err)
	}
	synctest.Wait()
}

// answer expects Raft to ask for an append from next, and gives it the response.
func (r *rig) answer(next uint64, response AppendResponse) {
	r.Helper()
	select {
	case call := <-r.appends:
		if call.next != next {
			r.Fatalf("Raft sends from %d, want %d", call.next, next)
		}
		call.reply <- response
	case <-time.After(time.Second):
		r.Fatalf("Raft does not send from %d", next)
	}
	synctest.Wait()
}

func (r *rig) acknowledge(next, match uint64) {
	r.Helper()
	r.answer(next, AppendResponse{Success: true, Index: match})
}

func (r *rig) accept(term uint64, previous segment.Position, commit uint64, entries ...segment.Entry) {
	r.Helper()
	if response, err := r.node.Append(other, term, previous, entries, commit); err != nil || !response.Success {
		r.Fatalf("the append got %+v, %v", response, err)
	}
}

func Test1TheMatchIndexIsReadFromTheRequestAfterTheCall(t *testing.T) {
	runFounded(t, func(r *rig) {
		r.campaign()
		for range 3 {
			r.node.Propose()
		}
		synctest.Wait()
		r.acknowledge(2, 3) // more than the no-op that Raft put in the request
		expect(r, "the commit index", &r.commit, 3)
		r.acknowledge(4, 4) // less than the two entries in this one
		expect(r, "the commit index", &r.commit, 4)
		r.acknowledge(5, 5)
	})
}

func Test2AnAppendMayBeParkedAndIsRepeatedWithNothingToSend(t *testing.T) {
	runFounded(t, func(r *rig) {
		r.campaign()
		r.acknowledge(2, 2)
		time.Sleep(time.Hour)
		r.acknowledge(3, 2)
		r.acknowledge(3, 2)
		expect(r, "the events", &r.events, []string{"does not lead", "leads 2", "writes {2 2}"})
	})
}

func Test3NoTimerFiresAndOnlyANewNodeCampaignsAgain(t *testing.T) {
	runFounded(t, func(r *rig) {
		time.Sleep(time.Hour)
		expect(r, "the events", &r.events, nil)
		r.locked(func() { r.silent = true })
		r.campaign()
		time.Sleep(time.Hour)
		r.campaign()
		if term := r.node.raft.CurrentTerm(); term != 2 || !r.node.IsCandidate() {
			r.Errorf("the node is a %v in term %d, want a candidate in 2", r.node.raft.State(), term)
		}
	})
}

func Test4AChangeOfStateIsReportedBeforeTheNextWrite(t *testing.T) {
	runFounded(t, func(r *rig) {
		r.campaign()
		r.accept(3, at(1, 1), 0, command(3, 2))
		expect(r, "the events", &r.events, []string{"does not lead", "leads 2", "writes {2 2}", "does not lead", "writes {3 2}"})
	})
}

func Test5EntriesPassThroughUnchangedAndAreCommittedWithoutTheirPayloads(t *testing.T) {
	head, _ := proto.Marshal(quorum.Membership{Voters: []statemachine.Member{self, other}, Learners: []statemachine.Member{third}, Epoch: 4}.ToProto())
	entries := []segment.Entry{
		command(2, 2),
		{Term: 2, Index: 3, Kind: statemachine.KindMembership, Head: head},
		{Term: 2, Index: 4, Kind: statemachine.KindNoop},
	}
	entries[0].Body = []byte("body")
	entries[0].Checksum = entries[0].Sum()
	runFounded(t, func(r *rig) {
		r.accept(2, at(1, 1), 4, entries...)
		expect(r, "the log", &r.entries, entries)
		expect(r, "the commit index", &r.commit, 4)
		expect(r, "the learners", new(r.node.Members().Learners), []statemachine.Member{third})
	})
}

func Test6AFollowerBehindTheBaseStillReachesTheDriver(t *testing.T) {
	run(t, at(1, 10), nil, Config{}, func(r *rig) {
		r.campaign()
		r.answer(11, AppendResponse{Index: 3})
		r.acknowledge(4, 10)
		r.acknowledge(11, 11)
	})
}

func Test7AStartReadsOnlyWhatIsNotApplied(t *testing.T) {
	later := quorum.Membership{Voters: []statemachine.Member{self, third}}
	for _, unapplied := range []map[uint64]quorum.Membership{nil, {4: later}} {
		entries := []segment.Entry{command(1, 2), command(1, 3), command(1, 4), command(1, 5)}
		run(t, at(1, 1), entries, Config{Applied: at(1, 3), Unapplied: unapplied}, func(r *rig) {
			want := quorum.Membership{Voters: []statemachine.Member{self, other}}
			if unapplied != nil {
				want = later
			}
			expect(r, "the membership", new(r.node.Members()), want)
			r.accept(1, at(1, 5), 5)
			expect(r, "the commit index", &r.commit, 5)
			expect(r, "the lowest index read", &r.lowest, 4)
		})
	}
}

func Test8AVoteGoesToAStrangerThoughALeaderIsKnown(t *testing.T) {
	runFounded(t, func(r *rig) {
		r.accept(2, at(1, 1), 0)
		if response, err := r.node.Vote(third, 3, at(1, 1)); err != nil || !response.Granted {
			r.Errorf("the vote got %+v, %v", response, err)
		}
	})
}

func Test9TheCommitIndexMustBeBoundedByWhatTheRequestMatched(t *testing.T) {
	runFounded(t, func(r *rig) {
		r.accept(2, at(1, 1), 0, command(2, 2), command(2, 3))
		r.accept(3, at(2, 2), 3)
		expect(r, "the commit index", &r.commit, 2)
		unbounded := &raft.AppendEntriesRequest{RPCHeader: headerFrom(other), Term: 3, PrevLogTerm: 2, PrevLogEntry: 2, LeaderCommitIndex: 3}
		if _, err := step[raft.AppendEntriesResponse](r.node, unbounded); err != nil {
			r.Fatal(err)
		}
		expect(r, "the commit index that Raft takes unaided", &r.commit, 3)
	})
}

func Test10AVoteIsThreeWritesAndNeverPairsATermWithAnOlderCandidate(t *testing.T) {
	runFounded(t, func(r *rig) {
		for i, candidate := range []statemachine.Member{other, third, third} {
			if response, err := r.node.Vote(candidate, uint64(5+i/2), at(1, 1)); err != nil || response.Granted != (i != 1) {
				r.Errorf("request %d got %+v, %v", i, response, err)
			}
		}
		expect(r, "the writes", &r.votes, []Vote{{1, 0, ""}, {5, 0, ""}, {5, 5, ""}, {5, 5, "2/b"}, {6, 5, "2/b"}, {6, 6, ""}, {6, 6, "3/c"}})
	})
}

func Test11AnEntryFollowsAPromotionAsALearnersAcknowledgementIsDropped(t *testing.T) {
	run(t, at(1, 1), nil, Config{Members: quorum.Membership{Voters: []statemachine.Member{self}, Learners: []statemachine.Member{other}}}, func(r *rig) {
		r.campaign()
		r.acknowledge(2, 4) // as if it had overtaken the promotion, at 3, which the old voter commits alone
		r.node.ProposeChange(quorum.Change{Kind: quorum.Promote, Member: other}, time.Second)
		synctest.Wait()
		expect(r, "the commit index", new(r.node.CommitIndex()), 3)
		r.acknowledge(5, 4)
		expect(r, "the commit index", new(r.node.CommitIndex()), 4)
		expect(r, "the last entry", new(r.Last()), at(2, 4))
	})
}

func Test12RaftsOwnNoopIsCommittedInSilence(t *testing.T) {
	runFounded(t, func(r *rig) {
		r.campaign()
		r.acknowledge(2, 2)
		expect(r, "Raft's commit index", new(r.node.CommitIndex()), 2)
		expect(r, "the driver's", &r.commit, 0)
		r.node.Propose()
		synctest.Wait()
		r.acknowledge(3, 3)
		expect(r, "the driver's", &r.commit, 3)
	})
}

func Test13ALearnerCanLeadAndItsOwnVoteAndCopyDoNotCount(t *testing.T) {
	config := Config{Members: quorum.Membership{Voters: []statemachine.Member{other}, Learners: []statemachine.Member{self}}}
	run(t, at(1, 1), nil, config, func(r *rig) {
		r.silent = true
		r.campaign()
		expect(r, "whether it is a candidate", new(r.node.IsCandidate()), true)
	})
	run(t, at(1, 1), nil, config, func(r *rig) {
		r.campaign()
		expect(r, "the last entry", new(r.Last()), at(2, 2))
		expect(r, "the commit index", new(r.node.CommitIndex() < 2), true)
		r.acknowledge(2, 2)
		expect(r, "the commit index", new(r.node.CommitIndex()), 2)
	})
}

func TestEnteringATermEndsLeadershipAndCastsNoVote(t *testing.T) {
	runFounded(t, func(r *rig) {
		r.campaign()
		if err := r.node.EnterTerm(7); err != nil {
			r.Fatal(err)
		}
		expect(r, "the last event", &r.events[len(r.events)-1], "does not lead")
		expect(r, "the hard state", &r.votes[len(r.votes)-1], Vote{CurrentTerm: 7, Term: 2, For: "1/a"})
	})
}

// FuzzEntry takes an entry from a leader through Raft's type and back.
func FuzzEntry(f *testing.F) {
	members, _ := proto.Marshal(quorum.Membership{Voters: []statemachine.Member{self}, Epoch: 4}.ToProto())
	f.Add([]byte("head"), []byte("body"))
	f.Add(members, []byte(nil))
	f.Fuzz(func(t *testing.T, head, body []byte) {
		if len(head) == 0 {
			return
		}
		for _, sent := range []segment.Entry{{Term: 2, Kind: statemachine.KindCommand, Head: head, Body: body}, {Term: 3, Kind: statemachine.KindMembership, Head: head}} {
			log, err := toLog(sent)
			if err != nil {
				continue
			}
			r := new(rig)
			err = (&logStoreAdapter{driver: r}).StoreLog(log)
			if stored := r.entries[0]; err != nil || stored.Kind != sent.Kind || stored.Term != sent.Term || !bytes.Equal(stored.Head, sent.Head) || !bytes.Equal(stored.Body, sent.Body) {
				t.Fatalf("%+v would be stored as %+v (%v)", sent, stored, err)
			}
		}
	})
}
