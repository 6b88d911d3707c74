package stream

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// A step that takes the results of windows cannot fold them as they come: an aggregate has no
// inverse, so a revision could not take the place of what it revises. The step keeps each such
// result apart instead, as a member of its group, and works out the group's own result from its
// entry and its members. Once a member's time is final no revision can reach it, and it is settled
// into the entry. Members settle in the order in which they are folded, so that changes no result.

// memberID names a result through all of its revisions.
type memberID struct {
	timeMs int64
	window string
}

func (id memberID) compare(other memberID) int {
	return cmp.Or(cmp.Compare(id.timeMs, other.timeMs), cmp.Compare(id.window, other.window))
}

// member holds what a value was made from, and never changes.
type member struct {
	memberID
	*statepb.PipelineMember
}

func (w *window) addMember(id memberID, m *statepb.PipelineMember) {
	if w.members == nil {
		w.members, w.groups = map[memberID]*statepb.PipelineMember{}, map[string]map[memberID]bool{}
	}
	key := string(m.GetGroup())
	if w.groups[key] == nil {
		w.groups[key] = map[memberID]bool{}
	}
	w.members[id], w.groups[key][id] = m, true
}

func (w *window) removeMember(id memberID) {
	key := string(w.members[id].GetGroup())
	delete(w.members, id)
	delete(w.groups[key], id)
	if len(w.groups[key]) == 0 {
		delete(w.groups, key)
	}
}

// membersOf returns a group's members, by time and then by window.
func (t *table) membersOf(g group) (members []member) {
	if w := t.windowAt(g.startMs); w != nil {
		for id := range w.groups[g.key] {
			members = append(members, member{id, w.members[id]})
		}
	}
	slices.SortFunc(members, func(a, b member) int { return a.compare(b.memberID) })
	return members
}

// replaceMember puts a result in the place of its earlier revision, or only takes that away if the
// event has no current value. It calls changing for each group before it changes that.
func replaceMember[T any](t *table, e event[T], key func(T) string, changing func(group) error) error {
	k, startMs := t.memberKey(e.memberID()), watermark.Floor(e.timeMs, t.size)
	if oldMs, ok := t.memberTimes[e.result.id]; ok {
		oldKey := t.memberKey(memberID{oldMs, e.result.id})
		old, _ := t.get(oldKey)
		// Within a partition the later record wins, since a reset upstream counts revisions from 0 again. Across them only the numbers tell.
		if e.record != nil && e.record.Partition != old.Member.GetRecord().GetPartition() && e.result.revision < old.Member.GetRevision() {
			return nil
		}
		if err := changing(group{watermark.Floor(oldMs, t.size), string(old.Member.GetGroup())}); err != nil {
			return err
		}
		t.remove(oldKey)
	}
	if e.tense != current {
		return nil
	}
	g := group{startMs, key(e.value)}
	entry := pipelinelog.Entry{Member: e.asMember(g.key)}
	if size := usageOf(k, entry).bytes; size > maxMemberBytes {
		return failure(ErrStateTooLarge, "%v takes %d bytes to keep for its revisions, over the limit of %d for one", e.provenance, size, maxMemberBytes)
	}
	if err := changing(g); err != nil {
		return err
	}
	t.put(k, entry)
	return nil
}

func (p *provenance) memberID() memberID { return memberID{p.timeMs, p.result.id} }

// asMember copies what it keeps of a record, which would otherwise hold its whole fetched batch in memory.
func (p *provenance) asMember(key string) *statepb.PipelineMember {
	m := &statepb.PipelineMember{Group: []byte(key), Revision: p.result.revision}
	r := p.record
	if r == nil {
		m.Source = &statepb.PipelineMember_Aggregate{Aggregate: p.result.aggregate}
		return m
	}
	stored := &statepb.PipelineSourceRecord{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value),
		AppendMs: r.AppendTime.UnixMilli(), WatermarkMs: watermark.Millis(r.Watermark),
	}
	for _, h := range r.Headers {
		stored.Headers = append(stored.Headers, &statepb.PipelineHeader{Key: []byte(h.Key), Value: bytes.Clone(h.Value)})
	}
	m.Source = &statepb.PipelineMember_Record{Record: stored}
	return m
}

// provenance is the inverse of asMember.
func (m member) provenance() *provenance {
	p := &provenance{timeMs: m.timeMs, watermarkMs: watermark.None, result: &result{id: m.window, revision: m.GetRevision(), aggregate: m.GetAggregate()}}
	stored := m.GetRecord()
	if stored == nil {
		id, _ := parseWindowID(m.window)
		p.key = []byte(id.Key)
		return p
	}
	p.key, p.record = stored.GetKey(), &client.Record{
		Topic: stored.GetTopic(), Partition: stored.GetPartition(), Offset: stored.GetOffset(), Key: stored.GetKey(), Value: stored.GetValue(),
		EventTime: time.UnixMilli(m.timeMs), AppendTime: time.UnixMilli(stored.GetAppendMs()), Watermark: watermark.Time(stored.GetWatermarkMs()),
	}
	for _, h := range stored.GetHeaders() {
		p.record.Headers = append(p.record.Headers, client.Header{Key: string(h.GetKey()), Value: h.GetValue()})
	}
	return p
}

// recall makes the values of members again. It leaves out those that changed code skips.
func (s Stream[T]) recall(members ...member) (events []event[T], _ error) {
	for _, m := range members {
		from := m.provenance()
		value, err := s.remake(from)
		if errors.Is(err, ErrSkip) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("%v: %w", from, err)
		}
		events = append(events, event[T]{value, from, current})
	}
	return events, nil
}

// errRewired is for a member that came from another kind of step than the one that is to make it again.
var errRewired = failure(ErrChanged, "the state holds it for a step that had another input; change the code back, or reset the pipeline")
