package topicconfig

import (
	"math"
	"regexp"
	"slices"
	"strconv"

	"github.com/millpond-log/millpond/internal/cluster/setting"
)

const (
	day       = "86400000"
	unlimited = "9223372036854775807"
	// internalSegmentKey is for Kafka's own tests. As there, it is described only once it is set.
	internalSegmentKey = "internal.segment.bytes"
	toleranceKey       = "watermark.tolerance.ms"
)

// Keys has every key of Kafka 4.4's topics, with its range there or a wider one, and Millpond's own.
// One that has a Store also has an entry in rules.
var Keys = setting.Table[Config]{
	"retention.ms": {
		Form: span(-1), Default: "-1", Synonym: "log.retention.ms",
		Doc:   "A batch is removed once its append time is this old. -1 keeps it for ever.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.RetentionMs }),
	},
	"retention.bytes": {
		Form: setting.Size(math.MinInt64, math.MaxInt64), Default: "-1", Synonym: "log.retention.bytes",
		Doc:   "A batch is removed once this much has been written after it in its partition. -1 is no limit.",
		Store: func(c *Config, plain string) { c.RetentionBytes = max(setting.AsInt64(plain), -1) },
	},
	"segment.bytes": {
		Form: setting.Size(4<<10, math.MaxInt32), Default: "67108864", Synonym: "log.segment.bytes",
		Doc:   "The size of a segment file, and up to 16 MiB of an object in the store. A value over 1 GiB is held to that.",
		Store: func(c *Config, plain string) { c.SegmentBytes = min(setting.AsInt64(plain), segmentBytesLimit) },
	},
	"segment.ms": {
		Form: span(1), Default: day, Synonym: "log.roll.ms",
		Doc:   "A segment that holds removed records is sealed once it covers this much time.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.SegmentMs }),
	},
	"max.message.bytes": {
		Form: setting.Size(0, math.MaxInt32), Default: "1048576", Synonym: "message.max.bytes",
		Doc: "The largest record or batch. A value over 16 MiB is held to that.",
		Store: func(c *Config, plain string) {
			c.askedMessageBytes = setting.AsInt64(plain)
			c.MaxMessageBytes = min(c.askedMessageBytes, MaxMessageBytesLimit)
		},
	},
	"max.decompressed.message.bytes": {
		Form: setting.Size(1, math.MaxInt32-8), Default: "2147483639", Synonym: "max.decompressed.message.bytes",
		Doc:   "The largest record in a compressed batch, once it is decompressed.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.MaxDecompressedBytes }),
	},

	"cleanup.policy": {
		Form: setting.ListOf("give delete, compact, compact,delete or none", isPolicy), Default: "delete", Synonym: "log.cleanup.policy",
		Doc: "What removes records: retention with delete, and compaction with compact. With neither, nothing does.",
		Store: func(c *Config, plain string) {
			c.Compact, c.Delete = slices.Contains(setting.Items(plain), "compact"), slices.Contains(setting.Items(plain), "delete")
		},
	},
	"delete.retention.ms": {
		Form: span(0), Default: day, Synonym: "log.cleaner.delete.retention.ms",
		Doc:   "How long a tombstone stays after the compaction that first saw it.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.DeleteRetentionMs }),
	},
	"min.compaction.lag.ms": {
		Form: span(0), Default: "0", Synonym: "log.cleaner.min.compaction.lag.ms",
		Doc:   "Compaction leaves younger records alone.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.MinCompactionLagMs }),
	},
	"max.compaction.lag.ms": {
		Form: span(1), Default: unlimited, Synonym: "log.cleaner.max.compaction.lag.ms",
		Doc:   "Compaction starts when a record has waited this long.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.MaxCompactionLagMs }),
	},
	"min.cleanable.dirty.ratio": {
		Form: setting.Ratio(), Default: "0.5", Synonym: "log.cleaner.min.cleanable.ratio",
		Doc:   "Compaction starts when this share of a partition is not yet compacted.",
		Store: func(c *Config, plain string) { c.MinDirtyRatio, _ = strconv.ParseFloat(plain, 64) },
	},

	"message.timestamp.type": {
		Form: setting.OneOf("CreateTime", "LogAppendTime"), Default: "CreateTime", Synonym: "log.message.timestamp.type",
		Doc:   "Whether Kafka's clients see a record's event time or its append time.",
		Store: func(c *Config, plain string) { c.LogAppendTime = plain == "LogAppendTime" },
	},
	"message.timestamp.before.max.ms": {
		Form: span(0), Default: unlimited, Synonym: "log.message.timestamp.before.max.ms",
		Doc:   "A record whose event time is further before the broker's clock is refused.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.TimestampBeforeMaxMs }),
	},
	"message.timestamp.after.max.ms": {
		Form: span(0), Default: unlimited, Synonym: "log.message.timestamp.after.max.ms",
		Doc:   "A record whose event time is further after the broker's clock is refused.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.TimestampAfterMaxMs }),
	},
	"min.insync.replicas": {
		Form: setting.Number(1, math.MaxInt32), Default: "1", Synonym: "min.insync.replicas",
		Doc:   "How many replicas must be in sync for a write. Every write waits for a majority in any case.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.MinInSyncReplicas }),
	},

	"compression.type": {
		Form: setting.OneOf("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"), Default: "producer", Synonym: "compression.type",
		Doc:   "The codec in which batches are stored. With producer, each keeps its own.",
		Store: func(c *Config, plain string) { c.Compression = Compression(plain) },
	},
	"compression.gzip.level": {
		Form: setting.Number(-1, 9).Except("0", "give a whole number from 1 to 9, or -1 for gzip's default"), Default: "-1", Synonym: "compression.gzip.level",
		Doc:   "The level at which a broker compresses with gzip.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.GzipLevel }),
	},
	"compression.lz4.level": {
		Form: setting.Number(1, 17), Default: "9", Synonym: "compression.lz4.level",
		Doc:   "The level at which a broker compresses with lz4.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.LZ4Level }),
	},
	"compression.zstd.level": {
		Form: setting.Number(-131072, 22), Default: "3", Synonym: "compression.zstd.level",
		Doc:   "The level at which a broker compresses with zstd.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.ZstdLevel }),
	},

	TieredKey: {
		Form: setting.Flag(), Default: "false",
		Doc:   "With true, records are copied to the object store, and the brokers keep only the recent ones.",
		Store: func(c *Config, plain string) { c.Tiers.Enabled = plain == "true" },
	},
	"local.retention.ms": {
		Form: span(asRetention), Default: "-2", Synonym: "log.local.retention.ms",
		Doc:   "A batch that is in the object store leaves the brokers once it is this old. -1 is never, and -2 is retention.ms.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.Tiers.LocalMs }),
	},
	"local.retention.bytes": {
		Form: setting.Size(asRetention, math.MaxInt64), Default: "-2", Synonym: "log.local.retention.bytes",
		Doc:   "A batch that is in the object store leaves the brokers once this much follows it. -1 is no limit, and -2 is retention.bytes.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.Tiers.LocalBytes }),
	},
	"remote.copy.lag.ms": {
		Form: span(-1), Default: "0", Synonym: "log.remote.copy.lag.ms",
		Doc:   "A full object is not stored until it is this old, or remote.copy.lag.bytes says so. -1 waits for local retention.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.Tiers.CopyLagMs }),
	},
	"remote.copy.lag.bytes": {
		Form: setting.Size(-1, math.MaxInt64), Default: "-1", Synonym: "log.remote.copy.lag.bytes",
		Doc:   "A full object is not stored until this much follows it, or remote.copy.lag.ms says so. -1 waits for local retention.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.Tiers.CopyLagBytes }),
	},
	copyDisableKey: {
		Form: setting.Flag(), Default: "false",
		Doc:   "With true, nothing more is copied to the object store. What is there can still be read.",
		Store: func(c *Config, plain string) { c.Tiers.CopyDisabled = plain == "true" },
	},
	deleteOnDisableKey: {
		Form: setting.Flag(), Default: "false",
		Doc:   "With true, remote.storage.enable can be turned off, which removes the records that are only in the object store.",
		Store: func(c *Config, plain string) { c.Tiers.DeleteOnDisable = plain == "true" },
	},

	PausedKey: {
		Form: setting.Flag(), Default: "false",
		Doc:   "With true, neither retention nor compaction runs. A restore sets it.",
		Store: func(c *Config, plain string) { c.Paused = plain == "true" },
	},
	toleranceKey: {
		Form: span(0), Default: "300000",
		Doc:   "An event time further ahead of its append time does not advance the watermark.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.WatermarkToleranceMs }),
	},
	ProtectGroupsKey: {
		Form:  setting.Form{Type: setting.List, Allowed: allowedGroups, Read: readGroups},
		Doc:   "Retention keeps what these consumer groups have not read.",
		Store: func(c *Config, plain string) { c.protectGroups = plain },
	},
	ProtectMaxLagKey: {
		Form: setting.Number(-1, math.MaxInt64).Except("0", "give a number of records, at least 1, or -1 for no limit"), Default: "-1",
		Doc:   "Producers wait while a protected group is this many records behind in a partition. -1 is no limit.",
		Store: setting.Int64(func(c *Config) *int64 { return &c.ProtectMaxLag }),
	},

	// These change nothing. Where a value can say what Millpond does, it is the default.
	"flush.messages":                 {Form: setting.Number(1, math.MaxInt64), Default: "1", Synonym: "log.flush.interval.messages", Doc: alwaysSynced},
	"flush.ms":                       {Form: span(0), Default: "0", Synonym: "log.flush.interval.ms", Doc: alwaysSynced},
	"unclean.leader.election.enable": {Form: setting.Flag(), Default: "false", Synonym: "unclean.leader.election.enable", Doc: neverUnclean},

	"file.delete.delay.ms": {Form: span(0), Default: "60000", Synonym: "log.segment.delete.delay.ms", Doc: ownFiles},
	"index.interval.bytes": {Form: setting.Size(0, math.MaxInt32), Default: "4096", Synonym: "log.index.interval.bytes", Doc: ownFiles},
	"preallocate":          {Form: setting.Flag(), Default: "false", Synonym: "log.preallocate", Doc: ownFiles},
	"segment.index.bytes":  {Form: setting.Size(4, math.MaxInt32), Default: "10485760", Synonym: "log.index.size.max.bytes", Doc: ownFiles},
	"segment.jitter.ms":    {Form: span(0), Default: "0", Synonym: "log.roll.jitter.ms", Doc: ownFiles},
	internalSegmentKey:     {Form: setting.Number(math.MinInt32, math.MaxInt32), Doc: ownFiles},

	"leader.replication.throttled.replicas":   {Form: replicaList, Default: setting.None, Doc: NoThrottle},
	"follower.replication.throttled.replicas": {Form: replicaList, Default: setting.None, Doc: NoThrottle},

	"errors.deadletterqueue.group.enable": {Form: setting.Flag(), Default: "false", Doc: "No effect: there are no share groups."},
}

const (
	alwaysSynced = "No effect: every write is synced before it is acknowledged."
	neverUnclean = "No effect: a replica that lacks committed records never leads."
	ownFiles     = "No effect: Millpond lays out and removes its files in its own way."
	// NoThrottle documents the keys that kafka-reassign-partitions sets.
	NoThrottle = "No effect: replicas that are catching up have a fixed budget of their own."
)

// OnlyInMillpond reports whether Kafka lacks a key.
func OnlyInMillpond(key string) bool {
	return key == PausedKey || key == toleranceKey || key == ProtectGroupsKey || key == ProtectMaxLagKey
}

func span(least int64) setting.Form { return setting.Duration(least, math.MaxInt64) }

func isPolicy(items []string) bool {
	return !slices.ContainsFunc(items, func(item string) bool { return item != "compact" && item != "delete" })
}

var (
	replicaName = regexp.MustCompile(`^(\d+:\d+)?$`)
	replicaList = setting.ListOf("give PARTITION:BROKER pairs with commas between them, or *, or none", func(items []string) bool {
		return slices.Equal(items, []string{"*"}) || !slices.ContainsFunc(items, func(item string) bool { return !replicaName.MatchString(item) })
	})
)
