package topicconfig

import (
	"strconv"
	"testing"

	"github.com/millpond-log/millpond/internal/cluster/setting"
)

func TestMonthsAndYearsAreTheLongestOfTheirKind(t *testing.T) {
	const dayMs = 86_400_000
	for text, want := range map[string]int64{"6m": 360_000, "30d": 30 * dayMs, "6mo": 186 * dayMs, "10y": 3660 * dayMs} {
		values := map[string]string{"retention.ms": text}
		if got, err := Parse(values); err != nil || got.RetentionMs != want {
			t.Errorf("a retention of %s is %d ms (%v), want %d", text, got.RetentionMs, err, want)
		}
		if described(values, "retention.ms") != strconv.FormatInt(want, 10) {
			t.Errorf("Kafka's tools would not see %s as %d", text, want)
		}
		if got, ok := setting.ParseSpan(text); !ok || got != want {
			t.Errorf("a span of %s is %d ms (%v), want %d", text, got, ok, want)
		}
	}
	for _, text := range []string{"-1y", "1.5y", "y", "1Y", "1M", "1y6mo", "300000000y"} {
		if _, err := Parse(map[string]string{"retention.ms": text}); err == nil {
			t.Errorf("%s was taken for a retention", text)
		}
	}
}

func TestASpanIsPositiveAndHasAUnit(t *testing.T) {
	for _, text := range []string{"", "2030", "0d", "-1d", "2030-01-01", "300000000y"} {
		if ms, ok := setting.ParseSpan(text); ok {
			t.Errorf("%q was taken for %d ms", text, ms)
		}
	}
}
