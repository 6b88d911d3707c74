package replication

import (
	"sync"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/internal/storage/votes"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/replication/internal/lineage"
	"github.com/millpond-log/millpond/replication/internal/liveness"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/internal/raftnode"
)

// hardState is what a replica must remember even if it loses its log.
type hardState struct {
	vote     raftnode.Vote
	lostTail quorum.LostTail
	ledTerm  uint64 // the last term that it led
	terms    *lineage.Terms
}

// hardStateStore holds a hardState. An update only changes memory, and whoever is about to act on it calls sync.
type hardStateStore struct {
	votes *votes.Store
	disk  *liveness.DiskTimer
	group string

	syncing wait.Lock

	mu      sync.Mutex
	current hardState
	synced  hardState
	exists  bool // the node has had a replica of this group
}

func loadHardState(store *votes.Store, disk *liveness.DiskTimer, group string) (*hardStateStore, error) {
	stored, err := store.Get(group)
	vote := raftnode.Vote{CurrentTerm: stored.GetTerm(), Term: stored.GetVoteTerm(), For: stored.GetVotedFor()}
	state := hardState{vote, lostTailFromProto(stored.GetLostTail()), stored.GetLedTerm(), lineage.TermsFromProto(stored.GetTermStarts())}
	return &hardStateStore{votes: store, disk: disk, group: group, current: state, synced: state, exists: stored != nil}, err
}

func (s *hardStateStore) get() hardState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *hardStateStore) term() uint64              { return s.get().vote.CurrentTerm }
func (s *hardStateStore) lostTail() quorum.LostTail { return s.get().lostTail }

// onDisk returns what a restart would find.
func (s *hardStateStore) onDisk() (state hardState, exists bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.synced, s.exists
}

func (s *hardStateStore) update(change func(*hardState)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.current)
}

func (s *hardStateStore) extendLostTail(loss quorum.LostTail) {
	s.update(func(h *hardState) { h.lostTail = h.lostTail.Extend(loss, h.vote.CurrentTerm) })
}

func (s *hardStateStore) shrinkLostTail(limit, held segment.Position) {
	s.update(func(h *hardState) { h.lostTail = h.lostTail.Shrink(limit, held) })
}

func (s *hardStateStore) sync() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	s.mu.Lock()
	h, clean := s.current, s.exists && s.current == s.synced
	s.mu.Unlock()
	if clean {
		return nil
	}
	stored := &statepb.HardState{
		Term: h.vote.CurrentTerm, VoteTerm: h.vote.Term, VotedFor: h.vote.For, LostTail: lostTailToProto(h.lostTail), LedTerm: h.ledTerm,
		TermStarts: h.terms.ToProto(),
	}
	err := s.disk.Time(func() error { return s.votes.Put(s.group, stored) })
	if err == nil {
		s.mu.Lock()
		s.synced, s.exists = h, true
		s.mu.Unlock()
	}
	return err
}
