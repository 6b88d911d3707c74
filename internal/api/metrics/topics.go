package metrics

import (
	"context"
	"iter"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/counters"
)

// otherTopics stands for those past counters.MaxTopics. No topic can have this name.
const otherTopics = "(other)"

var (
	producedRecords = describe("produced_records_total", "Records committed for producers.", "topic")
	producedBytes   = describe("produced_bytes_total", "The stored size of the batches committed for producers.", "topic")
	fetchedRecords  = describe("fetched_records_total", "Records sent to readers.", "topic")
	fetchedBytes    = describe("fetched_bytes_total", "The stored size of the batches that readers were sent records of.", "topic")
	removedRecords  = describe("removed_records_total", "Offsets removed from the start of partitions.", "topic", "cause")
	lostRecords     = describe("lost_records_total", "Removed offsets that a reader then asked for, each counted once.", "topic")
	offsetResets    = describe("offset_resets_total", "Times that a reader's offset in a partition was out of range, or was moved other than by reading.", "topic", "cause")
)

// labelledTopics yields each topic with the label that it is reported under.
func labelledTopics(s *Services) iter.Seq2[*metadata.Topic, string] {
	return func(yield func(*metadata.Topic, string) bool) {
		counts := &s.Metadata.Host.Counters().Topics
		for _, topic := range s.Metadata.View().Topics() {
			label := topic.GetName()
			if counts.Of(topic.GetId()) == &counts.Others {
				label = otherTopics
			}
			if !yield(topic, label) {
				return
			}
		}
	}
}

// collectTopics reports zeros too, or a rate would miss the first event after this broker took the lead.
func collectTopics(_ context.Context, s *Services, out chan<- prometheus.Metric) {
	byLabel := map[string]*counters.Topic{}
	for topic, label := range labelledTopics(s) {
		byLabel[label] = s.Metadata.Host.Counters().Topics.Of(topic.GetId())
	}
	for topic, counts := range byLabel {
		out <- counter(producedRecords, &counts.Produced.Records, topic)
		out <- counter(producedBytes, &counts.Produced.Bytes, topic)
		out <- counter(fetchedRecords, &counts.Fetched.Records, topic)
		out <- counter(fetchedBytes, &counts.Fetched.Bytes, topic)
		out <- counter(removedRecords, &counts.Expired, topic, "retention")
		out <- counter(removedRecords, &counts.Trimmed, topic, "trim")
		out <- counter(lostRecords, &counts.Lost, topic)
		out <- counter(offsetResets, &counts.OutOfRange, topic, "out_of_range")
		out <- counter(offsetResets, &counts.Seeks, topic, "seek")
		out <- counter(offsetResets, &counts.Rewinds, topic, "rewind")
		out <- counter(offsetResets, &counts.Skips, topic, "skip")
	}
}
