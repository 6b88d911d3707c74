package console

import (
	"context"
	"math"
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A scan goes through one partition's committed records in its seek's direction, a stretch at a time.
//
// Every record between begin and reached that the search picks has been taken, or is in found.
type scan struct {
	*reading
	partition int32
	// bounds is nil if the partition did not answer.
	bounds         *api.PartitionOffsets
	begin, reached int64
	// reachedMs is the append time of the last record looked at. Append times never
	// fall within a partition, so no record that is yet to be found comes before it.
	reachedMs int64
	// found has the nearest record first.
	found []record
	bytes int
	// err ends the scan.
	err error
}

// reading is what the scans of one page share.
type reading struct {
	seek
	service *Services
	topic   *api.Topic
	// A stretch takes about stretchBytes, and ends early once it has found keep records.
	stretchBytes, keep int
}

// start places the scan at an offset that is within its bounds.
func (s *scan) start(offset int64) {
	s.begin, s.reachedMs = offset, math.MinInt64
	if s.backward {
		s.begin, s.reachedMs = min(offset, s.bounds.GetStableOffset()), math.MaxInt64
	}
	s.reached = s.begin
}

// more reports whether there are offsets left to read.
func (s *scan) more() bool {
	if s.err != nil {
		return false
	}
	if s.backward {
		return s.reached > s.bounds.GetStartOffset()
	}
	return s.reached < s.bounds.GetStableOffset()
}

// nextMs is the append time of the next record, or else a bound on it.
func (s *scan) nextMs() int64 {
	if len(s.found) > 0 {
		return int64(s.found[0].AppendTimeMs)
	}
	return s.reachedMs
}

// covered returns the offsets that the records taken so far account for.
func (s *scan) covered() (from, to int64) {
	switch {
	case s.backward && len(s.found) > 0:
		return int64(s.found[0].Offset) + 1, s.begin
	case s.backward:
		return s.reached, s.begin
	case len(s.found) > 0:
		return s.begin, int64(s.found[0].Offset)
	}
	return s.begin, s.reached
}

// advance reads the next stretch. It is for a scan that has more, and nothing in found.
func (s *scan) advance(ctx context.Context) {
	if s.backward {
		s.err = s.readBefore(ctx)
	} else {
		s.err = s.readAfter(ctx)
	}
}

func (s *scan) readAfter(ctx context.Context) error {
	next, err := s.fetch(ctx, s.reached, s.bounds.GetStableOffset(), func(r stored) bool {
		s.reached, s.reachedMs = r.offset+1, r.appendTimeMs
		if s.search.matches(r.RecordView) {
			s.found = append(s.found, s.limits.show(r, s.search.text))
		}
		return len(s.found) < s.keep
	})
	if err == nil {
		s.reached = next
	}
	return err
}

// readBefore has the leader step back, and then reads forwards to where the step began.
func (s *scan) readBefore(ctx context.Context) error {
	from, count, err := s.stepBack(ctx)
	if err != nil {
		return err
	}
	var found []record
	reached, reachedMs := from, s.reachedMs
	for next := from; count > 0 && next < s.reached; {
		next, err = s.fetch(ctx, next, s.reached, func(r stored) bool {
			count, reachedMs = count-1, min(reachedMs, r.appendTimeMs)
			if s.search.matches(r.RecordView) {
				found = append(found, s.limits.show(r, s.search.text))
			}
			if len(found) > s.keep {
				// The stretch now begins after the record that there is no room for.
				reached, reachedMs, found = int64(found[0].Offset)+1, int64(found[1].AppendTimeMs), found[1:]
			}
			return count > 0
		})
		if err != nil {
			return err
		}
	}
	slices.Reverse(found)
	s.reached, s.reachedMs, s.found = reached, reachedMs, found
	return nil
}

// stepBack returns where the stretch before reached begins, and how many records it has.
func (s *scan) stepBack(ctx context.Context) (from, count int64, _ error) {
	records := int64(s.keep)
	if s.search.active() {
		records = math.MaxInt64
	}
	step, err := boundsOf(ctx, s.service, &api.ListOffsetsRequest{
		Topic: s.topic.GetName(), Partitions: []int32{s.partition},
		LastRecords: &records, BeforeOffset: new(s.reached), StepMaxBytes: int32(s.stretchBytes),
	})
	if err != nil {
		return 0, 0, err
	}
	if step.LastRecordsOffset == nil {
		return 0, 0, errOldLeader
	}
	if step.GetLastRecordsFound() == 0 {
		s.bytes += s.stretchBytes // No fetch will count what the leader has read.
	}
	// Retention may have passed the scan, and then there is nothing more to read.
	s.bounds.StartOffset = max(s.bounds.GetStartOffset(), step.GetStartOffset())
	return min(step.GetLastRecordsOffset(), s.reached), step.GetLastRecordsFound(), nil
}

var errOldLeader = errcode.New(errcode.Unavailable, "its leader runs a version that cannot step back over records; seek to a time or an offset")

// stored is a record with its place in the log.
type stored struct {
	batch.RecordView
	partition            int32
	offset, appendTimeMs int64
}

// fetch visits the records of one response from an offset up to end, until visit returns false. It returns where to go on.
func (s *scan) fetch(ctx context.Context, from, end int64, visit func(stored) bool) (next int64, _ error) {
	// As batches, because plain records have had their headers' names made valid UTF-8.
	response, err := s.service.Reads.Fetch(ctx, &api.FetchRequest{
		Topic: s.topic.GetName(), TopicId: s.topic.GetId(), Partition: s.partition, Offset: from,
		MaxBytes: int32(s.stretchBytes), Encoding: api.Encoding_ENCODING_BATCHES,
	})
	if err != nil {
		return 0, err
	}
	if response.GetNextOffset() <= from {
		return 0, errcode.New(errcode.Unavailable, "its leader has nothing to read at offset %d yet", from)
	}
	if len(response.GetBatches()) == 0 {
		s.bytes += s.stretchBytes // The leader has read aborted records.
	}
	for _, b := range response.GetBatches() {
		// A response can hold hundreds of batches that each decompress to 64 MiB.
		if ctx.Err() != nil {
			return 0, errcode.New(errcode.Unavailable, "its records took too long to decode")
		}
		s.bytes += len(b.GetData())
		for r, err := range batch.Scan(b.GetData()) {
			offset := b.GetBaseOffset() + int64(r.OffsetDelta)
			switch {
			case err != nil:
				return 0, errcode.New(errcode.DataDamaged, "the batch at offset %d cannot be decoded: %v", b.GetBaseOffset(), err)
			case offset >= end:
				return end, nil
			case offset >= from && !visit(stored{r, s.partition, offset, b.GetAppendTimeMs()}):
				return offset + 1, nil
			}
		}
	}
	return min(response.GetNextOffset(), end), nil
}

// boundsOf asks about one partition.
func boundsOf(ctx context.Context, s *Services, request *api.ListOffsetsRequest) (*api.PartitionOffsets, error) {
	response, err := s.Reads.ListOffsets(ctx, request)
	if err != nil {
		return nil, err
	}
	bounds := response.GetPartitions()[0]
	return bounds, errcode.FromProto(bounds.GetError())
}
