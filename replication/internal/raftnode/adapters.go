package raftnode

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/hashicorp/raft"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// This file implements the five interfaces of raft.NewRaft over a Driver.

var errUnused = errors.New("not used by this transport or store")

// Log is what Raft may read of the log: indexes and terms, which are in memory.
// So it never holds a payload, and never panics on a failed read.
type Log interface {
	BasePosition() segment.Position
	Last() segment.Position
	Term(index uint64) (uint64, bool)
}

type logStoreAdapter struct {
	driver Driver
	log    Log
	// Raft reads these once, in NewRaft, and learns of later ones as they arrive.
	unapplied map[uint64]quorum.Membership
}

func (s *logStoreAdapter) FirstIndex() (uint64, error)  { return s.log.BasePosition().Index, nil }
func (s *logStoreAdapter) LastIndex() (uint64, error)   { return s.log.Last().Index, nil }
func (s *logStoreAdapter) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

// DeleteRange only ever cuts off a conflicting tail, as Raft takes no snapshots.
func (s *logStoreAdapter) DeleteRange(first, _ uint64) error { return s.driver.TruncateFrom(first) }

// GetLog answers below the base with term 0 (behaviour 6).
func (s *logStoreAdapter) GetLog(index uint64, log *raft.Log) error {
	term, held := s.log.Term(index)
	if !held && index > s.log.BasePosition().Index {
		return raft.ErrLogNotFound
	}
	*log = raft.Log{Index: index, Term: term, Type: raft.LogCommand}
	if members, ok := s.unapplied[index]; ok {
		log.Type, log.Data = raft.LogConfiguration, raft.EncodeConfiguration(toConfiguration(members))
	}
	return nil
}

// StoreLogs reverses toLog. An entry with no Extensions is a no-op, or one of the leader's own.
func (s *logStoreAdapter) StoreLogs(logs []*raft.Log) error {
	entries := make([]segment.Entry, len(logs))
	var proposed quorum.Membership // Raft writes its own change alone
	for i, log := range logs {
		entry := segment.Entry{Index: log.Index, Term: log.Term, Kind: statemachine.KindNoop}
		switch log.Type {
		case raft.LogCommand:
			entry.Kind = statemachine.KindCommand
			if log.Extensions != nil {
				entry.Checksum, entry.Head, entry.Body = binary.LittleEndian.Uint32(log.Extensions), log.Extensions[4:], log.Data
			}
		case raft.LogConfiguration:
			entry.Kind, entry.Head = statemachine.KindMembership, log.Extensions
			if entry.Head == nil {
				proposed = fromConfiguration(raft.DecodeConfiguration(log.Data))
			}
		}
		entries[i] = entry
	}
	return s.driver.Append(entries, proposed)
}

// toLog wraps an entry from the leader for its passage through Raft.
func toLog(entry segment.Entry) (*raft.Log, error) {
	log := &raft.Log{Index: entry.Index, Term: entry.Term, Type: raft.LogNoop}
	switch entry.Kind {
	case statemachine.KindCommand:
		log.Type, log.Data = raft.LogCommand, entry.Body
		log.Extensions = append(binary.LittleEndian.AppendUint32(nil, entry.Sum()), entry.Head...)
	case statemachine.KindMembership:
		members, err := quorum.DecodeMembership(entry.Head)
		if err != nil {
			return nil, err
		}
		log.Type, log.Extensions, log.Data = raft.LogConfiguration, entry.Head, raft.EncodeConfiguration(toConfiguration(members))
	}
	return log, nil
}

// Vote is Raft's part of the hard state: the current term, and the last vote with its term.
type Vote struct {
	CurrentTerm, Term uint64
	For               string
}

// stableStoreAdapter gathers Raft's three keys into a Vote (behaviour 10).
type stableStoreAdapter struct {
	driver Driver
	vote   Vote
}

const keyCurrentTerm = "CurrentTerm"

func (s *stableStoreAdapter) SetUint64(key []byte, term uint64) error {
	if string(key) == keyCurrentTerm {
		s.vote.CurrentTerm = term
	} else if s.vote.Term != term {
		// A sync before the candidate is set must not pair this term with the last one's.
		s.vote.Term, s.vote.For = term, ""
	}
	s.driver.SetVote(s.vote)
	return nil
}

func (s *stableStoreAdapter) GetUint64(key []byte) (uint64, error) {
	if string(key) == keyCurrentTerm {
		return s.vote.CurrentTerm, nil
	}
	return s.vote.Term, nil
}

func (s *stableStoreAdapter) Set(_, candidate []byte) error {
	s.vote.For = string(candidate)
	s.driver.SetVote(s.vote)
	return nil
}

func (s *stableStoreAdapter) Get([]byte) ([]byte, error) {
	if s.vote.For == "" {
		return nil, nil
	}
	return []byte(s.vote.For), nil
}

// snapshotStoreAdapter only tells a new Raft how much of the log is applied (behaviour 7).
type snapshotStoreAdapter struct {
	applied segment.Position
	members quorum.Membership
}

func (s snapshotStoreAdapter) List() ([]*raft.SnapshotMeta, error) {
	if s.applied.Index == 0 {
		return nil, nil
	}
	return []*raft.SnapshotMeta{{
		Version: raft.SnapshotVersionMax, Index: s.applied.Index, Term: s.applied.Term,
		Configuration: toConfiguration(s.members), ConfigurationIndex: s.applied.Index,
	}}, nil
}

func (snapshotStoreAdapter) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return nil, nil, errUnused
}

func (snapshotStoreAdapter) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errUnused
}

// fsmAdapter only learns how far the log is committed.
type fsmAdapter struct{ driver Driver }

func (f fsmAdapter) ApplyBatch(logs []*raft.Log) []any {
	f.driver.Commit(logs[len(logs)-1].Index)
	return make([]any, len(logs))
}

func (f fsmAdapter) Apply(log *raft.Log) any           { return f.ApplyBatch([]*raft.Log{log})[0] }
func (fsmAdapter) Snapshot() (raft.FSMSnapshot, error) { return nil, errUnused }
func (fsmAdapter) Restore(io.ReadCloser) error         { return errUnused }

type transportAdapter struct {
	driver Driver
	self   statemachine.Member
	rpcs   chan raft.RPC
}

func (t transportAdapter) Consumer() <-chan raft.RPC                             { return t.rpcs }
func (t transportAdapter) LocalAddr() raft.ServerAddress                         { return raft.ServerAddress(serverID(t.self)) }
func (transportAdapter) EncodePeer(_ raft.ServerID, a raft.ServerAddress) []byte { return []byte(a) }
func (transportAdapter) DecodePeer(a []byte) raft.ServerAddress                  { return raft.ServerAddress(a) }

// SetHeartbeatHandler drops the handler, which would change Raft's state off its main goroutine.
func (transportAdapter) SetHeartbeatHandler(func(raft.RPC)) {}

// AppendEntriesPipeline declines: Raft's pipeline can deadlock.
func (transportAdapter) AppendEntriesPipeline(raft.ServerID, raft.ServerAddress) (raft.AppendPipeline, error) {
	return nil, raft.ErrPipelineReplicationNotSupported
}

// AppendEntries takes from the request only the follower's next index (behaviours 1 and 2).
func (t transportAdapter) AppendEntries(id raft.ServerID, _ raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse) error {
	if request.Entries == nil {
		return errUnused // a heartbeat, which says nothing of the follower's position
	}
	answer, err := t.driver.Replicate(memberOf(id), request.Term, request.PrevLogEntry+1)
	*response = raft.AppendEntriesResponse{Term: answer.Term, Success: answer.Success, LastLog: answer.Index, NoRetryBackoff: true}
	request.Entries = []*raft.Log{{Index: answer.Index}}
	return err
}

func (t transportAdapter) RequestVote(id raft.ServerID, _ raft.ServerAddress, request *raft.RequestVoteRequest, response *raft.RequestVoteResponse) error {
	answer, err := t.driver.RequestVote(memberOf(id), request.Term, segment.Position{Term: request.LastLogTerm, Index: request.LastLogIndex})
	*response = raft.RequestVoteResponse{Term: answer.Term, Granted: answer.Granted}
	return err
}

// InstallSnapshot is never called (behaviour 6).
func (transportAdapter) InstallSnapshot(raft.ServerID, raft.ServerAddress, *raft.InstallSnapshotRequest, *raft.InstallSnapshotResponse, io.Reader) error {
	return errUnused
}

// TimeoutNow is never called: Raft's own transfer of leadership relies on its election timer.
func (transportAdapter) TimeoutNow(raft.ServerID, raft.ServerAddress, *raft.TimeoutNowRequest, *raft.TimeoutNowResponse) error {
	return errUnused
}
