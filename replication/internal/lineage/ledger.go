// Package lineage notices a data directory that was rolled back or copied, and a log that such a
// directory has let a group contradict.
//
// Raft assumes that a member never forgets a vote or an acknowledgement, and that only one process
// gives them. A snapshot breaks the first, and a copy the second. Checksums find neither, since the
// files are sound. So the evidence is kept where the snapshot does not reach: at the peers.
//
// Each start of a broker is a run, with a random id. A run stamps its directory when it starts, and
// once a second if a log or a vote has changed. It announces a stamp only once that is synced. Every
// peer stores the last stamp that it has seen of each member, its sighting.
//
// The invariant is that a member's directory holds every stamp that it has announced. No crash, power
// cut, pause, failed sync or full disk breaks it: those lose only what was not synced, and so was not
// announced. They can leave a sighting behind, never ahead, so an honest directory is never accused.
// The same holds of copies of all the directories that were made while all were stopped.
//
// A directory that lacks a sighted stamp was therefore rolled back, or is a copy that another has
// overtaken. A counter alone would not show that for long, since a few restarts would take it past the
// sighting. Runs that follow a rollback have new ids, and never make up for the one that is missing.
//
// From that:
//
//  1. Every connection begins with each side's runs, and carries no call unless both are admitted. A
//     peer admits one run of a member at a time, and keeps to the older while it answers (package peer).
//  2. A starting node takes no part in a group until it has tried each peer once (package liveness).
//  3. A node that is refused goes silent. If it was rolled back it has forgotten votes, and terms too,
//     which no lost tail makes up for. It takes a new disk id, as if it had lost its votes.
//  4. Beside each stamp is how far each group was applied. A log that ends before that was cut short
//     or rolled back alone, and its replica has a lost tail.
//
// If no peer that knows is in reach, the group may go on without entries that it had acknowledged.
// Nothing can prevent that, but whoever still holds them finds out (Terms), and keeps a copy.
package lineage

import (
	"math/rand/v2"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// A peer that has missed maxRuns starts of a node can no longer judge it.
	maxRuns = 1000
	// maxSightings leaves room for the former disks of members, whose snapshots may yet be started.
	maxSightings = 1000
)

// Store is where a Ledger is kept: with the votes, so that it is rolled back whenever they are.
type Store interface {
	Lineage() *statepb.Lineage
	Applied(group string) *statepb.Position
	// PutLineage is atomic and durable. A nil position deletes its group's.
	PutLineage(lineage *statepb.Lineage, applied map[string]*statepb.Position) error
}

// Ledger is a node's own runs, and its sightings of the others. It is safe for concurrent use.
type Ledger struct {
	store  Store
	urgent chan struct{}

	// saving keeps saves in order. It is taken before mu.
	saving wait.Lock

	mu sync.Mutex
	// A message that is stored here is replaced, never changed, so it can be handed out.
	earlier   []*statepb.Run
	current   *statepb.Run // its stamps are all synced
	sightings []*statepb.Sighting
	admitted  map[statemachine.Member]uint64 // the id of the one run that may speak as each member
	// These are what the next save is to write.
	stampDue, sighted bool
	applied           map[string]*statepb.Position
}

// Open begins a run. Its first stamp is written by the first Save.
func Open(store Store) *Ledger {
	stored := store.Lineage()
	l := &Ledger{
		store: store, urgent: make(chan struct{}, 1), sightings: stored.GetSightings(), stampDue: true,
		earlier: newest(stored.GetRuns(), maxRuns-1), current: &statepb.Run{Number: 1, Id: rand.Uint64() | 1},
		admitted: map[statemachine.Member]uint64{}, applied: map[string]*statepb.Position{},
	}
	if n := len(l.earlier); n > 0 {
		l.current.Number = l.earlier[n-1].GetNumber() + 1
	}
	return l
}

func newest[T any](list []T, count int) []T { return list[max(len(list)-count, 0):] }

// Runs returns the directory's latest runs, ending with this one.
func (l *Ledger) Runs() []*statepb.Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	return append(slices.Clone(l.earlier), l.current)
}

// Current returns this run.
func (l *Ledger) Current() *statepb.Run {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current
}

// TookPart records that this run leads or follows another node.
func (l *Ledger) TookPart() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.current.GetTookPart() {
		l.current = proto.CloneOf(l.current)
		l.current.TookPart, l.stampDue = true, true
	}
}

// Admit reports whether the sender's directory holds the last stamp that was seen of it.
// If so, its run supersedes any other of that member. A broker of 0.1.0 has no runs, and is admitted.
func (l *Ledger) Admit(hello *peerpb.Hello) bool {
	member, runs := statemachine.MemberFrom(hello.GetMember()), hello.GetRuns()
	l.mu.Lock()
	defer l.mu.Unlock()
	if sighting := l.sighting(member); sighting != nil && len(runs) > 0 && !includes(runs, sighting.GetRun()) {
		if !sighting.GetDiverged() && tookPartWithout(runs, sighting.GetRun()) {
			l.setSighting(&statepb.Sighting{Member: sighting.GetMember(), Run: sighting.GetRun(), Diverged: true})
			l.Hurry()
		}
		return false
	}
	l.admitted[member] = hello.Run().GetId()
	l.sight(member, hello.Run())
	return true
}

// includes reports whether a directory with these runs holds a stamp, or is too far past it to say.
func includes(runs []*statepb.Run, stamp *statepb.Run) bool {
	i := slices.IndexFunc(runs, func(run *statepb.Run) bool { return run.GetId() == stamp.GetId() })
	if i < 0 {
		return stamp.GetNumber() < runs[0].GetNumber()
	}
	// The last run is still stamping, and a later stamp may have overtaken its hello.
	return i == len(runs)-1 || runs[i].GetStamps() >= stamp.GetStamps()
}

// tookPartWithout reports whether a run that began after a stamp was lost has led or followed.
func tookPartWithout(runs []*statepb.Run, lost *statepb.Run) bool {
	return slices.ContainsFunc(runs, func(run *statepb.Run) bool {
		return run.GetTookPart() && run.GetNumber() >= lost.GetNumber() && run.GetId() != lost.GetId()
	})
}

// Superseded reports whether another run of the sender's member has been admitted since.
func (l *Ledger) Superseded(hello *peerpb.Hello) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.admitted[statemachine.MemberFrom(hello.GetMember())] != hello.Run().GetId()
}

// Saw takes note of a stamp that a member has announced.
func (l *Ledger) Saw(member statemachine.Member, run *statepb.Run) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.admitted[member] == run.GetId() {
		l.sight(member, run)
	}
}

func (l *Ledger) sight(member statemachine.Member, run *statepb.Run) {
	known := l.sighting(member)
	sameRun := known.GetRun().GetId() == run.GetId()
	if run.GetStamps() == 0 || (sameRun && run.GetStamps() <= known.GetRun().GetStamps()) {
		return
	}
	l.setSighting(&statepb.Sighting{Member: &statepb.Member{Node: member.Node, Disk: member.Disk}, Run: run, Diverged: known.GetDiverged()})
	if !sameRun {
		l.Hurry()
	}
}

func (l *Ledger) sighting(member statemachine.Member) *statepb.Sighting {
	for _, s := range slices.Backward(l.sightings) {
		if statemachine.MemberFrom(s.GetMember()) == member {
			return s
		}
	}
	return nil
}

func (l *Ledger) setSighting(sighting *statepb.Sighting) {
	old := l.sighting(statemachine.MemberFrom(sighting.GetMember()))
	others := slices.DeleteFunc(l.sightings, func(s *statepb.Sighting) bool { return s == old })
	l.sightings, l.sighted = newest(append(others, sighting), maxSightings), true
}

// Diverged reports whether a member is known to have taken part in its groups after it was rolled back.
func (l *Ledger) Diverged(member statemachine.Member) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sighting(member).GetDiverged()
}

// Applied returns a position that a group's log is known to have held, synced and committed.
func (l *Ledger) Applied(group string) segment.Position {
	l.mu.Lock()
	position, pending := l.applied[group]
	l.mu.Unlock()
	if !pending {
		position = l.store.Applied(group)
	}
	return segment.Position{Term: position.GetTerm(), Index: position.GetIndex()}
}

// Forget durably drops what is known of a group's log. Its replica must be closed.
func (l *Ledger) Forget(group string) error {
	l.saving.Lock()
	defer l.saving.Unlock()
	l.mu.Lock()
	l.applied[group] = nil
	l.mu.Unlock()
	return l.write()
}

// Hurry asks for a Save before the next one is due.
func (l *Ledger) Hurry() { wait.Notify(l.urgent) }

// Urgent receives after a call to Hurry.
func (l *Ledger) Urgent() <-chan struct{} { return l.urgent }

// Save writes what is new, if anything is. After an error, the next call tries again.
// It first calls changed, which returns how far each group that has changed is applied.
func (l *Ledger) Save(changed func() map[string]segment.Position) error {
	l.saving.Lock()
	defer l.saving.Unlock()
	for group, position := range changed() {
		l.noteApplied(group, position)
	}
	return l.write()
}

// write needs saving.
func (l *Ledger) write() error {
	l.mu.Lock()
	// Sightings earn no stamp, or two nodes would keep each other writing for ever.
	stamp, run := l.stampDue, proto.CloneOf(l.current)
	if !stamp && !l.sighted && len(l.applied) == 0 {
		l.mu.Unlock()
		return nil
	}
	if stamp {
		run.Stamps++
	}
	lineage := &statepb.Lineage{Runs: append(slices.Clone(l.earlier), run), Sightings: slices.Clone(l.sightings)}
	l.stampDue, l.sighted = false, false
	l.mu.Unlock()

	err := l.store.PutLineage(lineage, l.applied) // which changes only under saving

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.stampDue, l.sighted = l.stampDue || stamp, true
		return err
	}
	l.current = proto.CloneOf(l.current)
	l.current.Stamps = run.GetStamps()
	clear(l.applied)
	return nil
}

func (l *Ledger) noteApplied(group string, position segment.Position) {
	further := l.Applied(group).Less(position)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stampDue = true
	if further {
		l.applied[group] = &statepb.Position{Term: position.Term, Index: position.Index}
	}
}
