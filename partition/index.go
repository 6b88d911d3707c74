package partition

import (
	"fmt"
	"math"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	indexVersion = 2
	noTime       = math.MinInt64
	// A lookup reads at most this much before it reaches the batch that it wants.
	markBytes   = 64 << 10
	markEntries = 512
)

// Mark is a partition's state just before one entry of its log. Reading on from
// a mark gives every later batch its offset, append time and watermarks.
type Mark struct {
	index        uint64
	offset       int64
	appendTimeMs int64
	totalBytes   int64
	// maxEventTimeMs covers the segment's batches before the mark.
	maxEventTimeMs int64
	watermarkMs    int64
}

// after returns the mark that follows a batch that is stored at an offset.
func (m Mark) after(entry segment.Entry, offset int64, header batch.Header, timeMs int64, times eventTimes) Mark {
	return Mark{
		index:          entry.Index + 1,
		offset:         offset + int64(header.LastOffsetDelta) + 1,
		appendTimeMs:   max(m.appendTimeMs, timeMs),
		totalBytes:     m.totalBytes + int64(len(entry.Body)),
		maxEventTimeMs: max(m.maxEventTimeMs, times.maxMs),
		watermarkMs:    max(m.watermarkMs, times.watermarkMs),
	}
}

// Aborted is the extent of an aborted transaction.
type Aborted struct {
	ProducerID   int64
	FirstOffset  int64
	MarkerOffset int64
}

// summary is what a search needs to know of a segment to pass it by.
type summary struct {
	first, end         Mark
	stableOffset       int64
	maxEventTimeEverMs int64
}

// segmentIndex is the index of one segment.
type segmentIndex struct {
	summary
	marks   []Mark    // ascending; the first is summary.first
	refused []uint64  // ascending indexes of entries whose batch took no offsets
	aborted []Aborted // those whose marker is in the segment, in marker order
	// longestAborted is the most offsets that one of those spans.
	longestAborted int64
	// chunkBytes of compacted data follow the last mark. A lookup should not have to read through them.
	chunkBytes int
}

func (s *segmentIndex) add(entry segment.Entry, offset int64, header batch.Header, timeMs int64, times eventTimes) {
	last := s.marks[len(s.marks)-1]
	if s.end.totalBytes-last.totalBytes+int64(s.chunkBytes) >= markBytes || entry.Index-last.index >= markEntries {
		mark := s.end
		mark.index = entry.Index
		s.marks, s.chunkBytes = append(s.marks, mark), 0
	}
	s.end = s.end.after(entry, offset, header, timeMs, times)
}

func (s *segmentIndex) addAborted(a Aborted) {
	s.aborted, s.longestAborted = append(s.aborted, a), max(s.longestAborted, a.MarkerOffset-a.FirstOffset)
}

func (s segmentIndex) memoryBytes() int {
	return 220 + 48*len(s.marks) + 8*len(s.refused) + 24*len(s.aborted)
}

func (m Mark) toProto() *statepb.Mark {
	return &statepb.Mark{
		Index: m.index, Offset: m.offset, AppendTimeMs: m.appendTimeMs, TotalBytes: m.totalBytes,
		MaxEventTimeMs: m.maxEventTimeMs, WatermarkMs: m.watermarkMs,
	}
}

func markFromProto(m *statepb.Mark) Mark {
	return Mark{m.GetIndex(), m.GetOffset(), m.GetAppendTimeMs(), m.GetTotalBytes(), m.GetMaxEventTimeMs(), m.GetWatermarkMs()}
}

func (s segmentIndex) encode() ([]byte, error) {
	index := &statepb.SegmentIndex{
		Version: indexVersion, End: s.end.toProto(), StableOffset: s.stableOffset,
		MaxEventTimeEverMs: s.maxEventTimeEverMs, Refused: s.refused,
	}
	for _, mark := range s.marks {
		index.Marks = append(index.Marks, mark.toProto())
	}
	for _, a := range s.aborted {
		index.Aborted = append(index.Aborted, &statepb.AbortedRange{ProducerId: a.ProducerID, FirstOffset: a.FirstOffset, MarkerOffset: a.MarkerOffset})
	}
	return proto.Marshal(index)
}

func decodeIndex(lookup []byte) (segmentIndex, error) {
	var index statepb.SegmentIndex
	if err := proto.Unmarshal(lookup, &index); err != nil || index.GetVersion() != indexVersion || len(index.GetMarks()) == 0 {
		return segmentIndex{}, fmt.Errorf("a segment's index is %w", statemachine.ErrUnreadable)
	}
	s := segmentIndex{refused: index.GetRefused(), marks: make([]Mark, len(index.GetMarks()))}
	for i, mark := range index.GetMarks() {
		s.marks[i] = markFromProto(mark)
	}
	for _, a := range index.GetAborted() {
		s.addAborted(Aborted{a.GetProducerId(), a.GetFirstOffset(), a.GetMarkerOffset()})
	}
	s.summary = summary{s.marks[0], markFromProto(index.GetEnd()), index.GetStableOffset(), index.GetMaxEventTimeEverMs()}
	return s, nil
}
