package topicconfig

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

type setting struct {
	fallback string
	// allowed tells the user what to give.
	allowed string
	// set reports whether the text is valid.
	set func(c *Config, text string) bool
}

type units map[string]int64

var (
	// Months and years are the longest of their kind, so that nothing goes before the calendar says.
	timeUnits = units{"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "mo": 31 * 86_400_000, "y": 366 * 86_400_000}
	sizeUnits = units{"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}
)

// parse reads a whole number of at least -1, with an optional unit.
func (u units) parse(text string) (int64, bool) {
	digits := strings.TrimRightFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	unit := int64(1)
	if digits != text {
		unit = u[text[len(digits):]]
	}
	count, err := strconv.ParseInt(digits, 10, 64)
	return count * unit, err == nil && unit != 0 && count >= -1 && count <= math.MaxInt64/unit
}

// ParseSpan reads a positive time with its unit, such as 30d, as milliseconds.
func ParseSpan(text string) (ms int64, ok bool) {
	ms, ok = timeUnits.parse(text)
	return ms, ok && ms > 0 && strings.TrimRight(text, "0123456789") == text
}

func withoutUnit(text string) string {
	for _, u := range []units{timeUnits, sizeUnits} {
		if value, ok := u.parse(text); ok {
			return strconv.FormatInt(value, 10)
		}
	}
	return text
}

func duration(fallback string, least int64, field func(*Config) *int64) setting {
	return number(fallback, least, math.MaxInt64, timeUnits, field)
}

func size(fallback string, least, most int64, field func(*Config) *int64) setting {
	return number(fallback, least, most, sizeUnits, field)
}

func number(fallback string, least, most int64, u units, field func(*Config) *int64) setting {
	allowed := fmt.Sprintf("give a whole number from %d to %d", least, most)
	if least < 0 {
		allowed = "give a whole number, or -1 for no limit"
	} else if most == math.MaxInt64 {
		allowed = fmt.Sprintf("give a whole number, at least %d", least)
	}
	if len(u) > 0 {
		names := slices.SortedFunc(maps.Keys(u), func(a, b string) int { return cmp.Compare(u[a], u[b]) })
		allowed += ", with an optional unit (" + strings.Join(names, ", ") + ")"
	}
	return setting{fallback, allowed, func(c *Config, text string) bool {
		value, ok := u.parse(text)
		*field(c) = value
		return ok && value >= least && value <= most
	}}
}

func fixed(value, reason string) setting {
	return setting{value, fmt.Sprintf("only %s is supported, since %s", value, reason), func(_ *Config, text string) bool { return text == value }}
}

func setPolicy(c *Config, text string) bool {
	c.Compact, c.Delete = false, false
	for word := range strings.SplitSeq(text, ",") {
		switch strings.TrimSpace(word) {
		case "compact":
			c.Compact = true
		case "delete":
			c.Delete = true
		default:
			return false
		}
	}
	return true
}

func setDirtyRatio(c *Config, text string) bool {
	var err error
	c.MinDirtyRatio, err = strconv.ParseFloat(text, 64)
	return err == nil && c.MinDirtyRatio >= 0 && c.MinDirtyRatio <= 1
}
