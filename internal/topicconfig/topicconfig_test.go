package topicconfig

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/fault"
)

func TestDefaultsKeepEverythingAndUnitsAreApplied(t *testing.T) {
	if got, err := Parse(nil); err != nil || got != (Config{-1, -1, 64 << 20, 86_400_000, 1 << 20}) {
		t.Errorf("the defaults are %+v (%v)", got, err)
	}
	got, err := Parse(map[string]string{
		"retention.ms": "7d", "retention.bytes": "-1", "segment.bytes": "4KiB", "segment.ms": "90m", "max.message.bytes": "16MiB",
	})
	if err != nil || got != (Config{7 * 86_400_000, -1, 4096, 5_400_000, 16 << 20}) {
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
		"segment.ms=0":                     "at least 1",
		"max.message.bytes=16777217":       "from 1 to 16777216",
	} {
		key, value, _ := strings.Cut(setting, "=")
		values := map[string]string{key: value}
		_, parsed := Parse(values)
		for _, err := range []error{parsed, CheckChange(values)} {
			if fault.CodeOf(err) != fault.InvalidConfig || !strings.Contains(err.Error(), says) || !strings.Contains(err.Error(), key) {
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
