package coordinator

import (
	"math"
	"testing"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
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

func TestCatchingUpNeedsAFasterReader(t *testing.T) {
	for _, c := range []struct {
		lag                   int64
		ingest, process, want float64
	}{{1000, 50, 150, 10}, {1000, 0, 100, 10}, {1000, 100, 100, never}, {1000, 0, 0, never}, {0, 100, 0, 0}} {
		if got := catchUpSeconds(c.lag, c.ingest, c.process); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

// Each reader has 1,000 records of 10 bytes to go.
func TestRetentionOvertakesAReaderThatIsTooSlow(t *testing.T) {
	const none = -1
	for name, c := range map[string]struct {
		retentionMs, retentionBytes int64
		oldestMs, newestMs          int64
		ingest, process, want       float64
	}{
		"stopped, by time":               {60_000, none, 10_000, 0, 100, 0, 50},
		"stopped, by size":               {none, 30_000, 10_000, 0, 100, 0, 20},
		"the sooner of the two":          {15_000, 30_000, 10_000, 0, 100, 0, 5},
		"stopped, and nothing comes":     {none, 30_000, 10_000, 0, 0, 0, never},
		"half as fast, by time":          {60_000, none, 10_000, 0, 100, 50, 100},
		"half as fast, by size":          {none, 30_000, 10_000, 0, 100, 50, 40},
		"within the backlog":             {12_000, none, 10_000, 0, 100, 50, 4},
		"as fast":                        {60_000, 30_000, 10_000, 0, 100, 100, never},
		"faster":                         {60_000, 30_000, 10_000, 0, 100, 200, never},
		"too slow for an old burst":      {60_000, none, 50_000, 50_000, 0, 50, 10},
		"fast enough for that burst":     {60_000, none, 50_000, 50_000, 0, 200, never},
		"the next record is already due": {60_000, none, 61_000, 0, 0, 1000, 0},
		"no retention":                   {none, none, 10_000, 0, 100, 0, never},
	} {
		flow := &statepb.Flow{
			RecordsPerSecond: c.ingest, BytesPerSecond: 10 * c.ingest,
			Backlog: &statepb.Backlog{OldestAgeMs: c.oldestMs, NewestAgeMs: c.newestMs, Bytes: 10_000},
		}
		got := overtakenSeconds(topicconfig.Config{RetentionMs: c.retentionMs, RetentionBytes: c.retentionBytes}, flow, 1000, c.process)
		if got != c.want && !(math.Abs(got-c.want) < 1e-6) {
			t.Errorf("%s: overtaken in %v s, want %v", name, got, c.want)
		}
	}
}
