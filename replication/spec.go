package replication

import (
	"context"
	"errors"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/storage/segment"
)

// Spec describes a node's replica of one group.
type Spec struct {
	// ID names the group on every node.
	ID string
	// Founders are the members of the group's first configuration. A node that
	// is not among them starts empty, and waits for the leader to add it.
	Founders []Member
	// Genesis is the machine's state when the group is founded, if it has one.
	Genesis []byte
	Storage Storage
	Machine Machine
	// NewMachine returns a scratch machine, to rebuild a lost checkpoint with.
	NewMachine func() Machine
	// CheckpointAfter bounds how long applied entries go without a checkpoint.
	CheckpointAfter time.Duration
	// Counters is for a partition's leader to count its topic's traffic in.
	Counters *counters.Topic
}

// Machine is a deterministic function of a group's committed commands. Its
// methods are called one at a time, but concurrently with its own readers.
type Machine interface {
	// Restore replaces the state with one that Checkpoint returned. An empty
	// state is the initial one. StartSegment follows if there is no lookup.
	Restore(state, lookup []byte) error
	// Apply returns a command's result or the reason that it was refused. Only
	// ErrUnreadable is fatal.
	Apply(entry segment.Entry) (proto.Message, error)
	// StartSegment says that the entries from first on are in a new segment.
	StartSegment(first uint64)
	// Checkpoint returns the state, and the machine's index of the current segment.
	Checkpoint() (state, lookup []byte, err error)
	// Retain says which of the applied entries the machine still reads.
	Retain(ctx context.Context, history History) (Retention, error)
}

// ErrUnreadable is returned by a machine for a command or state that it does not
// understand. The replica stops, since skipping it would diverge from the others.
var ErrUnreadable = errors.New("written by a newer version, or damaged")

// Retention is the part of the log that a machine needs.
type Retention struct {
	// From is the oldest entry needed. The segments before its own can go.
	From uint64
	// Roll asks for the active segment to be sealed, so that it can go too.
	Roll bool
}

// History reads a replica's committed entries.
type History interface {
	// Read returns at least one of the entries from..to, repairing it from a peer
	// if need be. It fails with segment.ErrDropped or *segment.DamageError.
	Read(ctx context.Context, from, to uint64, maxBytes int) ([]segment.Entry, error)
	// Segments returns the first index of each segment.
	Segments() []uint64
	// Lookup returns the machine's index of a sealed, fully applied segment.
	Lookup(ctx context.Context, first uint64) ([]byte, error)
}

// Storage is where a replica keeps its log.
type Storage interface {
	// Open fails with fs.ErrNotExist if there is no log, and with
	// segment.ErrUnrepairable if it must be replaced.
	Open() (Log, segment.Recovery, error)
	Create(base segment.Checkpoint) (Log, error)
	Remove() error
}

// Log is a Raft log with the methods and rules of segment.Log.
type Log interface {
	Append(entries []segment.Entry) error
	SyncTo(index uint64) error
	Last() segment.Position
	Base() segment.Checkpoint
	BasePosition() segment.Position
	Term(index uint64) (uint64, bool)
	Read(from, to uint64, maxBytes int) ([]segment.Entry, error)
	Uncache(index uint64)
	TruncateFrom(index uint64) error
	Reset(base segment.Checkpoint) error

	Roll() error
	Segments() []uint64
	StartsSegment(index uint64) bool
	SaveCheckpoint(checkpoint segment.Checkpoint) error
	LoadCheckpoint(first uint64) (segment.Checkpoint, error)
	DropBefore(first uint64) error

	Verify(from uint64, maxBytes int) (next uint64, err error)
	VerifyBase() (rewritten bool, err error)
	Repair(entries []segment.Entry) error
	Reopenable() bool
	Close() error
}

// Placement is where a group should run.
type Placement struct {
	// Voters are in order of preference for leadership.
	Voters   []Member
	Learners []Member
	// Abandoned are dead nodes that an operator has given up. Nobody waits to hear what they held.
	Abandoned []int32
	// Epoch orders placements, so that a node with an old one never undoes a newer.
	Epoch uint64
	// MovedAt is the epoch at which an unfinished move began, or 0.
	MovedAt uint64
}
