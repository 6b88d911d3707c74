package segment

import (
	"slices"
	"sort"
)

// termTable holds the position of the first entry of each term, from the base
// on. Elements never change in place, so a copy of the slice is a snapshot.
type termTable []Position

// runsUpTo counts the terms that begin at or before index.
func (t termTable) runsUpTo(index uint64) int {
	return sort.Search(len(t), func(i int) bool { return t[i].Index > index })
}

// at returns the term of an index that the table covers.
func (t termTable) at(index uint64) uint64 { return t[t.runsUpTo(index)-1].Term }

// with adds the entry that follows the last one.
func (t termTable) with(p Position) termTable {
	if t[len(t)-1].Term == p.Term {
		return t
	}
	return append(t, p)
}

// upTo drops what follows index.
func (t termTable) upTo(index uint64) termTable { return slices.Clip(t[:t.runsUpTo(index)]) }

// from drops what precedes index.
func (t termTable) from(index uint64) termTable {
	t = slices.Clone(t[t.runsUpTo(index)-1:])
	t[0].Index = index
	return t
}
