package replication

import (
	"math"
	"sync"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/votes"
)

// floor bounds the entries that a replica may have acknowledged and then lost.
// The replica votes as if it still had them, and does not campaign, until its log
// reaches the floor or the floor is shown to be too high. The zero floor is none.
type floor struct {
	position segment.Position
	proven   bool // the entries had been synced: it was not a torn write
}

func (f floor) toProto() *statepb.Floor {
	return &statepb.Floor{Position: positionToProto(f.position), Proven: f.proven}
}

func floorFromProto(f *statepb.Floor) floor {
	return floor{positionFromProto(f.GetPosition()), f.GetProven()}
}

type ballotState struct {
	term     uint64
	voteTerm uint64
	votedFor string
	floor    floor
	ledTerm  uint64
}

// ballot is a replica's raft.StableStore. Writes only change memory, because
// Raft panics if one fails and makes three for an election. Whoever is about to
// act on them, by a message or a log write, calls flush first.
type ballot struct {
	store *votes.Store
	group string

	flushing sync.Mutex

	mu     sync.Mutex
	now    ballotState
	saved  ballotState
	stored bool // the node has had a replica of this group
}

func loadBallot(store *votes.Store, group string) (*ballot, error) {
	stored, err := store.Get(group)
	state := ballotState{stored.GetTerm(), stored.GetVoteTerm(), stored.GetVotedFor(), floorFromProto(stored.GetFloor()), stored.GetLedTerm()}
	return &ballot{store: store, group: group, now: state, saved: state, stored: stored != nil}, err
}

func (b *ballot) get() ballotState {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.now
}

func (b *ballot) update(change func(*ballotState)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.now)
}

func (b *ballot) everStored() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stored
}

func (b *ballot) flush() error {
	b.flushing.Lock()
	defer b.flushing.Unlock()
	b.mu.Lock()
	state, clean := b.now, b.stored && b.now == b.saved
	b.mu.Unlock()
	if clean {
		return nil
	}
	err := b.store.Put(b.group, &statepb.Ballot{
		Term: state.term, VoteTerm: state.voteTerm, VotedFor: state.votedFor, Floor: state.floor.toProto(), LedTerm: state.ledTerm,
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	b.saved, b.stored = state, true
	b.mu.Unlock()
	return nil
}

// raiseFloor records a loss of entries up to through. No entry was of a term after the current one.
func (b *ballot) raiseFloor(through segment.Position, proven bool) {
	b.update(func(s *ballotState) {
		if through.Term > s.term {
			through = segment.Position{Term: s.term, Index: math.MaxUint64}
		}
		s.floor = floor{later(s.floor.position, through), s.floor.proven || proven}
	})
}

// lowerFloor records that nothing after limit can have been committed with this
// replica's help, and that the replica durably holds the log up to held.
func (b *ballot) lowerFloor(limit, held segment.Position) {
	b.update(func(s *ballotState) {
		if limit.Less(s.floor.position) {
			s.floor.position = limit
		}
		if !held.Less(s.floor.position) {
			s.floor = floor{}
		}
	})
}

// The keys that Raft uses.
const (
	keyTerm     = "CurrentTerm"
	keyVoteTerm = "LastVoteTerm"
)

func (b *ballot) SetUint64(key []byte, value uint64) error {
	b.update(func(s *ballotState) {
		switch string(key) {
		case keyTerm:
			s.term = value
		case keyVoteTerm:
			// A flush before the candidate is set must not pair this term with the last one's.
			if s.voteTerm != value {
				s.voteTerm, s.votedFor = value, ""
			}
		}
	})
	return nil
}

func (b *ballot) GetUint64(key []byte) (uint64, error) {
	if string(key) == keyTerm {
		return b.get().term, nil
	}
	return b.get().voteTerm, nil
}

func (b *ballot) Set(_, candidate []byte) error {
	b.update(func(s *ballotState) { s.votedFor = string(candidate) })
	return nil
}

func (b *ballot) Get([]byte) ([]byte, error) {
	if votedFor := b.get().votedFor; votedFor != "" {
		return []byte(votedFor), nil
	}
	return nil, nil
}
