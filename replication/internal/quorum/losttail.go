package quorum

import (
	"math"

	"github.com/millpond-log/millpond/internal/storage/segment"
)

// LostTail bounds the entries that a replica may have acknowledged and then lost, to a damaged end
// of its log or a lost directory. The zero LostTail is none.
//
// Raft assumes that a disk keeps what it synced. The obvious repair, to cut the log at the damage and
// carry on, breaks Leader Completeness (the Raft paper, §5.4): if A and B committed an entry and B
// loses it, B elects C, which never had it, and C overwrites A's copy. Refusing to start is no better.
// Damage can look just like a torn write, so one power cut of every node would stop the group for good.
//
// So the replica stores in its hard state the last position that it may have held, and:
//
//  1. That is synced before the first write to the log erases the evidence for it.
//  2. It grants no vote to a log that ends before that position, as if it still had the entries.
//  3. It does not campaign while its own log ends before it.
//  4. The position falls only to one past which the replica cannot have helped to commit anything:
//     the end of a leader's log, or what BoundLostTail shows when there is no leader.
//  5. It is cleared only once the replica's synced log reaches it.
type LostTail struct {
	Through segment.Position
	// Synced says that the entries are known to have been synced, so it was not a torn write.
	Synced bool
}

// WholeLog is the lost tail of a replica whose log is gone.
var WholeLog = LostTail{segment.Position{Term: math.MaxUint64, Index: math.MaxUint64}, true}

// CoveredBy reports whether a log that ends at last is as up to date as the lost entries.
func (t LostTail) CoveredBy(last segment.Position) bool { return !last.Less(t.Through) }

// Extend adds another loss. No entry was of a term after the replica's current one.
func (t LostTail) Extend(loss LostTail, currentTerm uint64) LostTail {
	if loss.Through.Term > currentTerm {
		loss.Through = segment.Position{Term: currentTerm, Index: math.MaxUint64}
	}
	return LostTail{later(t.Through, loss.Through), t.Synced || loss.Synced}
}

// Shrink applies rules 4 and 5, for a replica that durably holds the log up to held.
func (t LostTail) Shrink(limit, held segment.Position) LostTail {
	if limit.Less(t.Through) {
		t.Through = limit
	}
	if t.CoveredBy(held) {
		return LostTail{}
	}
	return t
}

func later(a, b segment.Position) segment.Position {
	if a.Less(b) {
		return b
	}
	return a
}
