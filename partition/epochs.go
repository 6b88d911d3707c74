package partition

import (
	"slices"
	"sort"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// maxEpochs bounds the table. Nothing that a reader has seen is ever truncated,
// so forgetting an old epoch only makes an answer less exact.
const maxEpochs = 1000

// leaderEpochs (KIP-101) has the Raft terms in which batches were stored, each with the first offset that it gave.
type leaderEpochs []*statepb.Epoch

func (es leaderEpochs) with(term uint64, offset int64) leaderEpochs {
	if len(es) > 0 && es[len(es)-1].GetTerm() == term {
		return es
	}
	return append(slices.Delete(es, 0, max(0, len(es)+1-maxEpochs)), &statepb.Epoch{Term: term, Offset: offset})
}

// EpochEnd returns the last leader epoch up to term that stored a batch, and the
// offset at which it ended. If there is none, it returns term, and where later epochs begin.
func (p *Partition) EpochEnd(term uint64) (found uint64, endOffset int64) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	later := sort.Search(len(p.epochs), func(i int) bool { return p.epochs[i].GetTerm() > term })
	found, endOffset = term, p.active.end.offset
	if later < len(p.epochs) {
		endOffset = p.epochs[later].GetOffset()
	}
	if later > 0 {
		found = p.epochs[later-1].GetTerm()
	}
	return found, endOffset
}

// EpochAt returns the leader epoch in which an offset was written, or 0 if that is not known.
func (p *Partition) EpochAt(offset int64) uint64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if later := sort.Search(len(p.epochs), func(i int) bool { return p.epochs[i].GetOffset() > offset }); later > 0 {
		return p.epochs[later-1].GetTerm()
	}
	return 0
}
