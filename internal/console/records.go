package console

import (
	"cmp"
	"context"
	"net/url"

	"github.com/millpond-log/millpond/internal/batch"
	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/service"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	pageRecords = 50
	// A page ends early if its records take more than maxFetches, as large or aborted ones can.
	maxFetches = 16
	fetchBytes = 256 << 10
)

// Records is a page of one partition's committed records.
type Records struct {
	Partitions int   `json:"partitions"`
	Start      exact `json:"start"`
	Stable     exact `json:"stable"`
	End        exact `json:"end"`
	// The page covers the offsets from From up to Next. Older is where the one before it begins.
	From    exact    `json:"from"`
	Next    exact    `json:"next"`
	Older   exact    `json:"older"`
	Records []record `json:"records"`
}

// seek is where a page begins: at an offset, at a time, or else near the end.
type seek struct {
	topic          string
	partition      int32
	offset, timeMs *int64
	clock          api.Clock
	// single asks for one record, and more of it.
	single bool
}

func parseSeek(query url.Values) (seek, error) {
	partition, partitionErr := number(query, "partition", 32)
	offset, offsetErr := number(query, "offset", 64)
	timeMs, timeErr := number(query, "time", 64)
	clock, ok := map[string]api.Clock{"append": api.Clock_CLOCK_APPEND, "event": api.Clock_CLOCK_EVENT}[cmp.Or(query.Get("clock"), "append")]
	switch err := cmp.Or(partitionErr, offsetErr, timeErr); {
	case err != nil:
		return seek{}, err
	case !ok:
		return seek{}, fault.New(fault.Invalid, "clock is %.40q, and must be append or event", query.Get("clock"))
	case offset != nil && timeMs != nil:
		return seek{}, fault.New(fault.Invalid, "give an offset or a time, not both")
	}
	return seek{query.Get("topic"), int32(*cmp.Or(partition, new(int64))), offset, timeMs, clock, query.Has("single")}, nil
}

// begin stays within the bounds, since a fetch outside them would count as a reader's loss and raise an alert.
func (k seek) begin(bounds *api.PartitionOffsets) int64 {
	offset := bounds.GetStableOffset() - pageRecords
	if k.offset != nil {
		offset = *k.offset
	} else if k.timeMs != nil {
		offset = *cmp.Or(bounds.TimeOffset, &bounds.EndOffset)
	}
	return min(max(offset, bounds.GetStartOffset()), bounds.GetEndOffset())
}

// Records reads through the partition's leader. The caller must have read on the query's topic.
func (c *Console) Records(ctx context.Context, r Request) (*Records, error) {
	s, err := c.service()
	if err != nil {
		return nil, err
	}
	k, err := parseSeek(r.Query)
	if err != nil {
		return nil, err
	}
	described, err := s.Describe(ctx, &api.MetadataRequest{Topics: []string{k.topic}})
	if err != nil {
		return nil, err
	}
	bounds, err := boundsOf(ctx, s, &api.ListOffsetsRequest{Topic: k.topic, Partitions: []int32{k.partition}, TimeMs: k.timeMs, Clock: k.clock})
	if err != nil {
		return nil, err
	}
	topic, from := described.GetTopics()[0], k.begin(bounds)
	page := &Records{
		Partitions: len(topic.GetPartitions()),
		Start:      exact(bounds.GetStartOffset()), Stable: exact(bounds.GetStableOffset()), End: exact(bounds.GetEndOffset()),
		From: exact(from), Next: exact(from), Older: exact(max(from-pageRecords, bounds.GetStartOffset())),
	}
	limits := pageLimits
	if k.single {
		limits = singleLimits
	}
	for i := 0; i < maxFetches && page.Next < page.Stable && len(page.Records) < limits.records; i++ {
		// As batches, because plain records have had their headers' names made valid UTF-8.
		response, err := s.Fetch(ctx, &api.FetchRequest{
			Topic: k.topic, TopicId: topic.GetId(), Partition: k.partition, Offset: int64(page.Next),
			MaxBytes: fetchBytes, Encoding: api.Encoding_ENCODING_BATCHES,
		})
		if err == nil {
			err = page.add(response, limits)
		}
		if err != nil {
			return nil, err
		}
	}
	return page, nil
}

func (page *Records) add(response *api.FetchResponse, limits limits) error {
	page.Stable, page.End = exact(response.GetStableOffset()), exact(response.GetEndOffset())
	for _, b := range response.GetBatches() {
		for r, err := range batch.Records(b.GetData()) {
			if err != nil {
				return fault.New(fault.DataDamaged, "the batch at offset %d cannot be decoded: %v", b.GetBaseOffset(), err)
			}
			if offset := exact(b.GetBaseOffset() + int64(r.OffsetDelta)); offset >= page.Next {
				page.Records, page.Next = append(page.Records, limits.show(r, offset, b.GetAppendTimeMs())), offset+1
			}
			if len(page.Records) == limits.records {
				return nil
			}
		}
	}
	page.Next = exact(response.GetNextOffset())
	return nil
}

// boundsOf asks about one partition.
func boundsOf(ctx context.Context, s *service.Service, request *api.ListOffsetsRequest) (*api.PartitionOffsets, error) {
	response, err := s.ListOffsets(ctx, request)
	if err != nil {
		return nil, err
	}
	bounds := response.GetPartitions()[0]
	return bounds, fault.FromProto(bounds.GetError())
}
