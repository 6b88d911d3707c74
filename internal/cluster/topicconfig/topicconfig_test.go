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
		"retension.ms=1":                              `nearest known one is "retention.ms"`,
		"log.retention.ms=1":                          `the cluster's name for "retention.ms"`,
		"retention.hours=1":                           `set "retention.ms"`,
		"retension.ms=":                               "unknown config key",
		"retention.ms=soon":                           "ms, s, m, h, d",
		"retention.ms=1.5h":                           "whole number",
		"retention.ms=1MiB":                           "ms, s, m, h, d",
		"retention.ms=-2":                             "-1 for no limit",
		"retention.ms=-1d":                            "-1 for no limit",
		"retention.ms=9223372036854775808":            "whole number",
		"retention.bytes=16777216TiB":                 "KiB, MiB, GiB, TiB",
		"segment.bytes=4095":                          "from 4096 to",
		"cleanup.policy=compacted":                    "compact,delete",
		"min.cleanable.dirty.ratio=NaN":               "from 0 to 1",
		"compression.type=brotli":                     "lz4 or zstd",
		"protect.groups=a,,b":                         "group names of 1 to 255 bytes",
		"protect.groups=\xff":                         "group names",
		"protect.max.lag=0":                           "at least 1, or -1",
		"segment.ms=0":                                "at least 1",
		"max.message.bytes=2GiB":                      "from 0 to 2147483647",
		"compression.gzip.level=0":                    "from 1 to 9, or -1",
		"local.retention.ms=-3":                       "at least -2",
		"preallocate=yes":                             "true or false",
		"leader.replication.throttled.replicas=*,0:1": "PARTITION:BROKER",
		"leader.replication.throttled.replicas=" + strings.Repeat("0:1,", 9000): "at most 32767 bytes",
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

func TestLevel1TakesMinInSyncReplicasUpToTheMajority(t *testing.T) {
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
	if got := described(map[string]string{ProtectGroupsKey: "5m"}, ProtectGroupsKey); got != "5m" {
		t.Errorf("a name was taken for a duration: %v", got)
	}
}

func described(values map[string]string, key string) string {
	for _, entry := range Describe(values, nil) {
		if entry.Key == key {
			return entry.Value()
		}
	}
	return "not described"
}

func TestSizesAboveTheLimitsAreDescribedAsGivenAndHeld(t *testing.T) {
	values := map[string]string{"max.message.bytes": "100MiB", "segment.bytes": "2147483647"}
	got, err := Parse(values)
	if err != nil || got.MaxMessageBytes != 16<<20 || got.SegmentBytes != 1<<30 || described(values, "max.message.bytes") != "104857600" {
		t.Errorf("got %+v (%v)", got, err)
	}
	if want := "max.message.bytes=104857600, which is held to Millpond's limit of 16777216"; got.MessageLimit() != want {
		t.Errorf("a refusal says %q, want %q", got.MessageLimit(), want)
	}
}

func TestWhatALevel1BrokerWouldSkipIsToldApart(t *testing.T) {
	for text, want := range map[string]bool{
		"retention.ms=7d": false, "cleanup.policy=compact, delete": false, "compression.type=producer": false, "max.message.bytes=16MiB": false,
		"min.insync.replicas=4": false, "cleanup.paused=false": false, "flush.ms=": false, "a.later.key=1": false, "flush.messages=1": false,
		"retention.ms= 7d": true, "cleanup.policy=none": true, "compression.type=lz4": true, "max.message.bytes=16777217": true, "max.message.bytes=0": true,
		"min.insync.replicas=5": true, "cleanup.paused=TRUE": true, "flush.ms=1": true, "retention.bytes=-2": true, "segment.bytes=1073741825": true,
	} {
		key, value, _ := strings.Cut(text, "=")
		if _, got := BeyondLevel1(map[string]string{key: value}); got != want {
			t.Errorf("%s: got %v, want %v", text, got, want)
		}
	}
}

// FuzzRead holds every key to this: what is described can be set again, and means the same.
func FuzzRead(f *testing.F) {
	for _, seed := range []string{"", " 7d", "-1", "+5", "1KiB", "TRUE", "1e-9", "compact, delete,compact", "none", "0:1,,", ",", "*", "a, b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for key := range Keys {
			plain, err := Keys.Read(key, text)
			if err != nil {
				continue
			}
			if again, err := Keys.Read(key, plain); err != nil || again != plain {
				t.Errorf("%s=%q is described as %q, and that as %q (%v)", key, text, plain, again, err)
			}
		}
	})
}

func TestEveryDefaultIsAPlainValue(t *testing.T) {
	for name, key := range Keys {
		if plain, err := Keys.Read(name, key.Default); name != internalSegmentKey && (err != nil || plain != key.Default) {
			t.Errorf("the default of %s is %q, which reads as %q (%v)", name, key.Default, plain, err)
		}
	}
}
