package client

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// One CountRecords has the brokers read about countBytes at most, of countWorkers partitions at a time.
	countBytes   = 1 << 30
	countWorkers = 8
)

// stepping is a call that reads the log. Asking a second broker soon would only double the work.
var stepping = callKind{hedgeAfter: 4 * time.Second}

// errCannotCount is for a partition whose leader, or the broker that was asked, is of version 0.1.0.
var errCannotCount = invalid("its broker is too old to count records; upgrade the brokers first")

// OffsetRange is the offsets of a partition from From up to, and not including, To.
type OffsetRange struct {
	Partition int32
	From, To  int64
}

// RecordCount is a number of records, or an upper bound on it.
type RecordCount struct {
	Records int64
	Exact   bool
}

// CountRecords returns how many committed records the ranges of a topic hold. That can be far fewer than
// their offsets, which markers, aborted records and what compaction has removed also take. Counting reads
// the log, so a range over its share of 1 GiB, or over 256 MiB, gives an upper bound. So does an open transaction,
// and so does a broker of version 0.1.0.
func (c *Client) CountRecords(ctx context.Context, topic string, ranges []OffsetRange) (RecordCount, error) {
	var mu sync.Mutex
	total := RecordCount{Exact: true}
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(countWorkers)
	for _, r := range ranges {
		if r.From >= r.To {
			continue
		}
		workers.Go(func() error {
			count, err := c.countRange(ctx, topic, r, max(countBytes/len(ranges), 1), ReadCommitted)
			mu.Lock()
			defer mu.Unlock()
			total = RecordCount{total.Records + count.Records, total.Exact && count.Exact}
			return err
		})
	}
	if err := workers.Wait(); err != nil {
		return RecordCount{}, err
	}
	return total, nil
}

func (c *Client) countRange(ctx context.Context, topic string, r OffsetRange, maxBytes int, isolation Isolation) (RecordCount, error) {
	resp, err := c.listOffsets(ctx, &pb.ListOffsetsRequest{
		Topic: topic, Partitions: []int32{r.Partition}, LastRecords: new(int64(math.MaxInt64)),
		BeforeOffset: &r.To, FloorOffset: r.From, StepMaxBytes: int32(maxBytes), Isolation: isolation.toProto(),
	})
	if errors.Is(err, errCannotCount) {
		return RecordCount{Records: r.To - r.From}, nil
	} else if err != nil {
		return RecordCount{}, err
	}
	p := resp.GetPartitions()[0]
	if isolation == ReadCommitted && p.GetStableOffset() < min(r.To, p.GetEndOffset()) {
		// An open transaction may yet commit, so the bound must have its records.
		return c.countRange(ctx, topic, r, maxBytes, ReadUncommitted)
	}
	count := RecordCount{Records: p.GetLastRecordsFound(), Exact: isolation == ReadCommitted && !p.GetLastRecordsUnfinished()}
	if p.GetLastRecordsUnfinished() {
		count.Records += p.GetLastRecordsOffset() - max(r.From, p.GetStartOffset())
	}
	return count, nil
}

// finishStep goes on with a step back that the broker has cut short, and returns where it ends.
func (c *Client) finishStep(ctx context.Context, first *pb.ListOffsetsRequest, p *pb.PartitionOffsets) (int64, error) {
	for left := first.GetLastRecords(); p.GetLastRecordsUnfinished(); {
		left -= p.GetLastRecordsFound()
		if p.GetLastRecordsOffset()-p.GetStartOffset() <= left {
			return p.GetStartOffset(), nil // there are too few offsets left to hold more
		}
		resp, err := c.listOffsets(ctx, &pb.ListOffsetsRequest{
			Topic: first.GetTopic(), Partitions: []int32{p.GetPartition()}, Isolation: first.GetIsolation(),
			LastRecords: new(left), BeforeOffset: p.LastRecordsOffset,
		})
		if err != nil {
			return 0, err
		}
		p = resp.GetPartitions()[0]
	}
	return p.GetLastRecordsOffset(), nil
}
