package replication

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/peer"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	readIndexTimeout = 2 * time.Second
	// noTerm stands for a voter that did not answer. One that a leader counts on has heard of a term.
	noTerm = 0
)

var errUnconfirmed = errcode.New(errcode.NotLeader, "a majority did not confirm that this broker still leads")

// ReadIndex is the read barrier (Ongaro's thesis, §6.4). Once it returns nil, the
// machine holds every command that was acknowledged, by any leader, before the call.
//
// Reading the leader's machine without it fails: a leader that is cut off does not know that a
// successor has acknowledged more. A lease would rest on clocks. Raft's VerifyLeader needs the
// heartbeats that are turned off here, and counts replies to those that were sent before the call.
//
// It returns no index, and waits for none to be applied, because of the first two of these:
//
//   - A Leader is handed out only once an entry of its term is applied, and with it all of earlier terms.
//   - In its own term, a command is applied before it is acknowledged.
//   - A later leader needs the votes of a majority, and each raises its term before it votes. So if a
//     majority is in no later term when asked, no later leader had acknowledged anything before then.
//   - A call shares only a round that has not been sent yet, so every answer is later than the call.
func (l *Leader) ReadIndex(ctx context.Context) error { return ReadIndexes(ctx, []*Leader{l})[0] }

// ReadIndexes is ReadIndex for each of one Host's leaders. It costs one message to each other
// node, however many groups there are, and concurrent calls share even that.
func ReadIndexes(ctx context.Context, leaders []*Leader) []error {
	if len(leaders) == 0 {
		return nil
	}
	host := leaders[0].hostEnv
	b := &barrier{tallies: make([]tally, len(leaders)), decided: make(chan struct{})}
	questions := map[statemachine.Member][]*tally{}
	for i, l := range leaders {
		if invariants.Enabled && !l.isReady() {
			invariants.Violated("%s serves a read before it has applied an entry of term %d", l.id, l.term)
		}
		voters, t := l.membership().Voters, &b.tallies[i]
		*t = tally{barrier: b, leader: l, needed: quorum.Majority(voters)}
		for _, voter := range voters {
			if voter == l.self {
				t.needed--
			} else if l.ctx.Err() == nil {
				t.awaited++
				questions[voter] = append(questions[voter], t)
			}
		}
		if !t.isDecided() {
			b.undecided++
		}
	}
	if b.undecided > 0 {
		for voter, tallies := range questions {
			host.termReaderOf(voter).add(tallies)
		}
		select {
		case <-b.decided:
		case <-ctx.Done():
		case <-host.background.Context().Done():
		}
	}
	return b.outcomes()
}

// barrier is one call of ReadIndexes.
type barrier struct {
	decided chan struct{} // closed when undecided reaches 0

	mu        sync.Mutex
	tallies   []tally
	undecided int
}

// tally counts the voters' answers for one leader. Its barrier's lock guards it.
type tally struct {
	barrier *barrier
	leader  *Leader
	// needed more voters must confirm the term, and awaited have yet to answer.
	needed, awaited int
}

func (t *tally) isDecided() bool { return t.needed <= 0 || t.needed > t.awaited }

// count takes a voter's term, or noTerm.
func (t *tally) count(term uint64) {
	t.leader.hearTerm(term)
	b := t.barrier
	b.mu.Lock()
	defer b.mu.Unlock()
	if t.isDecided() {
		return
	}
	t.awaited--
	if term != noTerm && term <= t.leader.term {
		t.needed--
	}
	if t.isDecided() {
		b.undecided--
		if b.undecided == 0 {
			close(b.decided)
		}
	}
}

func (t *tally) needsNoAnswer() bool {
	t.barrier.mu.Lock()
	defer t.barrier.mu.Unlock()
	return t.isDecided()
}

func (b *barrier) outcomes() []error {
	b.mu.Lock()
	defer b.mu.Unlock()
	errs := make([]error, len(b.tallies))
	for i, t := range b.tallies {
		if t.leader.ctx.Err() != nil {
			errs[i] = errNotLeader
		} else if t.needed > 0 {
			errs[i] = errUnconfirmed
		}
	}
	return errs
}

// termReader asks one other node for its terms, for all the groups that this one leads.
// It keeps one round in flight. The questions that arrive meanwhile share the next.
type termReader struct {
	*hostEnv
	voter statemachine.Member

	mu      sync.Mutex
	next    []*tally
	reading bool // a goroutine is sending the rounds
}

func (e *hostEnv) termReaderOf(voter statemachine.Member) *termReader {
	r, ok := e.termReaders.Load(voter)
	if !ok {
		r, _ = e.termReaders.LoadOrStore(voter, &termReader{hostEnv: e, voter: voter})
	}
	return r.(*termReader)
}

func (r *termReader) add(tallies []*tally) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Behind a slow voter, the questions that the others have settled would pile up.
	if len(r.next)+len(tallies) > cap(r.next) {
		r.next = slices.DeleteFunc(r.next, (*tally).needsNoAnswer)
		r.next = slices.Grow(r.next, len(r.next)+len(tallies))
	}
	r.next = append(r.next, tallies...)
	if !r.reading {
		r.reading = true
		r.background.Go(r.sendRounds)
	}
}

func (r *termReader) sendRounds(ctx context.Context) {
	for {
		r.mu.Lock()
		round := r.next
		r.next, r.reading = nil, len(round) > 0
		r.mu.Unlock()
		if len(round) == 0 {
			return
		}
		r.send(ctx, slices.DeleteFunc(round, (*tally).needsNoAnswer))
	}
}

func (r *termReader) send(ctx context.Context, round []*tally) {
	var groups []string
	places := make(map[*Leader]int, len(round))
	for _, t := range round {
		if _, listed := places[t.leader]; !listed {
			places[t.leader], groups = len(groups), append(groups, t.leader.id)
		}
	}
	terms := make([]uint64, len(groups))
	if len(groups) > 0 && r.detector.Alive(r.voter) {
		ctx, cancel := context.WithTimeout(ctx, readIndexTimeout)
		defer cancel()
		if r.network.Hello(r.voter.Node).GetMaxVersion() >= 2 {
			r.readTogether(ctx, groups, terms)
		} else {
			r.readEach(ctx, groups, terms)
		}
	}
	for _, t := range round {
		t.count(terms[places[t.leader]])
	}
}

// readTogether and readEach leave noTerm where a call fails.
func (r *termReader) readTogether(ctx context.Context, groups []string, terms []uint64) {
	reply, _ := r.network.Call(ctx, r.voter.Node, peer.Control,
		&peerpb.Call{Disk: r.voter.Disk, Body: &peerpb.Call_ReadTerms{ReadTerms: &peerpb.ReadTerms{Groups: groups}}})
	copy(terms, reply.GetTerms().GetTerms())
}

// readEach is for a node that speaks version 1.
func (r *termReader) readEach(ctx context.Context, groups []string, terms []uint64) {
	var calls []peer.Pending
	for _, group := range groups {
		call, err := r.network.Send(ctx, r.voter.Node, peer.Control,
			&peerpb.Call{Group: group, Disk: r.voter.Disk, Body: &peerpb.Call_ReadTerm{ReadTerm: &peerpb.ReadTerm{}}})
		if err != nil {
			break
		}
		calls = append(calls, call)
	}
	for i, call := range calls {
		reply, _ := call.Wait(ctx)
		terms[i] = reply.GetTerm()
	}
}

// handleReadTerms answers another node's termReader.
func (h *Host) handleReadTerms(ctx context.Context, groups []string) *peerpb.Reply {
	terms := make([]uint64, len(groups))
	for i, id := range groups {
		if g := h.Group(id); g != nil && g.awaitVouched(ctx) == nil {
			terms[i] = g.hard.term()
		}
	}
	return &peerpb.Reply{Body: &peerpb.Reply_Terms{Terms: &peerpb.Terms{Terms: terms}}}
}
