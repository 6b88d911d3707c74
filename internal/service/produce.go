package service

import (
	"context"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
)

const (
	maxUnwrittenBytes = 32 << 20
	// proposalBytes is charged for each batch on top of its size.
	proposalBytes = 1 << 10
)

// Produce appends a batch through its partition's leader, or records through those of their keys.
func (s *Service) Produce(ctx context.Context, request *api.ProduceRequest) (*api.ProduceResponse, error) {
	failures := &s.Host.Counters().ProduceErrors
	topic, err := s.topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, countFailure(ctx, failures, err)
	}
	if request.GetByKey() {
		response, err := s.produceByKey(ctx, topic, request)
		return response, countFailure(ctx, failures, err)
	}
	request.TopicId = topic.GetId()
	response, err := s.produce(ctx, topic.GroupID(request.GetPartition()), request)
	return response, countFailure(ctx, failures, err)
}

func (s *Service) produceHere(ctx context.Context, _ *replication.Leader, request *api.ProduceRequest) (*api.ProduceResponse, error) {
	type outcome struct {
		response *api.ProduceResponse
		err      error
	}
	done := make(chan outcome, 1)
	// The broker that the client asked counts a failure.
	s.append(ctx, request, &statepb.AppendBatch{RetryAgeMs: request.GetRetryAgeMs()}, nil,
		func(response *api.ProduceResponse, err error) { done <- outcome{response, err} })
	select {
	case out := <-done:
		return out.response, out.err
	case <-ctx.Done():
		return nil, fmt.Errorf("the write was not committed in time, so its outcome is unknown: %w", ctx.Err())
	}
}

// Append queues a batch for a partition that this node leads, and calls reply
// exactly once, from any goroutine. Batches are appended in the order of the
// calls. It blocks while the node has too much that is not yet committed.
func (s *Service) Append(ctx context.Context, request *api.ProduceRequest, reply func(*api.ProduceResponse, error)) {
	s.append(ctx, request, &statepb.AppendBatch{RetryAgeMs: request.GetRetryAgeMs()}, &s.Host.Counters().ProduceErrors, reply)
}

// AppendKafka is Append under the rules that Kafka's producers expect. Follows
// says that an earlier batch of the producer is not known to be stored.
func (s *Service) AppendKafka(ctx context.Context, request *api.ProduceRequest, follows bool, reply func(*api.ProduceResponse, error)) {
	s.append(ctx, request, &statepb.AppendBatch{Kafka: true, Follows: follows}, &s.Host.Counters().ProduceErrors, reply)
}

func (s *Service) append(ctx context.Context, request *api.ProduceRequest, command *statepb.AppendBatch, failures *counters.Errors, reply func(*api.ProduceResponse, error)) {
	began := time.Now()
	leader, proposal, err := s.prepare(ctx, request, command)
	if err != nil {
		reply(nil, countFailure(ctx, failures, err))
		return
	}
	cost := int64(len(proposal.Body) + proposalBytes)
	if s.unwritten.Acquire(ctx, cost) != nil {
		reply(nil, countFailure(ctx, failures, errcode.New(errcode.Unavailable, "the broker had no room for the batch in time")))
		return
	}
	header, _ := batch.ParseHeader(proposal.Body) // it has been validated
	records, bytes := int(header.Count), len(proposal.Body)
	// The weaker modes reply early, but hold their share of memory until the end.
	var once sync.Once
	early := func() { once.Do(func() { reply(&api.ProduceResponse{}, nil) }) }
	proposal.Done = func(message proto.Message, err error) {
		s.unwritten.Release(cost)
		if result, _ := message.(*statepb.PartitionResult); failures.Count(err) == nil && !result.GetDuplicate() {
			leader.TopicCounters().Produced.Add(records, bytes)
			leader.Counters().Produce.Since(began)
		}
		if err == nil && !idempotent(request.GetAcks()) {
			early()
			return
		}
		once.Do(func() { reply(produced(message), err) })
	}
	if request.GetAcks() == api.Acks_ACKS_LEADER {
		proposal.Synced = early
	}
	s.propose(ctx, request, leader, proposal)
	if request.GetAcks() == api.Acks_ACKS_NONE {
		early()
	}
}

// noRoom is the refusal of a leader without enough room. It is final only if nothing but space will cure it.
func noRoom(room replication.Room, partition string) error {
	if room == replication.Elsewhere {
		return errcode.New(errcode.NotLeader, "the leader of %s has a full disk, and is handing over", partition)
	}
	if room == replication.OutOfReach {
		return errcode.New(errcode.Unavailable, "a replica of %s has a full disk, and another is down or behind", partition)
	}
	return errcode.New(errcode.DiskFull, "the disks that hold %s are full: trim or delete a topic, or add space", partition)
}

func idempotent(acks api.Acks) bool {
	return acks == api.Acks_ACKS_UNSPECIFIED || acks == api.Acks_ACKS_ALL
}

func produced(message proto.Message) *api.ProduceResponse {
	result, _ := message.(*statepb.PartitionResult)
	return &api.ProduceResponse{Offset: new(result.GetOffset()), AppendTimeMs: result.GetAppendTimeMs(), Duplicate: result.GetDuplicate()}
}

func (s *Service) prepare(ctx context.Context, request *api.ProduceRequest, command *statepb.AppendBatch) (*replication.Leader, replication.Proposal, error) {
	var none replication.Proposal
	if request.GetByKey() {
		return nil, none, errcode.New(errcode.Invalid, "by_key is only for Produce: a stream serves the partitions that its broker leads, so name one")
	}
	topic, err := s.topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, none, err
	}
	leader, err := s.Router.Leader(ctx, topic.GroupID(request.GetPartition()))
	if err != nil {
		return nil, none, err
	}
	if room := leader.Room(ctx, 0); room != replication.Enough {
		return nil, none, noRoom(room, fmt.Sprintf("partition %d of %q", request.GetPartition(), topic.GetName()))
	}
	data, err := s.encode(topic, request)
	if err != nil {
		return nil, none, err
	}
	checkedMs := leader.Now().UnixMilli()
	header, times, err := s.validate(ctx, topic, data, checkedMs)
	if err == nil {
		err = checkProducer(header, request)
	}
	keepRecent := s.keepsRecentProducers()
	if err == nil && keepRecent {
		err = partitionOf(leader).CheckRoomFor(header.ProducerID, checkedMs)
	}
	if err == nil && header.Transactional() {
		err = s.enlistWrite(ctx, request.GetTransactionalId(), topic.GetId(), request.GetPartition(), header, partitionOf(leader), command)
	}
	if err != nil {
		return nil, none, err
	}
	if header.MaxTimeMs != times.MaxMs {
		// Some producers leave it unset. Kafka's brokers correct it too.
		data = batch.WithMaxTime(data, times.MaxMs)
	}
	partition.SetEventTimes(command, times)
	nowMs := max(leader.Now().UnixMilli(), checkedMs) // the checks may have waited
	nowMs = max(nowMs, topic.GetPartitions()[request.GetPartition()].GetCreatedMs())
	head, err := proto.Marshal(&statepb.PartitionCommand{TimeMs: nowMs, KeepRecentProducers: keepRecent, Kind: &statepb.PartitionCommand_Append{Append: command}})
	return leader, replication.Proposal{Head: head, Body: data}, err
}

func (s *Service) keepsRecentProducers() bool {
	return s.Metadata.View().FeatureLevel() >= metadata.LevelRecentProducers
}
