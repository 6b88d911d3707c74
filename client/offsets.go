package client

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/millpond-log/millpond/internal/format/watermark"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// OffsetQuery asks for the offsets of a topic.
type OffsetQuery struct {
	Topic string
	// Partitions defaults to all of them.
	Partitions []int32
	// Time, unless it is zero, also looks up the first record at or after it on Clock.
	Time  time.Time
	Clock Clock
	// Last, unless it is 0, also steps back over that many records from the end, as a read with Isolation counts them.
	Last      int64
	Isolation Isolation
	// Sizes also measures each partition.
	Sizes bool
}

// PartitionSize counts the bytes of the retained batches, as one replica stores them. A batch that has been
// copied to the object store, and has yet to leave the brokers, is both local and remote.
type PartitionSize struct {
	TotalBytes, LocalBytes, RemoteBytes int64
	// Known is false unless the query asked, and the leader could tell.
	Known bool
}

// PartitionOffsets answers an [OffsetQuery] for one partition.
type PartitionOffsets struct {
	Partition int32
	// StartOffset is the earliest offset, and EndOffset the one that the next record gets.
	StartOffset, EndOffset int64
	// StableOffset is the first offset of the oldest open transaction, or else EndOffset.
	StableOffset int64
	// The brokers have the records from LocalStartOffset on, and the object store has those before
	// RemoteEndOffset. Both are StartOffset for a partition that has none in the store.
	LocalStartOffset, RemoteEndOffset int64
	Size                              PartitionSize
	// AtTime is the offset of the first record at or after the query's Time, and
	// Time is that record's time. When there is none, they are EndOffset and zero.
	AtTime int64
	Time   time.Time
	// AtLast is the offset of the first of the query's Last records, or StartOffset if there are fewer.
	AtLast int64
	// Watermark is the partition's as of StableOffset, or zero while it has none.
	Watermark time.Time
	// IdleFor is the time since the last append, by the leader's clock. It is the
	// greatest Duration if there has been none.
	IdleFor time.Duration
}

// ListOffsets returns offsets in partition order. It waits for every partition
// that it was asked about to have a leader.
func (c *Client) ListOffsets(ctx context.Context, q OffsetQuery) ([]PartitionOffsets, error) {
	req := &pb.ListOffsetsRequest{Topic: q.Topic, Partitions: q.Partitions, Sizes: q.Sizes}
	if !q.Time.IsZero() {
		// Records have whole milliseconds, so round up.
		req.TimeMs = new(q.Time.Add(time.Millisecond - 1).UnixMilli())
	}
	if q.Clock == EventClock {
		req.Clock = pb.Clock_CLOCK_EVENT
	}
	if q.Last != 0 {
		req.LastRecords, req.Isolation = &q.Last, q.Isolation.toProto()
	}
	resp, err := c.listOffsets(ctx, req)
	if err != nil {
		return nil, err
	}
	var offsets []PartitionOffsets
	for _, p := range resp.GetPartitions() {
		o := PartitionOffsets{
			Partition: p.GetPartition(), StartOffset: p.GetStartOffset(), EndOffset: p.GetEndOffset(),
			StableOffset: p.GetStableOffset(), AtTime: p.GetEndOffset(), AtLast: p.GetEndOffset(),
			LocalStartOffset: max(p.GetLocalStartOffset(), p.GetStartOffset()), RemoteEndOffset: max(p.GetRemoteEndOffset(), p.GetStartOffset()),
			Watermark: watermark.Time(watermark.FromOptional(p.WatermarkMs)), IdleFor: math.MaxInt64,
		}
		if size := p.GetSize(); size != nil {
			o.Size = PartitionSize{size.GetTotalBytes(), size.GetLocalBytes(), size.GetRemoteBytes(), true}
		}
		if p.IdleMs != nil {
			o.IdleFor = time.Duration(p.GetIdleMs()) * time.Millisecond
		}
		if p.TimeOffset != nil {
			o.AtTime, o.Time = p.GetTimeOffset(), time.UnixMilli(p.GetTimeMs())
		}
		if q.Last != 0 {
			if o.AtLast, err = c.finishStep(ctx, req, p); err != nil {
				return nil, err
			}
		}
		offsets = append(offsets, o)
	}
	slices.SortFunc(offsets, func(a, b PartitionOffsets) int { return cmp.Compare(a.Partition, b.Partition) })
	return offsets, nil
}

func (c *Client) listOffsets(ctx context.Context, req *pb.ListOffsetsRequest) (*pb.ListOffsetsResponse, error) {
	subjects := []subject{{topic: req.GetTopic()}}
	for _, p := range req.GetPartitions() {
		subjects = append(subjects, subject{topic: req.GetTopic(), partition: p})
	}
	kind := reading
	if req.LastRecords != nil {
		kind = stepping
	}
	resp, err := callAbout(ctx, c, kind, listEveryOffset, req, subjects...)
	for _, p := range resp.GetPartitions() {
		if req.LastRecords != nil && p.LastRecordsOffset == nil {
			return nil, TopicPartition{req.GetTopic(), p.GetPartition()}.wrap(errCannotCount)
		}
	}
	return resp, err
}

// listEveryOffset is the ListOffsets method, except that it fails if any partition does.
func listEveryOffset(broker pb.BrokerServiceClient, ctx context.Context, req *pb.ListOffsetsRequest, opts ...grpc.CallOption) (*pb.ListOffsetsResponse, error) { //nolint:revive // the order of a method expression
	resp, err := broker.ListOffsets(ctx, req, opts...)
	for _, p := range resp.GetPartitions() {
		if p.GetError() != nil {
			return nil, TopicPartition{req.GetTopic(), p.GetPartition()}.wrap(&brokerError{p.GetError()})
		}
	}
	return resp, err
}
