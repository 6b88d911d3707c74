package backup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// plan is a cluster as of one time, without its records. Its size does not depend on theirs.
type plan struct {
	timeMs int64
	topics map[string]*pb.CatalogTopic
	// configs is the latest catalog whose settings of the cluster are of the time, or else the first.
	configs *pb.Catalog
	// users is the latest catalog whose users are of the time, or else the first.
	users      *pb.Catalog
	partitions map[partitionKey]*partitionPlan
	// offsets are by coordinator.
	offsets map[int32]map[offsetKey]*pb.OffsetChange
	// blindSpots are those that cover the time.
	blindSpots []*statepb.BlindSpot
	gaps       []*statepb.BackupGap
}

type offsetKey struct {
	group string
	partitionKey
}

func offsetKeyOf(c *pb.OffsetChange) offsetKey {
	return offsetKey{c.GetGroup(), partitionKey{c.GetTopicId(), c.GetPartition()}}
}

// place is where a section is in a chain.
type place struct {
	entry   uint64
	section int
}

func (p place) before(other place) bool {
	return cmp.Or(cmp.Compare(p.entry, other.entry), cmp.Compare(p.section, other.section)) < 0
}

type partitionPlan struct {
	// Its copy begins at fresh. If the next copy begins within the chain, that is at replaced.
	fresh       place
	replaced    *place
	start, next int64
	bytes       int64
	// commits are of the transactions that committed by the plan's time, and whose markers are past the cut.
	commits []*statepb.BackupCommit
}

func (p *partitionPlan) has(at place) bool {
	return !at.before(p.fresh) && (p.replaced == nil || at.before(*p.replaced))
}

// scope is what a restore brings back.
type scope struct {
	// topic is empty for the whole cluster.
	topic   string
	offsets bool
}

// readPlan reads the entries, and none of their data.
func readPlan(ctx context.Context, c *chain, timeMs int64, of scope) (*plan, error) {
	h, topic := c.head, of.topic
	if err := c.checkComplete(); err != nil {
		return nil, err
	}
	outside := failure(ErrOutOfRange, "%s is outside the range of the backup at %s, which is %s to %s",
		formatMs(timeMs), c.objects, formatMs(c.oldestMs()), formatMs(h.GetRestorableMs()))
	// One topic may reach further back than the rest, but a prune keeps no offsets for it.
	if timeMs > h.GetRestorableMs() || (timeMs < c.oldestMs() && topic == "") {
		return nil, outside
	}
	if timeMs < c.prune.GetHorizonMs() && of.offsets {
		return nil, fmt.Errorf("%w; a prune has removed the groups' offsets of that time, so a held topic can be restored only without them", outside)
	}
	p := &plan{
		timeMs: timeMs, topics: map[string]*pb.CatalogTopic{},
		partitions: map[partitionKey]*partitionPlan{}, offsets: map[int32]map[offsetKey]*pb.OffsetChange{},
	}
	for entry, err := range c.entries(ctx) {
		if err != nil {
			return nil, err
		}
		if entry.GetAfterMs() >= timeMs {
			p.applyLate(entry)
		} else if !p.apply(entry) {
			return nil, errDamaged(c.objects, entry.entryName(), doesNotFollow)
		}
	}
	maps.DeleteFunc(p.topics, func(_ string, t *pb.CatalogTopic) bool {
		t.PartitionsMs = slices.DeleteFunc(t.GetPartitionsMs(), func(ms int64) bool { return ms > timeMs })
		return len(t.GetPartitionsMs()) == 0 || (topic != "" && t.GetName() != topic) || timeMs < horizonOf(c.prune, t.GetId())
	})
	for _, offsets := range p.offsets {
		p.startAddedPartitions(offsets)
	}
	blind := p.checkBlindSpots(of)
	switch {
	case timeMs < c.oldestMs() && (blind != nil || len(p.topics) == 0):
		return nil, outside
	case topic != "" && len(p.topics) == 0:
		return nil, failure(client.ErrUnknownTopic, "the backup at %s has no topic %q as of %s; if it was deleted, choose an earlier time", c.objects, topic, formatMs(timeMs))
	}
	return p, blind
}

func (p *plan) checkBlindSpots(of scope) error {
	var afterMs, untilMs int64
	var reason string
	for _, b := range p.blindSpots {
		if p.topics[b.GetTopicId()] != nil || (of.topic == "" && b.GetTopicId() == "") || (of.offsets && b.GetReason() == offsetsDropped) {
			afterMs, untilMs, reason = min(cmp.Or(afterMs, b.GetAfterMs()), b.GetAfterMs()), max(untilMs, b.GetUntilMs()), cmp.Or(reason, b.GetReason())
		}
	}
	if reason == "" {
		return nil
	}
	return failure(ErrOutOfRange, "the backup cannot be restored as of %s, because %s; choose %s or earlier, or %s or later",
		formatMs(p.timeMs), reason, formatMs(afterMs), formatMs(untilMs))
}

const doesNotFollow = "does not follow the entries before it"

// apply reports whether the entry's sections continue their partitions.
func (p *plan) apply(entry link) bool {
	if catalog := entry.GetCatalog(); catalog != nil {
		if p.users == nil || catalog.GetUsersMs() <= p.timeMs {
			p.users = catalog
		}
		if p.configs == nil || catalog.GetConfigsMs() <= p.timeMs {
			p.configs = catalog
		}
		for _, topic := range catalog.GetTopics() {
			if known := p.topics[topic.GetId()]; known != nil && topic.GetConfiguredMs() > p.timeMs {
				topic.Config, topic.Inherited, topic.ConfiguredMs = known.GetConfig(), known.GetInherited(), known.GetConfiguredMs()
			}
			p.topics[topic.GetId()] = topic
		}
	}
	for _, d := range entry.GetDeletions() {
		if d.GetTimeMs() <= p.timeMs {
			delete(p.topics, d.GetTopicId())
			maps.DeleteFunc(p.partitions, func(key partitionKey, _ *partitionPlan) bool { return key.topicID == d.GetTopicId() })
		}
	}
	for _, b := range entry.GetBlindSpots() {
		if b.GetAfterMs() < p.timeMs && p.timeMs < b.GetUntilMs() {
			p.blindSpots = append(p.blindSpots, b)
		}
	}
	for _, gap := range entry.GetGaps() {
		p.gaps = appendListed(p.gaps, gap)
	}
	for _, offsets := range entry.GetOffsets() {
		p.applyOffsets(offsets)
	}
	for i, section := range entry.GetSections() {
		if !p.applySection(place{entry.index, i}, section) {
			return false
		}
	}
	return true
}

// applyLate takes only batches from an entry that is past the plan's time. None of them is of a transaction that had committed by then.
func (p *plan) applyLate(entry link) {
	for i, s := range entry.GetSections() {
		switch part := p.partitions[keyOf(s)]; {
		case part == nil || part.replaced != nil:
		case s.GetFresh():
			part.replaced = &place{entry.index, i}
		case s.GetFirstMs() <= p.timeMs:
			part.bytes += int64(s.GetLength())
		}
	}
}

func (p *plan) applyOffsets(stored *statepb.BackupOffsets) {
	offsets := p.offsets[stored.GetCoordinator()]
	if offsets == nil || stored.GetFresh() {
		offsets = map[offsetKey]*pb.OffsetChange{}
		p.offsets[stored.GetCoordinator()] = offsets
	}
	for _, c := range stored.GetChanges() {
		switch key := offsetKeyOf(c); {
		case c.GetTimeMs() > p.timeMs:
		case c.GetOffset() < 0:
			delete(offsets, key)
		default:
			offsets[key] = c
		}
	}
}

// startAddedPartitions gives groups an offset at the start of the partitions that were added after their
// commits. A coordinator does that within a second, but the cut may come sooner, or the backup be from a
// broker that did not. It cannot be left to the restored cluster, where all partitions are of one age.
func (p *plan) startAddedPartitions(offsets map[offsetKey]*pb.OffsetChange) {
	type subscription struct{ group, topicID string }
	sinceMs := map[subscription]int64{}
	for key, o := range offsets {
		if createdMs := p.topics[key.topicID].GetPartitionsMs(); int(key.partition) < len(createdMs) {
			s, ms := subscription{key.group, key.topicID}, max(o.GetTimeMs(), createdMs[key.partition])
			sinceMs[s] = min(cmp.Or(sinceMs[s], ms), ms)
		}
	}
	for s, ms := range sinceMs {
		for partition, createdMs := range p.topics[s.topicID].GetPartitionsMs() {
			key := offsetKey{s.group, partitionKey{s.topicID, int32(partition)}}
			if createdMs > ms && offsets[key] == nil {
				offsets[key] = &pb.OffsetChange{Partition: key.partition}
				if cut := p.partitions[key.partitionKey]; cut != nil {
					offsets[key].Offset = cut.start
				}
			}
		}
	}
}

func (p *plan) applySection(at place, s *statepb.BackupSection) bool {
	key := keyOf(s)
	if s.GetFresh() {
		p.partitions[key] = &partitionPlan{fresh: at, start: s.GetStartOffset(), next: s.GetFromOffset()}
	}
	part := p.partitions[key]
	if part == nil || part.next != s.GetFromOffset() {
		return false
	}
	part.next = s.GetNextOffset()
	if s.GetTrimmedMs() <= p.timeMs {
		part.start = max(part.start, s.GetStartOffset())
	}
	if s.GetFirstMs() <= p.timeMs {
		part.bytes += int64(s.GetLength())
	}
	for _, commit := range s.GetCommits() {
		if commit.GetCommitTimeMs() <= p.timeMs && p.timeMs < commit.GetAppendTimeMs() {
			part.commits = append(part.commits, commit)
		}
	}
	return true
}
