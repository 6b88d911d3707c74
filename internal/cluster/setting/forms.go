package setting

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Type is a key's type, numbered as in Kafka's DescribeConfigs (KIP-569).
type Type int8

// The types that Millpond's keys have.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Short   Type = 4
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// None is the list with no items. An empty value cannot be, since in a change it restores the default.
const None = "none"

// Form is the values that a key takes.
type Form struct {
	Type Type
	// Allowed tells the user what to give.
	Allowed string
	// Read returns a valid value as Kafka would describe it: with no unit, and no spaces around its items.
	Read func(text string) (plain string, ok bool)
}

type units map[string]int64

var (
	// Months and years are the longest of their kind, so that nothing goes before the calendar says.
	timeUnits = units{"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "mo": 31 * 86_400_000, "y": 366 * 86_400_000}
	sizeUnits = units{"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}
)

// parse reads a whole number with an optional unit. A negative one is a code, so it is never multiplied.
func (u units) parse(text string) (int64, bool) {
	digits := strings.TrimRightFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	unit := int64(1)
	if digits != text {
		unit = u[text[len(digits):]]
	}
	count, err := strconv.ParseInt(digits, 10, 64)
	return count * unit, err == nil && unit != 0 && (count >= 0 || unit == 1) && count <= math.MaxInt64/unit
}

// ParseSpan reads a positive time with its unit, such as 30d, as milliseconds.
func ParseSpan(text string) (ms int64, ok bool) {
	ms, ok = timeUnits.parse(text)
	return ms, ok && ms > 0 && strings.TrimRight(text, "0123456789") == text
}

// Duration is a Number of milliseconds, which may be given in a larger unit.
func Duration(least, most int64) Form { return number(least, most, timeUnits) }

// Size is a Number of bytes, which may be given in a larger unit.
func Size(least, most int64) Form { return number(least, most, sizeUnits) }

// Number is a whole number in a range. It is an Int if the range fits in one.
func Number(least, most int64) Form { return number(least, most, nil) }

func number(least, most int64, u units) Form {
	form := Form{Int, fmt.Sprintf("give a whole number from %d to %d", least, most), func(text string) (string, bool) {
		value, ok := u.parse(text)
		return strconv.FormatInt(value, 10), ok && value >= least && value <= most
	}}
	if most > math.MaxInt32 {
		form.Type, form.Allowed = Long, fmt.Sprintf("give a whole number, at least %d", least)
		if least == -1 || least == math.MinInt64 {
			form.Allowed = "give a whole number, or -1 for no limit"
		}
	}
	if len(u) > 0 {
		names := slices.SortedFunc(maps.Keys(u), func(a, b string) int { return cmp.Compare(u[a], u[b]) })
		form.Allowed += ", with an optional unit (" + strings.Join(names, ", ") + ")"
	}
	return form
}

// Except takes one plain value out of a form.
func (f Form) Except(value, allowed string) Form {
	return Form{f.Type, allowed, func(text string) (string, bool) {
		plain, ok := f.Read(text)
		return plain, ok && plain != value
	}}
}

// Flag is true or false, in any case.
func Flag() Form {
	return Form{Boolean, "give true or false", func(text string) (string, bool) {
		plain := strings.ToLower(text)
		return plain, plain == "true" || plain == "false"
	}}
}

// OneOf is one of at least two words.
func OneOf(words ...string) Form {
	last := len(words) - 1
	return Form{String, "give " + strings.Join(words[:last], ", ") + " or " + words[last], func(text string) (string, bool) {
		return text, slices.Contains(words, text)
	}}
}

// Ratio is a number from 0 to 1.
func Ratio() Form {
	return Form{Double, "give a number from 0 to 1", func(text string) (string, bool) {
		value, err := strconv.ParseFloat(text, 64)
		plain := strconv.FormatFloat(value, 'f', -1, 64)
		if !strings.Contains(plain, ".") {
			plain += ".0"
		}
		return plain, err == nil && value >= 0 && value <= 1
	}}
}

// ListOf is items with commas between them, or None. A repeated item counts once.
func ListOf(allowed string, valid func(items []string) bool) Form {
	return Form{List, allowed, func(text string) (string, bool) {
		items := Items(text)
		return Join(items), text != "" && valid(items)
	}}
}

// Items returns the distinct items of a list, in order.
func Items(list string) []string {
	if list == None {
		return nil
	}
	return Split(list)
}

// Split is Items for text in which None is a word like any other.
func Split(text string) (items []string) {
	if strings.TrimSpace(text) == "" {
		return nil
	}
	seen := map[string]bool{}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); !seen[item] {
			seen[item], items = true, append(items, item)
		}
	}
	return items
}

// Join is the inverse of Items.
func Join(items []string) string { return cmp.Or(strings.Join(items, ","), None) }

// Int64 stores a plain number in a field.
func Int64[C any](field func(*C) *int64) func(*C, string) {
	return func(c *C, plain string) { *field(c) = AsInt64(plain) }
}

// AsInt64 returns the number that a Form has read.
func AsInt64(plain string) int64 {
	value, _ := strconv.ParseInt(plain, 10, 64) // the form has checked it
	return value
}
