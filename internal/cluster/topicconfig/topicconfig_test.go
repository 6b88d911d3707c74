package topicconfig

import (
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/errcode"
)

func TestDefaultsKeepEverythingAndUnitsAreApplied(t *testing.T) {
	if got, err := Parse(nil); err != nil || sizes(got) != [5]int64{-1, -1, 64 << 20, 86_400_000, 1 << 20} || got.Compact {
		t.Errorf("the defaults are %+v (%v)", got, err)
	}
	got, err := Parse(map[string]string{
		"retention.ms": "7d", "retention.bytes": "-1", "segment.bytes": "4KiB", "segment.ms": "90m", "max.message.bytes": "16MiB",
	})
	if err != nil || sizes(got) != [5]int64{7 * 86_400_000, -1, 4096, 5_400_000, 16 << 20} {
		t.Errorf("got %+v (%v)", got, err)
	}
}

func TestABadSettingIsRefusedWithWhatIsAllowed(t *testing.T) {
	for setting, says := range map[string]string{
		"retension.ms=1":                   `nearest known one is "retention.ms"`,
		"retension.ms=":                    "unknown config key",
		"retention.ms=soon":                "ms, s, m, h, d",
		"retention.ms=1.5h":                "whole number",
		"retention.ms=1MiB":                "ms, s, m, h, d",
		"retention.ms=-2":                  "-1 for no limit",
		"retention.ms=-1d":                 "-1 for no limit",
		"retention.ms=9223372036854775808": "whole number",
		"retention.bytes=16777216TiB":      "KiB, MiB, GiB, TiB",
		"segment.bytes=4095":               "from 4096 to",
		"cleanup.policy=compacted":         "compact,delete",
		"min.cleanable.dirty.ratio=NaN":    "from 0 to 1",
		"compression.type=brotli":          "lz4 or zstd",
		"protect.groups=a,,b":              "group names of 1 to 255 bytes",
		"protect.groups=\xff":              "group names",
		"protect.max.lag=0":                "at least 1, or -1",
		"segment.ms=0":                     "at least 1",
		"max.message.bytes=16777217":       "from 1 to 16777216",
	} {
		key, value, _ := strings.Cut(setting, "=")
		values := map[string]string{key: value}
		_, parsed := Parse(values)
		for _, err := range []error{parsed, CheckChange(values)} {
			if errcode.CodeOf(err) != errcode.InvalidConfig || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), key) {
				t.Errorf("%s got %v, want the key and %q", setting, err, says)
			}
		}
	}
}

func TestAnEmptyValueIsOnlyAChange(t *testing.T) {
	values := map[string]string{"retention.ms": ""}
	if _, err := Parse(values); err == nil || CheckChange(values) != nil {
		t.Errorf("Parse gave %v, and CheckChange %v", err, CheckChange(values))
	}
}

func TestAKeyFromALaterVersionDoesNotHideTheOthers(t *testing.T) {
	if got, err := Parse(map[string]string{"a.later.key": "x", "retention.ms": "5"}); err == nil || got.RetentionMs != 5 {
		t.Errorf("got %+v (%v)", got, err)
	}
}

func sizes(c Config) [5]int64 {
	return [5]int64{c.RetentionMs, c.RetentionBytes, c.SegmentBytes, c.SegmentMs, c.MaxMessageBytes}
}

func TestRetentionAppliesOnlyUnderTheDeletePolicy(t *testing.T) {
	for policy, want := range map[string]int64{"delete": 5, "compact": -1, "compact, delete": 5} {
		if got, err := Parse(map[string]string{"cleanup.policy": policy, "retention.ms": "5"}); err != nil || got.RetentionMs != want {
			t.Errorf("%s keeps records for %d ms (%v), want %d", policy, got.RetentionMs, err, want)
		}
	}
}

func TestMinInSyncReplicasIsAcceptedUpToTheMajority(t *testing.T) {
	config, err := Parse(map[string]string{"min.insync.replicas": "2"})
	if err != nil || config.CheckReplicas(3) != nil || config.CheckReplicas(1) == nil {
		t.Errorf("got %v; with 3 replicas %v; with 1, %v", err, config.CheckReplicas(3), config.CheckReplicas(1))
	}
}

func TestProtectedGroupsAreASetOfNames(t *testing.T) {
	got, err := Parse(map[string]string{ProtectGroupsKey: "b, a ,b"})
	if err != nil || !slices.Equal(got.ProtectedGroups(), []string{"a", "b"}) {
		t.Errorf("got %q (%v)", got.ProtectedGroups(), err)
	}
	if err := CheckChange(map[string]string{ProtectGroupsKey: strings.Repeat("g,", maxProtectedGroups) + "g"}); err == nil {
		t.Error("too many groups were accepted")
	}
	if entries := Describe(map[string]string{ProtectGroupsKey: "5m"}); !slices.Contains(entries, Entry{Key: ProtectGroupsKey, Value: "5m"}) {
		t.Errorf("a name was taken for a duration: %v", entries)
	}
}
