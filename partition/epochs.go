package partition

import (
	"slices"
	"sort"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// maxEpochs bounds the table. Nothing that a reader has seen is ever truncated,
// so forgetting an old epoch only makes an answer less exact.
const maxEpochs = 1000

// epoch is a leader epoch (KIP-101): a Raft term in which a batch was stored, and the first offset that it got.
type epoch struct {
	term   uint64
	offset int64
}

type epochs []epoch

func (es epochs) with(term uint64, offset int64) epochs {
	if len(es) > 0 && es[len(es)-1].term == term {
		return es
	}
	return append(slices.Delete(es, 0, max(0, len(es)+1-maxEpochs)), epoch{term, offset})
}

// EpochEnd returns the last leader epoch up to term that stored a batch, and the
// offset at which it ended. If there is none, it returns term, and where later epochs begin.
func (p *Partition) EpochEnd(term uint64) (found uint64, endOffset int64) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	later := sort.Search(len(p.epochs), func(i int) bool { return p.epochs[i].term > term })
	found, endOffset = term, p.active.end.offset
	if later < len(p.epochs) {
		endOffset = p.epochs[later].offset
	}
	if later > 0 {
		found = p.epochs[later-1].term
	}
	return found, endOffset
}

// EpochAt returns the leader epoch in which an offset was written, or 0 if that is not known.
func (p *Partition) EpochAt(offset int64) uint64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if later := sort.Search(len(p.epochs), func(i int) bool { return p.epochs[i].offset > offset }); later > 0 {
		return p.epochs[later-1].term
	}
	return 0
}

func (es epochs) toProto() []*statepb.Epoch {
	stored := make([]*statepb.Epoch, len(es))
	for i, e := range es {
		stored[i] = &statepb.Epoch{Term: e.term, Offset: e.offset}
	}
	return stored
}

func loadEpochs(stored []*statepb.Epoch) (es epochs) {
	for _, e := range stored {
		es = append(es, epoch{e.GetTerm(), e.GetOffset()})
	}
	return es
}
