package backup

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/rawcall"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// maxRecopies bounds how often compaction can overtake the copy of a partition in one round.
const maxRecopies = 5

// cursor has no BackupCursor until the partition is first copied.
type cursor struct {
	*statepb.BackupCursor
	leader string
}

// copier copies one partition. A copy never has a hole but those that compaction makes, since
// a missing marker or tombstone would change what the rest means. It begins anew instead.
type copier struct {
	run *run
	*cursor
	key   partitionKey
	topic string
	// restarted is set once the copy has begun anew in this round.
	restarted bool
}

func (c *copier) copy(ctx, working context.Context, bounds *pb.PartitionBounds) error {
	if bounds.GetError() != nil {
		// It may have a leader by now, and the client knows how long to wait for one.
		response, err := c.export(ctx)
		if err != nil {
			return err
		}
		bounds = response.GetBounds()
	}
	if bounds.GetEndOffset() < c.GetNextOffset() {
		return fmt.Errorf("%w: it ends at offset %d, and the backup has it up to %d; back up to a new place", ErrOtherCluster, bounds.GetEndOffset(), c.GetNextOffset())
	}
	for end, recopies := bounds.GetEndOffset(), 0; ; {
		if err := c.run.update(working, func() { c.noteStart(bounds) }); err != nil || c.GetNextOffset() >= end {
			return err
		}
		from := c.GetNextOffset()
		response, err := c.export(ctx)
		if err != nil {
			return err
		}
		bounds = response.GetBounds()
		if run := response.GetCompaction(); run != 0 && run != c.GetCompaction() {
			recopies++
			if recopies > maxRecopies {
				return errors.New("it is compacted faster than it can be copied")
			}
			err = c.run.update(working, func() { c.noteCompaction(bounds, run) })
		}
		switch {
		case err != nil:
		case len(response.GetBatches()) == 0 && bounds.GetStartOffset() <= from:
			err = fmt.Errorf("the broker returned nothing at offset %d", from)
		case len(response.GetBatches()) > 0 && c.GetNextOffset() == from:
			err = c.store(working, response.GetBatches())
		}
		if err != nil {
			return err
		}
	}
}

func (c *copier) export(ctx context.Context) (*pb.ExportPartitionResponse, error) {
	response, err := rawcall.Do(ctx, c.run.client, c.leader, pb.BrokerServiceClient.ExportPartition,
		&pb.ExportPartitionRequest{TopicId: c.key.topicID, Partition: c.key.partition, Offset: c.GetNextOffset()})
	c.leader = response.GetLeaderAddress()
	return response, err
}

func (c *copier) section() *statepb.BackupSection {
	return &statepb.BackupSection{TopicId: c.key.topicID, Partition: c.key.partition, FromOffset: c.GetNextOffset(), NextOffset: c.GetNextOffset()}
}

func (c *copier) blind(afterMs, untilMs int64, what string) {
	c.run.addBlindSpot(&statepb.BlindSpot{
		AfterMs: afterMs, UntilMs: untilMs, TopicId: c.key.topicID, Reason: fmt.Sprintf("topic %q partition %d %s", c.topic, c.key.partition, what),
	})
}

func (c *copier) noteStart(bounds *pb.PartitionBounds) {
	switch start := bounds.GetStartOffset(); {
	case c.BackupCursor == nil || start > c.GetNextOffset():
		// A restored partition can start late without ever having been trimmed.
		if start > c.GetNextOffset() && bounds.GetTrimmedMs() > 0 {
			c.run.addGap(&statepb.BackupGap{Topic: c.topic, Partition: c.key.partition, FromOffset: c.GetNextOffset(), ToOffset: start, RemovedMs: bounds.GetTrimmedMs()})
		}
		c.restart(bounds)
	case start > c.GetStartOffset():
		section := c.section()
		c.StartOffset, section.StartOffset, section.TrimmedMs = start, start, bounds.GetTrimmedMs()
		c.run.addSection(section, nil)
	}
}

func (c *copier) noteCompaction(bounds *pb.PartitionBounds, run uint64) {
	c.restart(bounds)
	c.Compaction = run
	c.blind(0, bounds.GetCompactedMs(), "was compacted before it was copied")
}

func (c *copier) restart(bounds *pb.PartitionBounds) {
	if c.BackupCursor == nil {
		c.BackupCursor = &statepb.BackupCursor{TopicId: c.key.topicID, Partition: c.key.partition}
		c.run.head.Cursors = append(c.run.head.Cursors, c.BackupCursor)
	}
	c.StartOffset, c.NextOffset, c.Compaction = bounds.GetStartOffset(), bounds.GetStartOffset(), 0
	c.restarted = true
	section := c.section()
	section.Fresh, section.StartOffset, section.TrimmedMs = true, bounds.GetStartOffset(), bounds.GetTrimmedMs()
	c.run.addSection(section, nil)
	c.blind(0, bounds.GetTrimmedMs(), "lost records before they were copied")
}

func (c *copier) store(working context.Context, batches []*pb.StoredBatch) error {
	section := c.section()
	section.FirstMs = batches[0].GetAppendTimeMs()
	var overruns []*pb.Outcome
	for _, b := range batches {
		header, err := batch.VerifiedHeader(b.GetData())
		if err != nil {
			return failure(client.ErrDamaged, "the batch at offset %d: %v", b.GetOffset(), err)
		}
		section.NextOffset = endOf(b, header)
		outcome := b.GetOutcome()
		if outcome.GetCommitted() && outcome.GetCommitTimeMs() < b.GetAppendTimeMs() {
			section.Commits = append(section.Commits, &statepb.BackupCommit{
				ProducerId: header.ProducerID, Epoch: int32(header.ProducerEpoch),
				CommitTimeMs: outcome.GetCommitTimeMs(), AppendTimeMs: b.GetAppendTimeMs(),
			})
		}
		if outcome.GetOverrunMs() != 0 {
			overruns = append(overruns, outcome)
		}
	}
	encoded, err := proto.Marshal(&statepb.BackupBatches{Batches: batches})
	if err != nil {
		return err
	}
	section.Checksum = checksum(encoded)
	return c.run.update(working, func() {
		c.run.addSection(section, encoded)
		if h := c.run.head; !c.restarted && h.GetSettledMs() > 0 {
			h.LateMs = max(h.GetLateMs(), h.GetSettledMs()-section.GetFirstMs()+1)
		}
		for _, o := range overruns {
			c.blind(o.GetCommitTimeMs()-1, o.GetOverrunMs(), "has a transaction's records at a later time than its commit")
		}
		c.run.copied, c.run.bytes = c.run.copied+section.GetNextOffset()-c.GetNextOffset(), c.run.bytes+int64(len(encoded))
		c.NextOffset = section.GetNextOffset()
		c.run.showProgress()
	})
}

func endOf(b *pb.StoredBatch, header batch.Header) int64 {
	return b.GetOffset() + int64(header.LastOffsetDelta) + 1
}
