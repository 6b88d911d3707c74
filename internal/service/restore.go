package service

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

// restoreLife is how long the topics of a restore outlive its last word.
const restoreLife = 10 * time.Minute

func checkRestore(r *api.Restore) error {
	if r.GetId() == 0 {
		return errcode.New(errcode.Invalid, "a restore needs an id")
	} else if err := checkKnown(r); err != nil {
		return err
	}
	seen := map[string]bool{}
	for _, t := range r.GetTopics() {
		if err := metadata.CheckName(t.GetName()); err != nil {
			return err
		}
		if _, err := topicconfig.Parse(t.GetConfig()); err != nil {
			return errcode.New(errcode.InvalidConfig, "topic %q: %v", t.GetName(), err)
		}
		if t.GetDormantMs() < 0 || t.GetDormantMs() > r.GetAsOfMs() {
			return errcode.New(errcode.Invalid, "topic %q cannot have been dormant for %d ms as of %d", t.GetName(), t.GetDormantMs(), r.GetAsOfMs())
		}
		if id, err := uuid.Parse(t.GetId()); err != nil || id.String() != t.GetId() || seen["id "+t.GetId()] || seen[t.GetName()] || len(t.GetPartitionsMs()) == 0 {
			return errcode.New(errcode.Invalid, "topic %q needs partitions, and a name and a UUID of its own", t.GetName())
		}
		seen["id "+t.GetId()], seen[t.GetName()] = true, true
	}
	return nil
}

// BeginRestore creates the topics of a restore, out of sight, or notes that it goes on.
func (s *Service) BeginRestore(ctx context.Context, request *api.BeginRestoreRequest) (*api.BeginRestoreResponse, error) {
	if err := checkRestore(request.GetRestore()); err != nil {
		return nil, err
	}
	for _, topic := range request.GetRestore().GetTopics() {
		if err := s.checkPausable(topic.GetConfig()); err != nil {
			return nil, err
		}
	}
	begin := &statepb.BeginRestore{Restore: request.GetRestore(), Down: s.down(s.Metadata.View())}
	_, err := s.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_BeginRestore{BeginRestore: begin}})
	return &api.BeginRestoreResponse{}, err
}

func (s *Service) stagedTopic(ctx context.Context, id string, partition int32) (*metadata.Topic, error) {
	topic, err := s.topicByID(ctx, id, partition)
	if err == nil && !topic.Staged() {
		return nil, errcode.New(errcode.Invalid, "topic %q is not being restored", topic.GetName())
	}
	return topic, err
}

// ImportPartition appends batches from a backup.
func (s *Service) ImportPartition(ctx context.Context, request *api.ImportPartitionRequest) (*api.ImportPartitionResponse, error) {
	if err := checkKnown(request); err != nil {
		return nil, err
	}
	topic, err := s.stagedTopic(ctx, request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, err
	}
	return s.importBatches(ctx, topic.GroupID(request.GetPartition()), request)
}

func (s *Service) importHere(ctx context.Context, leader *replication.Leader, request *api.ImportPartitionRequest) (*api.ImportPartitionResponse, error) {
	if room := leader.Room(ctx, 0); room != replication.Enough {
		return nil, noRoom(room, fmt.Sprintf("partition %d", request.GetPartition()))
	}
	proposals, err := importProposals(request, partitionOf(leader).Offsets().End)
	if err != nil {
		return nil, err
	}
	results := make(chan error, len(proposals))
	for _, p := range proposals {
		cost := int64(len(p.Body) + proposalBytes)
		if s.unwritten.Acquire(ctx, cost) != nil {
			return nil, fmt.Errorf("the broker had no room for the batches in time: %w", ctx.Err())
		}
		p.Done = func(_ proto.Message, err error) {
			s.unwritten.Release(cost)
			results <- err
		}
		leader.Propose(p)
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
	return &api.ImportPartitionResponse{LeaderAddress: s.address()}, first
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

// ImportOffsets sets a group's offsets in topics that are being restored.
func (s *Service) ImportOffsets(ctx context.Context, request *api.ImportOffsetsRequest) (*api.ImportOffsetsResponse, error) {
	seek := &statepb.CommitOffsets{Group: request.GetGroup()}
	for _, o := range request.GetOffsets() {
		if _, err := s.stagedTopic(ctx, o.GetTopicId(), o.GetPartition()); err != nil {
			return nil, err
		}
		if o.GetOffset() < 0 {
			return nil, errcode.New(errcode.Invalid, "offset %d of group %q is negative", o.GetOffset(), request.GetGroup())
		}
		offset := &statepb.Offset{TopicId: o.GetTopicId(), Partition: o.GetPartition(), Offset: o.GetOffset()}
		if o.Metadata != nil {
			// The epoch was a term of the old cluster. A consumer would take it for a sign of truncation.
			offset.Note = &statepb.OffsetNote{Metadata: o.GetMetadata(), LeaderEpoch: -1}
		}
		seek.Offsets = append(seek.Offsets, offset)
	}
	_, err := s.changeGroup(ctx, request.GetGroup(), &statepb.CoordinatorCommand{RequestId: request.GetRequestId(), Kind: &statepb.CoordinatorCommand_Seek{Seek: seek}})
	return &api.ImportOffsetsResponse{}, err
}

// FinishRestore shows the topics of a restore.
func (s *Service) FinishRestore(ctx context.Context, request *api.FinishRestoreRequest) (*api.FinishRestoreResponse, error) {
	if err := cmp.Or(checkKnown(request), checkRestore(request.GetRestore())); err != nil {
		return nil, err
	}
	for _, hold := range request.GetHolds() {
		if err := cmp.Or(checkHold(hold.GetName(), hold.GetPlacedBy()), checkHold(hold.GetName(), hold.GetReleasedBy())); err != nil {
			return nil, err
		}
	}
	for _, user := range request.GetUsers() {
		if err := checkUser(user); err != nil {
			return nil, err
		}
	}
	// The holds need not be spread first: a view has these topics staged or with their holds, and a trim respects both.
	view, err := s.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_FinishRestore{FinishRestore: request}})
	if err == nil && len(request.GetUsers()) > 0 {
		s.spreadMetadata(ctx, view)
	}
	return &api.FinishRestoreResponse{}, err
}

// AbandonRestore deletes the topics of a restore that has not finished.
func (s *Service) AbandonRestore(ctx context.Context, request *api.AbandonRestoreRequest) (*api.AbandonRestoreResponse, error) {
	_, err := s.change(ctx, &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_AbandonRestore{AbandonRestore: request.GetId()}})
	return &api.AbandonRestoreResponse{}, err
}

// abandonSilentRestore frees the disk that a restore took before it died.
func (s *Service) abandonSilentRestore(ctx context.Context, view *metadata.View, now time.Time) {
	for _, topic := range view.Placed() {
		if r := topic.GetRestoration(); topic.Staged() && now.Sub(time.UnixMilli(r.GetActiveMs())) > restoreLife {
			if _, err := s.AbandonRestore(ctx, &api.AbandonRestoreRequest{Id: r.GetId()}); err == nil {
				s.Logger.Warn("gave up a restore that has fallen silent", "topic", topic.GetName())
			}
			return
		}
	}
}
