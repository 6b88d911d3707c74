package classic

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// checkRecorded fails if an answer tells of something that a new coordinator would not know.
func checkRecorded(t *rapid.T, record *statepb.ClassicGroup, a Answer) {
	switch {
	case a.Err != nil:
	case a.MemberID != "":
		if _, err := identify(record.GetMembers(), a.MemberID, ""); err != nil || a.Generation != record.GetGeneration() || a.Protocol != record.GetProtocol() {
			t.Fatalf("a join got %+v, but the record is {%v}", a, record)
		}
		for _, m := range record.GetMembers() {
			if find(m, a.Protocol) == nil {
				t.Fatalf("%s does not speak %q", m.GetId(), a.Protocol)
			}
		}
	case record.GetPhase() != Stable ||
		!slices.ContainsFunc(record.GetMembers(), func(m *statepb.ClassicMember) bool { return bytes.Equal(m.GetAssignment(), a.Assignment) }):
		t.Fatalf("a sync got %+v, but the record is {%v}", a, record)
	}
}

func TestEveryRequestIsAnsweredOnceAndOnlyWithWhatIsRecorded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r, ids, checked, generation := newRig(t), []string{"stranger"}, map[Ticket]bool{}, int32(0)
		protocols := rapid.SampledFrom([][]string{{"range"}, {"range"}, {"sticky", "range"}, {"sticky"}})
		recent := func() string { return ids[len(ids)-1-rapid.IntRange(0, min(3, len(ids)-1)).Draw(t, "age")] }
		t.Repeat(map[string]func(*rapid.T){
			"start": func(t *rapid.T) {
				ids = append(ids, fmt.Sprint("m", len(ids)))
				j := newMember(ids[len(ids)-1], rapid.SampledFrom([]string{"", "", "x", "y"}).Draw(t, "static id"), protocols.Draw(t, "protocols")...)
				j.TakesID = rapid.Bool().Draw(t, "takes an id")
				r.join(j)
			},
			"join":  func(t *rapid.T) { r.join(joinAs(recent(), protocols.Draw(t, "protocols")...)) },
			"sync":  func(*rapid.T) { r.sync(recent(), generation) },
			"beat":  func(*rapid.T) { _ = r.Heartbeat(caller(recent(), generation), r.now) },
			"leave": func(*rapid.T) { r.Leave([]*statepb.ClassicCaller{caller(recent(), -1)}, r.now); r.flush() },
			"wait":  func(t *rapid.T) { r.pass(time.Duration(rapid.IntRange(1, 12).Draw(t, "seconds")) * time.Second) },
			"failover": func(*rapid.T) {
				for _, m := range r.members {
					r.answer(m, Answer{Err: ErrRebalancing}, r.now)
				}
				r.flush()
				r.Group = Restore(r.record, r.now)
			},
			"": func(t *rapid.T) {
				if r.record.GetGeneration() < generation {
					t.Fatalf("the generation went back from %d to %d", generation, r.record.GetGeneration())
				}
				generation = r.record.GetGeneration()
				for ticket, a := range r.answers {
					if !checked[ticket] {
						checked[ticket] = true
						checkRecorded(t, r.record, a)
					}
				}
			},
		})
		for range 4 {
			r.pass(rebalanceTimeout + time.Second)
		}
		if !r.Idle() || r.record.GetPhase() != Empty || len(r.answers) != int(r.tickets) {
			t.Fatalf("with everyone silent the group is {%v}, and %d of %d requests are answered", r.record, len(r.answers), r.tickets)
		}
	})
}
