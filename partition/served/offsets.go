package served

import (
	"cmp"
	"context"

	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/partition"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	// maxStepBytes bounds what one request may read to step over records, and maxSteps the partitions that a broker reads at once.
	maxStepBytes = 256 << 20
	maxSteps     = 4
)

// ListOffsets asks each partition's leader for its bounds, and for a record by time or by its distance from the end.
// A partition that cannot answer gets an error of its own.
func (s *Reads) ListOffsets(ctx context.Context, request *api.ListOffsetsRequest) (*api.ListOffsetsResponse, error) {
	partitions := request.GetPartitions()
	if len(partitions) == 0 {
		// "Every partition" includes those that were just added.
		if _, err := s.Metadata.RecentView(ctx); err != nil {
			return nil, err
		}
	}
	topic, err := s.Metadata.Topic(ctx, request.GetTopic(), "", 0)
	for i := 0; err == nil && i < len(partitions); i++ {
		topic, err = s.Metadata.Topic(ctx, request.GetTopic(), topic.GetId(), partitions[i])
	}
	if err != nil {
		return nil, err
	}
	if len(partitions) > len(topic.GetPartitions()) {
		return nil, errcode.New(errcode.Invalid, "the request names a partition twice")
	}
	if len(partitions) == 0 {
		for i := range topic.GetPartitions() {
			partitions = append(partitions, int32(i))
		}
	}
	if request.GetLastRecords() < 0 || request.GetStepMaxBytes() < 0 {
		return nil, errcode.New(errcode.Invalid, "last_records and step_max_bytes cannot be negative")
	}
	share := int32(maxStepBytes / len(partitions))
	query := &api.ListOffsetsRequest{
		TimeMs: request.TimeMs, Clock: request.GetClock(), Isolation: request.GetIsolation(),
		LastRecords: request.LastRecords, BeforeOffset: request.BeforeOffset, FloorOffset: request.GetFloorOffset(),
		StepMaxBytes: min(cmp.Or(request.GetStepMaxBytes(), share), share), Sizes: request.GetSizes(),
	}
	ctx, cancel := context.WithTimeout(ctx, forward.FanOutTimeout)
	defer cancel()
	answers := forward.Map(partitions, func(number int32) *api.PartitionOffsets {
		answer, err := s.offsets(ctx, topic.GroupID(number), query)
		if err != nil {
			answer = &api.PartitionOffsets{Error: errcode.ToProto(err)}
		}
		answer.Partition = number
		return answer
	})
	return &api.ListOffsetsResponse{Partitions: answers}, nil
}

func (r *Reader) listOffsets(ctx context.Context, request *api.ListOffsetsRequest) (*api.PartitionOffsets, error) {
	answer := new(api.PartitionOffsets)
	// The bounds come first: with no hit, no record before the end reported is at or after the time.
	status := r.state.Status()
	var err error
	if request.TimeMs != nil {
		clock := partition.AppendTime
		if request.GetClock() == api.Clock_CLOCK_EVENT {
			clock = partition.EventTime
		}
		var hit partition.Hit
		hit, err = r.SeekTime(ctx, clock, request.GetTimeMs())
		if hit.Found {
			answer.TimeOffset, answer.TimeMs, status = new(hit.Offset), hit.TimeMs, r.state.Status()
		}
	}
	if request.LastRecords != nil && err == nil {
		var stepped partition.Stepped
		stepped, err = r.stepBack(ctx, request, status.HighWatermark)
		answer.LastRecordsOffset, answer.LastRecordsFound, answer.LastRecordsUnfinished = &stepped.Offset, stepped.Records, stepped.Unfinished
	}
	answer.StartOffset, answer.StableOffset, answer.EndOffset = status.LogStart, status.LastStable, status.HighWatermark
	if tiers := r.state.Tiers(); len(tiers.Roots) > 0 {
		answer.LocalStartOffset, answer.RemoteEndOffset = &tiers.LocalStart, &tiers.RemoteEnd
	}
	if request.GetSizes() {
		answer.Size, _ = r.state.Size(ctx, r.leader.History()) // The offsets are worth having without it.
	}
	answer.WatermarkMs = watermark.Optional(status.StableWatermarkMs)
	if status.HighWatermark > 0 {
		answer.IdleMs = new(r.idleMs(status))
	}
	return answer, err
}

func (r *Reader) stepBack(ctx context.Context, request *api.ListOffsetsRequest, end int64) (partition.Stepped, error) {
	step := partition.Step{
		Before: min(*cmp.Or(request.BeforeOffset, &end), end), Floor: request.GetFloorOffset(), Records: request.GetLastRecords(),
		Committed: request.GetIsolation() != api.Isolation_ISOLATION_UNCOMMITTED, MaxBytes: int(request.GetStepMaxBytes()), Local: true,
	}
	local, err := r.stepWithin(ctx, r.stepping, step)
	if err != nil || !local.Unfinished || local.Offset > r.state.Tiers().LocalStart {
		return local, err
	}
	step.Before, step.Records, step.Local = local.Offset, step.Records-local.Records, false
	cold, err := r.stepWithin(ctx, r.steppingCold, step)
	cold.Records += local.Records
	return cold, err
}

func (r *Reader) stepWithin(ctx context.Context, turns *semaphore.Weighted, step partition.Step) (partition.Stepped, error) {
	if err := turns.Acquire(ctx, 1); err != nil {
		return partition.Stepped{}, errcode.New(errcode.Unavailable, "the broker is busy counting records for other requests")
	}
	defer turns.Release(1)
	return r.state.StepBack(ctx, r.leader.History(), step)
}

// idleMs is the time since a partition's last append, which an earlier leader may have stamped ahead of this one's clock.
func (r *Reader) idleMs(status partition.Status) int64 {
	return max(r.source.Now().UnixMilli()-status.LastAppendMs, 0)
}
