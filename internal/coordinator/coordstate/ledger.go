package coordstate

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// ledger is offsets, with the notes that Kafka's clients keep beside them.
type ledger struct {
	offsets offsets
	// notes has an entry for each offset that such a client committed. They are never changed once stored.
	notes map[partitionKey]*statepb.OffsetNote
	// These are used only in a group's own ledger.
	paces   map[partitionKey]*pace
	journal *journal
	owner   string
}

func newLedger() ledger {
	return ledger{offsets: offsets{}, notes: map[partitionKey]*statepb.OffsetNote{}, paces: map[partitionKey]*pace{}}
}

// advance moves an offset back only for a Kafka client, so that otherwise a commit that arrives late or twice does no harm.
func (l ledger) advance(committed []*statepb.Offset) {
	for i, c := range committed {
		if old, ok := l.offsets[offsetKey(c)]; !ok || c.GetOffset() > old || c.GetNote() != nil {
			l.set(committed[i : i+1])
		}
	}
}

func (l ledger) set(values []*statepb.Offset) {
	l.offsets.set(values)
	for _, v := range values {
		l.journal.record(l.owner, offsetKey(v), v.GetOffset(), v.GetNote())
		if l.notes[offsetKey(v)] = v.GetNote(); v.GetNote() == nil {
			delete(l.notes, offsetKey(v))
		}
	}
}

// commit is advance for a group's own ledger. There a negative offset, which Kafka allows, stands for none.
func (l ledger) commit(committed []*statepb.Offset) {
	l.advance(committed)
	for _, c := range committed {
		if l.offsets[offsetKey(c)] < 0 {
			l.drop(offsetKey(c))
		}
	}
}

func (l ledger) drop(key partitionKey) {
	if _, ok := l.offsets[key]; ok {
		l.journal.record(l.owner, key, -1, nil)
	}
	delete(l.offsets, key)
	delete(l.notes, key)
	delete(l.paces, key)
}

func (l ledger) forget(topicIDs []string) {
	for key := range l.offsets {
		if slices.Contains(topicIDs, key.topicID) {
			l.drop(key)
		}
	}
}

func (l ledger) list() []*statepb.Offset {
	list := make([]*statepb.Offset, 0, len(l.offsets))
	for _, key := range slices.SortedFunc(maps.Keys(l.offsets), partitionKey.compare) {
		list = append(list, &statepb.Offset{TopicId: key.topicID, Partition: key.partition, Offset: l.offsets[key], Note: l.notes[key]})
	}
	return list
}
