package checker_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

var (
	input  = history.Partition{Topic: "input"}
	output = history.Partition{Topic: "output"}
	aside  = history.Partition{Topic: "aside"}
)

// A story is a correct history that a test then spoils. Its calls take turns.
//
// The input holds v0 to v39 at offsets 0 to 39, then transactions: kept-a and
// kept-b at 40 and 41, dropped at 43, and doubtful, which did commit, at 45. The
// group "copier" copies the first three records to the output. Kafka's clients
// have a partition to themselves. useKafkaGroup and useRemoval tell the rest.
type story struct {
	history.History
	clock time.Duration
	logs  map[history.Partition][]history.Record
	ends  map[history.Partition]int64
}

func (s *story) next() history.Span {
	s.clock += 10
	return history.Span{Start: s.clock, End: s.clock + 5}
}

func (s *story) send(p history.Partition, value, transaction, copyOf string) {
	s.Writes = append(s.Writes, history.Write{
		Span: s.next(), Producer: "producer", Partition: p, Value: value,
		Outcome: history.Done, Offset: s.ends[p], Transaction: transaction, CopyOf: copyOf,
	})
	s.logs[p] = append(s.logs[p], history.Record{Offset: s.ends[p], Value: value, AppendMs: s.Began.UnixMilli()})
	s.ends[p]++
}

func (s *story) end(p history.Partition, name string, outcome history.Outcome) {
	s.Transactions = append(s.Transactions, history.Transaction{Span: s.next(), Name: name, Outcome: outcome})
	s.ends[p]++ // the marker
}

func (s *story) poll(reader, group string, p history.Partition, uncommitted bool, from, to int64) history.Poll {
	records := slices.DeleteFunc(slices.Clone(s.logs[p]), func(r history.Record) bool {
		return r.Offset < from || r.Offset >= to || r.Value == "dropped" && !uncommitted
	})
	return history.Poll{Span: s.next(), Reader: reader, Group: group, Partition: p, Uncommitted: uncommitted, Records: records}
}

func (s *story) progress(group string, offset int64) {
	s.Progress = append(s.Progress, history.Progress{Span: s.next(), Group: group, Partition: input, Offset: offset})
}

func (s *story) call(call history.OffsetCall, offset int64, outcome history.Outcome) {
	s.OffsetOps = append(s.OffsetOps, history.OffsetOp{Span: s.next(), Call: call, Group: "raw", Partition: input, Offset: offset, Outcome: outcome})
}

func (s *story) useKafka() {
	writes, transactions := len(s.Writes), len(s.Transactions)
	for i := range 30 {
		s.send(aside, fmt.Sprint("k", i), "", "")
	}
	s.send(aside, "k-kept", "k-kept", "")
	s.end(aside, "k-kept", history.Done)
	s.end(aside, "k-dropped", history.Refused)
	s.send(aside, "k-bumped", "k-bumped", "")
	s.end(aside, "k-bumped", history.Done)
	last(s.Transactions).NewEpoch = true
	s.Polls = append(s.Polls, s.poll("k-reader", "", aside, false, 0, 99))
	s.Polls[len(s.Polls)-1].Kafka = true
	for i := writes; i < len(s.Writes); i++ {
		s.Writes[i].Kafka = true
	}
	for i := transactions; i < len(s.Transactions); i++ {
		s.Transactions[i].Kafka = true
	}
}

func newStory() *story {
	s := &story{logs: map[history.Partition][]history.Record{}, ends: map[history.Partition]int64{}}
	s.Began, s.Partitions, s.CopyGroup = time.Unix(1e9, 0), []history.Partition{input, output, aside, table, expiring}, "copier"
	for i := range 40 {
		s.send(input, fmt.Sprint("v", i), "", "")
	}
	s.EndReads = append(s.EndReads, history.EndRead{Span: s.next(), Partition: input, Offset: 40})
	s.send(input, "kept-a", "kept", "")
	s.send(input, "kept-b", "kept", "")
	s.end(input, "kept", history.Done)
	s.send(input, "dropped", "dropped", "")
	s.end(input, "dropped", history.Refused)
	s.send(input, "doubtful", "doubtful", "")
	s.end(input, "doubtful", history.Unknown)
	s.Polls = append(s.Polls,
		s.poll("reader", "", input, false, 0, 20), s.poll("reader", "", input, false, 20, 99), s.poll("peeker", "", input, true, 0, 99),
		s.poll("first", "billing", input, false, 0, 30), s.poll("second", "billing", input, false, 10, 99),
		s.poll("third", "copier", input, false, 0, 3))
	s.progress("billing", 46)
	for i := range 3 {
		s.send(output, fmt.Sprint("copy", i), "copying", fmt.Sprint("v", i))
	}
	s.end(output, "copying", history.Done)
	s.progress("copier", 3)
	s.call(history.Fetch, history.NoOffset, history.Done)
	s.call(history.Commit, 10, history.Done)
	s.useKafka()
	s.useKafkaGroup()
	s.useRemoval()

	s.Faults.End = s.next().End
	for _, p := range s.Partitions {
		s.send(p, "fresh-"+p.Topic, "", "")
	}
	for _, p := range s.Partitions {
		s.Logs = append(s.Logs, history.Log(s.poll("the log", "", p, false, 0, 99)), history.Log(s.poll("the log", "", p, true, 0, 99)))
	}
	return s
}

func (s *story) write(value string) *history.Write {
	return &s.Writes[slices.IndexFunc(s.Writes, func(w history.Write) bool { return w.Value == value })]
}

func without(records []history.Record, values ...string) []history.Record {
	return slices.DeleteFunc(records, func(r history.Record) bool { return slices.Contains(values, r.Value) })
}

// eachRead changes what every poll and log returned.
func (s *story) eachRead(change func(*history.Poll)) {
	for i := range s.Polls {
		change(&s.Polls[i])
	}
	for i := range s.Logs {
		change((*history.Poll)(&s.Logs[i]))
	}
}

func (s *story) hideFromCommitted(values ...string) {
	s.eachRead(func(p *history.Poll) {
		if !p.Uncommitted {
			p.Records = without(p.Records, values...)
		}
	})
}

func (s *story) swap(a, b string) {
	s.write(a).Offset, s.write(b).Offset = s.write(b).Offset, s.write(a).Offset
	other := map[string]string{a: b, b: a}
	s.eachRead(func(p *history.Poll) {
		for i, r := range p.Records {
			if other[r.Value] != "" {
				p.Records[i].Value = other[r.Value]
			}
		}
	})
}

func TestCorrectHistoriesPass(t *testing.T) {
	changes := map[string]func(*story){
		"as it is":                              func(*story) {},
		"a write of unknown outcome was stored": func(s *story) { s.write("v5").Outcome = history.Unknown },
		"a write of unknown outcome was not": func(s *story) {
			s.Writes = append(s.Writes, history.Write{Producer: "other", Partition: input, Value: "maybe", Outcome: history.Unknown})
		},
		"a transaction of unknown outcome was aborted": func(s *story) { s.hideFromCommitted("doubtful") },
		"trimmed records are gone": func(s *story) {
			s.Trims = append(s.Trims, history.Trim{Partition: input, Before: 2})
			s.Polls[0].Records, s.Logs[0].Records = s.Polls[0].Records[2:], s.Logs[0].Records[2:]
		},
		"concurrent producers land in either order": func(s *story) {
			s.write("v6").Producer, s.write("v6").Span = "other", s.write("v5").Span
			s.swap("v5", "v6")
		},
		"a lower commit is ignored, and a seek is not": func(s *story) {
			s.call(history.Commit, 5, history.Done)
			s.call(history.Fetch, 10, history.Done)
			s.call(history.Seek, 3, history.Done)
			s.call(history.Fetch, 3, history.Done)
		},
		"a commit of unknown outcome takes effect late": func(s *story) {
			s.call(history.Commit, 20, history.Unknown)
			s.call(history.Fetch, 10, history.Done)
			s.call(history.Seek, 3, history.Done)
			s.call(history.Fetch, 20, history.Done)
		},
		"a seek of unknown outcome is seen only through a later commit": func(s *story) {
			s.call(history.Seek, 1, history.Unknown)
			s.call(history.Commit, 5, history.Done)
			s.call(history.Fetch, 5, history.Done)
		},
		"many commits of unknown outcome never take effect": func(s *story) {
			for i := range int64(100) {
				s.call(history.Commit, 20+i, history.Unknown)
				s.call(history.Fetch, 10, history.Done)
			}
		},
	}
	maps.Copy(changes, correctRemovals)
	maps.Copy(changes, correctKafkaGroups)
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			s := newStory()
			change(s)
			if found := checker.Check(&s.History); len(found) > 0 {
				t.Errorf("found %v", found)
			}
		})
	}
}

type spoiler struct {
	name  string
	want  checker.Kind
	spoil func(*story)
}

var spoilers = []spoiler{
	{"an acknowledged write is never read", checker.LostWrite, func(s *story) {
		s.eachRead(func(p *history.Poll) { p.Records = without(p.Records, "fresh-input") })
	}},
	{"one replica lacks a write", checker.LostWrite, func(s *story) { s.Logs[1].Records = without(s.Logs[1].Records, "v7") }},
	{"a write that was read but not acknowledged is gone", checker.LostWrite, func(s *story) {
		s.write("v7").Outcome, s.Logs[0].Records = history.Unknown, without(s.Logs[0].Records, "v7")
	}},
	{"a trim takes more than it was asked to", checker.LostWrite, func(s *story) {
		s.Trims, s.Logs[0].Records = append(s.Trims, history.Trim{Partition: input, Before: 2}), s.Logs[0].Records[3:]
	}},
	{"a retry is stored again", checker.Duplicate, func(s *story) {
		s.Logs[0].Records = append(s.Logs[0].Records, history.Record{Offset: 48, Value: "v39", AppendMs: s.Began.UnixMilli()})
	}},
	{"two writes are given one offset", checker.TwoValues, func(s *story) {
		s.Writes = append(s.Writes, history.Write{Span: s.next(), Producer: "other", Partition: input, Value: "late", Outcome: history.Done, Offset: 47})
	}},
	{"a value is garbled", checker.Phantom, func(s *story) {
		s.Logs[0].Records = append(s.Logs[0].Records, history.Record{Offset: 48, Value: "w0", AppendMs: s.Began.UnixMilli()})
	}},
	{"a refused write is read", checker.RefusedWrite, func(s *story) { s.write("v5").Outcome = history.Refused }},
	{"a producer's pipelined writes change places", checker.Reordered, func(s *story) {
		s.write("v6").Span = s.write("v5").Span
		s.swap("v5", "v6")
	}},
	{"a write lands before one that was already acknowledged", checker.Reordered, func(s *story) {
		s.write("v6").Producer = "other"
		s.swap("v5", "v6")
	}},
	{"append time goes back", checker.WrongTime, func(s *story) { s.Logs[0].Records[5].AppendMs-- }},
	{"append time is dragged forward", checker.WrongTime, func(s *story) { s.Polls[0].Records[19].AppendMs += 60_000 }},
	{"a reader misses a record within a poll", checker.SkippedPoll, func(s *story) { s.Polls[0].Records = without(s.Polls[0].Records, "v7") }},
	{"a reader misses a record between polls", checker.SkippedPoll, func(s *story) { s.Polls[1].Records = s.Polls[1].Records[1:] }},
	{"a reader misses a committed transaction", checker.SkippedPoll, func(s *story) { s.Polls[1].Records = without(s.Polls[1].Records, "kept-a", "kept-b") }},
	{"an uncommitted reader misses an aborted record", checker.SkippedPoll, func(s *story) { s.Polls[2].Records = without(s.Polls[2].Records, "dropped") }},
	{"a group commits past what it was handed", checker.SkippedPoll, func(s *story) { s.Polls[3].Records = s.Polls[3].Records[:5] }},
	{"a reader goes back", checker.RepeatedPoll, func(s *story) { s.Polls = append(s.Polls, s.poll("reader", "", input, false, 45, 46)) }},
	{"a group is handed what it has committed", checker.RepeatedPoll, func(s *story) {
		s.Polls = append(s.Polls, s.poll("first", "billing", input, false, 30, 35))
	}},
	{"an aborted record is read", checker.AbortedRead, func(s *story) { s.Polls[2].Uncommitted = false }},
	{"a record is read before its commit", checker.DirtyRead, func(s *story) { s.Transactions[0].Span = s.next() }},
	{"half of a committed transaction is missing", checker.TornTransaction, func(s *story) { s.Logs[0].Records = without(s.Logs[0].Records, "kept-b") }},
	{"half of a doubtful transaction is read", checker.TornTransaction, func(s *story) {
		s.Writes = append(s.Writes, history.Write{Producer: "other", Partition: output, Value: "half", Transaction: "doubtful", Outcome: history.Unknown})
	}},
	{"a record is copied twice", checker.WrongCopy, func(s *story) { s.write("fresh-output").CopyOf = "v2" }},
	{"copies are out of order", checker.WrongCopy, func(s *story) { s.write("copy1").CopyOf, s.write("copy2").CopyOf = "v2", "v1" }},
	{"offsets are committed without their copy", checker.WrongCopy, func(s *story) { s.write("copy2").CopyOf = "" }},
	{"a copy is committed without its offsets", checker.WrongCopy, func(s *story) { s.Progress[1].Offset = 2 }},
	{"an end offset is older than an acknowledgement", checker.WrongEnd, func(s *story) { s.EndReads[0].Offset = 39 }},
	{"an end offset covers a later write", checker.WrongEnd, func(s *story) { s.EndReads[0].Offset = 41 }},
	{"an end offset goes back", checker.WrongEnd, func(s *story) {
		s.EndReads = append(s.EndReads, history.EndRead{Span: s.next(), Partition: input, Offset: 50}, history.EndRead{Span: s.next(), Partition: input, Offset: 49})
	}},
	{"a group's offset goes back", checker.OffsetWentBack, func(s *story) { s.progress("billing", 45) }},
	{"an acknowledged commit is lost", checker.NotLinearizable, func(s *story) { s.call(history.Fetch, history.NoOffset, history.Done) }},
	{"a commit lowers the offset", checker.NotLinearizable, func(s *story) {
		s.call(history.Commit, 5, history.Done)
		s.call(history.Fetch, 5, history.Done)
	}},
	{"a refused commit takes effect", checker.NotLinearizable, func(s *story) {
		s.call(history.Commit, 20, history.Refused)
		s.call(history.Fetch, 20, history.Done)
	}},
	{"a commit of unknown outcome is seen and then undone", checker.NotLinearizable, func(s *story) {
		s.call(history.Commit, 20, history.Unknown)
		s.call(history.Fetch, 20, history.Done)
		s.call(history.Fetch, 10, history.Done)
	}},
	{"a client gets an error that no fault excuses", checker.Surprise, func(s *story) { s.Surprises = []string{"offset out of range"} }},
	{"the cluster stays unhealthy", checker.NoRecovery, func(s *story) { s.Stalls = []string{"no leader"} }},
	{"a partition takes no write after healing", checker.NoRecovery, func(s *story) { s.write("fresh-output").Outcome = history.Unknown }},
	{"a partition is not read back", checker.NoRecovery, func(s *story) { s.Logs = s.Logs[1:] }},
	{"few writes meet the faults", checker.Vacuous, func(s *story) { s.Faults.Start = s.write("v35").Start }},
	{"few of Kafka's writes meet the faults", checker.Vacuous, func(s *story) { s.Faults.End = s.write("k5").Start }},
	{"Kafka's client never commits", checker.Vacuous, func(s *story) { s.Transactions[4].Outcome = history.Unknown }},
	{"no commit brings a new epoch", checker.Vacuous, func(s *story) { s.Transactions[6].NewEpoch = false }},
	{"Kafka's client never aborts", checker.Vacuous, func(s *story) { s.Transactions[5].Outcome = history.Unknown }},
	{"Kafka's client reads little", checker.Vacuous, func(s *story) { s.Polls[6].Records = s.Polls[6].Records[:5] }},
	{"only Kafka's client aborts", checker.Vacuous, func(s *story) { s.Transactions[1].Kafka, last(s.Transactions).Kafka = true, true }},
	{"the offset store never answers", checker.Vacuous, func(s *story) { s.OffsetOps = nil }},
}

func TestEachAnomalyIsFoundAndNoOther(t *testing.T) {
	for _, c := range slices.Concat(spoilers, removalSpoilers, kafkaGroupSpoilers) {
		t.Run(c.name, func(t *testing.T) {
			s := newStory()
			c.spoil(s)
			if found := checker.Check(&s.History); len(found) != 1 || found[0].Kind != c.want {
				t.Errorf("want only a %s, found %v", c.want, found)
			}
		})
	}
}

func TestAnEmptyHistoryIsVacuous(t *testing.T) {
	if found := checker.Check(new(history.History)); len(found) != 1 || found[0].Kind != checker.Vacuous {
		t.Errorf("found %v", found)
	}
}
