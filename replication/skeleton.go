package replication

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/hashicorp/raft"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

var errUnused = errors.New("not used by this transport or store")

// skeleton is the log as Raft sees it: indexes and terms, which are in memory.
// Raft therefore never holds a payload, and never panics on a failed read.
type skeleton struct {
	in *instance
	// The membership entries that were not yet applied when Raft started. Raft
	// reads those once, in NewRaft, and learns of later ones as they arrive.
	unapplied map[uint64]membership
}

func (s *skeleton) FirstIndex() (uint64, error) { return s.in.log.BasePosition().Index, nil }

func (s *skeleton) LastIndex() (uint64, error) { return s.in.log.Last().Index, nil }

// GetLog answers for entries below the base too, with term 0. A leader that
// walks back that far then reaches the transport, which sends the base.
func (s *skeleton) GetLog(index uint64, log *raft.Log) error {
	term, held := s.in.log.Term(index)
	if !held && index > s.in.log.BasePosition().Index {
		return raft.ErrLogNotFound
	}
	*log = raft.Log{Index: index, Term: term, Type: raft.LogCommand}
	if members, ok := s.unapplied[index]; ok {
		log.Type, log.Data = raft.LogConfiguration, raft.EncodeConfiguration(members.toRaft())
	}
	return nil
}

func (s *skeleton) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

// StoreLogs writes entries but does not sync them, except for a change of
// membership: Raft acts on one of those without asking.
func (s *skeleton) StoreLogs(logs []*raft.Log) error {
	return s.in.check(s.store(logs))
}

func (s *skeleton) store(logs []*raft.Log) error {
	if err := s.in.group.ballot.flush(); err != nil {
		return err
	}
	leader := s.in.leader.Load()
	entries := make([]segment.Entry, len(logs))
	var mustSync uint64
	for i, log := range logs {
		entry, err := entryOf(log, leader)
		if err != nil {
			return err
		}
		if entries[i] = entry; entry.Kind == statemachine.KindMembership {
			mustSync = entry.Index
		}
	}
	if err := s.in.log.Append(entries); err != nil {
		return err
	}
	if leader != nil {
		leader.appended()
	}
	if mustSync == 0 {
		return nil
	}
	return s.in.log.SyncTo(mustSync)
}

// entryOf fills in an entry from the leader's queue, or reverses logOf.
func entryOf(log *raft.Log, leader *Leader) (entry segment.Entry, err error) {
	entry = segment.Entry{Index: log.Index, Term: log.Term, Head: log.Extensions}
	switch {
	case log.Type == raft.LogConfiguration:
		entry.Kind = statemachine.KindMembership
		if entry.Head == nil {
			members := membershipFromRaft(raft.DecodeConfiguration(log.Data))
			if leader != nil {
				members = leader.adopt(members)
			}
			entry.Head, err = proto.Marshal(members.toProto())
		}
		return entry, err
	case entry.Head != nil:
		entry.Checksum, entry.Head, entry.Body = binary.LittleEndian.Uint32(entry.Head), entry.Head[4:], log.Data
	case log.Type == raft.LogCommand && leader != nil:
		entry.Head, entry.Body = leader.take(log.Index)
		entry.Checksum = entry.Sum()
	}
	if entry.Kind = statemachine.KindCommand; len(entry.Head) == 0 {
		entry.Kind = statemachine.KindNoop
	}
	return entry, nil
}

// logOf wraps an entry from the leader for its passage through Raft.
func logOf(entry segment.Entry) (*raft.Log, error) {
	log := &raft.Log{Index: entry.Index, Term: entry.Term, Type: raft.LogNoop}
	switch entry.Kind {
	case statemachine.KindCommand:
		log.Type, log.Data = raft.LogCommand, entry.Body
		log.Extensions = append(binary.LittleEndian.AppendUint32(nil, entry.Sum()), entry.Head...)
	case statemachine.KindMembership:
		members, err := decodeMembership(entry.Head)
		if err != nil {
			return nil, err
		}
		log.Type, log.Extensions, log.Data = raft.LogConfiguration, entry.Head, raft.EncodeConfiguration(members.toRaft())
	}
	return log, nil
}

// DeleteRange is only ever called to cut off a conflicting tail, as Raft takes no snapshots.
func (s *skeleton) DeleteRange(first, _ uint64) error {
	if first <= s.in.replica.applied.Load() {
		return s.in.check(errors.New("a leader contradicts a committed entry"))
	}
	// The term that allows the cut must not be forgotten in a crash after it.
	if err := s.in.group.ballot.flush(); err != nil {
		return s.in.check(err)
	}
	return s.in.check(s.in.log.TruncateFrom(first))
}

// startingPoint is a raft.SnapshotStore that tells a new instance how much of
// the log is already applied, so that it reads only the rest.
type startingPoint struct {
	at      segment.Position
	members membership
}

func (p startingPoint) List() ([]*raft.SnapshotMeta, error) {
	if p.at.Index == 0 {
		return nil, nil
	}
	return []*raft.SnapshotMeta{{
		Version: raft.SnapshotVersionMax, Index: p.at.Index, Term: p.at.Term,
		Configuration: p.members.toRaft(), ConfigurationIndex: p.at.Index,
	}}, nil
}

func (startingPoint) Open(string) (*raft.SnapshotMeta, io.ReadCloser, error) {
	return nil, nil, errUnused
}

func (startingPoint) Create(raft.SnapshotVersion, uint64, uint64, raft.Configuration, uint64, raft.Transport) (raft.SnapshotSink, error) {
	return nil, errUnused
}

// committer is the raft.FSM. It only learns how far the log is committed.
type committer struct{ in *instance }

func (c committer) ApplyBatch(logs []*raft.Log) []any {
	c.in.committed(logs[len(logs)-1].Index)
	return make([]any, len(logs))
}

func (c committer) Apply(log *raft.Log) any {
	c.in.committed(log.Index)
	return nil
}

func (committer) Snapshot() (raft.FSMSnapshot, error) { return nil, errUnused }

func (committer) Restore(io.ReadCloser) error { return errUnused }
