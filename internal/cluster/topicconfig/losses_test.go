package topicconfig

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

func TestEverySettingSaysWhetherItCanLoseData(t *testing.T) {
	known := slices.DeleteFunc(Keys.Names(), func(name string) bool { return Keys[name].Store == nil })
	if judged := slices.Sorted(maps.Keys(rules)); !slices.Equal(known, judged) {
		t.Errorf("the settings are\n%q, and there are rules for\n%q: give each setting its rules, or call it harmless", known, judged)
	}
}

func TestLossesFollowFromTheSettingsInForce(t *testing.T) {
	const compact = "cleanup.policy=compact "
	parse := func(text string) Config {
		values := map[string]string{}
		for setting := range strings.FieldsSeq(text) {
			key, value, _ := strings.Cut(setting, "=")
			values[key] = value
		}
		config, err := Parse(values)
		testkit.Must(t, err)
		return config
	}
	for _, c := range []struct {
		before, after string
		want          []Loss
	}{
		{"", "retention.ms=1h", []Loss{Retention}},
		{"retention.ms=1h", "retention.ms=2h", nil},
		{"retention.ms=1h", "", nil},
		{"retention.bytes=2", "retention.bytes=1", []Loss{Retention}},
		{"", compact, []Loss{Compaction}},
		{compact, "", nil},
		{compact, compact + "retention.ms=1", nil},
		{compact + "retention.ms=1h", "retention.ms=1h", []Loss{Retention}},
		{compact + "retention.bytes=1", "cleanup.policy=compact,delete retention.bytes=1", []Loss{Retention}},
		{compact + "min.compaction.lag.ms=1h", compact, []Loss{Compaction}},
		{"min.compaction.lag.ms=1h delete.retention.ms=7d", "", nil},
		{compact + "delete.retention.ms=7d", compact, []Loss{Tombstones}},
		{compact, compact + "delete.retention.ms=7d max.compaction.lag.ms=1 segment.ms=1", nil},
		{"retention.ms=1h protect.groups=a,b", "retention.ms=1h protect.groups=b,c", []Loss{Protection}},
		{"retention.ms=1h protect.groups=a", "retention.ms=1h protect.groups=a,b", nil},
		{compact + "protect.groups=a", compact, []Loss{Protection}},
		{"protect.groups=a", "", nil},
		{"remote.log.delete.on.disable=true protect.groups=a", "remote.log.delete.on.disable=true", []Loss{Protection}},
		{"cleanup.paused=true", "", nil},
		{"cleanup.paused=true", "cleanup.paused=true retention.ms=1", nil},
		{"cleanup.paused=true cleanup.policy=compact,delete retention.ms=1h", "cleanup.policy=compact,delete retention.ms=2h", []Loss{Retention, Compaction}},
	} {
		if got := Losses(parse(c.before), parse(c.after)); !slices.Equal(got, c.want) {
			t.Errorf("from %q to %q: got %v, want %v", c.before, c.after, got, c.want)
		}
	}
}
