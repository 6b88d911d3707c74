package replication

import (
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// These functions rewrite a stopped node's logs after a majority has been lost.
// They are outside Raft's rules: the other members must never be heard from again.

// Replay brings a machine to the end of a log, committed or not.
func Replay(log Log, from segment.Checkpoint, machine statemachine.Machine) error {
	return (&cursor{machine: machine}).replay(from, log.Read, log.Last().Index)
}

// RestoreBase brings a machine to the state before a log's first entry.
func RestoreBase(log Log, machine statemachine.Machine) error {
	base := log.Base()
	return (&cursor{machine: machine}).restore(base, base.Index+1)
}

// ForceSoleVoter makes self a group's only member, and appends commands, of which only head and body count.
func ForceSoleVoter(log Log, self statemachine.Member, commands []segment.Entry) error {
	head, err := proto.Marshal(quorum.Membership{Voters: []statemachine.Member{self}}.ToProto())
	if err != nil {
		return err
	}
	last := log.Last()
	entries := []segment.Entry{{Index: last.Index + 1, Term: last.Term + 1, Kind: statemachine.KindMembership, Head: head}}
	for _, command := range commands {
		command.Index, command.Term, command.Kind = last.Index+1+uint64(len(entries)), last.Term+1, statemachine.KindCommand
		entries = append(entries, command)
	}
	if err := log.Append(entries); err != nil {
		return err
	}
	return log.SyncTo(log.Last().Index)
}

// ForceNewGroup atomically replaces a log with a machine's state at the next index, and self as the only member.
func ForceNewGroup(log Log, self statemachine.Member, machine []byte) error {
	state, err := encodeSnapshot(quorum.Membership{Voters: []statemachine.Member{self}}, machine)
	if err != nil {
		return err
	}
	last := log.Last()
	return log.Reset(segment.Checkpoint{Index: last.Index + 1, Term: last.Term + 1, State: state})
}
