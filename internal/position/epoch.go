package position

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const milliseconds = "milliseconds"

// guessEpoch reads n in the one unit that puts it between the years 1973 and 5138,
// or as far before 1970. A number under 1e8 is left alone: nobody means it as a
// date, and tests use such times.
func guessEpoch(n int64) (t time.Time, unit string, ok bool) {
	under := func(limit int64) bool { return -limit < n && n < limit }
	switch {
	case under(1e8):
		return time.Time{}, "", false
	case under(1e11):
		return time.Unix(n, 0), "seconds", true
	case under(1e14):
		return time.UnixMilli(n), milliseconds, true
	case under(1e17):
		return time.UnixMicro(n), "microseconds", true
	}
	return time.Unix(0, n), "nanoseconds", true
}

// EpochAdvice says how to write n as a time, or returns "" if it does not look like one.
func EpochAdvice(n int64) string {
	t, unit, ok := guessEpoch(n)
	if !ok || n < 0 {
		return ""
	}
	return fmt.Sprintf("if it is epoch %s, write %s", unit, spell(t))
}

// checkEpoch refuses an epoch time that lacks its @, or is not in milliseconds.
func checkEpoch(text string) error {
	digits, marked := strings.CutPrefix(text, "@")
	n, err := strconv.ParseInt(digits, 10, 64)
	t, unit, guessed := guessEpoch(n)
	switch {
	case err != nil || !guessed: // some other form, or none
	case marked && unit != milliseconds:
		return fmt.Errorf("%d looks like epoch %s, but times are in milliseconds; write %s, or @%[1]dms if you do mean the year %[4]d",
			n, unit, spell(t), time.UnixMilli(n).UTC().Year())
	case !marked && n > 0:
		return fmt.Errorf("%d is not a time; %s", n, EpochAdvice(n))
	}
	return nil
}

func spell(t time.Time) string {
	return fmt.Sprintf("@%d for %s", t.UnixMilli(), t.UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano))
}
