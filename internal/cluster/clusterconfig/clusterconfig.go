// Package clusterconfig parses the settings that are replicated in the metadata and belong to no topic:
// those of the cluster, of one broker and of one consumer group. They have the names of Kafka's broker and group configs.
package clusterconfig

import (
	"cmp"
	"math"

	"github.com/millpond-log/millpond/internal/cluster/setting"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
)

// The keys whose value, while they are not set, depends on the cluster or the broker.
const (
	ReplicasKey   = "default.replication.factor"
	AutoCreateKey = "auto.create.topics.enable"
)

// SelectorKey decides which replica serves a Kafka consumer that names its rack (KIP-392). Its values are the names of Kafka's classes.
const (
	SelectorKey    = "replica.selector.class"
	LeaderSelector = "org.apache.kafka.common.replica.LeaderSelector"
	RackSelector   = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
)

// The most partitions and replicas that a topic can have.
const (
	MaxPartitions = 10_000
	MaxReplicas   = 7
)

// Settings is the cluster's settings, defaults included, apart from those that topics inherit.
type Settings struct {
	// Partitions and Replicas are for a new topic that names none. Replicas is 0 unless it is set.
	Partitions, Replicas int64
	// autoCreate is empty unless it is set. See AutoCreates.
	autoCreate string
	// RackAware says that Kafka's consumers are sent to a follower in their rack.
	RackAware bool

	// These bound the session timeout that a member of a classic group asks for.
	GroupMinSessionMs, GroupMaxSessionMs int64
	// These are for groups of the consumer protocol (KIP-848), which take them through Group.
	ConsumerSessionMs, ConsumerMinSessionMs, ConsumerMaxSessionMs       int64
	ConsumerHeartbeatMs, ConsumerMinHeartbeatMs, ConsumerMaxHeartbeatMs int64

	TransactionMaxTimeoutMs int64
	OffsetMetadataMaxBytes  int64
}

// AutoCreates reports whether a broker with the given flag creates the topics that Kafka's clients ask for.
func (s *Settings) AutoCreates(flag bool) bool {
	return s.autoCreate == "true" || s.autoCreate == "" && flag
}

var interval = setting.Duration(1, math.MaxInt32)

// Keys has the cluster's keys: these, those of BrokerKeys, and the synonyms of topics' keys.
var Keys = withDefaults(setting.Table[Settings]{
	"num.partitions": {
		Form: setting.Number(1, MaxPartitions), Default: "1",
		Doc:   "The partitions of a new topic that names no number.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.Partitions }),
	},
	ReplicasKey: {
		Form:  setting.Number(1, MaxReplicas),
		Doc:   "The replicas of a new topic that names no number. Unset, it is 3, or 1 with fewer than three brokers.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.Replicas }),
	},
	AutoCreateKey: {
		Form:  setting.Flag(),
		Doc:   "Whether a topic is created when a Kafka client asks for one that does not exist. Unset, each broker's flag decides.",
		Store: func(s *Settings, plain string) { s.autoCreate = plain },
	},
	SelectorKey: {
		Form: setting.OneOf(LeaderSelector, RackSelector), Default: LeaderSelector,
		Doc:   "Whether a Kafka consumer that sets client.rack reads from the leader, or from a replica in that rack.",
		Store: func(s *Settings, plain string) { s.RackAware = plain == RackSelector },
	},

	"group.min.session.timeout.ms": {
		Form: setting.Duration(0, math.MaxInt32), Default: "6000",
		Doc:   "The shortest session timeout that a member of a classic group may ask for.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.GroupMinSessionMs }),
	},
	"group.max.session.timeout.ms": {
		Form: interval, Default: "1800000",
		Doc:   "The longest session timeout that a member of a classic group may ask for.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.GroupMaxSessionMs }),
	},
	"group." + sessionKey: {
		Form: interval, Default: "45000", Doc: sessionDoc,
		Store: setting.Int64(func(s *Settings) *int64 { return &s.ConsumerSessionMs }),
	},
	"group.consumer.min.session.timeout.ms": {
		Form: interval, Default: "45000",
		Doc:   "The shortest session timeout of a group of the consumer protocol.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.ConsumerMinSessionMs }),
	},
	"group.consumer.max.session.timeout.ms": {
		Form: interval, Default: "60000",
		Doc:   "The longest session timeout of a group of the consumer protocol.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.ConsumerMaxSessionMs }),
	},
	"group." + heartbeatKey: {
		Form: interval, Default: "5000", Doc: heartbeatDoc,
		Store: setting.Int64(func(s *Settings) *int64 { return &s.ConsumerHeartbeatMs }),
	},
	"group.consumer.min.heartbeat.interval.ms": {
		Form: interval, Default: "5000",
		Doc:   "The shortest heartbeat interval of a group of the consumer protocol.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.ConsumerMinHeartbeatMs }),
	},
	"group.consumer.max.heartbeat.interval.ms": {
		Form: interval, Default: "15000",
		Doc:   "The longest heartbeat interval of a group of the consumer protocol.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.ConsumerMaxHeartbeatMs }),
	},

	"transaction.max.timeout.ms": {
		Form: setting.Duration(1, 86_400_000), Default: "86400000",
		Doc:   "The longest transaction timeout that a producer may ask for.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.TransactionMaxTimeoutMs }),
	},
	"offset.metadata.max.bytes": {
		Form: setting.Size(0, math.MaxInt16), Default: "4096",
		Doc:   "The most metadata that a Kafka client may commit with an offset.",
		Store: setting.Int64(func(s *Settings) *int64 { return &s.OffsetMetadataMaxBytes }),
	},
})

var rate = setting.Key[struct{}]{Form: setting.Size(0, math.MaxInt64), Default: "9223372036854775807", Doc: topicconfig.NoThrottle}

// BrokerKeys has the keys that one broker can set for itself. Any other would make a
// topic or a group behave differently whenever its leader changed.
var BrokerKeys = setting.Table[struct{}]{
	"leader.replication.throttled.rate":              rate,
	"follower.replication.throttled.rate":            rate,
	"replica.alter.log.dirs.io.max.bytes.per.second": rate,
}

func withDefaults(keys setting.Table[Settings]) setting.Table[Settings] {
	for name, key := range BrokerKeys {
		keys[name] = setting.Key[Settings]{Form: key.Form, Default: key.Default, Doc: key.Doc}
	}
	for name, key := range topicconfig.Keys {
		if key.Synonym != "" {
			keys[key.Synonym] = setting.Key[Settings]{
				Form: key.Form, Default: key.Default, DefaultFor: name, Doc: "The default for a topic's " + name + ". " + key.Doc,
			}
		}
	}
	return keys
}

var builtIn = Keys.Defaults()

// Parse returns the cluster's settings. It skips a key that only a later version knows.
func Parse(values map[string]string) *Settings {
	s := builtIn
	_ = Keys.Apply(&s, values) // checked before they were stored
	return &s
}

// Check refuses settings of the cluster that contradict one another.
func Check(values map[string]string) error {
	s := Parse(values)
	if s.GroupMinSessionMs > s.GroupMaxSessionMs {
		return errcode.New(errcode.InvalidConfig, "group.min.session.timeout.ms=%d is above group.max.session.timeout.ms=%d", s.GroupMinSessionMs, s.GroupMaxSessionMs)
	}
	topic, _ := topicconfig.Parse(topicconfig.Keys.Inherit(values)) // each value has been checked
	return cmp.Or(s.checkTimes("group.", GroupSettings{s.ConsumerSessionMs, s.ConsumerHeartbeatMs}), topic.CheckLags())
}
