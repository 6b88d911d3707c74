package coordstate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

type partitionKey struct {
	topicID   string
	partition int32
}

func (k partitionKey) compare(other partitionKey) int {
	return cmp.Or(cmp.Compare(k.topicID, other.topicID), cmp.Compare(k.partition, other.partition))
}

func refKey(ref *statepb.PartitionRef) partitionKey {
	return partitionKey{ref.GetTopicId(), ref.GetPartition()}
}

func (k partitionKey) ref() *statepb.PartitionRef {
	return &statepb.PartitionRef{TopicId: k.topicID, Partition: k.partition}
}

func offsetKey(o *statepb.Offset) partitionKey { return partitionKey{o.GetTopicId(), o.GetPartition()} }

// offsetStore is offsets, with the notes that Kafka's clients keep beside them.
type offsetStore struct {
	// offsets has the next offset to read in each partition.
	offsets map[partitionKey]int64
	// notes has an entry for each offset that such a client committed. They are never changed once stored.
	notes map[partitionKey]*statepb.OffsetNote
	// These are used only in a group's own store.
	rates   map[partitionKey]*commitRate
	history *offsetHistory
	owner   string
}

func newOffsetStore() offsetStore {
	return offsetStore{offsets: map[partitionKey]int64{}, notes: map[partitionKey]*statepb.OffsetNote{}, rates: map[partitionKey]*commitRate{}}
}

// advance moves an offset back only for a Kafka client, so that otherwise a commit that arrives late or twice does no harm.
func (s offsetStore) advance(committed ...*statepb.Offset) {
	for _, c := range committed {
		if old, ok := s.offsets[offsetKey(c)]; !ok || c.GetOffset() > old || c.GetNote() != nil {
			s.set(c)
		}
	}
}

func (s offsetStore) set(values ...*statepb.Offset) {
	for _, v := range values {
		s.offsets[offsetKey(v)], s.notes[offsetKey(v)] = v.GetOffset(), v.GetNote()
		s.history.record(s.owner, offsetKey(v), v.GetOffset(), v.GetNote())
		if v.GetNote() == nil {
			delete(s.notes, offsetKey(v))
		}
	}
}

// commit is advance for a group's own store. There a negative offset, which Kafka allows, stands for none.
func (s offsetStore) commit(committed ...*statepb.Offset) {
	s.advance(committed...)
	for _, c := range committed {
		if s.offsets[offsetKey(c)] < 0 {
			s.drop(offsetKey(c))
		}
	}
}

func (s offsetStore) drop(key partitionKey) {
	if _, ok := s.offsets[key]; ok {
		s.history.record(s.owner, key, -1, nil)
	}
	delete(s.offsets, key)
	delete(s.notes, key)
	delete(s.rates, key)
}

func (s offsetStore) forget(topicIDs []string) {
	gone := slices.DeleteFunc(slices.Collect(maps.Keys(s.offsets)), func(key partitionKey) bool { return !slices.Contains(topicIDs, key.topicID) })
	slices.SortFunc(gone, partitionKey.compare)
	for _, key := range gone {
		s.drop(key)
	}
}

func (s offsetStore) list() []*statepb.Offset {
	list := make([]*statepb.Offset, 0, len(s.offsets))
	for _, key := range slices.SortedFunc(maps.Keys(s.offsets), partitionKey.compare) {
		list = append(list, &statepb.Offset{TopicId: key.topicID, Partition: key.partition, Offset: s.offsets[key], Note: s.notes[key]})
	}
	return list
}
