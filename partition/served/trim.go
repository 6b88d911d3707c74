package served

import (
	"context"
	"sync/atomic"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

// TrimPartition moves a partition's log start forward.
func (s *Retention) TrimPartition(ctx context.Context, request *api.TrimPartitionRequest) (*api.TrimPartitionResponse, error) {
	if request.GetBeforeOffset() < 0 {
		return nil, errcode.New(errcode.Invalid, "cannot trim before offset %d", request.GetBeforeOffset())
	}
	topic, err := s.Metadata.Topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, err
	}
	request.TopicId = topic.GetId()
	if topic.CheckNotHeld(s.Now().UnixMilli()) == nil {
		s.backups.AwaitBackup(ctx, topic, []metadata.PartitionID{metadata.IDOf(request)})
	}
	response, err := s.trim(ctx, topic.GroupID(request.GetPartition()), request)
	if errcode.CodeOf(err) == errcode.Held {
		// Kafka's DeleteRecords has no room for a message, so this is where its user finds the hold's name.
		s.Logger.Info("refused a trim", "topic", topic.GetName(), "partition", request.GetPartition(), "error", err)
	}
	return response, err
}

func (p *Partition) trim(ctx context.Context, request *api.TrimPartitionRequest) (*api.TrimPartitionResponse, error) {
	// A new partition may not have its topic's holds yet. This view may in turn lack a release.
	if p.checkTrimmable(p.Metadata.View().TopicByID(request.GetTopicId())) != nil {
		view, err := p.Metadata.RecentView(ctx)
		if err != nil {
			return nil, err
		}
		if err := p.checkTrimmable(view.TopicByID(request.GetTopicId())); err != nil {
			return nil, err
		}
	}
	result, err := p.commitTrim(ctx, p.leader.Propose, request.GetBeforeOffset(), &p.leader.TopicCounters().Trimmed)
	return &api.TrimPartitionResponse{StartOffset: result.GetOffset()}, err
}

// commitTrim adds what the trim removes to removed. The result's offset is the new log start.
func (p *Partition) commitTrim(ctx context.Context, propose proposer, before int64, removed *atomic.Uint64) (*statepb.PartitionResult, error) {
	command := &statepb.PartitionCommand{TimeMs: p.leader.Now().UnixMilli(), Kind: &statepb.PartitionCommand_Trim{Trim: &statepb.Trim{BeforeOffset: before}}}
	return replication.Commit[*statepb.PartitionResult](ctx, proposer(func(proposal replication.Proposal) {
		done := proposal.Done
		proposal.Done = func(result proto.Message, err error) {
			if err == nil { // no later entry has been applied yet
				removed.Add(uint64(p.leader.Applied().LastTrimmed()))
			}
			done(result, err)
		}
		propose(proposal)
	}), command, nil)
}

func (p *Partition) checkTrimmable(topic *metadata.Topic) error {
	switch {
	case topic == nil:
		return nil
	case topic.Staged():
		// Its holds come with the end of the restore, which this view may have missed.
		return errcode.New(errcode.Unavailable, "the partition's leader has yet to learn that the restore of topic %q has finished", topic.GetName())
	}
	return topic.CheckNotHeld(p.leader.Now().UnixMilli())
}
