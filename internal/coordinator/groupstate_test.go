package coordinator

import (
	"testing"

	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestGroupStates(t *testing.T) {
	for _, c := range []struct {
		progress groupProgress
		want     api.GroupState
	}{
		{groupProgress{}, api.GroupState_GROUP_STATE_CAUGHT_UP},
		{groupProgress{lag: 1, processRate: 1000}, api.GroupState_GROUP_STATE_NOT_READING},
		{groupProgress{lag: 1, partial: true}, api.GroupState_GROUP_STATE_NOT_READING},
		{groupProgress{partial: true}, api.GroupState_GROUP_STATE_UNSPECIFIED},
		{groupProgress{lag: 1, processRate: 1000, partial: true, hasReaders: true}, api.GroupState_GROUP_STATE_UNSPECIFIED},
		{groupProgress{outOfRange: true}, api.GroupState_GROUP_STATE_OUT_OF_RANGE},
		{groupProgress{idle: true, hasReaders: true}, api.GroupState_GROUP_STATE_CAUGHT_UP},
		{groupProgress{lag: 1, idle: true, hasReaders: true}, api.GroupState_GROUP_STATE_STALLED},
		{groupProgress{lag: 500, ingestRate: 101, processRate: 100, hasReaders: true}, api.GroupState_GROUP_STATE_KEEPING_UP},
		{groupProgress{lag: 501, ingestRate: 99, processRate: 100, hasReaders: true}, api.GroupState_GROUP_STATE_CATCHING_UP},
		{groupProgress{lag: 501, ingestRate: 100, processRate: 100, hasReaders: true}, api.GroupState_GROUP_STATE_BEHIND},
	} {
		if got := c.progress.state(); got != c.want {
			t.Errorf("%+v is %v, want %v", c.progress, got, c.want)
		}
	}
}

func TestAReaderThatIsNoMemberCountsForTenSeconds(t *testing.T) {
	report := groupReport{state: &statepb.GroupState{ActiveMs: 100_000}, loneCommitMs: 100_000}
	for nowMs, want := range map[int64][2]bool{109_999: {true, false}, 110_000: {false, false}, 160_000: {false, true}} {
		report.nowMs = nowMs
		if got := [2]bool{report.hasReaders(), report.idle()}; got != want {
			t.Errorf("at %d, having readers and being idle are %v, want %v", nowMs, got, want)
		}
	}
}
