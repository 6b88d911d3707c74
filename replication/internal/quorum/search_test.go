package quorum

import (
	"flag"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/storage/segment"
)

// The search visits every state that a small group can reach within a bound, breadth first, so the
// trace of a failure is a shortest one. Every decision in it is made by this package's own functions.
// While the damaged and the wiped are a minority of each membership in force, it checks:
//
// Safety. No leader lacks an entry that was committed before its term, and no two commit different entries.
//
// Liveness. Let any set of replicas be up, and the rest silent for good. They elect a voter, by themselves, if
// they hold a majority of the voters of each membership in force, and one of these is true:
//
//   - Those of them with no lost tail are such a majority.
//   - They include the leader of the latest term, and it has no lost tail.
//   - They include every member that has not been wiped.

var deep = flag.Bool("deep", false, "search the election rules to a bound that takes minutes")

// scope is where a search starts, and how far it goes.
type scope struct {
	nodes   int
	founded config
	budget
}

func (s scope) String() string {
	return fmt.Sprintf("%v on %d nodes %+v", s.founded, s.nodes, s.budget)
}

const a, b, c, d set = 1, 2, 4, 8

var (
	quickScopes = []scope{
		{3, config{a | b | c, 0}, budget{elections: 2, writes: 1, damage: 1}},
		{3, config{a | b | c, 0}, budget{elections: 1, changes: 1, powerCuts: 2, wipes: 1}},
		{3, config{a | b, c}, budget{elections: 2, changes: 1, damage: 1}},
		{4, config{a | b | c | d, 0}, budget{elections: 2, changes: 1}},
		{4, config{a | b | c, d}, budget{elections: 1, changes: 2, powerCuts: 1, wipes: 1}},
	}
	deepScopes = []scope{
		{4, config{a | b | c, d}, budget{elections: 3, damage: 1}},
		{4, config{a | b | c | d, 0}, budget{elections: 2, changes: 1, damage: 1}},
		{3, config{a | b | c, 0}, budget{elections: 2, changes: 2, powerCuts: 1, damage: 1}},
		{3, config{a | b | c, 0}, budget{elections: 3, changes: 1, damage: 1}},
		{3, config{a | b | c, 0}, budget{elections: 2, changes: 3, powerCuts: 1, wipes: 1}},
		{4, config{a | b | c, d}, budget{elections: 2, changes: 2, damage: 1}},
		{4, config{a | b | c, 0}, budget{elections: 1, changes: 3, powerCuts: 1, wipes: 1}},
	}
)

type search struct {
	scope
	// These call the rules. A test of the search replaces them.
	canLead  func(PreVoteResponse) bool
	votesFor func(PreVoteResponse, segment.Position) bool
	bound    func(w *world, node int, reach set, informed bool)

	choices map[choice][]config
	// live holds the hashes of the states, as a restart leaves them, that have passed the check of liveness.
	live map[uint64]bool
	seed maphash.Seed
}

func newSearch(s scope) *search {
	return &search{s, PreVoteResponse.CanLead, PreVoteResponse.WouldVoteFor, (*world).boundLostTail, map[choice][]config{}, map[uint64]bool{}, maphash.MakeSeed()}
}

// run returns how many states it saw, and the trace of the first that fails a check.
func (s *search) run(checks ...func(*world) string) (states int, failure string) {
	start := world{left: s.budget}
	start.committed.append(entry{1, s.founded})
	for _, member := range membersOf[s.founded.all()] {
		start.replicas[member.Node] = replica{log: start.committed, term: 1}
	}
	type origin struct {
		parent int32
		step   step
	}
	type reached struct {
		world
		id int32
	}
	// States are told apart by 64 bits of hash. Among 30 million, the odds of missing one are 1 in 40,000.
	seen, origins := map[uint64]struct{}{maphash.Comparable(s.seed, start): {}}, []origin{{}}
	for level := []reached{{start, 0}}; len(level) > 0 && failure == ""; {
		var nextLevel []reached
		for i := 0; i < len(level) && failure == ""; i++ {
			s.successors(&level[i].world, func(by step, w *world) {
				hash := maphash.Comparable(s.seed, *w)
				if _, old := seen[hash]; old || failure != "" || !w.withinFaultModel() {
					return
				}
				seen[hash], origins = struct{}{}, append(origins, origin{level[i].id, by})
				nextLevel = append(nextLevel, reached{*w, int32(len(origins) - 1)})
				for _, check := range checks {
					if problem := check(w); problem != "" {
						failure = fmt.Sprintf("%v\n%s", w, problem)
					}
				}
			})
		}
		level = nextLevel
	}
	for id := int32(len(origins) - 1); id > 0 && failure != ""; id = origins[id].parent {
		failure = fmt.Sprintf("  %v\n%s", origins[id].step, failure)
	}
	return len(origins), failure
}

func safety(w *world) string {
	for node := range w.replicas {
		r := &w.replicas[node]
		shared := r.log.shared(&w.committed)
		if r.leads && shared < w.committed.length && (r.term > w.committedIn || r.commit > shared) {
			return fmt.Sprintf("%v leads without committed entry %d", w.self(node), shared+1)
		}
	}
	return ""
}

func (s *search) liveness(w *world) string {
	var present set
	restarted := world{replicas: w.replicas, committed: w.committed}
	for node := range s.nodes {
		present |= w.self(node)
		restarted.replicas[node].follow(w.replicas[node].term)
	}
	hash := maphash.Comparable(s.seed, restarted)
	if s.live[hash] {
		return ""
	}
	for up := range present.subsets {
		if w.promisesLeader(up) && !s.elects(restarted, up) {
			return fmt.Sprintf("%v are up, and can elect no leader", up)
		}
	}
	s.live[hash] = true
	return ""
}

func (w *world) promisesLeader(up set) bool {
	var term uint8
	for node := range w.replicas {
		term = max(term, w.replicas[node].term)
	}
	intact := up & w.where(func(r *replica) bool { return !r.hasLostTail() })
	intactMajority, everybody := true, true
	for c := range w.inForce {
		if !up.majorityIn(c.voters) {
			return false
		}
		intactMajority = intactMajority && intact.majorityIn(c.voters)
		everybody = everybody && c.all()&^up&^w.gone() == 0
	}
	lastLeader := w.where(func(r *replica) bool { return r.ledTerm == term && r.log.at(r.log.length).term == term })
	return intactMajority || everybody || intact.has(lastLeader&w.committed.latest().voters)
}

// elects runs the replicas that are up as Group.elect does, from a restart of them all, until a voter leads.
func (s *search) elects(w world, up set) bool {
	for before := (world{}); w != before; {
		before = w
		for node := range s.nodes {
			r := &w.replicas[node]
			switch voters := r.log.latest().voters; {
			case !up.has(w.self(node)):
			case r.hasLostTail():
				s.bound(&w, node, up, false)
			case !w.preVote(node, voters, up, false).WouldWin():
			case voters.has(w.self(node)):
				return true
			default: // It leads until the voters have its log.
				w.elect(node, up&voters)
				for _, voter := range membersOf[up&voters&^w.gone()] {
					w.copyLog(node, int(voter.Node), r.log.length)
				}
			}
		}
	}
	return false
}

func TestEveryReachableStateIsSafeAndCanElectALeader(t *testing.T) {
	scopes := quickScopes
	if *deep {
		scopes = slices.Concat(scopes, deepScopes)
	}
	for _, scope := range scopes {
		t.Run(scope.String(), func(t *testing.T) {
			s := newSearch(scope)
			states, failure := s.run(safety, s.liveness)
			t.Logf("%d states", states)
			if failure != "" {
				t.Errorf("after\n%s", failure)
			}
		})
	}
}

func TestTheSearchFindsALossWhenARuleIsBroken(t *testing.T) {
	for name, mutate := range map[string]func(*search){
		"a vote ignores the lost tail": func(s *search) {
			s.votesFor = func(r PreVoteResponse, last segment.Position) bool { return !last.Less(r.Last) }
		},
		"a replica campaigns with a lost tail": func(s *search) {
			s.canLead = func(r PreVoteResponse) bool { return len(r.Voters) > 0 }
		},
		"a lost tail is dropped once a majority has answered": func(s *search) {
			s.bound = func(w *world, node int, reach set, _ bool) {
				if r := &w.replicas[node]; (reach | w.self(node)).majorityIn(r.log.latest().voters) {
					r.setLostTail(LostTail{})
				}
			}
		},
		"a lost tail shrinks while its term goes on": func(s *search) {
			s.bound = func(w *world, node int, reach set, informed bool) {
				fenced := *w
				for other := range fenced.replicas {
					fenced.replicas[other].term = 99
				}
				fenced.boundLostTail(node, reach, informed)
				w.replicas[node].setLostTail(fenced.replicas[node].lostTail())
			}
		},
	} {
		s := newSearch(scope{4, config{a | b | c, d}, budget{elections: 3, damage: 1}})
		mutate(s)
		_, failure := s.run(safety)
		t.Logf("%s:\n%s", name, failure)
		if !strings.Contains(failure, "leads without committed entry") {
			t.Errorf("%s, and the search finds no loss", name)
		}
	}
}
