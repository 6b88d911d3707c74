package coordinator

import (
	"math"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

var never = math.Inf(1)

func catchUpSeconds(lag int64, ingestRate, processRate float64) float64 {
	switch {
	case lag == 0:
		return 0
	case processRate <= ingestRate:
		return never
	}
	return float64(lag) / (processRate - ingestRate)
}

// overtakenSeconds returns when retention reaches a reader that has lag records to go in a partition.
//
// Retention takes the reader's next record once it is too old, or too many bytes
// follow it. Either distance changes steadily while the reader works through its
// backlog, and at another rate once it is among the records that have yet to come.
func overtakenSeconds(settings topicconfig.Config, flow *statepb.Flow, lag int64, processRate float64) float64 {
	backlog := flow.GetBacklog()
	if backlog == nil || lag == 0 {
		return never
	}
	// share is how much of the backlog the reader does in a second, and slip how much of each later second it loses.
	share, slip := processRate/float64(lag), 0.0
	if flow.GetRecordsPerSecond() > processRate {
		slip = 1 - processRate/flow.GetRecordsPerSecond()
	}
	// Distance grows by growth each second for a reader that stands still. The backlog's first record is
	// at the distance first, and its last at last.
	reach := func(limit, first, last, growth float64) float64 {
		drift, clearing := growth-(first-last)*share, 1/share
		switch {
		case first >= limit:
			return 0
		case drift > 0 && (limit-first)/drift <= clearing:
			return (limit - first) / drift
		case share == 0 || growth*slip == 0:
			return never
		}
		return clearing + max(limit-growth*clearing, 0)/(growth*slip)
	}
	seconds := never
	if settings.RetentionMs >= 0 {
		seconds = reach(float64(settings.RetentionMs)/1000, float64(backlog.GetOldestAgeMs())/1000, float64(backlog.GetNewestAgeMs())/1000, 1)
	}
	if settings.RetentionBytes >= 0 {
		seconds = min(seconds, reach(float64(settings.RetentionBytes), float64(backlog.GetBytes()), 0, flow.GetBytesPerSecond()))
	}
	return seconds
}
