package kafka

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"slices"
	"strconv"

	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/setting"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func isDynamic(brokerKey string) bool {
	_, dynamic := clusterconfig.Keys[brokerKey]
	return dynamic
}

// clusterDefaults returns only what has been set for the whole cluster, as Kafka does.
func clusterDefaults(c *call, view *metadata.View) (set []setting.Entry) {
	for _, entry := range c.service.Configs.Entries(view, nil) {
		if entry.Source() == setting.FromCluster {
			entry.Values = entry.Values[:1]
			set = append(set, entry)
		}
	}
	return set
}

// brokerConfigs returns what is in force on this broker, by key.
func brokerConfigs(c *call, view *metadata.View) []setting.Entry {
	own := c.service.Configs.Entries(view, &api.ConfigScope{Broker: c.service.Metadata.Self.Node})
	entries := distinct(slices.Concat(own, c.service.Configs.Entries(view, nil), brokerFacts(c, view)), func(e setting.Entry) string { return e.Key })
	slices.SortFunc(entries, func(a, b setting.Entry) int { return cmp.Compare(a.Key, b.Key) })
	return entries
}

// brokerFacts are the read-only keys that consoles and tools look for, with the values that say what Millpond does.
func brokerFacts(c *call, view *metadata.View) (facts []setting.Entry) {
	fact := func(source setting.Source, key string, kind setting.Type, value, doc string) {
		facts = append(facts, setting.Entry{Key: key, Type: kind, Doc: doc, Values: []setting.Value{{Key: key, Text: value, Source: source}}})
	}
	flag := func(key string, kind setting.Type, value, doc string) { fact(setting.FromFlag, key, kind, value, doc) }
	fixed := func(key string, kind setting.Type, value, doc string) {
		fact(setting.FromDefault, key, kind, value, doc)
	}

	self := view.Broker(c.service.Metadata.Self.Node)
	id, protocol := strconv.Itoa(int(c.service.Metadata.Self.Node)), "PLAINTEXT"
	if c.conn.secured {
		protocol = "SASL_SSL"
	}
	flag("broker.id", setting.Int, id, "The broker's --id.")
	flag("node.id", setting.Int, id, "The broker's --id.")
	flag("broker.rack", setting.String, self.GetRack(), "The broker's --rack.")
	flag("advertised.listeners", setting.List, protocol+"://"+self.GetKafkaAddress(), "What Kafka's clients dial: the broker's --kafka-advertise.")
	flag("listeners", setting.List, protocol+"://"+c.conn.socket.LocalAddr().String(), "The address at which this connection arrived.")
	flag("listener.security.protocol.map", setting.String, protocol+":"+protocol, "There is one listener, which needs TLS and a login if the broker has a certificate.")
	fixed("process.roles", setting.List, "broker,controller", "Every broker has the metadata.")

	fixed("delete.topic.enable", setting.Boolean, "true", "Topics can be deleted, unless they are under a hold.")
	fixed("log.cleaner.enable", setting.Boolean, "true", "Topics can be compacted.")
	fixed("auto.leader.rebalance.enable", setting.Boolean, "true", "Leadership returns to a partition's first replica.")
	flag("remote.log.storage.system.enable", setting.Boolean, strconv.FormatBool(c.service.Tiers.CheckStore() == nil), "Whether the broker has an --object-store.")
	fixed("group.initial.rebalance.delay.ms", setting.Int, "0", "A group's first rebalance starts at once.")
	fixed("offsets.retention.minutes", setting.Int, strconv.Itoa(math.MaxInt32), "Offsets are kept until they, their group or their topic are deleted.")
	fixed("socket.request.max.bytes", setting.Int, strconv.Itoa(maxProduceBytes-sizeBytes), "The largest Produce request.")

	topics, _ := topicconfig.Parse(topicconfig.Keys.Inherit(view.Config(nil))) // checked before they were stored
	retentionMs := setting.AsInt64(cmp.Or(view.Config(nil)["log.retention.ms"], topicconfig.Keys["retention.ms"].Default))
	fixed("log.retention.hours", setting.Int, inHours(retentionMs), "log.retention.ms, rounded up to hours. Set that.")
	fixed("log.roll.hours", setting.Int, inHours(topics.SegmentMs), "log.roll.ms, rounded up to hours. Set that.")

	coordinators := view.Coordinators().GetPartitions()
	replicas := len(coordinators[0].GetReplicas())
	for _, log := range []string{"offsets.topic", "transaction.state.log"} {
		fixed(log+".num.partitions", setting.Int, strconv.Itoa(len(coordinators)), "How many coordinators there are. They have no topic.")
		fixed(log+".replication.factor", setting.Short, strconv.Itoa(replicas), "How many replicas each coordinator has.")
	}
	fixed("transaction.state.log.min.isr", setting.Int, strconv.Itoa(replicas/2+1), "A coordinator's writes wait for a majority.")
	return facts
}

func inHours(ms int64) string {
	const hourMs = 3_600_000
	if ms <= 0 {
		return strconv.FormatInt(ms, 10)
	}
	return strconv.FormatInt(min((ms-1)/hourMs+1, math.MaxInt32), 10)
}

// rootLogger stands for the broker's one log (KIP-412).
func rootLogger(ctx context.Context, c *call) setting.Entry {
	const key = "root"
	level := slog.LevelError
	for _, lower := range []slog.Level{slog.LevelWarn, slog.LevelInfo, slog.LevelDebug} {
		if c.server.config.Logger.Enabled(ctx, lower) {
			level = lower
		}
	}
	return setting.Entry{Key: key, Type: setting.String, Doc: "The broker's --log-level.", Values: []setting.Value{{Key: key, Text: level.String(), Source: setting.FromFlag}}}
}
