package backup

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/statepb"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// sieve knows what, in the entries that a prune replaces, no time from the horizon on needs. It mirrors plan.apply:
// a thing is obsolete if a later one overrides it, and every such time applies that later one. Its size does not depend on the records.
type sieve struct {
	record *statepb.BackupPrune
	// dead topics were deleted by their horizon. Removed lists them.
	dead    map[string]bool
	removed []DeletedTopic
	// settings has, by topic, the entry whose catalog overrides those before it. Access is the same for users and the cluster's settings.
	settings map[string]uint64
	access   uint64
	copies   map[partitionKey]*liveCopy
	// offsets has, by coordinator, the change that is in force at the horizon, and the later ones.
	offsets map[int32]map[offsetKey][]*pb.OffsetChange
	// gaps is how many there are, and entries how many were read.
	gaps    int
	entries int64
}

// liveCopy is the copy of a partition that serves the horizon, and its log start by then.
type liveCopy struct {
	fresh place
	start int64
}

// sift reads the chain's entries, and adds those of the log to what the record replaces.
func sift(ctx context.Context, c *chain, record *statepb.BackupPrune) (*sieve, error) {
	s := &sieve{
		record: record, dead: map[string]bool{}, settings: map[string]uint64{},
		copies: map[partitionKey]*liveCopy{}, offsets: map[int32]map[offsetKey][]*pb.OffsetChange{},
	}
	ends := ends{}
	for l, err := range c.entries(ctx) {
		if err != nil {
			return nil, err
		}
		// The archive closes the holes that dead sections leave, and must not hide any other.
		if !ends.follow(l) {
			return nil, errDamaged(c.objects, l.entryName(), doesNotFollow)
		}
		if l.prefix == logPrefix {
			record.Replaced, record.LastRun = tallied(record.GetReplaced(), l.BackupEntry), l.owner
			record.ReplacedBytes += l.framedBytes()
			for _, section := range l.GetSections() {
				record.ReplacedBytes += int64(section.GetLength())
			}
		}
		s.entries++
		s.gaps += len(l.GetGaps())
		s.noteTopics(l)
		s.noteSections(l)
		for _, offsets := range l.GetOffsets() {
			s.noteOffsets(offsets)
		}
	}
	return s, nil
}

// always reports whether every time that is kept of a topic applies a thing of an entry that bears a time.
func (s *sieve) always(topicID string, l link, timeMs int64) bool {
	horizonMs := horizonOf(s.record, topicID)
	return l.GetAfterMs() < horizonMs && timeMs <= horizonMs
}

func (s *sieve) noteTopics(l link) {
	if catalog := l.GetCatalog(); catalog != nil && max(catalog.GetUsersMs(), catalog.GetConfigsMs()) <= s.record.GetHorizonMs() {
		s.access = l.index
	}
	for _, topic := range l.GetCatalog().GetTopics() {
		if s.always(topic.GetId(), l, topic.GetConfiguredMs()) {
			s.settings[topic.GetId()] = l.index
		}
	}
	for _, d := range l.GetDeletions() {
		if s.always(d.GetTopicId(), l, d.GetTimeMs()) {
			s.dead[d.GetTopicId()], s.removed = true, append(s.removed, deletedTopicOf(d))
		}
	}
}

func (s *sieve) noteSections(l link) {
	for i, section := range l.GetSections() {
		switch id, live := section.GetTopicId(), s.copies[keyOf(section)]; {
		case section.GetFresh() && s.always(id, l, 0):
			s.copies[keyOf(section)] = &liveCopy{place{l.index, i}, section.GetStartOffset()}
		case live != nil && s.always(id, l, section.GetTrimmedMs()):
			live.start = max(live.start, section.GetStartOffset())
		}
	}
}

func (s *sieve) noteOffsets(stored *statepb.BackupOffsets) {
	offsets := s.offsets[stored.GetCoordinator()]
	if offsets == nil || stored.GetFresh() {
		offsets = map[offsetKey][]*pb.OffsetChange{}
		s.offsets[stored.GetCoordinator()] = offsets
	}
	for _, c := range stored.GetChanges() {
		switch key := offsetKeyOf(c); {
		case c.GetTimeMs() > s.record.GetHorizonMs():
			offsets[key] = append(offsets[key], c)
		case c.GetOffset() < 0:
			delete(offsets, key)
		default:
			offsets[key] = []*pb.OffsetChange{c}
		}
	}
}

// liveOffsets returns the changes of a coordinator that the archive needs.
func (s *sieve) liveOffsets(coordinator int32) (changes []*pb.OffsetChange) {
	for key, ofKey := range s.offsets[coordinator] {
		if !s.dead[key.topicID] {
			changes = append(changes, ofKey...)
		}
	}
	// Changes of one offset keep their order. Sorting makes a dry run's figures those of the prune.
	slices.SortStableFunc(changes, func(a, b *pb.OffsetChange) int {
		return cmp.Or(cmp.Compare(a.GetGroup(), b.GetGroup()), cmp.Compare(a.GetTopicId(), b.GetTopicId()), cmp.Compare(a.GetPartition(), b.GetPartition()))
	})
	return changes
}

// liveSection returns a section as the archive needs it, or nil. It may change the section.
func (s *sieve) liveSection(l link, at place, section *statepb.BackupSection) *statepb.BackupSection {
	id, live := section.GetTopicId(), s.copies[keyOf(section)]
	if s.dead[id] || (live != nil && at.before(live.fresh)) {
		return nil
	}
	switch {
	case live != nil && at == live.fresh:
		section.FromOffset, section.NextOffset, section.StartOffset = live.start, live.start, live.start
	case section.GetFresh():
	case !hasData(section):
		if s.always(id, l, section.GetTrimmedMs()) {
			return nil
		}
		// In the archive it may be in an earlier entry, and must take effect no earlier for that.
		section.TrimmedMs = max(section.GetTrimmedMs(), l.GetAfterMs()+1)
	case live != nil && section.GetNextOffset() <= live.start && s.always(id, l, 0):
		return nil
	}
	section.Commits = slices.DeleteFunc(section.Commits, func(c *statepb.BackupCommit) bool { return c.GetAppendTimeMs() <= horizonOf(s.record, id) })
	return section
}

// liveCatalog returns what the archive needs of an entry's catalog, or nil. Written has each topic as the archive last had it.
func (s *sieve) liveCatalog(l link, written map[string]*pb.CatalogTopic) *pb.Catalog {
	catalog := l.GetCatalog()
	if catalog == nil {
		return nil
	}
	topics := slices.DeleteFunc(catalog.GetTopics(), func(t *pb.CatalogTopic) bool {
		return s.dead[t.GetId()] || l.index < s.settings[t.GetId()] || proto.Equal(t, written[t.GetId()])
	})
	for _, t := range topics {
		written[t.GetId()] = t
	}
	switch {
	case l.index >= s.access:
		catalog.Topics, catalog.Holds = topics, nil // a restore takes the holds from the head
		return catalog
	case len(topics) > 0:
		return &pb.Catalog{Topics: topics}
	}
	return nil
}

// ends is how far the copy of each partition has got, along a chain.
type ends map[partitionKey]int64

// follow adds an entry, and reports whether its sections continue their partitions.
func (e ends) follow(l link) bool {
	for _, d := range l.GetDeletions() {
		maps.DeleteFunc(e, func(key partitionKey, _ int64) bool { return key.topicID == d.GetTopicId() })
	}
	for _, s := range l.GetSections() {
		if next, begun := e[keyOf(s)]; !s.GetFresh() && (!begun || next != s.GetFromOffset()) {
			return false
		}
		e[keyOf(s)] = s.GetNextOffset()
	}
	return true
}
