package position

import (
	"strings"
	"testing"
	"time"
)

var now = time.Date(2026, 12, 25, 12, 0, 0, 0, time.FixedZone("local", 5*3600))

func TestEveryTimeFormIsRead(t *testing.T) {
	for text, want := range map[string]string{
		"2026-12-25T10:00:00Z":      "2026-12-25T10:00:00Z",
		"2026-12-25t10:00:00.25z":   "2026-12-25T10:00:00.25Z",
		"2026-12-25T10:00:00.0001Z": "2026-12-25T10:00:00.001Z",
		"2026-12-25T10:00:00+02:00": "2026-12-25T08:00:00Z",
		"2026-12-25 10:00":          "2026-12-25T10:00:00Z",
		"2026-12-25 9:05":           "2026-12-25T09:05:00Z",
		"2026-12-25 10:00:30":       "2026-12-25T10:00:30Z",
		"2026-12-25 10:00 -0530":    "2026-12-25T15:30:00Z",
		"2026-12-25 10:00:00+01":    "2026-12-25T09:00:00Z",
		"2026-12-25 10:00:00,5 UTC": "2026-12-25T10:00:00.5Z",
		" 2026-12-25 ":              "2026-12-25T00:00:00Z",
		"2026-12-25 +01:00":         "2026-12-24T23:00:00Z",
		"@1798192800123":            "2026-12-25T10:00:00.123Z",
		"@0":                        "1970-01-01T00:00:00Z",
		"@5000":                     "1970-01-01T00:00:05Z",
		"@1798192800ms":             "1970-01-21T19:29:52.8Z",
		"@-315619200000":            "1960-01-01T00:00:00Z",
		"now":                       "2026-12-25T07:00:00Z",
		"NOW":                       "2026-12-25T07:00:00Z",
		"-15m":                      "2026-12-25T06:45:00Z",
		"-2d":                       "2026-12-23T07:00:00Z",
		"-1d1h30m":                  "2026-12-24T05:30:00Z",
	} {
		got, err := ParseTime(text, now)
		if err != nil || got.Format(time.RFC3339Nano) != want {
			t.Errorf("%q: got %v, %v; want %s", text, got, err, want)
		}
	}
}

func TestOtherTimesAreRefusedWithTheAcceptedForms(t *testing.T) {
	for _, text := range []string{
		"", "yesterday", "01/02/2026", "25.12.2026", "2026-02-30", "2026-12-25 25:00", "2026-12-25 10:00 CST", "2026-12-25-10",
		"2026", "@", "@ms", "@5s", "@1.5", "15m", "-5", "-0", "--5m", "-1d-1h", "-999999999d", "-106751d2000000h",
	} {
		if got, err := ParseTime(text, now); err == nil || !strings.Contains(err.Error(), timeForms) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	if _, err := ParseTime("01/02/2026", now); !strings.Contains(err.Error(), "ambiguous") {
		t.Errorf("got %v", err)
	}
}

func TestAnEpochTimeInAnotherUnitOrWithoutItsMarkIsRefusedWithItsSpelling(t *testing.T) {
	for text, want := range map[string][2]string{
		"@1798192800":          {"epoch seconds", "write @1798192800000 for 2026-12-25T10:00:00Z, or @1798192800ms if you do mean the year 1970"},
		"@946684800":           {"epoch seconds", "write @946684800000 for 2000-01-01T00:00:00Z"},
		"@-315619200":          {"epoch seconds", "write @-315619200000 for 1960-01-01T00:00:00Z"},
		"@1798192800123456":    {"epoch microseconds", "write @1798192800123 for 2026-12-25T10:00:00.123Z"},
		"@1798192800123456789": {"epoch nanoseconds", "write @1798192800123 for 2026-12-25T10:00:00.123Z"},
		"1798192800":           {"epoch seconds", "write @1798192800000 for"},
		"1798192800123":        {"epoch milliseconds", "write @1798192800123 for"},
	} {
		if got, err := ParseTime(text, now); err == nil || !strings.Contains(err.Error(), want[0]) || !strings.Contains(err.Error(), want[1]) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestNumbersAreOffsetsAndUnitsMakeThemTimes(t *testing.T) {
	for text, want := range map[string]Position{
		"earliest": {Kind: Earliest},
		"LATEST":   {Kind: Latest},
		"0":        {Kind: Offset},
		"010":      {Kind: Offset, N: 10},
		"-5":       {Kind: Last, N: 5},
		"-5s":      {Kind: Time, Time: now.Add(-5 * time.Second).UTC()},
	} {
		if got, err := Parse(text, now); err != nil || got != want {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"beginning", "99999999999999999999", "1.5"} {
		if got, err := Parse(text, now); err == nil {
			t.Errorf("%q: got %+v", text, got)
		}
	}
}
