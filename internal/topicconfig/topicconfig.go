// Package topicconfig parses a topic's settings, which have Kafka's key names.
package topicconfig

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-log/millpond/internal/fault"
	"github.com/millpond-log/millpond/internal/spelling"
)

// MaxMessageBytesLimit is the most that max.message.bytes can be.
const MaxMessageBytesLimit = 16 << 20

// Config is a topic's settings, defaults included.
type Config struct {
	// A negative retention keeps everything.
	RetentionMs     int64
	RetentionBytes  int64
	SegmentBytes    int64
	SegmentMs       int64
	MaxMessageBytes int64
}

type setting struct {
	field    func(*Config) *int64
	min, max int64
	units    map[string]int64
	fallback int64
}

var (
	timeUnits = map[string]int64{"": 1, "ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
	sizeUnits = map[string]int64{"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}

	settings = map[string]setting{
		"retention.ms":      {func(c *Config) *int64 { return &c.RetentionMs }, -1, math.MaxInt64, timeUnits, -1},
		"retention.bytes":   {func(c *Config) *int64 { return &c.RetentionBytes }, -1, math.MaxInt64, sizeUnits, -1},
		"segment.bytes":     {func(c *Config) *int64 { return &c.SegmentBytes }, 4 << 10, 1 << 30, sizeUnits, 64 << 20},
		"segment.ms":        {func(c *Config) *int64 { return &c.SegmentMs }, 1, math.MaxInt64, timeUnits, 24 * time.Hour.Milliseconds()},
		"max.message.bytes": {func(c *Config) *int64 { return &c.MaxMessageBytes }, 1, MaxMessageBytesLimit, sizeUnits, 1 << 20},
	}
)

// Parse returns the settings, or a fault.InvalidConfig that names the first bad
// one. Even then the good ones are applied, so a stored key that only a later
// version knows does no harm.
func Parse(values map[string]string) (Config, error) {
	var config Config
	for _, s := range settings {
		*s.field(&config) = s.fallback
	}
	var first error
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if err := set(&config, key, values[key]); err != nil && first == nil {
			first = err
		}
	}
	return config, first
}

// CheckChange is Parse for a change, in which an empty value restores the default.
func CheckChange(values map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if _, known := settings[key]; known && values[key] == "" {
			continue
		}
		if err := set(new(Config), key, values[key]); err != nil {
			return err
		}
	}
	return nil
}

func set(config *Config, key, text string) error {
	s, known := settings[key]
	if !known {
		return fault.New(fault.InvalidConfig, "unknown config key %.100q; the nearest known one is %q",
			key, spelling.Nearest(key, slices.Sorted(maps.Keys(settings))))
	}
	digits := strings.TrimRightFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	unit, knownUnit := s.units[text[len(digits):]]
	number, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || !knownUnit || number > s.max/unit || number < -1 || number*unit < s.min {
		return fault.New(fault.InvalidConfig, "%s=%.100q is not valid: %s", key, text, s.describe())
	}
	*s.field(config) = number * unit
	return nil
}

func (s setting) describe() string {
	limits := fmt.Sprintf("from %d to %d", s.min, s.max)
	if s.min < 0 {
		limits = "or -1 for no limit"
	} else if s.max == math.MaxInt64 {
		limits = fmt.Sprintf("at least %d", s.min)
	}
	units := slices.SortedFunc(maps.Keys(s.units), func(a, b string) int { return int(s.units[a] - s.units[b]) })
	units = slices.DeleteFunc(units, func(unit string) bool { return unit == "" })
	return fmt.Sprintf("give a whole number, %s, with an optional unit (%s)", limits, strings.Join(units, ", "))
}
