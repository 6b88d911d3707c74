package service

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/metadata"
	"github.com/millpond-log/millpond/internal/partition"
	"github.com/millpond-log/millpond/internal/pb/statepb"
	"github.com/millpond-log/millpond/internal/replication"
	"github.com/millpond-log/millpond/internal/watermark"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	maxFanOut = 128
	// fanOutTimeout bounds a call that asks many leaders, some of which may be missing.
	fanOutTimeout = 8 * time.Second
)

// inParallel runs work for 0 to count-1, and starts no more after an error.
func inParallel(count int, work func(i int) error) error {
	var workers errgroup.Group
	var failed atomic.Bool
	workers.SetLimit(maxFanOut)
	for i := 0; i < count && !failed.Load(); i++ {
		workers.Go(func() error {
			err := work(i)
			failed.CompareAndSwap(false, err != nil)
			return err
		})
	}
	return workers.Wait()
}

// ListOffsets asks each partition's leader for its bounds, and for a record by time.
func (s *Service) ListOffsets(ctx context.Context, request *api.ListOffsetsRequest) (*api.ListOffsetsResponse, error) {
	partitions := request.GetPartitions()
	if len(partitions) == 0 {
		// "Every partition" includes those that were just added.
		if _, err := s.recentView(ctx); err != nil {
			return nil, err
		}
	}
	topic, err := s.topic(ctx, request.GetTopic(), "", 0)
	for i := 0; err == nil && i < len(partitions); i++ {
		topic, err = s.topic(ctx, request.GetTopic(), topic.GetId(), partitions[i])
	}
	if err != nil {
		return nil, err
	}
	if len(partitions) > len(topic.GetPartitions()) {
		return nil, fault.New(fault.Invalid, "the request names a partition twice")
	}
	if len(partitions) == 0 {
		for i := range topic.GetPartitions() {
			partitions = append(partitions, int32(i))
		}
	}
	query := &api.ListOffsetsRequest{TimeMs: request.TimeMs, Clock: request.GetClock()}
	return &api.ListOffsetsResponse{Partitions: s.offsetsOf(ctx, len(partitions), query, func(i int) (*metadata.Topic, int32) {
		return topic, partitions[i]
	})}, nil
}

// offsetsOf asks count partitions. One that cannot answer gets an error of its own.
func (s *Service) offsetsOf(ctx context.Context, count int, query *api.ListOffsetsRequest, which func(i int) (*metadata.Topic, int32)) []*api.PartitionOffsets {
	ctx, cancel := context.WithTimeout(ctx, fanOutTimeout)
	defer cancel()
	answers := make([]*api.PartitionOffsets, count)
	_ = inParallel(count, func(i int) error {
		topic, number := which(i)
		answer, err := s.offsets(ctx, topic.GroupID(number), query)
		if err != nil {
			answer = &api.PartitionOffsets{Error: fault.ToProto(err)}
		}
		answer.Partition, answers[i] = number, answer
		return nil
	})
	return answers
}

func offsetsHere(ctx context.Context, leader *replication.Leader, request *api.ListOffsetsRequest) (*api.PartitionOffsets, error) {
	if err := leader.Confirm(ctx); err != nil {
		return nil, err
	}
	p, answer := partitionOf(leader), new(api.PartitionOffsets)
	// The bounds come first: with no hit, no record before the end reported is at or after the time.
	status := p.Status()
	var err error
	if request.TimeMs != nil {
		clock := partition.AppendTime
		if request.GetClock() == api.Clock_CLOCK_EVENT {
			clock = partition.EventTime
		}
		var hit partition.Hit
		if hit, err = p.Seek(ctx, leader.History(), clock, request.GetTimeMs()); hit.Found {
			answer.TimeOffset, answer.TimeMs, status = new(hit.Offset), hit.TimeMs, p.Status()
		}
	}
	answer.StartOffset, answer.StableOffset, answer.EndOffset = status.Start, status.Stable, status.End
	if answer.WatermarkMs = watermark.Optional(status.StableWatermarkMs); status.End > 0 {
		answer.IdleMs = new(idleMs(leader, status))
	}
	return answer, afterRead(leader, err)
}

// idleMs is the time since a partition's last append, which an earlier leader may have stamped ahead of this one's clock.
func idleMs(leader *replication.Leader, status partition.Status) int64 {
	return max(leader.Now().UnixMilli()-status.LastAppendMs, 0)
}

// TrimPartition moves a partition's log start forward.
func (s *Service) TrimPartition(ctx context.Context, request *api.TrimPartitionRequest) (*api.TrimPartitionResponse, error) {
	if request.GetBeforeOffset() < 0 {
		return nil, fault.New(fault.Invalid, "cannot trim before offset %d", request.GetBeforeOffset())
	}
	topic, err := s.topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, err
	}
	request.TopicId = topic.GetId()
	if topic.CheckNotHeld(s.Now().UnixMilli()) == nil {
		s.awaitFollower(ctx, topic, []partitionID{{topic.GetId(), request.GetPartition()}})
	}
	response, err := s.trim(ctx, topic.GroupID(request.GetPartition()), request)
	if fault.CodeOf(err) == fault.Held {
		// Kafka's DeleteRecords has no room for a message, so this is where its user finds the hold's name.
		s.Logger.Info("refused a trim", "topic", topic.GetName(), "partition", request.GetPartition(), "error", err)
	}
	return response, err
}

func (s *Service) trimHere(ctx context.Context, leader *replication.Leader, request *api.TrimPartitionRequest) (*api.TrimPartitionResponse, error) {
	// A new partition may not have its topic's holds yet. This view may in turn lack a release.
	if checkTrimmable(s.Metadata.View().TopicByID(request.GetTopicId()), leader) != nil {
		view, err := s.recentView(ctx)
		if err != nil {
			return nil, err
		}
		if err := checkTrimmable(view.TopicByID(request.GetTopicId()), leader); err != nil {
			return nil, err
		}
	}
	response, done := new(api.TrimPartitionResponse), make(chan error, 1)
	proposeTrim(leader, request.GetBeforeOffset(), &leader.TopicTally().Trimmed, func(start int64, err error) {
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
func proposeTrim(leader *replication.Leader, before int64, removed *atomic.Uint64, done func(start int64, err error)) {
	head, err := proto.Marshal(&statepb.PartitionCommand{
		TimeMs: leader.Now().UnixMilli(), Kind: &statepb.PartitionCommand_Trim{Trim: &statepb.Trim{BeforeOffset: before}},
	})
	if err != nil {
		done(0, fault.New(fault.Invalid, "encode the command: %v", err))
		return
	}
	leader.Propose(replication.Proposal{Head: head, Done: func(message proto.Message, err error) {
		if err == nil { // no later entry has been applied yet
			removed.Add(uint64(partitionOf(leader).LastTrimmed()))
		}
		result, _ := message.(*statepb.PartitionResult)
		done(result.GetOffset(), err)
	}})
}

func checkTrimmable(topic *metadata.Topic, leader *replication.Leader) error {
	switch {
	case topic == nil:
		return nil
	case topic.Staged():
		// Its holds come with the end of the restore, which this view may have missed.
		return fault.New(fault.Unavailable, "the partition's leader has yet to learn that the restore of topic %q has finished", topic.GetName())
	}
	return topic.CheckNotHeld(leader.Now().UnixMilli())
}

func expiringHere(ctx context.Context, leader *replication.Leader, query *statepb.RetentionQuery) (*statepb.RetentionResult, error) {
	p := partitionOf(leader)
	start := p.Offsets().Start
	before, err := p.Expired(ctx, leader.History(), partition.Policy{MaxAgeMs: query.GetMaxAgeMs(), MaxBytes: query.GetMaxBytes()}, leader.Now().UnixMilli())
	return &statepb.RetentionResult{BeforeOffset: before, Records: before - start}, afterRead(leader, err)
}
