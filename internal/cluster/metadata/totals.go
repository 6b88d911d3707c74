package metadata

import (
	"maps"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// totals sums up where the partitions of some topics are.
type totals struct {
	total map[int32]load
	// seconds counts, for a leader, how often each broker is next in line. Evening
	// that out spreads a dead broker's leaderships over all the others.
	seconds    map[[2]int32]int
	partitions int
}

// after returns a copy in which some topics are no longer counted, and others are.
func (t totals) after(removed, added []*statepb.Topic) totals {
	next := totals{map[int32]load{}, map[[2]int32]int{}, t.partitions}
	maps.Copy(next.total, t.total)
	maps.Copy(next.seconds, t.seconds)
	count := func(topics []*statepb.Topic, sign int) {
		for _, topic := range topics {
			next.partitions += sign * len(topic.GetPartitions())
			for _, partition := range topic.GetPartitions() {
				next.add(partition.GetReplicas(), sign)
			}
		}
	}
	count(removed, -1)
	count(added, 1)
	return next
}

func (t totals) add(replicas []int32, sign int) {
	addLoad(t.total, replicas, sign)
	if len(replicas) > 1 {
		t.seconds[[2]int32{replicas[0], replicas[1]}] += sign
	}
}

// totals returns those of the topics as the edit has them so far.
func (e *edit) totals() totals {
	var originals []*statepb.Topic
	for _, id := range e.touched {
		if original := e.before.TopicByID(id); original != nil {
			originals = append(originals, original.Topic)
		}
	}
	return e.before.totals.after(originals, e.edited())
}
