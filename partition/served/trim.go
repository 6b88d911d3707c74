package served

import (
	"context"
	"fmt"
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
	response, done := new(api.TrimPartitionResponse), make(chan error, 1)
	p.proposeTrim(request.GetBeforeOffset(), &p.leader.TopicCounters().Trimmed, func(start int64, err error) {
		response.StartOffset = start
		done <- err
	})
	select {
	case err := <-done:
		return response, err
	case <-ctx.Done():
		return nil, fmt.Errorf("the write was not committed in time, so its outcome is unknown: %w", ctx.Err())
	}
}

// proposeTrim adds what the trim removes to removed, and calls done once with the new log start.
func (p *Partition) proposeTrim(before int64, removed *atomic.Uint64, done func(start int64, err error)) {
	head, err := proto.Marshal(&statepb.PartitionCommand{
		TimeMs: p.leader.Now().UnixMilli(), Kind: &statepb.PartitionCommand_Trim{Trim: &statepb.Trim{BeforeOffset: before}},
	})
	if err != nil {
		done(0, errcode.New(errcode.Invalid, "encode the command: %v", err))
		return
	}
	p.leader.Propose(replication.Proposal{Head: head, Done: func(message proto.Message, err error) {
		if err == nil { // no later entry has been applied yet
			removed.Add(uint64(p.leader.Applied().LastTrimmed()))
		}
		result, _ := message.(*statepb.PartitionResult)
		done(result.GetOffset(), err)
	}})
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
