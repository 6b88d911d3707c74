// Package topicconfig parses a topic's settings, which have Kafka's key names.
package topicconfig

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/setting"
	"github.com/millpond-log/millpond/internal/errcode"
)

// Larger values of max.message.bytes and segment.bytes are accepted and described, and held to these.
const (
	MaxMessageBytesLimit = 16 << 20
	segmentBytesLimit    = 1 << 30
)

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
	RetentionMs    int64
	RetentionBytes int64
	SegmentBytes   int64
	SegmentMs      int64
	// MaxMessageBytes is the limit in force, and askedMessageBytes what max.message.bytes says.
	MaxMessageBytes, askedMessageBytes int64

	Compact, Delete    bool
	DeleteRetentionMs  int64
	MinCompactionLagMs int64
	MaxCompactionLagMs int64
	MinDirtyRatio      float64

	Tiers Tiers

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

// MessageLimit states the limit on a record's size, for the refusal of one that is larger.
func (c Config) MessageLimit() string {
	if c.askedMessageBytes > c.MaxMessageBytes {
		return fmt.Sprintf("max.message.bytes=%d, which is held to Millpond's limit of %d", c.askedMessageBytes, c.MaxMessageBytes)
	}
	return fmt.Sprintf("max.message.bytes=%d", c.MaxMessageBytes)
}

var builtIn = Keys.Defaults()

// Parse returns the settings of a topic that inherits nothing. See Resolve.
func Parse(values map[string]string) (Config, error) { return Resolve(values, nil) }

// Resolve returns the settings of a topic with values of its own and inherited ones, or an errcode.InvalidConfig that names
// the first bad one. Even then the good ones are applied, so a stored key that only a later version knows does no harm.
func Resolve(own, inherited map[string]string) (Config, error) {
	config := builtIn
	err := cmp.Or(Keys.Apply(&config, inherited), Keys.Apply(&config, own))
	if !config.Delete {
		config.RetentionMs, config.RetentionBytes = -1, -1
	}
	if config.Tiers.LocalMs == asRetention {
		config.Tiers.LocalMs = config.RetentionMs
	}
	if config.Tiers.LocalBytes == asRetention {
		config.Tiers.LocalBytes = config.RetentionBytes
	}
	return config, err
}

// CheckChange is Parse for a change, in which an empty value restores the default.
func CheckChange(values map[string]string) error {
	_, err := Keys.Change(nil, values)
	return err
}

// Same reports whether two values of a setting are valid and mean the same.
func Same(key, a, b string) bool {
	a, errA := Keys.Read(key, a)
	b, errB := Keys.Read(key, b)
	return errA == nil && errB == nil && slices.Equal(slices.Sorted(slices.Values(setting.Split(a))), slices.Sorted(slices.Values(setting.Split(b))))
}

// CheckLags refuses compaction lags that contradict each other, as Kafka does. Where they do, the minimum holds.
func (c Config) CheckLags() error {
	if c.MinCompactionLagMs > c.MaxCompactionLagMs {
		return errcode.New(errcode.InvalidConfig, "min.compaction.lag.ms=%d is above max.compaction.lag.ms=%d", c.MinCompactionLagMs, c.MaxCompactionLagMs)
	}
	return nil
}

// Describe returns every setting of a topic, by key.
func Describe(own, inherited map[string]string) []setting.Entry {
	entries := Keys.Describe(setting.Layer{Source: setting.FromTopic, Values: own}, setting.Layer{Source: setting.FromCluster, Values: inherited})
	return slices.DeleteFunc(entries, func(e setting.Entry) bool { return e.Key == internalSegmentKey && e.Source() == setting.FromDefault })
}
