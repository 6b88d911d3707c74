package lineage

import (
	"cmp"
	"math/rand/v2"
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
)

// maxTerms is how many elections a replica can miss and still compare its log with a leader's.
const maxTerms = 16

// Terms says how the latest terms of a group began. It never changes, and nil is empty.
//
// Raft takes two entries of one index and term for the same (Log Matching, §5.3 of the paper), since a
// term has one leader. A voter that was rolled back can elect a second, and two logs then differ where
// Raft sees no difference. So each leader draws a nonce. It also says where its log ended when it was
// elected, so the terms lead back through its log, even where that has been trimmed.
type Terms struct {
	starts []termStart // newest first
}

type termStart struct {
	term, nonce uint64
	after       segment.Position
}

// TermsFromProto returns stored or received terms.
func TermsFromProto(wire []*statepb.TermStart) *Terms {
	var starts []termStart
	for _, s := range wire[:min(len(wire), maxTerms)] {
		starts = append(starts, termStart{s.GetTerm(), s.GetNonce(), segment.Position{Term: s.GetAfter().GetTerm(), Index: s.GetAfter().GetIndex()}})
	}
	return new(Terms).Merge(&Terms{starts})
}

// ToProto reverses TermsFromProto.
func (t *Terms) ToProto() (wire []*statepb.TermStart) {
	for _, s := range t.all() {
		wire = append(wire, &statepb.TermStart{Term: s.term, Nonce: s.nonce, After: &statepb.Position{Term: s.after.Term, Index: s.after.Index}})
	}
	return wire
}

func (t *Terms) all() []termStart {
	if t == nil {
		return nil
	}
	return t.starts
}

// Begin adds a term that this replica leads, with a log that ends at last.
func (t *Terms) Begin(term uint64, last segment.Position) *Terms {
	return t.Merge(&Terms{[]termStart{{term, rand.Uint64(), last}}})
}

// Merge adds a leader's terms, which prevail. It returns t itself if they hold nothing new.
func (t *Terms) Merge(leader *Terms) *Terms {
	starts := slices.Concat(leader.all(), t.all())
	slices.SortStableFunc(starts, func(a, b termStart) int { return cmp.Compare(b.term, a.term) })
	starts = slices.CompactFunc(starts, func(a, b termStart) bool { return a.term == b.term })
	starts = starts[:min(len(starts), maxTerms)]
	if slices.Equal(starts, t.all()) {
		return t
	}
	return &Terms{starts}
}

// Reuses reports whether a term had one leader according to t, and another according to other.
func (t *Terms) Reuses(other *Terms) bool { return slices.ContainsFunc(t.all(), other.contradicts) }

func (t *Terms) contradicts(start termStart) bool {
	return slices.ContainsFunc(t.all(), func(s termStart) bool { return s.term == start.term && s != start })
}

// Excludes reports whether t, the terms of the leader of leaderTerm, show that its log lacks an entry.
// The entry's holder knows the terms in own. Where t does not reach back far enough, it shows nothing.
func (t *Terms) Excludes(leaderTerm uint64, entry segment.Position, own *Terms) bool {
	term := leaderTerm // the leader's entry at that index is of no later term
	for _, start := range t.all() {
		if start.term != term {
			continue
		}
		if entry.Index > start.after.Index {
			return entry.Term != term || own.contradicts(start)
		}
		term = start.after.Term
	}
	return entry.Term > term
}
