package quorum

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strings"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// This file is the state of a group in the search (search_test.go), and what this package's rules see of it.

const (
	maxNodes   = 4
	maxEntries = 7
	// unknownEnd stands for the index of a lost tail whose end could not be read.
	unknownEnd = math.MaxUint8
)

// set is a set of members. Bit n is node n with its first disk, and bit n+maxNodes with its second.
type set uint8

func (s set) has(other set) bool { return s&other != 0 }
func (s set) size() int          { return bits.OnesCount8(uint8(s)) }
func (s set) majorityIn(of set) bool {
	return (s & of).size() > of.size()/2
}

// subsets yields every subset, the whole first.
func (s set) subsets(yield func(set) bool) {
	for sub := s; yield(sub) && sub != 0; {
		sub = (sub - 1) & s
	}
}

var membersOf = func() (lists [1 << (2 * maxNodes)][]statemachine.Member) {
	for s := range lists {
		for bit := range 2 * maxNodes {
			if s&(1<<bit) != 0 {
				lists[s] = append(lists[s], statemachine.Member{Node: int32(bit % maxNodes), Disk: strings.Repeat("'", bit/maxNodes)})
			}
		}
		lists[s] = slices.Clip(lists[s])
	}
	return lists
}()

func setOf(members ...statemachine.Member) (s set) {
	for _, m := range members {
		s |= 1 << (int(m.Node) + len(m.Disk)*maxNodes)
	}
	return s
}

func (s set) String() (names string) {
	for _, m := range membersOf[s] {
		names += string('A'+m.Node) + m.Disk
	}
	return names
}

type config struct{ voters, learners set }

func (c config) all() set { return c.voters | c.learners }

func (c config) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%v+%v", c.voters, c.learners), "+")
}

// entry holds the membership as of itself, so it is a change if that differs from the one before.
type entry struct {
	term uint8
	config
}

// raftLog is zero past its length. Its first entry founds the group.
type raftLog struct {
	length  uint8
	entries [maxEntries]entry
}

func (l *raftLog) at(index uint8) entry {
	if index == 0 {
		return entry{}
	}
	return l.entries[index-1]
}

func (l *raftLog) position(index uint8) segment.Position {
	return segment.Position{Term: uint64(l.at(index).term), Index: uint64(index)}
}

func (l *raftLog) last() segment.Position { return l.position(l.length) }
func (l *raftLog) latest() config         { return l.at(l.length).config }

func (l *raftLog) append(e entry) {
	l.entries[l.length] = e
	l.length++
}

func (l raftLog) prefix(length uint8) raftLog {
	clear(l.entries[length:])
	l.length = length
	return l
}

// shared returns the length of the common prefix.
func (l *raftLog) shared(other *raftLog) (length uint8) {
	for length < min(l.length, other.length) && l.entries[length] == other.entries[length] {
		length++
	}
	return length
}

// changedAt returns the index of the latest membership entry.
func (l *raftLog) changedAt() uint8 {
	index := l.length
	for index > 1 && l.at(index-1).config == l.latest() {
		index--
	}
	return index
}

type replica struct {
	log           raftLog
	term, ledTerm uint8
	// These are a LostTail.
	lostTerm, lostIndex uint8
	lostSynced          bool
	// damaged is the truth that no replica knows: it lost entries that it had synced, and is not yet repaired.
	damaged bool
	wiped   bool

	leads bool
	// A leader's commit index, and what each node has acknowledged past that.
	commit uint8
	match  [maxNodes]uint8
}

func (r *replica) lostTail() LostTail {
	tail := LostTail{segment.Position{Term: uint64(r.lostTerm), Index: uint64(r.lostIndex)}, r.lostSynced}
	if r.lostIndex == unknownEnd {
		tail.Through.Index = math.MaxUint64
	}
	return tail
}

func (r *replica) setLostTail(tail LostTail) {
	r.lostTerm, r.lostIndex, r.lostSynced = uint8(tail.Through.Term), uint8(min(tail.Through.Index, unknownEnd)), tail.Synced
	r.damaged = r.damaged && tail != LostTail{}
}

func (r *replica) hasLostTail() bool { return !r.lostTail().CoveredBy(r.log.last()) }

// follow ends any term that the replica leads.
func (r *replica) follow(term uint8) {
	r.term, r.leads, r.commit, r.match = term, false, 0, [maxNodes]uint8{}
}

// world has no messages and no crashes. A replica that is down or cut off is one that takes no step.
type world struct {
	replicas [maxNodes]replica
	// committed is all that any leader has committed, and committedIn the term that committed its last entry.
	committed   raftLog
	committedIn uint8
	// left is what remains of the search's bound.
	left budget
}

type budget struct{ elections, changes, writes, powerCuts, damage, wipes uint8 }

func (w *world) self(node int) set {
	if w.replicas[node].wiped {
		return 1 << (node + maxNodes)
	}
	return 1 << node
}

// where returns the present members whose replicas pass a test.
func (w *world) where(test func(*replica) bool) (s set) {
	for node := range w.replicas {
		if test(&w.replicas[node]) {
			s |= w.self(node)
		}
	}
	return s
}

// gone returns the members whose disks have been wiped.
func (w *world) gone() set { return w.where(func(r *replica) bool { return r.wiped }) >> maxNodes }

// inForce yields the last committed membership, and each later one that may yet be committed.
func (w *world) inForce(yield func(config) bool) {
	if !yield(w.committed.latest()) {
		return
	}
	for node := range w.replicas {
		log := &w.replicas[node].log
		if log.shared(&w.committed) < w.committed.length {
			continue
		}
		for index := w.committed.length + 1; index <= log.length; index++ {
			if !yield(log.at(index).config) {
				return
			}
		}
	}
}

// withinFaultModel reports whether the damaged and the wiped are a minority of the voters.
func (w *world) withinFaultModel() bool {
	harmed := w.gone() | w.where(func(r *replica) bool { return r.damaged })
	for c := range w.inForce {
		if 2*(harmed&c.voters).size() >= c.voters.size() {
			return false
		}
	}
	return true
}

// response is a node's answer to a pre-vote. A replica may or may not have heard that its latest
// membership is committed, and informed says which.
func (w *world) response(node int, informed bool) PreVoteResponse {
	r := &w.replicas[node]
	latest := r.log.latest()
	response := PreVoteResponse{
		Term: uint64(r.term), Last: r.log.last(), LostTail: r.lostTail(), LedTerm: uint64(r.ledTerm),
		Voters: membersOf[latest.voters], Learners: membersOf[latest.learners],
	}
	if at := r.log.changedAt(); at > 1 && (!informed || r.log.shared(&w.committed) < at) {
		response.ChangedAt, response.PreviousVoters = r.log.position(at), membersOf[r.log.at(at-1).voters]
	}
	return response
}

// preVote is a round in which only the members in reach answer, or are seen to be wiped.
func (w *world) preVote(node int, asked, reach set, informed bool) PreVote {
	p := PreVote{Self: membersOf[w.self(node)][0], Responses: map[statemachine.Member]PreVoteResponse{}, Wiped: membersOf[asked&w.gone()]}
	for other := range w.replicas {
		if other == node || w.self(other).has(asked&reach) {
			p.Responses[membersOf[w.self(other)][0]] = w.response(other, informed)
		}
	}
	return p
}

// boundLostTail has a replica ask those in reach, and act on their answers. Its
// placement is as old as the group, as that of a replica of the metadata can be.
func (w *world) boundLostTail(node int, reach set, informed bool) {
	r := &w.replicas[node]
	callers := reach & w.where(func(other *replica) bool { return other.log.latest().voters.has(w.self(node)) })
	bound := BoundLostTail(w.response(node, informed), membersOf[w.committed.at(1).voters], membersOf[callers], func(asked []statemachine.Member) PreVote {
		return w.preVote(node, setOf(asked...), reach, informed)
	})
	for _, member := range bound.Fence {
		w.replicas[member.Node].follow(uint8(bound.FenceTerm))
	}
	if bound.Found {
		r.setLostTail(r.lostTail().Shrink(bound.Limit, r.log.last()))
	}
}

func (l *raftLog) String() string {
	var entries []string
	for index := uint8(1); index <= l.length; index++ {
		text := fmt.Sprint(l.at(index).term)
		if c := l.at(index).config; c != l.at(index-1).config {
			text += ":" + c.String()
		}
		entries = append(entries, text)
	}
	return fmt.Sprint(entries)
}

func (w *world) String() string {
	text := fmt.Sprintf("committed: %v", &w.committed)
	for node, r := range w.replicas {
		if r == (replica{}) {
			continue
		}
		text += fmt.Sprintf("\n%v: term %d, log %v", w.self(node), r.term, &r.log)
		if r.hasLostTail() {
			text += strings.Replace(fmt.Sprintf(", lost tail to entry %d of term %d", r.lostIndex, r.lostTerm), fmt.Sprint("entry ", unknownEnd), "the end", 1)
		}
	}
	return text
}
