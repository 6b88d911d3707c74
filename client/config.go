package client

import (
	"context"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// ConfigScope says whose settings are meant: one broker's, one consumer group's, or, if it is zero, the whole cluster's.
type ConfigScope struct {
	Broker int32
	Group  string
}

// ConfigSource is where a setting's value comes from.
type ConfigSource string

// The sources. A later one overrides an earlier.
const (
	SourceDefault ConfigSource = "default"
	// SourceFlag is a flag of the broker that answered.
	SourceFlag    ConfigSource = "flag"
	SourceCluster ConfigSource = "cluster"
	SourceBroker  ConfigSource = "broker"
	SourceGroup   ConfigSource = "group"
)

var configSources = map[pb.ConfigSource]ConfigSource{
	pb.ConfigSource_CONFIG_SOURCE_DEFAULT: SourceDefault,
	pb.ConfigSource_CONFIG_SOURCE_FLAG:    SourceFlag,
	pb.ConfigSource_CONFIG_SOURCE_CLUSTER: SourceCluster,
	pb.ConfigSource_CONFIG_SOURCE_BROKER:  SourceBroker,
	pb.ConfigSource_CONFIG_SOURCE_GROUP:   SourceGroup,
}

// ConfigEntry is a setting, with the value in force.
type ConfigEntry struct {
	Key string
	// Value has no unit.
	Value         string
	Source        ConfigSource
	Documentation string
}

// ConfigChange describes a change to the settings of a scope. Keys that it does not name stay as they are.
type ConfigChange struct {
	Scope ConfigScope
	// Config sets keys, such as "num.partitions" and "log.retention.ms". An empty value returns a key to its default.
	Config map[string]string
	// DryRun checks the change and reports its effect, but does not make it.
	DryRun bool
}

// ConfigResult is the effect of a [ConfigChange].
type ConfigResult struct {
	// Entries has the keys of the change, as they are afterwards.
	Entries []ConfigEntry
	// TopicsKeeping counts, for those keys, the topics that keep an earlier default.
	TopicsKeeping map[string]int32
}

// DescribeConfig returns every key that can be set in a scope, sorted.
func (c *Client) DescribeConfig(ctx context.Context, scope ConfigScope) ([]ConfigEntry, error) {
	resp, err := call(ctx, c, reading, pb.BrokerServiceClient.DescribeConfig, &pb.DescribeConfigRequest{Scope: scope.proto()})
	return configEntriesFrom(resp.GetEntries()), err
}

// AlterConfig changes the settings of the cluster, a broker or a group.
//
// Topics follow the cluster's defaults for the keys that they do not set, but never to a value that removes more: under a shorter
// default retention, for one, each existing topic keeps what it had. [Client.AlterTopic] with an empty value makes it follow.
func (c *Client) AlterConfig(ctx context.Context, change ConfigChange) (ConfigResult, error) {
	resp, err := call(ctx, c, writingUnless(change.DryRun), pb.BrokerServiceClient.AlterConfig, &pb.AlterConfigRequest{
		Scope: change.Scope.proto(), Config: change.Config, DryRun: change.DryRun,
	})
	return ConfigResult{Entries: configEntriesFrom(resp.GetEntries()), TopicsKeeping: resp.GetTopicsKeeping()}, err
}

func (s ConfigScope) proto() *pb.ConfigScope {
	return &pb.ConfigScope{Broker: s.Broker, Group: s.Group}
}

func configEntriesFrom(from []*pb.ConfigEntry) (entries []ConfigEntry) {
	for _, e := range from {
		entries = append(entries, ConfigEntry{e.GetKey(), e.GetValue(), configSources[e.GetSource()], e.GetDocumentation()})
	}
	return entries
}
