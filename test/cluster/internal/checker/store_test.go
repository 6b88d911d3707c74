package checker_test

import (
	"slices"
	"testing"

	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

func (s *story) readLocalStart(p history.Partition, start int64) {
	s.EndReads = append(s.EndReads, history.EndRead{Span: s.next(), Partition: p, Offset: s.ends[p], LocalStart: start, RemoteEnd: start})
}

// useStore has a reader of each protocol begin at offset 10 of the input, once that is only in the store. In the
// end the input starts at 5 and is in three objects, the first two of which are in a page.
func (s *story) useStore() {
	s.Tiered = true
	s.readLocalStart(input, 20)
	for _, reader := range []string{"replayer", "k-replayer"} {
		s.Polls = append(s.Polls, s.poll(reader, "", input, false, 10, 30))
		last(s.Polls).From, last(s.Polls).Kafka = 10, reader == "k-replayer"
	}
	s.Inventory = &history.Inventory{Ends: []history.EndRead{{Partition: input, LogStart: 5, LocalStart: 48, RemoteEnd: 48, Offset: 48}}}
	s.store(input, 0, 20)
	s.store(input, 20, 30)
	s.store(input, 30, 48)
	s.store(input, 0, 30).Page = true
}

func (s *story) store(p history.Partition, first, end int64) *history.Object {
	s.Inventory.Objects = append(s.Inventory.Objects, history.Object{Partition: p, First: first, End: end})
	return last(s.Inventory.Objects)
}

func (s *story) lose(object int) {
	s.Inventory.Objects = slices.Delete(s.Inventory.Objects, object, object+1)
}

var storeSpoilers = []spoiler{
	{"the first object is missing", checker.MissingObject, func(s *story) { s.lose(0) }},
	{"an object is missing, and only a page covers it", checker.MissingObject, func(s *story) { s.lose(1) }},
	{"the last object is missing", checker.MissingObject, func(s *story) { s.lose(2) }},
	{"records were stored twice", checker.Garbage, func(s *story) { s.store(input, 20, 30) }},
	{"a shorter upload was never named", checker.Garbage, func(s *story) { s.store(input, 20, 25) }},
	{"a straggler stays for good", checker.Garbage, func(s *story) { s.store(input, 20, 35).Straggler = true }},
	{"an object is past the remote end", checker.Garbage, func(s *story) { s.store(input, 48, 49) }},
	{"an object is before the log start", checker.Garbage, func(s *story) { s.store(input, 0, 5) }},
	{"a page is before the log start", checker.Garbage, func(s *story) { s.store(input, 0, 5).Page = true }},
	{"an object outlasts its topic", checker.Garbage, func(s *story) { s.store(history.Partition{Topic: "deleted"}, 0, 5) }},
	{"the backlog stays", checker.NoRecovery, func(s *story) { s.Inventory.Ends[0].Offset++ }},
	{"records stay on the brokers", checker.NoRecovery, func(s *story) { s.Inventory.Ends[0].LocalStart = 30 }},
	{"the status has a problem with the store", checker.NoRecovery, func(s *story) { s.Inventory.Problems = []string{"the object store has lost records"} }},
	{"a replay begins too late", checker.SkippedPoll, func(s *story) { last(s.Polls).From-- }},
	{"a replay begins too early", checker.RepeatedPoll, func(s *story) { last(s.Polls).From++ }},
	{"nothing leaves the brokers", checker.Vacuous, func(s *story) { last(s.EndReads).LocalStart = 0 }},
	{"only local records are replayed", checker.Vacuous, func(s *story) { last(s.EndReads).LocalStart = 10 }},
	{"Kafka's client reads nothing from the store", checker.Vacuous, func(s *story) { last(s.Polls).Kafka = false }},
	{"only Kafka's client reads from the store", checker.Vacuous, func(s *story) { s.lastPoll("replayer", input).Kafka = true }},
}

func TestEachAnomalyOfTheStoreIsFoundAndNoOther(t *testing.T) {
	s := newStory()
	s.useStore()
	if found := checker.Check(&s.History); len(found) > 0 {
		t.Fatalf("before any spoiling, found %v", found)
	}
	for _, c := range storeSpoilers {
		t.Run(c.name, func(t *testing.T) {
			s := newStory()
			s.useStore()
			c.spoil(s)
			if found := checker.Check(&s.History); len(found) != 1 || found[0].Kind != c.want {
				t.Errorf("want only a %s, found %v", c.want, found)
			}
		})
	}
}

func TestALenientAuditPassesOverStragglersOnly(t *testing.T) {
	s := newStory()
	s.useStore()
	s.store(input, 20, 25).Straggler = true
	s.store(input, 20, 35).Straggler = true
	if found := checker.Audit(s.Inventory, true); len(found) > 0 {
		t.Errorf("found %v", found)
	}
	s.store(input, 30, 40)
	if found := checker.Audit(s.Inventory, true); len(found) != 1 || found[0].Kind != checker.Garbage {
		t.Errorf("found %v", found)
	}
}

func TestAnOutageExcusesOnlyThoseWhoNeedTheStore(t *testing.T) {
	write := checker.Need{Step: checker.Writing, Partition: input, Client: "producer"}
	local := []checker.Need{{Step: checker.Writing, Partition: input}, {Step: checker.Reading, Partition: input}}
	all := slices.Concat(local, []checker.Need{
		{Step: checker.Reading, Partition: input, Group: "billing"},
		{Step: checker.Committing, Partition: input, Group: "billing"},
		write,
		{Step: checker.Reading, Partition: input, Client: "reader"},
		{Step: checker.Reading, Group: "billing", Client: "second"},
	})
	// Before the demand, the reader and the group have got to offset 46.
	for name, c := range map[string]struct {
		localStart int64
		healed     bool
		want       []checker.Need
	}{
		"they are behind the local start": {47, false, append(slices.Clone(local), write)},
		"they have reached it":            {46, false, all},
		"the store has been healed":       {47, true, all},
	} {
		t.Run(name, func(t *testing.T) {
			s := newLivelyStory()
			since := s.Demands[0].Start
			s.write("live-input").Start = since - 1
			s.EndReads = append(s.EndReads, history.EndRead{Partition: input, LocalStart: c.localStart})
			s.Outage.End = history.Never
			if c.healed {
				s.Outage.End = since
			}
			if got := checker.Unmet(&s.History, since); !slices.Equal(got, c.want) {
				t.Errorf("unmet: %v, want %v", got, c.want)
			}
		})
	}
}
