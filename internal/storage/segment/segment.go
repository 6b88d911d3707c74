// Package segment stores a Raft log in checksummed segment files. It knows
// nothing of records or of the Raft library. docs/storage.md describes the
// formats, recovery and what is assumed of the disk.
package segment

import (
	"errors"
	"fmt"
	"hash/crc32"
)

// MaxEntryBytes bounds an entry's Head and Body together.
const MaxEntryBytes = 17 << 20

// Entry is one Raft log entry. Its bytes are shared, not copied: they must not
// change once passed in or returned.
type Entry struct {
	Index, Term uint64
	Kind        uint8
	// Head is a small command, and Body is bulk data.
	Head, Body []byte
	// Checksum is 0 until it is known. It is computed once, on the leader, and
	// goes with the entry to every disk, so it also covers the time in memory.
	Checksum uint32
}

// Sum returns the CRC32C of Head and Body.
func (e Entry) Sum() uint32 {
	if e.Checksum != 0 {
		return e.Checksum
	}
	return crc32.Update(crc32.Checksum(e.Head, castagnoli), castagnoli, e.Body)
}

// Position returns the entry's term and index.
func (e Entry) Position() Position { return Position{Term: e.Term, Index: e.Index} }

// Position names an entry.
type Position struct{ Term, Index uint64 }

// Less orders positions as Raft orders logs: by term, then by index.
func (p Position) Less(other Position) bool {
	if p.Term != other.Term {
		return p.Term < other.Term
	}
	return p.Index < other.Index
}

// Checkpoint is what the caller derived from the log up to a committed entry.
type Checkpoint struct {
	Index, Term uint64
	// State is the caller's state after Index.
	State []byte
	// Lookup is the caller's index of the segment that holds Index.
	Lookup []byte
}

// Position returns the last entry that the checkpoint covers.
func (c Checkpoint) Position() Position { return Position{Term: c.Term, Index: c.Index} }

var (
	// ErrDropped means that the entry or segment is at or below the base.
	ErrDropped = errors.New("dropped from the log")
	// ErrTruncated means that the entry is past the end of the log.
	ErrTruncated = errors.New("past the end of the log")
	// ErrNoCheckpoint means that a segment's sidecar is missing or damaged.
	ErrNoCheckpoint = errors.New("no valid checkpoint")
	// ErrUnrepairable means that the log cannot be mended in place and has to
	// be copied anew from a peer.
	ErrUnrepairable = errors.New("log cannot be repaired in place")
	// ErrNewerFormat means that a later release wrote the log.
	ErrNewerFormat = errors.New("log was written in a newer format; upgrade the broker")
	// ErrClosed means that the log has been closed.
	ErrClosed = errors.New("log is closed")
)

// DamageError reports that the entries First to Last, inclusive, are
// unreadable. First is where a Repair has to begin, and can precede the entry
// that was asked for. The range lies within one segment.
type DamageError struct{ First, Last uint64 }

func (e *DamageError) Error() string {
	if e.First == e.Last {
		return fmt.Sprintf("log entry %d is damaged", e.First)
	}
	return fmt.Sprintf("log entries %d to %d are damaged", e.First, e.Last)
}
