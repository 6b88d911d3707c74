package coordinator

import (
	"context"

	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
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
	return len(r.state.GetMembers())+len(r.state.GetClassic().GetMembers()) > 0 || r.nowMs-r.loneCommitMs < loneReaderMs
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
		if result, _, err := s.queryGroup(ctx, election); err == nil {
			lags[i].hasReaders = len(result.GetGroup().GetMembers())+len(lags[i].response.GetMembers()) > 0
		}
		return ctx.Err()
	})
}
