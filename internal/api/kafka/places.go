package kafka

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/partition"
)

// A consumer that sends neither a topic id nor a leader epoch cannot tell a topic from the next one of its name, and
// would go on at its old offset, past the new topic's first records. Only the connection on which it read the old topic
// knows. So that answers OFFSET_OUT_OF_RANGE, once, and the consumer resets or fails as it is configured to.
//
// One that sends an epoch is left to find the new topic's start by that, which loses nothing whatever its policy.
// It is refused only if it comes back to the new topic with its old offset all the same.

// places has where a connection's consumer was in the partitions that it reads by name, or without a session.
type places map[metadata.TopicPartition]place

// place is the last response for a partition: the consumer's next offset is one of from..to.
type place struct {
	topicID  string
	from, to int64
	// resume saves the next read a search.
	resume partition.Mark
}

// note follows a response without an error.
func (p places) note(r *read) {
	name := metadata.TopicPartition{Topic: r.Topic.GetName(), Partition: r.Partition} // the request's copy of the name is not kept
	if _, known := p[name]; !known && len(p) >= maxElements {
		clear(p)
	}
	p[name] = place{r.Topic.GetId(), r.request.Offset, r.result.Next, r.request.Resume}
}

// resume returns where to begin the search for an opened partition's offset.
func (p places) resume(r *read) partition.Mark {
	if last := p[r.name()]; last.topicID == r.Topic.GetId() {
		return last.resume
	}
	return partition.Mark{}
}

// refuseDeleted replaces the answers for reads by name whose offsets are those of a topic that has been deleted.
func (p places) refuseDeleted(ctx context.Context, c *call, answers []*read) {
	var view *metadata.View
	for _, r := range answers {
		if _, refused := errors.AsType[*refusal](r.Err); refused || r.topic.name == "" || (r.Err != nil && r.sendsEpoch()) {
			continue
		}
		last, known := p[r.name()]
		goesOn := known && r.request.Offset > 0 && r.request.Offset >= last.from && r.request.Offset <= last.to
		if !goesOn || (r.Err == nil && r.Topic.GetId() == last.topicID) {
			continue
		}
		if view == nil {
			// The other replicas may have heard of the deletion first. There is no second chance, since the consumer now looks for another leader.
			view, _ = c.service.Metadata.RecentView(ctx)
		}
		if view != nil && view.Deleted(last.topicID) {
			r.Err = refuse(kerr.OffsetOutOfRange, "offset %d is that of a topic that has been deleted", r.request.Offset)
			delete(p, r.name())
		}
	}
}
