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

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	journalVersion = 1
	pageBytes      = 16 << 10
	// exportPages bounds one response.
	exportPages = 32
)

// journal is the history of the groups' offsets in the current segment, so that a
// backup can tell what they were at any time. It takes about as much memory as the
// segment's commits take disk, and is kept with the segment as its lookup.
type journal struct {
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

func (w *pageWriter) write(index uint64, timeMs int64, group string, key partitionKey, offset int64, note *statepb.OffsetNote) {
	change := &api.OffsetChange{Partition: key.partition, Offset: offset, TimeMs: timeMs}
	if group != w.group {
		change.Group, w.group = group, group
	}
	if key.topicID != w.topicID {
		change.TopicId, w.topicID = key.topicID, key.topicID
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
func (j *journal) begin(index uint64, timeMs int64) {
	if j.page.lines.Len() >= pageBytes {
		j.full, j.page = append(j.full, j.page.toProto(j.lastIndex)), pageWriter{}
	}
	j.lastIndex, j.timeMs = index, timeMs
}

// record does nothing in a nil journal, which is that of staged offsets.
func (j *journal) record(group string, key partitionKey, offset int64, note *statepb.OffsetNote) {
	if j != nil {
		j.page.write(j.lastIndex, j.timeMs, group, key, max(offset, -1), note)
	}
}

func (j *journal) toProto() *statepb.OffsetJournal {
	return &statepb.OffsetJournal{
		Version: journalVersion, FirstIndex: j.firstIndex, LastIndex: j.lastIndex, Opening: j.opening, OpeningMs: j.openingMs,
		Pages: append(slices.Clip(j.full), j.page.toProto(j.lastIndex)),
	}
}

func decodeJournal(lookup []byte) (*statepb.OffsetJournal, error) {
	stored := new(statepb.OffsetJournal)
	if err := proto.Unmarshal(lookup, stored); err != nil || stored.GetVersion() != journalVersion {
		return nil, fmt.Errorf("the history of offsets is %w", statemachine.ErrUnreadable)
	}
	return stored, nil
}

func (j *journal) load(stored *statepb.OffsetJournal) {
	*j = journal{
		firstIndex: stored.GetFirstIndex(), lastIndex: stored.GetLastIndex(), opening: stored.GetOpening(), openingMs: stored.GetOpeningMs(),
		full: slices.DeleteFunc(stored.GetPages(), func(p *statepb.JournalPage) bool { return len(p.GetLines()) == 0 }),
	}
}

// StartSegment implements statemachine.Machine.
func (m *Machine) StartSegment(first uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var opening pageWriter
	for _, g := range sortedValues(m.groups.byName) {
		for _, o := range g.list() {
			opening.write(first-1, 0, g.name, offsetKey(o), o.GetOffset(), o.GetNote())
		}
	}
	m.journal = journal{firstIndex: first, lastIndex: first - 1, opening: opening.toProto(first - 1), openingMs: m.clock()}
}

// ExportOffsets returns the changes after an index. If the log no longer has them
// all, it starts from nothing at its oldest segment.
func (m *Machine) ExportOffsets(ctx context.Context, history statemachine.History, after uint64) (*api.ExportOffsetsResponse, error) {
	m.mu.RLock()
	j, segments := m.journal.toProto(), history.Segments()
	m.mu.RUnlock()
	lastIndex := j.GetLastIndex()
	fresh := after == 0 || after+1 < segments[0] || after > lastIndex
	if fresh {
		after = segments[0] - 1
	}
	if after+1 < j.GetFirstIndex() {
		i, _ := slices.BinarySearch(segments, after+2)
		lookup, err := history.Lookup(ctx, segments[i-1])
		if errors.Is(err, segment.ErrDropped) {
			return nil, errcode.New(errcode.Unavailable, "the history of offsets changed under the read")
		} else if err != nil {
			return nil, err
		}
		if j, err = decodeJournal(lookup); err != nil {
			return nil, err
		}
		j.LastIndex = segments[i] - 1
	}
	response := &api.ExportOffsetsResponse{Position: j.GetLastIndex()}
	pages := slices.DeleteFunc(j.GetPages(), func(p *statepb.JournalPage) bool { return p.GetLastIndex() <= after })
	if len(pages) > exportPages {
		pages, response.Position = pages[:exportPages], pages[exportPages-1].GetLastIndex()
	}
	response.More = response.GetPosition() < lastIndex
	if fresh {
		response.SinceMs = new(j.GetOpeningMs())
		if err := readPage(response, j.GetOpening(), 0); err != nil {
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
		if c.Group, c.TopicId = group, topicID; line.GetIndex() >= from {
			into.Changes = append(into.Changes, c)
		}
	}
	return nil
}
