package coordstate

import (
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// offsetStore is offsets, with the notes that Kafka's clients keep beside them.
type offsetStore struct {
	// offsets has the next offset to read in each partition.
	offsets map[metadata.PartitionID]int64
	// notes has an entry for each offset that such a client committed. They are never changed once stored.
	notes map[metadata.PartitionID]*statepb.OffsetNote
	// These are used only in a group's own store.
	rates map[metadata.PartitionID]*commitRate
	// rewinds has the index of each statepb.Rewind. It is nil until needed.
	rewinds map[metadata.PartitionID]uint64
	history *offsetHistory
	usage   *usage
	owner   string
}

func newOffsetStore() offsetStore {
	return offsetStore{offsets: map[metadata.PartitionID]int64{}, notes: map[metadata.PartitionID]*statepb.OffsetNote{}, rates: map[metadata.PartitionID]*commitRate{}}
}

// advance moves an offset back only for a Kafka client, so that otherwise a commit that arrives late or twice does no harm.
func (s offsetStore) advance(committed ...*statepb.Offset) {
	for _, c := range committed {
		if old, ok := s.offsets[metadata.IDOf(c)]; !ok || c.GetOffset() > old || c.GetNote() != nil {
			s.set(c)
		}
	}
}

func (s offsetStore) set(values ...*statepb.Offset) {
	for _, v := range values {
		count, replaced := len(s.offsets), s.notes[metadata.IDOf(v)]
		s.offsets[metadata.IDOf(v)], s.notes[metadata.IDOf(v)] = v.GetOffset(), v.GetNote()
		s.usage.add(len(s.offsets)-count, len(v.GetNote().GetMetadata())-len(replaced.GetMetadata()))
		s.history.record(s.owner, metadata.IDOf(v), v.GetOffset(), v.GetNote())
		if v.GetNote() == nil {
			delete(s.notes, metadata.IDOf(v))
		}
	}
}

// commit is advance for a group's own store. There a negative offset, which Kafka allows, stands for none.
func (s offsetStore) commit(committed ...*statepb.Offset) {
	s.advance(committed...)
	for _, c := range committed {
		if s.offsets[metadata.IDOf(c)] < 0 {
			s.drop(metadata.IDOf(c))
		}
	}
}

func (s offsetStore) drop(key metadata.PartitionID) {
	if _, ok := s.offsets[key]; ok {
		s.history.record(s.owner, key, -1, nil)
		s.usage.add(-1, -len(s.notes[key].GetMetadata()))
	}
	delete(s.offsets, key)
	delete(s.notes, key)
	delete(s.rates, key)
	delete(s.rewinds, key)
}

func (s offsetStore) forget(topicIDs map[string]bool) {
	gone := slices.DeleteFunc(slices.Collect(maps.Keys(s.offsets)), func(key metadata.PartitionID) bool { return !topicIDs[key.TopicID] })
	slices.SortFunc(gone, metadata.PartitionID.Compare)
	for _, key := range gone {
		s.drop(key)
	}
}

func (s offsetStore) list() []*statepb.Offset {
	list := make([]*statepb.Offset, 0, len(s.offsets))
	for _, key := range slices.SortedFunc(maps.Keys(s.offsets), metadata.PartitionID.Compare) {
		list = append(list, &statepb.Offset{TopicId: key.TopicID, Partition: key.Partition, Offset: s.offsets[key], Note: s.notes[key]})
	}
	return list
}
