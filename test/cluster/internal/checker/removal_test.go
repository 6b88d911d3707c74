package checker_test

import (
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

var (
	table    = history.Partition{Topic: "table"}
	expiring = history.Partition{Topic: "expiring"}
)

// put sends a value of the key that is its first letter. One that ends in "-" is a tombstone.
func (s *story) put(value, transaction string) {
	s.send(table, value, transaction, "")
	w, r := last(s.Writes), last(s.logs[table])
	w.Key, w.Tombstone = value[:1], value[len(value)-1] == '-'
	r.Key, r.Tombstone = w.Key, w.Tombstone
}

func (s *story) scan(reader string) {
	s.Polls = append(s.Polls, s.poll(reader, "", table, true, 0, 99))
}

func (s *story) readStart(p history.Partition, start int64) {
	s.EndReads = append(s.EndReads, history.EndRead{Span: s.next(), Partition: p, Offset: s.ends[p], LogStart: start})
}

func (s *story) hold(p history.Partition) {
	span := s.next()
	s.Holds = append(s.Holds, history.Hold{Asked: span.Start, Placed: span.End, Released: history.Never, Topic: p.Topic, Client: "holder"})
}

// useRemoval has compaction remove a1 and the aborted d2, and retention e0. Then it places holds. They keep
// b1, which a tombstone had deleted, and c1, which is superseded while they last. The scan called "late" lacks both.
func (s *story) useRemoval() {
	s.ExpiringTopic = expiring.Topic
	for _, value := range []string{"a1", "b1", "c1", "d1", "a2", "b-"} {
		s.put(value, "")
	}
	s.put("d2", "undone")
	s.end(table, "undone", history.Refused)
	s.put("f1", "")
	s.logs[table] = without(s.logs[table], "a1", "d2")
	s.scan("early")
	s.send(expiring, "e0", "", "")
	s.send(expiring, "e1", "", "")
	s.logs[expiring] = without(s.logs[expiring], "e0")

	s.hold(table)
	s.hold(expiring)
	s.readStart(expiring, 1)
	s.put("c2", "")
	s.scan("held")
	s.send(expiring, "e2", "", "")
	s.clock += time.Second
	s.scan("still held")
	s.readStart(expiring, 1)
	s.Holds[0].Released = s.next().Start
	s.logs[table] = without(s.logs[table], "b1", "c1")
	s.scan("late")
	s.hold(table)
}

// remove takes values out of the reads of a partition that ended at or after a reader's last poll of it.
func (s *story) remove(reader string, p history.Partition, values ...string) {
	from := s.lastPoll(reader, p).End
	s.eachRead(func(read *history.Poll) {
		if read.End >= from {
			read.Records = without(read.Records, values...)
		}
	})
}

func (s *story) log(p history.Partition) *history.Log {
	return &s.Logs[slices.IndexFunc(s.Logs, func(log history.Log) bool { return log.Partition == p })]
}

// maybePut records a write to the table whose outcome nobody learnt, and that nobody read.
func (s *story) maybePut(key string, tombstone bool) {
	s.Writes = append(s.Writes, history.Write{Producer: "other", Partition: table, Value: "maybe", Key: key, Tombstone: tombstone, Outcome: history.Unknown})
}

var correctRemovals = map[string]func(*story){
	"a tombstone goes with the values that it deletes": func(s *story) { s.remove("late", table, "b-") },
	"a tombstone that nobody saw deletes a value": func(s *story) {
		s.maybePut("d", true)
		s.remove("late", table, "d1")
	},
	"a value that nobody saw supersedes one, and is superseded": func(s *story) {
		s.maybePut("c", false)
		s.remove("early", table, "c1")
	},
	"a compaction ends just before a hold": func(s *story) { s.remove("held", table, "b1") },
	"a committed value is superseded": func(s *story) {
		s.write("a1").Transaction = "kept"
	},
}

var removalSpoilers = []spoiler{
	{"the last value of a key is compacted", checker.LostWrite, func(s *story) { s.log(table).Records = without(s.log(table).Records, "a2") }},
	{"a scan misses the last value of a key", checker.SkippedPoll, func(s *story) {
		s.lastPoll("late", table).Records = without(s.lastPoll("late", table).Records, "a2")
	}},
	{"an aborted value supersedes one", checker.LostWrite, func(s *story) { s.log(table).Records = without(s.log(table).Records, "d1") }},
	{"a value that was never stored supersedes one", checker.LostWrite, func(s *story) {
		s.maybePut("d", false)
		s.log(table).Records = without(s.log(table).Records, "d1")
	}},
	{"a value goes before the next is sent", checker.SkippedPoll, func(s *story) {
		s.lastPoll("early", table).Records = without(s.lastPoll("early", table).Records, "c1")
	}},
	{"the last value of a key, from a transaction, is compacted", checker.TornTransaction, func(s *story) {
		s.write("a2").Transaction, s.log(table).Records = "kept", without(s.log(table).Records, "a2")
	}},
	{"compaction moves a value", checker.Duplicate, func(s *story) { s.log(table).Records[0].Offset = -1 }},
	{"a value has another's key", checker.Phantom, func(s *story) { s.log(table).Records[0].Key = "z" }},
	{"a value becomes a tombstone", checker.Phantom, func(s *story) { s.log(table).Records[0].Tombstone = true }},
	{"a compacted value comes back", checker.Resurrected, func(s *story) {
		s.lastPoll("early", table).Records = without(s.lastPoll("early", table).Records, "b1")
	}},
	{"a tombstone goes before the value that it deletes", checker.Resurrected, func(s *story) { s.remove("early", table, "b-") }},
	{"a log has a deleted value and no tombstone", checker.Resurrected, func(s *story) {
		s.log(table).Records = slices.Concat(s.lastPoll("held", table).Records[:1], without(s.log(table).Records, "b-"))
	}},
	{"a compaction that was under way ends under a hold", checker.BrokenHold, func(s *story) { s.remove("still held", table, "b1") }},
	{"a value that is superseded under a hold goes", checker.BrokenHold, func(s *story) { s.remove("held", table, "c1") }},
	{"a record that is written under a hold expires", checker.BrokenHold, func(s *story) { s.log(expiring).Records = s.log(expiring).Records[2:] }},
	{"the start moves under a hold", checker.BrokenHold, func(s *story) { last(s.EndReads).LogStart++ }},
	{"a trim gets past a hold", checker.BrokenHold, func(s *story) {
		s.Holds = append(s.Holds, history.Hold{Placed: s.Faults.End, Released: history.Never, Topic: input.Topic})
		s.Trims, s.Logs[0].Records = append(s.Trims, history.Trim{Start: s.Faults.End + 1, Partition: input, Before: 2}), s.Logs[0].Records[2:]
	}},
	{"no scan meets a compaction", checker.Vacuous, func(s *story) {
		s.Polls = slices.DeleteFunc(s.Polls, func(p history.Poll) bool { return p.Partition == table })
		s.Writes = slices.DeleteFunc(s.Writes, func(w history.Write) bool { return slices.Contains([]string{"a1", "b1", "c1"}, w.Value) })
	}},
	{"no tombstone is acknowledged", checker.Vacuous, func(s *story) { s.write("b-").Outcome = history.Unknown }},
	{"nothing expires", checker.Vacuous, func(s *story) { s.EndReads[1].LogStart, s.EndReads[2].LogStart = 0, 0 }},
	{"no hold is watched for long", checker.Vacuous, func(s *story) { s.EndReads[2] = s.EndReads[1] }},
}
