package coordinator

import (
	"context"
	"math"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
)

const (
	// loneReaderMs is how long a reader that is no member counts after its commit: as long as a silent member does by default.
	loneReaderMs = 10_000
	// keepingUpSeconds of work may be outstanding, since commits come at intervals.
	keepingUpSeconds = 5
)

// groupProgress is all that decides a group's state.
type groupProgress struct {
	// lag and the rates are of the partitions that were measured. Partial means that some were not.
	lag                     int64
	ingestRate, processRate float64
	partial                 bool
	outOfRange              bool
	hasReaders              bool
	// idle means that there has been no commit and no change of members for a whole window.
	idle bool
}

// state is the one definition of how a group is doing. Bad news needs only one partition, and good news needs all.
func (g groupProgress) state() api.GroupState {
	switch {
	case g.lag > 0 && !g.hasReaders:
		return api.GroupState_GROUP_STATE_NOT_READING
	case g.outOfRange:
		return api.GroupState_GROUP_STATE_OUT_OF_RANGE
	case g.partial:
		return api.GroupState_GROUP_STATE_UNSPECIFIED
	case g.lag == 0:
		return api.GroupState_GROUP_STATE_CAUGHT_UP
	case g.idle:
		return api.GroupState_GROUP_STATE_STALLED
	case float64(g.lag) <= g.processRate*keepingUpSeconds:
		return api.GroupState_GROUP_STATE_KEEPING_UP
	case g.processRate > g.ingestRate:
		return api.GroupState_GROUP_STATE_CATCHING_UP
	}
	return api.GroupState_GROUP_STATE_BEHIND
}

// expected is the rate to forecast with. The last minute's says nothing about a group whose readers have gone.
func (g groupProgress) expected(processRate float64) float64 {
	if !g.hasReaders {
		return 0
	}
	return processRate
}

func (r groupReport) hasReaders() bool {
	return len(r.state.GetMembers())+len(r.state.GetClassic().GetMembers())+len(r.state.GetConsumers().GetMembers()) > 0 || r.nowMs-r.loneCommitMs < loneReaderMs
}

func (r groupReport) idle() bool { return r.nowMs-r.state.GetActiveMs() >= coordstate.WindowMs }

// isElection reports whether a group joined a topic only to elect a pipeline's process. It has nothing to read there.
func isElection(group, topic string) bool {
	_, ofPipeline := pipelinelog.PipelineOf(topic)
	return ofPipeline && group == topic
}

// findPipelines counts a pipeline's processes as the readers of its group. They are members
// of the group that elects one of them, and commit only at the end of each batch.
func (s *Lag) findPipelines(ctx context.Context, lags ...*groupLag) {
	view := s.Metadata.View()
	_ = forward.FanOut(len(lags), func(i int) error {
		election := pipelinelog.Topic(lags[i].response.GetGroup())
		if view.Topic(election) == nil {
			return nil
		}
		// Without an answer, the group's own commits decide.
		if result, err := s.queryGroup(ctx, election, groupQuery(election)); err == nil {
			lags[i].progress.hasReaders = len(result.GetGroup().GetMembers())+len(lags[i].response.GetMembers()) > 0
		}
		return ctx.Err()
	})
}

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
