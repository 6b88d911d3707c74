package replication

import (
	"time"

	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Spec describes a node's replica of one group.
type Spec struct {
	// ID names the group on every node.
	ID string
	// Founders are the members of the group's first configuration. A node that
	// is not among them starts empty, and waits for the leader to add it.
	Founders []statemachine.Member
	// Genesis is the machine's state when the group is founded, if it has one.
	Genesis []byte
	Storage Storage
	Machine statemachine.Machine
	// NewMachine returns a scratch machine, to rebuild a lost checkpoint with.
	NewMachine func() statemachine.Machine
	// Gate, if set, refuses a proposal whose command some replica could not apply.
	Gate func(head []byte) error
	// CheckpointAfter bounds how long applied entries go without a checkpoint, unless they are few beside
	// a large state, or are few and wait behind other groups'. At 0, each round that has applied any saves one.
	CheckpointAfter time.Duration
	// SleepAfter is how long a replica keeps a Raft node that it does not use (sleep.go). At 0 it keeps it for good.
	SleepAfter time.Duration
	// LazyFollowers says that only a ReadReplica waits for what followers apply. The others then hear of commits later, and of many at once.
	LazyFollowers bool
	// Counters is for a partition's leader to count its topic's traffic in.
	Counters *counters.Topic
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
	Synced() uint64
	Last() segment.Position
	Base() segment.Checkpoint
	BasePosition() segment.Position
	Term(index uint64) (uint64, bool)
	Read(from, to uint64, maxBytes int) ([]segment.Entry, error)
	ReadLeased(lease *segment.Lease, from, to uint64, maxBytes int) ([]segment.Entry, error)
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
