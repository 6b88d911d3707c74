package coordstate

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	historyVersion = 1
	pageBytes      = 16 << 10
	// exportPages bounds one response.
	exportPages = 32
)

// offsetHistory has the changes to the groups' offsets in the current segment, so that a
// backup can tell what they were at any time. It takes about as much memory as the
// segment's commits take disk, and is kept with the segment as its lookup.
type offsetHistory struct {
	firstIndex, lastIndex uint64
	opening               *statepb.JournalPage
	openingMs             int64
	// full pages are never changed.
	full []*statepb.JournalPage
	page pageWriter
	// timeMs is that of the changes that are being applied.
	timeMs int64
}

type pageWriter struct {
	lines          bytes.Buffer
	group, topicID string
}

func (w *pageWriter) write(index uint64, timeMs int64, group string, key metadata.PartitionID, offset int64, note *statepb.OffsetNote) {
	change := &api.OffsetChange{Partition: key.Partition, Offset: offset, TimeMs: timeMs}
	if group != w.group {
		change.Group, w.group = group, group
	}
	if key.TopicID != w.topicID {
		change.TopicId, w.topicID = key.TopicID, key.TopicID
	}
	if note != nil {
		change.Metadata, change.LeaderEpoch = append([]byte{}, note.GetMetadata()...), note.GetLeaderEpoch()
	}
	_, _ = protodelim.MarshalTo(&w.lines, &statepb.JournalLine{Index: index, Change: change}) // its strings came from a message
}

func (w *pageWriter) toProto(lastIndex uint64) *statepb.JournalPage {
	return &statepb.JournalPage{LastIndex: lastIndex, Lines: slices.Clone(w.lines.Bytes())}
}

// begin precedes the changes of an entry, so that a page holds whole entries.
func (h *offsetHistory) begin(index uint64, timeMs int64) {
	if h.page.lines.Len() >= pageBytes {
		h.full, h.page = append(h.full, h.page.toProto(h.lastIndex)), pageWriter{}
	}
	h.lastIndex, h.timeMs = index, timeMs
}

// record does nothing in a nil history, which is that of staged offsets.
func (h *offsetHistory) record(group string, key metadata.PartitionID, offset int64, note *statepb.OffsetNote) {
	if h != nil {
		h.page.write(h.lastIndex, h.timeMs, group, key, max(offset, -1), note)
	}
}

func (h *offsetHistory) toProto() *statepb.OffsetJournal {
	return &statepb.OffsetJournal{
		Version: historyVersion, FirstIndex: h.firstIndex, LastIndex: h.lastIndex, Opening: h.opening, OpeningMs: h.openingMs,
		Pages: append(slices.Clip(h.full), h.page.toProto(h.lastIndex)),
	}
}

func decodeHistory(lookup []byte) (*statepb.OffsetJournal, error) {
	stored := new(statepb.OffsetJournal)
	if err := proto.Unmarshal(lookup, stored); err != nil || stored.GetVersion() != historyVersion {
		return nil, fmt.Errorf("the history of offsets is %w", statemachine.ErrUnreadable)
	}
	return stored, nil
}

// loadHistory goes on with the last page, so that the pages do not depend on when a replica was restored.
func loadHistory(lookup []byte) (h offsetHistory, err error) {
	if len(lookup) == 0 {
		return h, nil
	}
	stored, err := decodeHistory(lookup)
	if err != nil {
		return h, err
	}
	h = offsetHistory{firstIndex: stored.GetFirstIndex(), lastIndex: stored.GetLastIndex(), opening: stored.GetOpening(), openingMs: stored.GetOpeningMs()}
	if pages := stored.GetPages(); len(pages) > 0 {
		var last api.ExportOffsetsResponse
		err = readPage(&last, pages[len(pages)-1], 0)
		h.full = pages[:len(pages)-1]
		h.page.lines.Write(pages[len(pages)-1].GetLines())
		for _, change := range last.GetChanges() {
			h.page.group, h.page.topicID = change.GetGroup(), change.GetTopicId()
		}
	}
	return h, err
}

// StartSegment implements statemachine.Machine.
func (m *Machine) StartSegment(first uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var opening pageWriter
	for _, g := range sortedValues(m.groups.byName) {
		for _, o := range g.list() {
			opening.write(first-1, 0, g.name, metadata.IDOf(o), o.GetOffset(), o.GetNote())
		}
	}
	m.history = offsetHistory{firstIndex: first, lastIndex: first - 1, opening: opening.toProto(first - 1), openingMs: m.clock()}
}

// ExportOffsets returns the changes after an index. If the log no longer has them
// all, it starts from nothing at its oldest segment.
func (m *Machine) ExportOffsets(ctx context.Context, history statemachine.History, after uint64) (*api.ExportOffsetsResponse, error) {
	m.mu.RLock()
	h, segments := m.history.toProto(), history.Segments()
	m.mu.RUnlock()
	lastIndex := h.GetLastIndex()
	fresh := after == 0 || after+1 < segments[0] || after > lastIndex
	if fresh {
		after = segments[0] - 1
	}
	if after+1 < h.GetFirstIndex() {
		i, _ := slices.BinarySearch(segments, after+2)
		lookup, err := history.Lookup(ctx, segments[i-1])
		if errors.Is(err, segment.ErrDropped) {
			return nil, errcode.New(errcode.Unavailable, "the history of offsets changed under the read")
		} else if err != nil {
			return nil, err
		}
		if h, err = decodeHistory(lookup); err != nil {
			return nil, err
		}
		h.LastIndex = segments[i] - 1
	}
	response := &api.ExportOffsetsResponse{Position: h.GetLastIndex()}
	pages := slices.DeleteFunc(h.GetPages(), func(p *statepb.JournalPage) bool { return p.GetLastIndex() <= after })
	if len(pages) > exportPages {
		pages, response.Position = pages[:exportPages], pages[exportPages-1].GetLastIndex()
	}
	response.More = response.GetPosition() < lastIndex
	if fresh {
		response.SinceMs = new(h.GetOpeningMs())
		if err := readPage(response, h.GetOpening(), 0); err != nil {
			return nil, err
		}
	}
	for _, page := range pages {
		if err := readPage(response, page, after+1); err != nil {
			return nil, err
		}
	}
	return response, nil
}

func readPage(into *api.ExportOffsetsResponse, page *statepb.JournalPage, from uint64) error {
	var group, topicID string
	for lines := bytes.NewReader(page.GetLines()); lines.Len() > 0; {
		var line statepb.JournalLine
		if err := protodelim.UnmarshalFrom(lines, &line); err != nil || line.GetChange() == nil {
			return fmt.Errorf("the history of offsets is %w", statemachine.ErrUnreadable)
		}
		c := line.GetChange()
		group, topicID = cmp.Or(c.GetGroup(), group), cmp.Or(c.GetTopicId(), topicID)
		c.Group, c.TopicId = group, topicID
		if line.GetIndex() >= from {
			into.Changes = append(into.Changes, c)
		}
	}
	return nil
}
