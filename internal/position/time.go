package position

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const timeForms = `2026-12-25T10:00:00Z, "2026-12-25 10:00[:00]" or 2026-12-25 (UTC unless a zone such as +01:00 follows), ` +
	`@ and epoch milliseconds, now, or a time ago such as -15m`

var (
	calendarTime = regexp.MustCompile(`(?i)^(\d{4}-\d\d-\d\d)(?:[T ](\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)? ?| |$)(?:Z|UTC|([+-]\d\d)(?::?(\d\d))?)?$`)
	yearLastDate = regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d{2,4}\b`)
	leadingDays  = regexp.MustCompile(`^(\d+)d(.*)$`)
)

// ParseTime reads a calendar time, @ and epoch milliseconds, "now", or a time before now.
// It refuses an epoch time that seems to be in another unit, unless "ms" follows it.
//
// Records are timed in milliseconds, so a finer time is rounded up: that keeps
// both "at or after" and "before" true of the same records.
func ParseTime(text string, now time.Time) (time.Time, error) {
	trimmed := strings.TrimSpace(text)
	if yearLastDate.MatchString(trimmed) {
		return time.Time{}, fmt.Errorf("%.80q is ambiguous: the day or the month could come first; write %s", text, timeForms)
	}
	if err := checkEpoch(trimmed); err != nil {
		return time.Time{}, err
	}
	t, ok := parseTime(trimmed, now)
	if !ok {
		return time.Time{}, fmt.Errorf("%.80q is not a time; write %s", text, timeForms)
	}
	return t.Add(time.Millisecond - 1).Truncate(time.Millisecond).UTC(), nil
}

func parseTime(text string, now time.Time) (time.Time, bool) {
	if strings.EqualFold(text, "now") {
		return now, true
	}
	if digits, ok := strings.CutPrefix(text, "@"); ok {
		ms, err := strconv.ParseInt(strings.TrimSuffix(digits, "ms"), 10, 64)
		return time.UnixMilli(ms), err == nil
	}
	if span, ok := strings.CutPrefix(text, "-"); ok {
		ago, ok := parseSpan(span)
		return now.Add(-ago), ok
	}
	m := calendarTime.FindStringSubmatch(text)
	if m == nil {
		return time.Time{}, false
	}
	full := m[1] + "T" + cmp.Or(m[2], "00:00") + cmp.Or(m[3], ":00") + cmp.Or(m[4], "+00") + ":" + cmp.Or(m[5], "00")
	t, err := time.Parse(time.RFC3339, full)
	return t, err == nil
}

// parseSpan is time.ParseDuration with days, and without a sign or a bare 0.
func parseSpan(text string) (time.Duration, bool) {
	const day = 24 * time.Hour
	var days time.Duration
	if m := leadingDays.FindStringSubmatch(text); m != nil {
		n, err := strconv.ParseInt(m[1], 10, 64)
		if err != nil || n > int64(math.MaxInt64/day) {
			return 0, false
		}
		days, text = time.Duration(n)*day, cmp.Or(m[2], "0s")
	}
	rest, err := time.ParseDuration(text)
	if err != nil || text == "0" || strings.ContainsAny(text, "+-") {
		return 0, false
	}
	return days + rest, days+rest >= 0
}
