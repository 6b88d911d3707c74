package metadata

import (
	"slices"

	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Changes is what a broker has to look at to bring its replicas from one view to a later one.
type Changes struct {
	// Placed has those of View.Placed whose settings or placements may differ.
	Placed []*Topic
	// Deleted has the ids of the topics that may have been deleted meanwhile.
	Deleted []string
}

// Since returns what has changed after an earlier view of the same Machine, at a cost in proportion. That is everything
// if earlier is nil, if a checkpoint was restored in between, or if the brokers differ in what a Placement says of them.
func (v *View) Since(earlier *View) (changes Changes) {
	deletions := v.Deletions()
	if earlier == nil || earlier.checkpoint != v.checkpoint || !v.hasMembersOf(earlier) {
		changes.Placed = v.Placed()
	} else {
		if v.state.GetCoordinators() != earlier.state.GetCoordinators() {
			changes.Placed = []*Topic{v.Coordinators()}
		}
		changes.Placed = append(changes.Placed, v.topicsSince(earlier)...)
		first := len(deletions)
		for first > 0 && deletions[first-1].GetMetadataIndex() > earlier.Index() {
			first--
		}
		deletions = deletions[first:]
	}
	for _, d := range deletions {
		changes.Deleted = append(changes.Deleted, d.GetTopicId())
	}
	return changes
}

// topicsSince returns the topics that commands have made or changed since a view that led to this one.
func (v *View) topicsSince(earlier *View) []*Topic {
	return v.byRevision.valuesFrom(earlier.revision + 1)
}

func (v *View) hasMembersOf(other *View) bool {
	return slices.Equal(v.abandoned, other.abandoned) &&
		slices.EqualFunc(v.Brokers(), other.Brokers(), func(a, b *statepb.Broker) bool { return Member(a) == Member(b) })
}
