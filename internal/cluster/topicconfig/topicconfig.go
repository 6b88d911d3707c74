// Package topicconfig parses a topic's settings, which have Kafka's key names.
package topicconfig

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/textio"
)

// MaxMessageBytesLimit is the most that max.message.bytes can be.
const MaxMessageBytesLimit = 16 << 20

// PausedKey stops retention and compaction. A restore sets it.
const PausedKey = "cleanup.paused"

// Compression is a value of compression.type.
type Compression string

// The values of compression.type. AsProduced keeps the codec of each batch.
const (
	AsProduced   Compression = "producer"
	Uncompressed Compression = "uncompressed"
	Gzip         Compression = "gzip"
	Snappy       Compression = "snappy"
	LZ4          Compression = "lz4"
	Zstd         Compression = "zstd"
)

// Config is a topic's settings, defaults included.
type Config struct {
	// A negative retention keeps everything, as does a policy without "delete".
	RetentionMs     int64
	RetentionBytes  int64
	SegmentBytes    int64
	SegmentMs       int64
	MaxMessageBytes int64

	Compact, Delete    bool
	DeleteRetentionMs  int64
	MinCompactionLagMs int64
	MaxCompactionLagMs int64
	MinDirtyRatio      float64

	// Paused keeps retention and compaction from running, whatever the settings above.
	Paused bool

	// LogAppendTime shows Kafka's clients the append time in place of the event time.
	LogAppendTime bool
	// MinInSyncReplicas may be above the majority, and above the number of replicas.
	MinInSyncReplicas int64

	// Compression is the codec in which batches are stored. The levels are on Kafka's scales, and gzip's -1 is its default.
	Compression                    Compression
	GzipLevel, LZ4Level, ZstdLevel int64
	// MaxDecompressedBytes limits one record of a compressed batch.
	MaxDecompressedBytes int64

	// An event time may be this far before, and after, the broker's clock. math.MaxInt64 is no limit.
	TimestampBeforeMaxMs, TimestampAfterMaxMs int64

	// WatermarkToleranceMs is how far an event time may be ahead of its append time and still advance the watermark.
	WatermarkToleranceMs int64

	// protectGroups is text so that a Config can be compared. See ProtectedGroups.
	protectGroups string
	// ProtectMaxLag is negative for no limit.
	ProtectMaxLag int64
}

// HasRetention reports whether there is a limit on age or size.
func (c Config) HasRetention() bool { return c.RetentionMs >= 0 || c.RetentionBytes >= 0 }

// Removes reports whether the brokers remove records by themselves, once nothing pauses or holds the topic.
func (c Config) Removes() bool { return c.HasRetention() || c.Compact }

const day = "86400000"

// Each of the settings also has an entry in rules.
var settings = map[string]setting{
	"retention.ms":      duration("-1", -1, func(c *Config) *int64 { return &c.RetentionMs }),
	"retention.bytes":   size("-1", -1, math.MaxInt64, func(c *Config) *int64 { return &c.RetentionBytes }),
	"segment.bytes":     size("67108864", 4<<10, 1<<30, func(c *Config) *int64 { return &c.SegmentBytes }),
	"segment.ms":        duration(day, 1, func(c *Config) *int64 { return &c.SegmentMs }),
	"max.message.bytes": size("1048576", 1, MaxMessageBytesLimit, func(c *Config) *int64 { return &c.MaxMessageBytes }),

	"cleanup.policy":            {"delete", "give delete, compact or compact,delete", setPolicy},
	"delete.retention.ms":       duration(day, 0, func(c *Config) *int64 { return &c.DeleteRetentionMs }),
	"min.compaction.lag.ms":     duration("0", 0, func(c *Config) *int64 { return &c.MinCompactionLagMs }),
	"max.compaction.lag.ms":     duration(strconv.Itoa(math.MaxInt64), 1, func(c *Config) *int64 { return &c.MaxCompactionLagMs }),
	"min.cleanable.dirty.ratio": {"0.5", "give a number from 0 to 1", setDirtyRatio},

	PausedKey: {"false", "give true or false", func(c *Config, text string) bool {
		c.Paused = text == "true"
		return c.Paused || text == "false"
	}},

	"message.timestamp.type": {"CreateTime", "give CreateTime or LogAppendTime", func(c *Config, text string) bool {
		c.LogAppendTime = text == "LogAppendTime"
		return c.LogAppendTime || text == "CreateTime"
	}},
	"min.insync.replicas": number("1", 1, 4, nil, func(c *Config) *int64 { return &c.MinInSyncReplicas }),

	"compression.type": {"producer", "give producer, uncompressed, gzip, snappy, lz4 or zstd", func(c *Config, text string) bool {
		c.Compression = Compression(text)
		return slices.Contains([]Compression{AsProduced, Uncompressed, Gzip, Snappy, LZ4, Zstd}, c.Compression)
	}},
	"compression.gzip.level":          number("-1", -1, 9, nil, func(c *Config) *int64 { return &c.GzipLevel }),
	"compression.lz4.level":           number("9", 1, 17, nil, func(c *Config) *int64 { return &c.LZ4Level }),
	"compression.zstd.level":          number("3", -1, 22, nil, func(c *Config) *int64 { return &c.ZstdLevel }),
	"max.decompressed.message.bytes":  size("2147483639", 1, 2147483639, func(c *Config) *int64 { return &c.MaxDecompressedBytes }),
	"message.timestamp.before.max.ms": duration(strconv.Itoa(math.MaxInt64), 0, func(c *Config) *int64 { return &c.TimestampBeforeMaxMs }),
	"message.timestamp.after.max.ms":  duration(strconv.Itoa(math.MaxInt64), 0, func(c *Config) *int64 { return &c.TimestampAfterMaxMs }),

	"watermark.tolerance.ms": duration("300000", 0, func(c *Config) *int64 { return &c.WatermarkToleranceMs }),

	ProtectGroupsKey: {"", allowedGroups, setProtectGroups},
	ProtectMaxLagKey: {"-1", "give a number of records, at least 1, or -1 for no limit", setProtectMaxLag},

	// Tools set these, and each is accepted at the value that describes what Millpond does.
	"unclean.leader.election.enable": fixed("false", "a replica that lacks committed records never leads"),
	"flush.messages":                 fixed("1", "every write is synced"),
}

// Parse returns the settings, or an errcode.InvalidConfig that names the first bad
// one. Even then the good ones are applied, so a stored key that only a later
// version knows does no harm.
func Parse(values map[string]string) (Config, error) {
	var config Config
	for _, s := range settings {
		s.set(&config, s.fallback)
	}
	var first error
	for _, key := range slices.Sorted(maps.Keys(values)) {
		first = cmp.Or(first, set(&config, key, values[key]))
	}
	if !config.Delete {
		config.RetentionMs, config.RetentionBytes = -1, -1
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

// Same reports whether two values of a setting are valid and mean the same.
func Same(key, a, b string) bool {
	var first, second Config
	return set(&first, key, a) == nil && set(&second, key, b) == nil && first == second
}

// CheckReplicas refuses settings that promise more than a majority of the replicas does.
func (c Config) CheckReplicas(replicas int) error {
	if majority := int64(replicas/2 + 1); c.MinInSyncReplicas > majority {
		return errcode.New(errcode.InvalidConfig, "min.insync.replicas=%d is not supported: a write waits for a majority, which is %d of %d replicas",
			c.MinInSyncReplicas, majority, replicas)
	}
	return nil
}

func set(config *Config, key, text string) error {
	s, known := settings[key]
	if !known {
		return errcode.New(errcode.InvalidConfig, "unknown config key %.100q; the nearest known one is %q",
			key, textio.Nearest(key, slices.Sorted(maps.Keys(settings))))
	}
	changed := *config
	if !s.set(&changed, text) {
		return errcode.New(errcode.InvalidConfig, "%s=%.100q is not valid: %s", key, text, s.allowed)
	}
	*config = changed
	return nil
}

// Entry is one setting of a topic.
type Entry struct {
	Key string
	// Value has no unit, so that Kafka's tools can parse it.
	Value   string
	Default bool
}

// Describe returns every setting, by key.
func Describe(values map[string]string) []Entry {
	var entries []Entry
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value, isSet := values[key]
		if !isSet {
			value = settings[key].fallback
		}
		if key != ProtectGroupsKey { // a group can be called 5m
			value = withoutUnit(value)
		}
		entries = append(entries, Entry{key, value, !isSet})
	}
	return entries
}
