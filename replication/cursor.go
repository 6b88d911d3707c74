package replication

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// applyBytes bounds the entries that one replica holds in memory to apply them.
const applyBytes = 1 << 20

// reader returns at least one of the entries from..to.
type reader func(from, to uint64, maxBytes int) ([]segment.Entry, error)

// eachEntry visits the entries from..to, until one fails.
func eachEntry(read reader, from, to uint64, visit func(segment.Entry) error) error {
	for from <= to {
		entries, err := read(from, to, applyBytes)
		for i := 0; i < len(entries) && err == nil; i++ {
			err = visit(entries[i])
		}
		if err != nil {
			return err
		}
		from += uint64(len(entries))
	}
	return nil
}

// cursor is a machine at one position in the log.
type cursor struct {
	machine statemachine.Machine
	at      segment.Position
	members quorum.Membership
	segment uint64 // the first index of the segment that the machine is indexing
}

// restore moves the cursor to a checkpoint of the segment that starts at first.
func (c *cursor) restore(checkpoint segment.Checkpoint, first uint64) error {
	members, state, err := decodeSnapshot(checkpoint.State)
	if err != nil {
		return err
	}
	atBoundary := first > checkpoint.Index
	if atBoundary {
		checkpoint.Lookup = nil
	}
	if err := c.machine.Restore(state, checkpoint.Lookup); err != nil {
		return err
	}
	if atBoundary {
		c.machine.StartSegment(first)
	}
	c.at, c.members, c.segment = checkpoint.Position(), members, first
	return nil
}

// replay restores a checkpoint, and applies the entries after it up to last, as one segment.
func (c *cursor) replay(from segment.Checkpoint, read reader, last uint64) error {
	if err := c.restore(from, from.Index+1); err != nil {
		return err
	}
	return eachEntry(read, from.Index+1, last, func(entry segment.Entry) error {
		_, err := c.step(entry)
		return err
	})
}

// outcome is what a machine made of a command.
type outcome struct {
	result  proto.Message
	refusal error
}

func (c *cursor) step(entry segment.Entry) (out outcome, err error) {
	switch entry.Kind {
	case statemachine.KindCommand:
		out.result, out.refusal = c.machine.Apply(entry)
		if errors.Is(out.refusal, statemachine.ErrUnreadable) {
			err = out.refusal
		}
	case statemachine.KindMembership:
		var members quorum.Membership
		if members, err = quorum.DecodeMembership(entry.Head); err == nil {
			c.members = members
		}
	case statemachine.KindNoop:
	default:
		err = statemachine.ErrUnreadable
	}
	if err != nil {
		return outcome{}, fmt.Errorf("apply entry %d: %w", entry.Index, err)
	}
	c.at = entry.Position()
	return out, nil
}

func (c *cursor) checkpoint() (segment.Checkpoint, error) {
	machine, lookup, err := c.machine.Checkpoint()
	if err != nil {
		return segment.Checkpoint{}, err
	}
	state, err := encodeSnapshot(c.members, machine)
	return segment.Checkpoint{Index: c.at.Index, Term: c.at.Term, State: state, Lookup: lookup}, err
}
