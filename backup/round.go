package backup

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/rawcall"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const maxReaders = 8

type partitionKey struct {
	topicID   string
	partition int32
}

func keyOf(s *statepb.BackupSection) partitionKey {
	return partitionKey{s.GetTopicId(), s.GetPartition()}
}

// run is one process's work on a backup. The writer's lock guards it during a round.
type run struct {
	*writer
	client  *client.Client
	cfg     RunConfig
	cursors map[partitionKey]*cursor
	// offsets has, by coordinator, the last change that this process stored for each offset.
	offsets map[int32]map[offsetKey]*pb.OffsetChange
	// prune is the latest that a check has seen, and damage what the check found.
	prune  *statepb.BackupPrune
	damage problems
	// stored is as of the last head that a round stored.
	stored Status
	// These count offsets in the current round, and bytes in all.
	copied, toCopy, bytes int64
}

// round copies the cluster as far as a survey finds it, and returns the latest time in the cluster.
// What it has read is stored even if it fails or ctx ends, for as long as working lasts.
func (r *run) round(ctx, working context.Context, catchUp, following bool) (latestMs int64, _ error) {
	request := &pb.SurveyRequest{CatchUp: catchUp, MetadataIndex: r.head.GetMetadataIndex()}
	if following {
		request.FollowedMs = max(r.head.GetSettledMs(), 1)
	}
	survey, err := rawcall.Do(ctx, r.client, "", pb.BrokerServiceClient.Survey, request)
	if err != nil {
		return 0, err
	}
	if err := r.checkCluster(survey.GetClusterId()); err != nil {
		return 0, err
	}
	if err := r.update(working, func() { r.noteCatalog(survey) }); err != nil {
		return 0, err
	}
	copyErr := r.copyAll(ctx, working, survey)
	if err := r.commit(working, func() {
		if copyErr == nil {
			r.settle(survey.GetSettledMs())
		}
	}); err != nil {
		return 0, err
	}
	r.mu.Lock()
	r.stored = statusOf(view{head: r.head, prune: r.prune}, r.head.GetTally())
	whole := r.damage.count == 0
	r.mu.Unlock()
	r.showProgress()
	// The cluster is not told of a damaged backup, so that its alert of an old one fires.
	if copyErr == nil && whole {
		// The backup is whole without the report, and the next round makes another.
		_, _ = rawcall.Do(ctx, r.client, "", pb.BrokerServiceClient.ReportBackup, &pb.ReportBackupRequest{RestorableMs: r.head.GetRestorableMs(), Following: following})
	}
	return survey.GetLatestMs(), copyErr
}

func (r *run) showProgress() {
	if r.cfg.Progress == nil {
		return
	}
	progress := Progress{Bytes: r.bytes, Fraction: 1, Newest: r.stored.Newest}
	if r.copied < r.toCopy {
		progress.Fraction = float64(r.copied) / float64(r.toCopy)
	}
	r.cfg.Progress(progress)
}

func (r *run) settle(settledMs int64) {
	h := r.head
	h.SettledMs = max(h.GetSettledMs(), settledMs)
	if h.GetBlindUntilMs() > h.GetSettledMs() {
		return
	}
	h.RestorableMs = h.GetSettledMs()
	if h.GetOldestMs() == 0 {
		firstMs := h.GetSettledMs()
		for _, topic := range h.GetCatalog().GetTopics() {
			firstMs = min(firstMs, topic.GetPartitionsMs()[0])
		}
		h.OldestMs = max(firstMs, h.GetBlindUntilMs())
	}
}

// noteCatalog records the topics, holds and users if they have changed, and what became of topics that are gone.
func (r *run) noteCatalog(survey *pb.SurveyResponse) {
	h := r.head
	gone := map[string]*pb.Deletion{}
	for _, topic := range h.GetCatalog().GetTopics() {
		// The cluster remembers only so many deletions.
		gone[topic.GetId()] = &pb.Deletion{TopicId: topic.GetId(), Topic: topic.GetName(), TimeMs: survey.GetSettledMs(), WrittenMs: survey.GetSettledMs()}
	}
	for _, topic := range survey.GetCatalog().GetTopics() {
		delete(gone, topic.GetId())
	}
	for _, d := range survey.GetDeletions() {
		gone[d.GetTopicId()] = d
	}
	for _, id := range slices.Sorted(maps.Keys(gone)) {
		r.noteDeletion(gone[id])
	}
	h.Cursors = slices.DeleteFunc(h.Cursors, func(c *statepb.BackupCursor) bool { return gone[c.GetTopicId()] != nil })
	maps.DeleteFunc(r.cursors, func(key partitionKey, _ *cursor) bool { return gone[key.topicID] != nil })
	h.MetadataIndex = survey.GetMetadataIndex()
	if !proto.Equal(h.GetCatalog(), survey.GetCatalog()) {
		h.Catalog, r.entry.Catalog = survey.GetCatalog(), survey.GetCatalog()
	}
	h.Positions = append(h.Positions, make([]uint64, max(0, int(survey.GetCoordinators())-len(h.GetPositions())))...)
}

func (r *run) noteDeletion(d *pb.Deletion) {
	h := r.head
	gap := &statepb.BackupGap{Topic: d.GetTopic(), Partition: -1, RemovedMs: d.GetTimeMs()}
	spot := &statepb.BlindSpot{AfterMs: d.GetCreatedMs() - 1, UntilMs: d.GetTimeMs(), Reason: gapOf(gap).String()}
	var copied int64
	// Of a topic that was never seen, only the whole cluster can miss anything.
	if i := slices.IndexFunc(h.GetCatalog().GetTopics(), func(t *pb.CatalogTopic) bool { return t.GetId() == d.GetTopicId() }); i >= 0 {
		r.entry.Deletions, spot.TopicId = append(r.entry.Deletions, d), d.GetTopicId()
		for partition := range int32(len(h.GetCatalog().GetTopics()[i].GetPartitionsMs())) {
			if c := r.cursors[partitionKey{d.GetTopicId(), partition}]; c != nil {
				copied += c.GetNextOffset()
			}
		}
	}
	if d.GetWrittenMs() <= h.GetSettledMs() && d.GetEndTotal() <= copied {
		return
	}
	r.addBlindSpot(spot)
	if h.GetMetadataIndex() > 0 { // what went before the first run is not missed
		r.addGap(gap)
	}
}

// copyAll goes on past a partition that fails, so that the others' records are safe meanwhile.
func (r *run) copyAll(ctx, working context.Context, survey *pb.SurveyResponse) error {
	var tasks []func() error
	for coordinator := range survey.GetCoordinators() {
		tasks = append(tasks, func() error { return r.copyOffsets(ctx, working, coordinator) })
	}
	r.copied, r.toCopy = 0, 0
	all := survey.GetPartitions()
	for _, topic := range survey.GetCatalog().GetTopics() {
		for partition := range int32(len(topic.GetPartitionsMs())) {
			key, bounds := partitionKey{topic.GetId(), partition}, all[0]
			all = all[1:]
			if r.cursors[key] == nil {
				r.cursors[key] = &cursor{}
			}
			c := r.cursors[key]
			r.toCopy += max(0, bounds.GetEndOffset()-max(c.GetNextOffset(), bounds.GetStartOffset()))
			tasks = append(tasks, func() error {
				if err := (&copier{run: r, cursor: c, key: key, topic: topic.GetName()}).copy(ctx, working, bounds); err != nil {
					return fmt.Errorf("topic %q partition %d: %w", topic.GetName(), partition, err)
				}
				return nil
			})
		}
	}
	var readers errgroup.Group
	readers.SetLimit(maxReaders)
	for _, task := range tasks {
		readers.Go(task)
	}
	return readers.Wait()
}

// offsetsDropped is stored, and tells a restore that a blind spot concerns offsets.
const offsetsDropped = "the history of group offsets was dropped before it was copied"

// dropRepeats leaves out the changes that change nothing, and notes the others in stored.
// Kafka's consumers commit every few seconds, even if they have read nothing.
func dropRepeats(stored map[offsetKey]*pb.OffsetChange, changes []*pb.OffsetChange) []*pb.OffsetChange {
	return slices.DeleteFunc(changes, func(c *pb.OffsetChange) bool {
		key := offsetKeyOf(c)
		if was := stored[key]; was != nil && was.GetTimeMs() <= c.GetTimeMs() {
			again := proto.CloneOf(was)
			again.TimeMs = c.GetTimeMs()
			if proto.Equal(again, c) {
				return true
			}
		}
		if c.GetOffset() < 0 {
			delete(stored, key)
		} else {
			stored[key] = c
		}
		return false
	})
}

func (r *run) copyOffsets(ctx, working context.Context, coordinator int32) error {
	for more := true; more; {
		request := &pb.ExportOffsetsRequest{Coordinator: coordinator, Position: r.head.GetPositions()[coordinator]}
		page, err := rawcall.Do(ctx, r.client, "", pb.BrokerServiceClient.ExportOffsets, request)
		if err != nil {
			return fmt.Errorf("group offsets: %w", err)
		}
		if err := r.update(working, func() {
			offsets := &statepb.BackupOffsets{Coordinator: coordinator, Fresh: page.SinceMs != nil}
			if offsets.GetFresh() || r.offsets[coordinator] == nil {
				r.offsets[coordinator] = map[offsetKey]*pb.OffsetChange{}
			}
			offsets.Changes = dropRepeats(r.offsets[coordinator], page.GetChanges())
			if offsets.GetFresh() {
				r.addBlindSpot(&statepb.BlindSpot{UntilMs: page.GetSinceMs(), Reason: offsetsDropped})
			}
			r.head.Positions[coordinator] = page.GetPosition()
			if offsets.GetFresh() || len(offsets.GetChanges()) > 0 {
				r.entry.Offsets, r.indexBytes = append(r.entry.Offsets, offsets), r.indexBytes+proto.Size(offsets)
			}
		}); err != nil {
			return err
		}
		more = page.GetMore()
	}
	return nil
}
