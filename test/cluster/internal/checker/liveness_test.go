package checker_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// newLivelyStory ends with a demand that each client, group and partition meets exactly once,
// though the input is read by two clients and the aside is written by two.
func newLivelyStory() *story {
	s := newStory()
	s.Groups, s.StoreGroups = []history.Group{{Name: "billing", Partitions: []history.Partition{input}}}, []string{"raw"}
	s.Clients = []history.Client{
		{Name: "producer", Role: history.Producer, Partitions: []history.Partition{input, aside}},
		{Name: "transactor", Role: history.Transactor},
		{Name: "reader", Role: history.Reader, Partitions: []history.Partition{input}},
		{Name: "second", Role: history.Member, Group: "billing"},
		{Name: "holder", Role: history.Holder},
	}
	s.Demands = []history.Demand{{Span: s.next(), LastErrors: map[string]history.Failure{"reader": {At: 7, Error: "it has no leader"}}}}
	for _, p := range s.Partitions {
		s.send(p, "live-"+p.Topic, "", "")
	}
	s.send(aside, "live-txn", "live", "")
	s.end(aside, "live", history.Done)
	s.write("live-txn").Producer, last(s.Transactions).Producer = "transactor", "transactor"
	s.hold(output)
	s.call(history.Commit, 11, history.Done)
	s.Polls = append(s.Polls,
		s.poll("other", "", output, false, 0, 99), s.poll("other", "", aside, false, 0, 99),
		s.poll("other", "", table, false, 0, 99), s.poll("other", "", expiring, false, 0, 99),
		s.poll("reader", "", input, false, 46, 99), s.poll("second", "billing", input, false, 46, 99))
	s.progress("billing", s.ends[input])
	return s
}

func last[T any](list []T) *T { return &list[len(list)-1] }

func (s *story) lastPoll(reader string, p history.Partition) (found *history.Poll) {
	for i, poll := range s.Polls {
		if poll.Reader == reader && poll.Partition == p {
			found = &s.Polls[i]
		}
	}
	return found
}

func TestWhatMakesNoProgressIsNamed(t *testing.T) {
	type needs = []checker.Need
	for name, c := range map[string]struct {
		spoil func(*story)
		want  needs
	}{
		"nothing": {func(*story) {}, nil},
		"a write is acknowledged just in time": {
			func(s *story) { s.write("live-output").End = s.Demands[0].Start + checker.ProgressLimit }, nil,
		},
		"a write is acknowledged too late": {
			func(s *story) { s.write("live-output").End = s.Demands[0].Start + checker.ProgressLimit + 1 },
			needs{{Step: checker.Writing, Partition: output}},
		},
		"the only write was sent before the demand": {
			func(s *story) { s.write("live-output").Start = s.Demands[0].Start - 1 },
			needs{{Step: checker.Writing, Partition: output}, {Step: checker.Reading, Partition: output}},
		},
		"a partition serves no read": {
			func(s *story) { s.lastPoll("other", aside).Records = nil },
			needs{{Step: checker.Reading, Partition: aside}},
		},
		"a producer is stuck in one partition that another writes to": {
			func(s *story) { s.write("live-aside").Outcome = history.Unknown },
			needs{{Step: checker.Writing, Partition: aside, Client: "producer"}},
		},
		"a reader gets only its backlog": {
			func(s *story) {
				s.lastPoll("reader", input).Records = without(s.lastPoll("reader", input).Records, "live-input")
			},
			needs{{Step: checker.Reading, Partition: input, Client: "reader"}},
		},
		"a reader is late": {
			func(s *story) { s.lastPoll("reader", input).End += checker.ProgressLimit },
			needs{{Step: checker.Reading, Partition: input, Client: "reader"}},
		},
		"a member is stuck in a group that goes on": {
			func(s *story) { s.lastPoll("second", input).Reader = "first" },
			needs{{Step: checker.Reading, Group: "billing", Client: "second"}},
		},
		"a group commits only its backlog": {
			func(s *story) { last(s.Progress).Offset-- },
			needs{{Step: checker.Committing, Partition: input, Group: "billing"}},
		},
		"a group commits late": {
			func(s *story) { last(s.Progress).End += checker.ProgressLimit },
			needs{{Step: checker.Committing, Partition: input, Group: "billing"}},
		},
		"a group consumes nothing": {
			func(s *story) { s.lastPoll("second", input).Records, last(s.Progress).Offset = nil, 46 },
			needs{
				{Step: checker.Reading, Partition: input, Group: "billing"},
				{Step: checker.Committing, Partition: input, Group: "billing"},
				{Step: checker.Reading, Group: "billing", Client: "second"},
			},
		},
		"a group with no members takes no commit": {
			func(s *story) { last(s.OffsetOps).Outcome = history.Refused },
			needs{{Step: checker.Committing, Group: "raw"}},
		},
		"no hold can be placed": {
			func(s *story) { last(s.Holds).Placed += checker.ProgressLimit },
			needs{{Step: checker.Holding, Client: "holder"}},
		},
		"no transaction commits": {
			func(s *story) { last(s.Transactions).Outcome = history.Unknown },
			needs{{Step: checker.Transacting, Client: "transactor"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newLivelyStory()
			c.spoil(s)
			var got needs
			for _, anomaly := range checker.Check(&s.History) {
				if anomaly.Kind != checker.NoProgress {
					t.Errorf("found %v", anomaly)
				}
				for _, stuck := range anomaly.Stuck {
					got = append(got, stuck.Need)
					if told := strings.Contains(anomaly.Detail, "no leader") && stuck.LastError.At == 7; told != (stuck.Client == "reader") {
						t.Errorf("only the reader had an error, but found %v", anomaly)
					}
				}
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("stuck: %v, want %v", got, c.want)
			}
		})
	}
}

func TestASlowPaceLowersTheFloorsOnlySoFar(t *testing.T) {
	s := newStory()
	s.Pace, s.Faults.End = 1000, s.write("k6").Start
	if found := checker.Check(&s.History); len(found) > 0 {
		t.Errorf("with six of Kafka's writes, found %v", found)
	}
	s.Faults.End = s.write("k5").Start
	if found := checker.Check(&s.History); len(found) != 1 || found[0].Kind != checker.Vacuous {
		t.Errorf("with five of Kafka's writes, found %v", found)
	}
}
