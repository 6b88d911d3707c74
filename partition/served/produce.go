package served

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

// The commit path, from a producer's batch to its acknowledgement:
//
//  1. prepare checks all that does not depend on the order of the log: the topic, the disks, the batch's
//     size, checksum and records, and that its transaction will send a marker here. It stamps the time.
//  2. append takes the batch's share of the node's memory (uncommitted.go), and the lag throttle lets it in.
//  3. Leader.Propose gives it its place in the log. The leader syncs while its followers receive and sync.
//  4. Once a majority has synced, the leader among them, every replica applies it. Only here does the batch
//     get its offsets, or turn out to be a retry, out of sequence or fenced (KIP-98).
//  5. The goroutine that applies calls Proposal.Done, which frees the memory and replies. If
//     min.insync.replicas is above the majority, that call waits for the other copies.
//
// Nothing waits between steps 3 and 5, so a stream has many batches in flight, and they share syncs.
//
// Invariants:
//
//   - A reply with an offset follows the commit and the apply, so any read that begins after it finds the batch.
//   - The batches of one caller enter the log in the order of its calls, and are acknowledged with rising offsets.
//   - An error from steps 1 and 2, NotLeader, or a refusal by the state machine means that the batch has no offsets
//     and never will. Every other failure is OutcomeUnknown, and only the producer's sequence makes a retry safe.
//   - There is exactly one reply. ACKS_NONE and ACKS_LEADER get theirs early, with no offset, but hold
//     their memory until step 5: otherwise nothing would bound a producer that does not wait.
//
// The obvious way is to assign offsets and check sequences before the append, as Kafka's leader does. It needs a
// second copy of the producers' state that runs ahead of the committed one, and that copy is wrong as soon as a proposal is
// lost with its term, or a marker gets into the log first. Deciding in step 4 leaves one state, the same on every
// replica. The price is that a refused batch stays in the log, where it takes no offset and readers skip it.

// Writes appends producers' batches and transactions' markers.
type Writes struct {
	*env
	produce forward.Method[*api.ProduceRequest, *api.ProduceResponse]
	mark    forward.Method[*statepb.Marker, *statepb.PartitionResult]
	// stalledCalls has maxStalledCallBytes.
	stalledCalls *semaphore.Weighted
	// grown has maxUncommittedBytes, for what recompression has added to the batches that wait for room.
	grown *semaphore.Weighted
}

func newWrites(e *env) *Writes {
	s := &Writes{env: e, mark: forward.Serve(e.terms, forward.Repeatable, (*Partition).writeMarker), stalledCalls: semaphore.NewWeighted(maxStalledCallBytes)}
	s.grown = semaphore.NewWeighted(maxUncommittedBytes)
	s.produce = forward.Register(e.Router, forward.Once, s.appendAndWait)
	return s
}

// Produce appends a batch through its partition's leader, or records through those of their keys.
func (s *Writes) Produce(ctx context.Context, request *api.ProduceRequest) (*api.ProduceResponse, error) {
	failures := &s.Host.Counters().ProduceErrors
	topic, err := s.Metadata.Topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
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

// appendAndWait is for a unary call. That keeps its request until the answer, on every broker that it has
// passed through and in memory that all clients share. So only a few may wait for a stalled partition.
func (s *Writes) appendAndWait(ctx context.Context, _ forward.Leader, request *api.ProduceRequest) (*api.ProduceResponse, error) {
	type outcome struct {
		response *api.ProduceResponse
		err      error
	}
	done := make(chan outcome, 1)
	// The broker that the client asked counts a failure.
	p := s.append(ctx, request, &statepb.AppendBatch{RetryAgeMs: request.GetRetryAgeMs()}, idempotent(request.GetAcks()), nil,
		func(response *api.ProduceResponse, err error) { done <- outcome{response, err} })
	if p != nil {
		if stalls := p.share.stalls.Next(); !p.share.isStalled() {
			select {
			case out := <-done:
				return out.response, out.err
			case <-stalls:
			case <-ctx.Done():
			}
		}
		bytes := int64(proto.Size(request) + len(request.GetRecords())*plainRecordBytes)
		if s.stalledCalls.TryAcquire(bytes) {
			defer s.stalledCalls.Release(bytes)
		} else if len(done) == 0 && ctx.Err() == nil {
			return nil, errStalledCall
		}
	}
	select {
	case out := <-done:
		return out.response, out.err
	case <-ctx.Done():
		return nil, fmt.Errorf("the write was not committed in time, so its outcome is unknown: %w", ctx.Err())
	}
}

// Append queues a batch for a partition that this node leads, and calls reply
// exactly once, from any goroutine. Batches are appended in the order of the
// calls. It blocks while the node or the partition has too much that is not yet committed.
func (s *Writes) Append(ctx context.Context, request *api.ProduceRequest, reply func(*api.ProduceResponse, error)) {
	s.append(ctx, request, &statepb.AppendBatch{RetryAgeMs: request.GetRetryAgeMs()}, idempotent(request.GetAcks()), &s.Host.Counters().ProduceErrors, reply)
}

// KafkaBatch is what Kafka's protocol knows of a batch besides its request.
type KafkaBatch struct {
	// Follows says that an earlier batch of the producer is not known to be stored.
	Follows bool
	// AcksAll holds the batch to min.insync.replicas. Every batch waits for a majority.
	AcksAll bool
}

// AppendKafka is Append under the rules that Kafka's producers expect.
func (s *Writes) AppendKafka(ctx context.Context, request *api.ProduceRequest, b KafkaBatch, reply func(*api.ProduceResponse, error)) {
	s.append(ctx, request, &statepb.AppendBatch{KeepsEpoch: true, Follows: b.Follows}, b.AcksAll, &s.Host.Counters().ProduceErrors, reply)
}

// append returns the partition that the batch was proposed to, or nil if it was refused before that.
func (s *Writes) append(ctx context.Context, request *api.ProduceRequest, command *statepb.AppendBatch, acksAll bool, failures *counters.Errors, reply func(*api.ProduceResponse, error)) *Partition {
	began := time.Now()
	p, proposal, err := s.prepare(ctx, request, command)
	if err != nil {
		reply(nil, countFailure(ctx, failures, err))
		return nil
	}
	if !acksAll {
		proposal.Copies = 0
	}
	charge, err := s.admit(ctx, p, request, proposal.Body)
	if err != nil {
		reply(nil, countFailure(ctx, failures, err))
		return nil
	}
	header, _ := batch.ParseHeader(proposal.Body) // it has been validated
	// The callbacks must not refer to the request: a batch that is in the log takes no memory.
	records, bytes, acks := int(header.Count), len(proposal.Body), request.GetAcks()
	waitsForCopies := proposal.Copies > 0
	var once sync.Once
	early := func() { once.Do(func() { reply(&api.ProduceResponse{}, nil) }) }
	proposal.Done = func(message proto.Message, err error) {
		charge.done(message)
		result, _ := message.(*statepb.PartitionResult)
		if failures.Count(err) == nil && !result.GetDuplicate() {
			// One that has waited for more copies can be answered after a later one that has not.
			if invariants.Enabled && !waitsForCopies {
				p.checkCommitted(result.GetOffset(), records)
			}
			p.leader.TopicCounters().Produced.Add(records, bytes)
			p.leader.Counters().Produce.Since(began)
		}
		if err == nil && !idempotent(acks) {
			early()
			return
		}
		once.Do(func() {
			reply(&api.ProduceResponse{Offset: new(result.GetOffset()), AppendTimeMs: result.GetAppendTimeMs(), Duplicate: result.GetDuplicate()}, err)
		})
	}
	proposal.Synced = func() {
		charge.synced()
		if acks == api.Acks_ACKS_LEADER {
			early()
		}
	}
	p.propose(ctx, request, header, proposal)
	if acks == api.Acks_ACKS_NONE {
		early()
	}
	return p
}

// admit is share.admit. The front end counts a batch as it came, so what recompression has added is counted here while it waits.
func (s *Writes) admit(ctx context.Context, p *Partition, request *api.ProduceRequest, body []byte) (*charge, error) {
	if grown := int64(len(body) - len(request.GetBatch())); grown > 0 && len(request.GetBatch()) > 0 {
		if !s.grown.TryAcquire(grown) {
			return nil, errNoMemory
		}
		defer s.grown.Release(grown)
	}
	return p.share.admit(ctx, body)
}

// checkCommitted checks the first two invariants for a batch that is about to be acknowledged.
func (p *Partition) checkCommitted(offset int64, records int) {
	end := offset + int64(records)
	if applied := p.leader.Applied().Offsets().HighWatermark; end > applied {
		invariants.Violated("a batch is acknowledged up to offset %d, but the partition ends at %d", end, applied)
	}
	if previous := p.acknowledgedEnd.Swap(end); offset < previous {
		invariants.Violated("a batch is acknowledged at offset %d, after one that ended at %d", offset, previous)
	}
}

func idempotent(acks api.Acks) bool {
	return acks == api.Acks_ACKS_UNSPECIFIED || acks == api.Acks_ACKS_ALL
}

func (s *Writes) prepare(ctx context.Context, request *api.ProduceRequest, command *statepb.AppendBatch) (*Partition, replication.Proposal, error) {
	var none replication.Proposal
	if request.GetByKey() {
		return nil, none, errcode.New(errcode.Invalid, "by_key is only for Produce: a stream serves the partitions that its broker leads, so name one")
	}
	topic, err := s.Metadata.Topic(ctx, request.GetTopic(), request.GetTopicId(), request.GetPartition())
	if err != nil {
		return nil, none, err
	}
	p, err := s.terms.Leader(ctx, topic.GroupID(request.GetPartition()))
	if err != nil {
		return nil, none, err
	}
	if room := p.leader.Room(ctx, 0); room != replication.Enough {
		return nil, none, noRoom(room, fmt.Sprintf("partition %d of %q", request.GetPartition(), topic.GetName()), topic.Settings.Uploads())
	}
	data, err := s.encode(topic, request)
	if err != nil {
		return nil, none, err
	}
	checkedMs := p.leader.Now().UnixMilli()
	header, times, err := s.validate(ctx, topic, data, checkedMs)
	if err == nil {
		err = checkProducer(header, request)
	}
	keepRecent := s.keepsRecentProducers()
	if err == nil && keepRecent {
		err = p.checkRoomFor(header.ProducerID, checkedMs)
	}
	if err == nil && header.Transactional() {
		err = p.enlist(ctx, request.GetTransactionalId(), metadata.PartitionID{TopicID: topic.GetId(), Partition: request.GetPartition()}, header, command)
	}
	if err != nil {
		return nil, none, err
	}
	if header.MaxTimeMs != times.MaxMs {
		// Some producers leave it unset. Kafka's brokers correct it too.
		data = batch.WithMaxTime(data, times.MaxMs)
	}
	if data, err = s.recompress(ctx, topic, header, data); err != nil {
		return nil, none, err
	}
	partition.SetEventTimes(command, times)
	nowMs := max(p.leader.Now().UnixMilli(), checkedMs) // the checks may have waited
	nowMs = max(nowMs, topic.GetPartitions()[request.GetPartition()].GetCreatedMs())
	head, err := proto.Marshal(&statepb.PartitionCommand{TimeMs: nowMs, KeepRecentProducers: keepRecent, Kind: &statepb.PartitionCommand_Append{Append: command}})
	return p, replication.Proposal{Head: head, Body: data, Copies: copiesFor(topic, request.GetPartition())}, err
}

func (s *env) keepsRecentProducers() bool {
	return s.Metadata.View().FeatureLevel() >= metadata.LevelRecentProducers
}

// KnownStart returns the log start of a partition that this node leads, or -1. It takes no barrier, so it may be behind.
func (s *Writes) KnownStart(topic *metadata.Topic, number int32) int64 {
	if p := s.terms.Leading(topic.GroupID(number)); p != nil {
		return p.leader.Applied().Offsets().LogStart
	}
	return -1
}
