package replication

import (
	"errors"
	"fmt"
	"slices"
	"sort"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/internal/lineage"
	"github.com/millpond-log/millpond/replication/internal/quorum"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// conflictError stops a replica whose leader lacks entries that were, or may have been, committed.
// Only a fault beyond the model causes it (package lineage). The group has moved on, so the
// replica must follow, but it first keeps a copy of its log.
type conflictError struct {
	// The logs are not known to differ up to agreed.
	agreed uint64
	last   segment.Position
	// commands is false if the entries after agreed are only Raft's own, and so not worth a copy.
	commands bool
}

func (e *conflictError) Error() string {
	worth := "hold no data, so no copy is kept"
	if e.commands {
		worth = "may have been acknowledged"
	}
	return fmt.Sprintf("the leader lacks entries %d to %d, which %s: a broker's directory was rolled back, copied or cut short",
		e.agreed+1, e.last.Index, worth)
}

// Unwrap makes the replica one that is discarded as soon as there is a leader to copy from.
func (*conflictError) Unwrap() error { return segment.ErrUnrepairable }

// committedIndex is known to be committed. After a crash it can be ahead of what is applied.
func (r *replica) committedIndex() uint64 { return max(r.appliedIndex(), r.appliedBefore) }

func (r *replica) conflictAfter(agreed uint64) error {
	conflict := &conflictError{agreed: agreed, last: r.log.Last()}
	// Entries that are trimmed or damaged may have been commands.
	conflict.commands = agreed < r.log.BasePosition().Index || eachEntry(r.log.Read, agreed+1, conflict.last.Index, func(entry segment.Entry) error {
		if entry.Kind == statemachine.KindCommand {
			return conflict
		}
		return nil
	}) != nil
	return conflict
}

// compareTerms takes up the terms of a leader, or stops the replica if they show a conflict.
// It comes before Raft sees the leader's message, since Raft would cut the log or take it to match.
func (in *instance) compareTerms(term uint64, wire []*statepb.TermStart) error {
	if len(wire) == 0 {
		return nil
	}
	// A later leader may be changing the log meanwhile. It has raised the term by then, so that is read last.
	leader, own := lineage.TermsFromProto(wire), in.hard.get().terms
	committed, base, last := in.replica.committedIndex(), in.log.BasePosition().Index, in.log.Last().Index
	excluded := base + uint64(sort.Search(int(max(last, base)-base+1), func(i int) bool {
		index := base + uint64(i)
		held, ok := in.log.Term(index)
		return ok && leader.Excludes(term, segment.Position{Term: held, Index: index}, own)
	}))
	if term < in.hard.term() {
		return nil // Raft refuses it
	}
	// A replica does not always know what was committed. Where a rollback is certain, any entry may have been.
	suspect := own.Reuses(leader) || slices.ContainsFunc(in.node.Members().Voters, in.ledger.Diverged)
	if excluded <= committed || (excluded <= last && suspect) {
		return in.check(in.replica.conflictAfter(max(excluded, 1) - 1))
	}
	in.hard.update(func(h *hardState) { h.terms = h.terms.Merge(leader) })
	in.ledger.TookPart()
	return nil
}

// keepConflict copies the closed log of a replica that was stopped by a conflict, before it is discarded.
func (g *Group) keepConflict() error {
	conflict, ok := errors.AsType[*conflictError](g.Err())
	if !ok {
		return nil
	}
	if conflict.commands {
		path, err := g.keep(g.ctx, g.id, fmt.Sprintf("%s@%d.%d", g.id, conflict.last.Term, conflict.last.Index))
		if err != nil {
			return fmt.Errorf("%w; the log stays until a copy of it can be kept: %w", conflict, err)
		}
		g.logger.Error("the group went on without entries that may have been acknowledged; a copy of this replica is kept",
			"first_entry", conflict.agreed+1, "last_entry", conflict.last.Index, "copy", path)
	}
	if err := g.ledger.Forget(g.id); err != nil {
		return fmt.Errorf("%w; %w", conflict, err)
	}
	return nil
}

// checkApplied compares a log that has just been opened with how far the ledger says it was applied.
// It returns that index if the log still holds it. Otherwise the log was cut short or rolled back.
func (g *Group) checkApplied(log Log) (appliedBefore uint64) {
	applied, last := g.ledger.Applied(g.id), log.Last()
	if term, held := log.Term(applied.Index); held && term == applied.Term {
		return applied.Index
	}
	if !last.Less(applied) {
		return 0
	}
	// Nothing shows how much more was acknowledged, unless the loss is known already.
	loss := quorum.LostTail{Synced: true}
	if g.hard.lostTail().Through.Less(applied) {
		loss = quorum.WholeLog
		g.counters.DamagedTails.Add(1)
		g.logger.Warn("the log was cut short or rolled back; the replica does not vote until it has caught up",
			"last_entry", last.Index, "applied_entry", applied.Index)
	}
	g.hard.extendLostTail(loss)
	return 0
}
