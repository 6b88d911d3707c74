package replication

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// cursor is a machine at one position in the log.
type cursor struct {
	machine statemachine.Machine
	at      segment.Position
	members membership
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
	c.at, c.members, c.segment = segment.Position{Term: checkpoint.Term, Index: checkpoint.Index}, members, first
	return nil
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
		var members membership
		if members, err = decodeMembership(entry.Head); err == nil {
			c.members = members
		}
	case statemachine.KindNoop:
	default:
		err = statemachine.ErrUnreadable
	}
	if err != nil {
		return outcome{}, fmt.Errorf("apply entry %d: %w", entry.Index, err)
	}
	c.at = segment.Position{Term: entry.Term, Index: entry.Index}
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
