package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A history is what a backup would find in an invented cluster, round by round.
type history []sighting

type sighting struct {
	survey  *pb.SurveyResponse
	logs    map[partitionKey]inventedLog
	offsets *statepb.BackupOffsets
}

type inventedLog struct {
	start, end, trimmedMs, appendedMs int64
	// compactedMs is set in the one round that a compaction has overtaken.
	compactedMs int64
	batches     []*pb.StoredBatch
}

// maxLateMs is how slow the clock can be that stamps a batch.
const maxLateMs = 6

// inventor is the cluster. Its times start at 1000, and a few of its clocks are a little off.
type inventor struct {
	*rand.Rand
	nowMs, settledMs int64
	catalog          *pb.Catalog
	logs             map[partitionKey]inventedLog
	deletions        []*pb.Deletion
	offsets          *statepb.BackupOffsets
}

func invent(seed uint64, rounds int) (h history) {
	c := &inventor{Rand: rand.New(rand.NewPCG(seed, 0)), nowMs: 1000, catalog: new(pb.Catalog), logs: map[partitionKey]inventedLog{}}
	c.create()
	for round := range rounds {
		c.deletions, c.offsets = nil, &statepb.BackupOffsets{Coordinator: c.Int32N(2), Fresh: c.IntN(15) == 0}
		for range c.IntN(10) {
			c.nowMs += c.Int64N(2)
			c.act()
		}
		c.nowMs++
		c.settledMs = max(c.settledMs, c.nowMs-c.Int64N(4))
		h = append(h, sighting{&pb.SurveyResponse{
			SettledMs: c.settledMs, MetadataIndex: uint64(round + 1), Catalog: proto.CloneOf(c.catalog), Deletions: c.deletions,
		}, maps.Clone(c.logs), c.offsets})
		for key, log := range c.logs {
			log.compactedMs = 0
			c.logs[key] = log
		}
	}
	return h
}

// create reuses the names of deleted topics.
func (c *inventor) create() {
	name := fmt.Sprint("topic", c.IntN(4))
	if !slices.ContainsFunc(c.catalog.GetTopics(), func(t *pb.CatalogTopic) bool { return t.GetName() == name }) {
		c.nowMs++
		c.catalog.Topics = append(c.catalog.Topics, &pb.CatalogTopic{Name: name, Id: fmt.Sprintf("<id%d>", c.nowMs), PartitionsMs: []int64{c.nowMs}, ConfiguredMs: c.nowMs})
	}
}

func (c *inventor) act() {
	if len(c.catalog.GetTopics()) == 0 || c.IntN(12) == 0 {
		c.create()
	}
	i := c.IntN(len(c.catalog.GetTopics()))
	topic := c.catalog.GetTopics()[i]
	key := partitionKey{topic.GetId(), c.Int32N(int32(len(topic.GetPartitionsMs())))}
	hold := slices.IndexFunc(c.catalog.GetHolds(), func(h *pb.Hold) bool { return h.GetTopicId() == topic.GetId() && h.GetReleasedMs() == 0 })
	log := c.logs[key]
	switch n := c.IntN(100); {
	case n < 45:
		c.append(topic, &log)
	case n < 60:
		c.offsets.Changes = append(c.offsets.Changes, &pb.OffsetChange{
			Group: fmt.Sprint("group", c.offsets.GetCoordinator()), TopicId: key.topicID, Partition: key.partition, Offset: c.Int64N(log.end+2) - 1, TimeMs: c.nowMs + c.Int64N(9) - 4,
		})
	case n < 64:
		topic.Config, topic.ConfiguredMs = map[string]string{"retention.ms": fmt.Sprint(c.nowMs)}, c.nowMs
	case n < 66:
		topic.PartitionsMs = append(topic.PartitionsMs, c.nowMs)
	case n < 68:
		topic.ReplicationFactor++
	case n < 71:
		c.catalog.Users, c.catalog.UsersMs = []*pb.User{{Name: fmt.Sprint("user", c.nowMs)}}, c.nowMs
	case n < 73:
		c.catalog.Configs, c.catalog.ConfigsMs = []*pb.ScopedConfig{{Config: map[string]string{"num.partitions": fmt.Sprint(c.nowMs)}}}, c.nowMs
	case hold >= 0:
		if n < 78 {
			c.catalog.Holds[hold].ReleasedMs = c.nowMs
		}
	case n < 77:
		c.catalog.Holds = append(c.catalog.Holds, &pb.Hold{Name: "case", Topic: topic.GetName(), TopicId: topic.GetId(), PlacedMs: c.nowMs})
	case n < 93 && log.end > log.start:
		log.start, log.trimmedMs = log.start+1+c.Int64N(log.end-log.start), max(log.trimmedMs, log.appendedMs, c.nowMs-c.Int64N(6))
	case n < 96 && len(log.batches) > 2:
		log.batches, log.compactedMs = slices.Concat(log.batches[:1], log.batches[2:]), c.nowMs
	case n >= 96:
		c.catalog.Topics = slices.Delete(c.catalog.Topics, i, i+1)
		c.deletions = append(c.deletions, &pb.Deletion{TopicId: topic.GetId(), Topic: topic.GetName(), TimeMs: c.nowMs, CreatedMs: topic.GetPartitionsMs()[0], WrittenMs: c.nowMs * c.Int64N(2)})
	}
	c.logs[key] = log
}

func (c *inventor) append(topic *pb.CatalogTopic, log *inventedLog) {
	log.appendedMs = max(log.appendedMs, c.nowMs-c.Int64N(maxLateMs))
	stored := &pb.StoredBatch{Offset: log.end, AppendTimeMs: log.appendedMs}
	if c.IntN(5) == 0 && log.appendedMs > c.settledMs {
		stored.Data, stored.Outcome = batch.Marker(log.end, 0, true, log.appendedMs), &pb.Outcome{Committed: true, CommitTimeMs: max(c.settledMs+1, log.appendedMs-c.Int64N(4))}
		log.end++
	} else {
		var b batch.Builder
		for range 1 + c.IntN(3) {
			b.Add(batch.Record{Value: fmt.Append(nil, "a record of ", topic.GetId(), c.Uint32())})
			log.end++
		}
		if c.IntN(60) == 0 {
			b.Add(batch.Record{Value: make([]byte, smallObjectBytes)})
			log.end++
		}
		stored.Data = b.Finish(batch.Options{Producer: batch.NoProducer})
	}
	log.batches = append(slices.Clip(log.batches), stored)
}

// backUp is a run that goes on from what the store has, for some rounds. It returns the newest time that it has made restorable.
func (h history) backUp(ctx context.Context, objects objectstore.Store, rounds int) (newestMs int64, _ error) {
	r := &run{writer: &writer{objects: objects, logger: testkit.Quiet}, cursors: map[partitionKey]*cursor{}}
	if err := r.takeOver(ctx, func(*statepb.BackupHead) error { return nil }); err != nil {
		return 0, err
	}
	for _, stored := range r.head.GetCursors() {
		r.cursors[partitionKey{stored.GetTopicId(), stored.GetPartition()}] = &cursor{BackupCursor: stored}
	}
	rest := h[r.head.GetMetadataIndex():]
	for _, s := range rest[:min(rounds, len(rest))] {
		r.noteCatalog(proto.CloneOf(s.survey))
		if s.offsets.GetFresh() || len(s.offsets.GetChanges()) > 0 {
			r.entry.Offsets = append(r.entry.Offsets, s.offsets)
		}
		for _, topic := range s.survey.GetCatalog().GetTopics() {
			for partition := range int32(len(topic.GetPartitionsMs())) {
				key := partitionKey{topic.GetId(), partition}
				r.cursors[key] = cmp.Or(r.cursors[key], new(cursor))
				if err := s.logs[key].copyWith(ctx, &copier{run: r, cursor: r.cursors[key], key: key, topic: topic.GetName()}); err != nil {
					return newestMs, err
				}
			}
		}
		if err := r.commit(ctx, func() { r.settle(s.survey.GetSettledMs()) }); err != nil {
			return newestMs, err
		}
		newestMs = r.head.GetRestorableMs()
	}
	return newestMs, nil
}

func (log inventedLog) copyWith(ctx context.Context, c *copier) error {
	bounds := &pb.PartitionBounds{StartOffset: log.start, TrimmedMs: log.trimmedMs, CompactedMs: log.compactedMs}
	c.noteStart(bounds)
	if log.compactedMs > 0 {
		c.noteCompaction(bounds, 1)
	}
	lacking := slices.DeleteFunc(slices.Clone(log.batches), func(b *pb.StoredBatch) bool {
		header, _ := batch.ParseHeader(b.GetData())
		return endOf(b, header) <= c.GetNextOffset()
	})
	for some := range slices.Chunk(lacking, 2) {
		if err := c.store(ctx, some); err != nil {
			return err
		}
	}
	return nil
}

const refused = "refused"

// imageOf describes all that a restore would take from a backup.
func imageOf(ctx context.Context, objects objectstore.Store, timeMs int64, topic string) (string, error) {
	image, err := withView(ctx, objects, func(v view) (string, error) {
		c, err := openChain(ctx, v, timeMs)
		if err != nil {
			return "", err
		}
		p, err := readPlan(ctx, c, timeMs, scope{topic, topic == ""})
		if err != nil {
			return "", err
		}
		return describeRestore(ctx, &restore{chain: c, plan: p, targets: map[partitionKey]*target{}}, topic == "")
	})
	if errors.Is(err, ErrOutOfRange) || errors.Is(err, client.ErrUnknownTopic) {
		return refused, nil
	}
	return image, err
}

func describeRestore(ctx context.Context, r *restore, wholeCluster bool) (string, error) {
	var lines []string
	add := func(values ...any) { lines = append(lines, fmt.Sprintln(values...)) }
	for _, topic := range r.plan.topics {
		add("topic", topic)
		for partition := range int32(len(topic.GetPartitionsMs())) {
			key := partitionKey{topic.GetId(), partition}
			r.targets[key] = &target{partitionPlan: cmp.Or(r.plan.partitions[key], &partitionPlan{replaced: new(place)}), topic: topic, end: 1 << 40}
			add("partition", key, r.targets[key].start, r.targets[key].commits)
		}
	}
	if wholeCluster {
		add("access", r.plan.users.GetUsers(), r.plan.users.GetUsersMs(), r.plan.configs.GetConfigs(), r.plan.configs.GetConfigsMs(), r.plan.gaps)
		for group, offsets := range r.offsetsByGroup() {
			for _, o := range offsets {
				add("offset", group, o)
			}
		}
	}
	slices.Sort(lines)
	records := map[string][]string{}
	for l, err := range r.loads(ctx) {
		if err == nil {
			l, err = r.read(ctx, l)
		}
		if err != nil {
			return "", err
		}
		for i, s := range l.sections {
			for _, b := range l.batches[i] {
				if header, _ := batch.ParseHeader(b.GetData()); endOf(b, header) > r.targets[keyOf(s)].start && b.GetAppendTimeMs() <= r.plan.timeMs {
					key := fmt.Sprint(keyOf(s))
					records[key] = append(records[key], fmt.Sprint(b.GetOffset(), ":", checksum(b.GetData())))
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(records)) {
		add("records", key, records[key])
	}
	return strings.Join(lines, ""), nil
}
