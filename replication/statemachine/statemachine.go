// Package statemachine is what a replicated state machine needs to know of package replication: the
// interface that it implements, the log that it may read, and the names of a group's members. It depends
// on no Raft library, store of votes or transport. It is a part of the broker, and carries no promise.
package statemachine

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/storage/segment"
)

// The kinds of entry. Only a command has a body, and only a no-op has no head.
const (
	KindCommand    uint8 = 1
	KindNoop       uint8 = 2
	KindMembership uint8 = 3
)

// IsCommand reports whether an entry is one that a machine applies.
func IsCommand(entry segment.Entry) bool { return entry.Kind == KindCommand }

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
	// ReadLeased is Read for entries that are needed only until the lease is released.
	ReadLeased(ctx context.Context, lease *segment.Lease, from, to uint64, maxBytes int) ([]segment.Entry, error)
	// Segments returns the first index of each segment.
	Segments() []uint64
	// Lookup returns the machine's index of a sealed, fully applied segment.
	Lookup(ctx context.Context, first uint64) ([]byte, error)
}
