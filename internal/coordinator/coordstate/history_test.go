package coordstate

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"testing"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/storage/segment"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A mirror is the machine's log, and a backup that follows it. Every rig has one, so
// each test also checks that no change of an offset is missing from the history.
type mirror struct {
	segments []uint64
	lookups  map[uint64][]byte
	position uint64
	offsets  map[string]string
}

func (m *mirror) Segments() []uint64 { return m.segments }

func (m *mirror) Lookup(_ context.Context, first uint64) ([]byte, error) {
	return m.lookups[first], nil
}

func (m *mirror) ReadLeased(ctx context.Context, _ *segment.Lease, from, to uint64, maxBytes int) ([]segment.Entry, error) {
	return m.Read(ctx, from, to, maxBytes)
}

func (m *mirror) Read(context.Context, uint64, uint64, int) ([]segment.Entry, error) {
	return nil, errors.New("the history reads no entries")
}

func (r *rig) roll() {
	if n := len(r.mirror.segments); n > 0 {
		_, lookup, err := r.machine.Checkpoint()
		r.want(ok, err)
		r.mirror.lookups[r.mirror.segments[n-1]] = lookup
	}
	r.mirror.segments = append(r.mirror.segments, r.index+1)
	r.machine.StartSegment(r.index + 1)
	if r.twin != nil {
		r.twin.StartSegment(r.index + 1)
	}
}

// export brings the mirror up to date, and returns the responses.
func (r *rig) export() (pages []*api.ExportOffsetsResponse) {
	for m := &r.mirror; len(pages) == 0 || pages[len(pages)-1].GetMore(); {
		page, err := r.machine.ExportOffsets(context.Background(), m, m.position)
		r.want(ok, err)
		if page.SinceMs != nil {
			clear(m.offsets)
		}
		for _, c := range page.GetChanges() {
			key := fmt.Sprint(c.GetGroup(), "/", c.GetTopicId(), "/", c.GetPartition())
			m.offsets[key] = fmt.Sprint(c.GetOffset(), c.Metadata != nil, string(c.GetMetadata()), c.GetLeaderEpoch())
			if c.GetOffset() < 0 {
				delete(m.offsets, key)
			}
		}
		m.position, pages = page.GetPosition(), append(pages, page)
	}
	return pages
}

func (r *rig) wantMirrored() {
	r.t.Helper()
	want := map[string]string{}
	for name, g := range r.machine.groups.byName {
		for _, o := range g.list() {
			note := o.GetNote()
			want[fmt.Sprint(name, "/", o.GetTopicId(), "/", o.GetPartition())] = fmt.Sprint(o.GetOffset(), note != nil, string(note.GetMetadata()), note.GetLeaderEpoch())
		}
	}
	if !maps.Equal(r.mirror.offsets, want) {
		r.t.Fatalf("the history amounts to %v, but the offsets are %v", r.mirror.offsets, want)
	}
}

// followHistory rolls, restarts, drops segments and exports, at periods that share no factor.
func (r *rig) followHistory() {
	r.t.Helper()
	if r.index%7 == 0 {
		r.roll()
	}
	if r.index%5 == 0 {
		state, lookup, err := r.machine.Checkpoint()
		r.want(ok, err)
		restored := NewMachine()
		r.want(ok, restored.Restore(state, lookup))
		r.machine.history = restored.history
	}
	if r.index%23 == 0 {
		r.mirror.segments = r.mirror.segments[len(r.mirror.segments)-1:]
	}
	if r.index%3 == 0 {
		r.export()
		r.wantMirrored()
	}
}

func TestALongHistoryIsExportedInPages(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	const commits, partitions = 300, 200
	for offset := range int64(commits) {
		var offsets []*statepb.Offset
		for partition := range int32(partitions) {
			offsets = append(offsets, offsetAt(metadata.PartitionID{TopicID: "a", Partition: partition}, offset, 0))
		}
		r.want(ok, r.commit(nil, offsets...))
	}
	pages, changes := r.export(), 0
	for _, page := range pages {
		changes += len(page.GetChanges())
	}
	r.wantMirrored()
	if len(pages) < 2 || changes != commits*partitions {
		t.Fatalf("%d changes came in %d responses, want %d in several", changes, len(pages), commits*partitions)
	}
}

func TestAnExportSaysFromWhenItKnowsTheHistory(t *testing.T) {
	r := newRig(t)
	r.twin = nil
	r.want(ok, r.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 0}, 1, 0)))
	r.export()
	r.nowMs += 1000
	r.want(ok, r.commit(nil, offsetAt(metadata.PartitionID{TopicID: "a", Partition: 0}, 2, 0)))
	r.roll()
	r.mirror.segments = r.mirror.segments[1:]
	if pages := r.export(); pages[0].GetSinceMs() != r.nowMs {
		t.Fatalf("got {%v}, want a fresh start at %d", pages[0], r.nowMs)
	}
	r.wantMirrored()
}

func (r *rig) tick(atLeastMs int64) *statepb.CoordinatorResult {
	return r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Tick{Tick: &statepb.Tick{AtLeastMs: atLeastMs}}})
}

func TestCommitTimesFollowParticipantsTicksAndEachOther(t *testing.T) {
	r := newRig(t)
	next := r.init("x", 1).GetCurrent()
	commit := func(atLeastMs int64) *statepb.Decision {
		r.want(ok, r.add(next, metadata.PartitionID{TopicID: "a", Partition: 0}))
		state, err := r.end(&statepb.EndTransaction{Transaction: next, Commit: true, AtLeastMs: atLeastMs})
		r.want(ok, err)
		next = state.GetCurrent()
		return state.GetLast()
	}
	aheadMs := r.nowMs + 500
	first := commit(aheadMs)
	if first.GetCommitTimeMs() != aheadMs {
		t.Fatalf("the commit time is %d, and a participant's clock was at %d", first.GetCommitTimeMs(), aheadMs)
	}
	if tick := r.tick(0); tick.GetSettledMs() != aheadMs-1 {
		t.Fatalf("a commit at %d lacks markers, and the time is settled up to %d", aheadMs, tick.GetSettledMs())
	}
	r.finish(first)
	tick := r.tick(aheadMs + 100)
	if tick.GetSettledMs() != aheadMs+100 {
		t.Fatalf("the time is settled up to %d, want %d", tick.GetSettledMs(), aheadMs+100)
	}
	if second := commit(0); second.GetCommitTimeMs() <= tick.GetSettledMs() {
		t.Fatalf("a commit got time %d, which was already settled", second.GetCommitTimeMs())
	}
}

func TestTheHistoryDoesNotDependOnTheOrderOfAMap(t *testing.T) {
	r := newRig(t)
	transaction := r.init("x", 1).GetCurrent()
	r.want(ok, r.add(transaction, orders0))
	for _, group := range []string{"f", "b", "e", "a", "d", "c"} {
		commit := &statepb.CommitOffsets{Group: group, Transaction: transaction}
		for partition := range int32(10) {
			commit.Offsets = append(commit.Offsets, offsetAt(metadata.PartitionID{TopicID: "a", Partition: partition}, 1, 0))
		}
		r.must(&statepb.CoordinatorCommand{Kind: &statepb.CoordinatorCommand_Commit{Commit: commit}})
	}
	// The rig compares the machine's history with its twin's.
	r.finish(r.decide(transaction, true).GetLast())
	r.updateTopics(&statepb.UpdateTopics{Deleted: []string{"a"}})
}
