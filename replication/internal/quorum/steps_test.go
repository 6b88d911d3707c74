package quorum

import (
	"fmt"
	"math"
	"slices"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// This file is what can happen to a group in the search. Raft's part follows hashicorp/raft as
// raftnode drives it: each replica acts on the latest membership in its own log, anybody who is asked
// may vote, only voters' votes and copies count, and a leader changes the membership only once the
// last change and an entry of its own term are committed.

type stepKind uint8

const (
	elected stepKind = iota
	writes
	changes
	sends
	asks
	tears
	forgets
	rots
	isWiped
)

// step describes a transition, for a trace.
type step struct {
	kind   stepKind
	by, to set
	index  uint8
	config config
}

func (s step) String() string {
	switch s.kind {
	case elected:
		return fmt.Sprintf("%v is elected by %v", s.by, s.to)
	case writes:
		return fmt.Sprintf("%v appends a command", s.by)
	case changes:
		return fmt.Sprintf("%v appends the membership %v", s.by, s.config)
	case sends:
		return fmt.Sprintf("%v copies its log to %v, up to entry %d", s.by, s.to, s.index)
	case asks:
		return fmt.Sprintf("%v asks %v about its lost tail", s.by, s.to)
	case tears:
		return fmt.Sprintf("%v loses power, with a torn write after entry %d", s.by, s.index)
	case forgets:
		return fmt.Sprintf("%v loses power, and its unsynced entries after %d", s.by, s.index)
	case rots:
		return fmt.Sprintf("%v loses synced entries after %d", s.by, s.index)
	default:
		return fmt.Sprintf("%v is wiped", s.by)
	}
}

// successors calls visit with each world that one step leads to.
func (s *search) successors(w *world, visit func(step, *world)) {
	for node := range s.nodes {
		r := &w.replicas[node]
		if r.leads {
			s.appends(w, node, visit)
			s.copies(w, node, visit)
		}
		// The founders are alike, so the first leader may as well be A.
		if w.left.elections > 0 && (node == 0 || w.left.elections < s.elections) {
			s.campaigns(w, node, visit)
		}
		if r.hasLostTail() {
			s.inquiries(w, node, visit)
		}
		if r.log.length > 0 {
			s.failures(w, node, visit)
		}
	}
}

// campaigns needs no pre-vote, as a transfer of leadership has none, and safety must not rest on it.
func (s *search) campaigns(w *world, node int, visit func(step, *world)) {
	own := w.response(node, false)
	if !s.canLead(own) {
		return
	}
	voters, willing := w.replicas[node].log.latest().voters, set(0)
	for other := range s.nodes {
		if other != node && s.votesFor(w.response(other, false), own.Last) {
			willing |= w.self(other)
		}
	}
	for votes := range (willing & voters).subsets {
		votes |= w.self(node)
		if votes.majorityIn(voters) {
			next := *w
			next.left.elections--
			next.elect(node, votes)
			visit(step{kind: elected, by: w.self(node), to: votes & voters}, &next)
		}
	}
}

func (w *world) elect(node int, votes set) {
	var term uint8
	for _, r := range w.replicas {
		term = max(term, r.term+1, r.ledTerm+1, w.committedIn+1)
	}
	for other := range w.replicas {
		if other == node || votes.has(w.self(other)) {
			w.replicas[other].follow(term)
		}
	}
	leader := &w.replicas[node]
	leader.leads, leader.ledTerm = true, term
	leader.log.append(entry{term, leader.log.latest()})
}

func (s *search) appends(w *world, node int, visit func(step, *world)) {
	leader := &w.replicas[node]
	if w.left.writes > 0 {
		next := *w
		next.left.writes--
		next.replicas[node].log.append(entry{leader.term, leader.log.latest()})
		visit(step{kind: writes, by: w.self(node)}, &next)
	}
	if w.left.changes == 0 || leader.commit < leader.log.changedAt() || !leader.log.latest().voters.has(w.self(node)) {
		return
	}
	// The leader's view of who is in sync is seconds old, so it may count anybody who has ever had the log.
	choice := choice{leader.log.latest(), w.self(node), w.where(func(r *replica) bool { return r.term > 0 }), 0}
	for other := range s.nodes {
		choice.present |= w.self(other)
	}
	for _, c := range s.nextConfigs(choice) {
		next := *w
		next.left.changes--
		next.replicas[node].log.append(entry{leader.term, c})
		for other := range s.nodes {
			if !c.all().has(w.self(other)) {
				next.replicas[node].match[other] = 0
			}
		}
		visit(step{kind: changes, by: w.self(node), config: c}, &next)
	}
}

// choice is all that a leader's next change depends on, apart from the placement.
type choice struct {
	config
	leader, inSync, present set
}

// nextConfigs returns where NextChange leads under every placement, since that may change at any time.
func (s *search) nextConfigs(c choice) []config {
	configs, known := s.choices[c]
	if known {
		return configs
	}
	now := Membership{Voters: membersOf[c.voters], Learners: membersOf[c.learners]}
	for voters := range c.present.subsets {
		for learners := range (c.present &^ voters).subsets {
			want := &statemachine.Placement{Voters: membersOf[voters], Learners: membersOf[learners]}
			change := now.NextChange(want, membersOf[c.inSync], membersOf[c.leader][0])
			member := setOf(change.Member)
			// A leader that is to go hands over instead.
			if voters == 0 || change.Kind == NoChange || member == c.leader {
				continue
			}
			next := config{c.voters &^ member, c.learners &^ member}
			switch change.Kind {
			case AddLearner, Demote:
				next.learners |= member
			case Promote:
				next.voters |= member
			}
			if !slices.Contains(configs, next) {
				configs = append(configs, next)
			}
		}
	}
	s.choices[c] = configs
	return configs
}

// copies is one accepted append, of any length. The leader may also count what it has so far.
func (s *search) copies(w *world, node int, visit func(step, *world)) {
	leader := &w.replicas[node]
	for other := range s.nodes {
		follower := &w.replicas[other]
		if !leader.log.latest().all().has(w.self(other)) || follower.term > leader.term {
			continue
		}
		first := max(leader.log.shared(&follower.log), 1)
		for index := first; index <= leader.log.length; index++ {
			next := *w
			next.copyLog(node, other, index)
			visit(step{kind: sends, by: w.self(node), to: w.self(other), index: index}, &next)
		}
	}
}

func (w *world) copyLog(node, other int, index uint8) {
	leader, follower := &w.replicas[node], &w.replicas[other]
	if other != node {
		follower.follow(leader.term)
		if leader.log.shared(&follower.log) < index {
			follower.log = leader.log.prefix(index)
		}
		follower.setLostTail(follower.lostTail().Shrink(leader.log.last(), leader.log.position(index)))
		// An acknowledgement counts even if its sender has since lost the entry.
		if leader.log.at(index).term == leader.term && index > leader.commit && leader.log.latest().voters.has(w.self(other)) {
			leader.match[other] = index
		}
	}
	for index := leader.log.length; index > leader.commit && leader.log.at(index).term == leader.term; index-- {
		holders := w.self(node)
		for other, match := range leader.match {
			if match >= index {
				holders |= w.self(other)
			}
		}
		if holders.majorityIn(leader.log.latest().voters) {
			w.commit(node, index)
		}
	}
}

func (w *world) commit(node int, index uint8) {
	leader := &w.replicas[node]
	leader.commit = index
	for other, match := range leader.match {
		if match <= index {
			leader.match[other] = 0
		}
	}
	if index > w.committed.length && leader.log.shared(&w.committed) == w.committed.length {
		w.committed, w.committedIn = leader.log.prefix(index), leader.term
	}
}

func (s *search) inquiries(w *world, node int, visit func(step, *world)) {
	var others set
	for other := range s.nodes {
		others |= w.self(other) &^ w.self(node)
	}
	for reach := range others.subsets {
		for _, informed := range []bool{false, true} {
			next := *w
			s.bound(&next, node, reach, informed)
			visit(step{kind: asks, by: w.self(node), to: reach}, &next)
		}
	}
}

func (s *search) failures(w *world, node int, visit func(step, *world)) {
	r := &w.replicas[node]
	lose := func(kind stepKind, keep uint8, loss LostTail) {
		next := *w
		left := &next.left.powerCuts
		if kind == rots {
			left = &next.left.damage
		}
		if *left == 0 {
			return
		}
		*left--
		hit := &next.replicas[node]
		hit.follow(r.term)
		hit.log, hit.damaged = r.log.prefix(keep), r.damaged || kind == rots
		hit.setLostTail(r.lostTail().Extend(loss, uint64(r.term)))
		visit(step{kind: kind, by: w.self(node), index: keep}, &next)
	}
	unreadable := segment.Position{Term: math.MaxUint64, Index: math.MaxUint64}
	lose(tears, r.log.length, LostTail{Through: unreadable})
	// A leader sends its entries before it syncs them, and commits them only after.
	for keep := r.log.length - 1; r.leads && keep >= r.commit && r.log.at(keep+1).term == r.term; keep-- {
		lose(tears, keep, LostTail{Through: unreadable})
		lose(forgets, keep, LostTail{})
	}
	// Damage may pass for a torn write, and may hide where the log ended.
	for keep := uint8(1); keep < r.log.length; keep++ {
		lose(rots, keep, LostTail{Through: r.log.last()})
		lose(rots, keep, LostTail{Through: unreadable})
	}
	lose(rots, 0, WholeLog)
	if !r.wiped && w.left.wipes > 0 {
		next := *w
		next.left.wipes--
		next.replicas[node] = replica{wiped: true}
		for other := range next.replicas {
			next.replicas[other].match[node] = 0
		}
		visit(step{kind: isWiped, by: w.self(node)}, &next)
	}
}
