package checker_test

import (
	"github.com/millpond-log/millpond/test/cluster/internal/checker"
	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

const kafkaGroup = "invoicing"

func (s *story) consume(member string, from, to int64) {
	s.Polls = append(s.Polls, s.poll(member, kafkaGroup, input, false, from, to))
	last(s.Polls).Kafka = true
}

func (s *story) commit(generation int32, offset int64) {
	progress := history.Progress{Span: s.next(), Group: kafkaGroup, Partition: input, Offset: offset}
	s.KafkaCommits = append(s.KafkaCommits, history.KafkaCommit{Progress: progress, Generation: generation, Acknowledged: true})
}

// useKafkaGroup has one member commit 10 in the first generation, and another 20 and 30 in the second.
func (s *story) useKafkaGroup() {
	s.consume("k-first", 0, 15)
	s.commit(1, 10)
	s.consume("k-second", 10, 35)
	s.commit(2, 20)
	s.commit(2, 30)
}

// copyByKafka has a group commit a copy of the first record in a Kafka transaction.
func (s *story) copyByKafka(group string) {
	s.KafkaCopyGroup = group
	w := s.write("fresh-output")
	s.Transactions = append(s.Transactions, history.Transaction{Span: w.Span, Name: "packing", Outcome: history.Done, Kafka: true})
	w.CopyOf, w.Transaction, w.Kafka = "v0", "packing", true
}

var correctKafkaGroups = map[string]func(*story){
	"an evicted member reads on": func(s *story) { s.consume("k-first", 15, 18) },
	"a late commit undoes one of its own generation": func(s *story) {
		s.KafkaCommits[1].Straggling = true
		s.progress(kafkaGroup, 20)
		s.commit(3, 25)
	},
	"a commit that was not acknowledged is not there": func(s *story) {
		last(s.KafkaCommits).Acknowledged = false
		s.progress(kafkaGroup, 20)
	},
}

var kafkaGroupSpoilers = []spoiler{
	{"Kafka's commit is lost", checker.OffsetWentBack, func(s *story) { s.progress(kafkaGroup, 20) }},
	{"Kafka's member resumes from an old offset, and commits", checker.OffsetWentBack, func(s *story) { s.commit(3, 25) }},
	{"a late commit undoes one of a later generation", checker.OffsetWentBack, func(s *story) {
		s.KafkaCommits[0].Straggling = true
		s.progress(kafkaGroup, 10)
	}},
	{"an offset falls below a late commit", checker.OffsetWentBack, func(s *story) {
		s.KafkaCommits[1].Straggling = true
		s.progress(kafkaGroup, 10)
	}},
	{"a rebalance skips records", checker.SkippedPoll, func(s *story) { s.lastPoll("k-second", input).Records = s.lastPoll("k-second", input).Records[6:] }},
	{"Kafka's group has one member", checker.Vacuous, func(s *story) { s.lastPoll("k-second", input).Reader = "k-first" }},
	{"Kafka's copier commits offsets without their copies", checker.WrongCopy, func(s *story) { s.copyByKafka(s.CopyGroup) }},
	{"Kafka's copier commits a copy without its offsets", checker.WrongCopy, func(s *story) { s.copyByKafka("idle") }},
	{"Kafka's copier copies nothing", checker.Vacuous, func(s *story) { s.KafkaCopyGroup = "idle" }},
	{"the consumer protocol hands no partition over", checker.Vacuous, func(s *story) { s.ConsumerGroup = "idle" }},
	{"Kafka's group never rebalances", checker.Vacuous, func(s *story) { s.KafkaCommits[0].Generation = 2 }},
}
