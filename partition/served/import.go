package served

import (
	"cmp"
	"context"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

// ImportPartition appends batches from a backup.
func (s *Backups) ImportPartition(ctx context.Context, request *api.ImportPartitionRequest) (*api.ImportPartitionResponse, error) {
	if err := forward.CheckKnown(request); err != nil {
		return nil, err
	}
	topic, err := s.Metadata.StagedTopic(ctx, request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, err
	}
	return s.importBatches(ctx, topic.GroupID(request.GetPartition()), request)
}

func (p *Partition) importBatches(ctx context.Context, request *api.ImportPartitionRequest) (*api.ImportPartitionResponse, error) {
	if room := p.leader.Room(ctx, 0); room != replication.Enough {
		topic := p.Metadata.View().TopicByID(request.GetTopicId())
		return nil, noRoom(room, fmt.Sprintf("partition %d", request.GetPartition()), topic != nil && topic.Settings.Uploads())
	}
	proposals, err := importProposals(request, p.leader.Applied().Offsets().HighWatermark)
	if err != nil {
		return nil, err
	}
	results := make(chan error, len(proposals))
	for _, proposal := range proposals {
		charge, err := p.share.admit(ctx, proposal.Body)
		if err != nil {
			// Not a refusal, since the batches before this one may be stored.
			return nil, errcode.New(errcode.OutcomeUnknown, "not all of the batches were taken: %v", err)
		}
		proposal.Synced = charge.synced
		proposal.Done = func(result proto.Message, err error) {
			charge.done(result)
			results <- err
		}
		p.leader.Propose(proposal)
	}
	var first error
	for range proposals {
		select {
		case err := <-results:
			first = cmp.Or(first, err)
		case <-ctx.Done():
			return nil, fmt.Errorf("the batches were not committed in time: %w", ctx.Err())
		}
	}
	return &api.ImportPartitionResponse{LeaderAddress: p.address()}, first
}

// importProposals checks a request, and leaves out the batches that an earlier copy of it has stored.
func importProposals(request *api.ImportPartitionRequest, stored int64) (proposals []replication.Proposal, err error) {
	add := func(command *statepb.PartitionCommand, body []byte) {
		head, _ := proto.Marshal(command) // it holds no strings
		proposals = append(proposals, replication.Proposal{Head: head, Body: body})
	}
	end := request.GetEndOffset()
	for _, b := range request.GetBatches() {
		header, err := batch.VerifiedHeader(b.GetData())
		switch {
		case err != nil:
			return nil, errcode.New(errcode.CorruptBatch, "the batch at offset %d: %v", b.GetOffset(), err)
		case len(b.GetData()) > topicconfig.MaxMessageBytesLimit+batch.FramingBytes:
			return nil, errcode.New(errcode.TooLarge, "the batch at offset %d is larger than any topic allows", b.GetOffset())
		case end < 0 || b.GetOffset() < end || b.GetOffset() > 1<<62 || header.LastOffsetDelta < 0 || header.Control() != (b.GetOutcome() != nil):
			return nil, errcode.New(errcode.Invalid, "the batch at offset %d cannot follow offset %d, or is a marker without an outcome", b.GetOffset(), end)
		case end >= stored:
			add(&statepb.PartitionCommand{TimeMs: b.GetAppendTimeMs(), Kind: &statepb.PartitionCommand_ImportBatch{ImportBatch: &statepb.ImportBatch{
				EndOffset: end, Offset: b.GetOffset(), MaxEventTimeMs: b.GetMaxEventTimeMs(), WatermarkMs: b.WatermarkMs, Outcome: b.GetOutcome(),
			}}}, b.GetData())
		}
		end = b.GetOffset() + int64(header.LastOffsetDelta) + 1
	}
	if request.StartOffset != nil {
		add(&statepb.PartitionCommand{Kind: &statepb.PartitionCommand_FinishImport{
			FinishImport: &statepb.FinishImport{StartOffset: request.GetStartOffset(), EndOffset: end},
		}}, nil)
	}
	return proposals, nil
}
