package kafka

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/security/access"
)

// brokerKeys has, for the defaults of topics, the names under which Kafka's tools ask a broker for them.
var brokerKeys = map[string]string{
	"cleanup.policy":         "log.cleanup.policy",
	"max.message.bytes":      "message.max.bytes",
	"message.timestamp.type": "log.message.timestamp.type",
	"min.insync.replicas":    "min.insync.replicas",
	"retention.bytes":        "log.retention.bytes",
	"retention.ms":           "log.retention.ms",
	"segment.bytes":          "log.segment.bytes",
}

type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

func describeConfigs(ctx context.Context, c *call, request *kmsg.DescribeConfigsRequest, response *kmsg.DescribeConfigsResponse) {
	catalog, catalogErr := c.service.Metadata.RecentCatalog(ctx)
	keyOf := func(r kmsg.DescribeConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	for _, r := range distinct(request.Resources, keyOf) {
		var entries []topicconfig.Entry
		err := catalogErr
		if err == nil {
			entries, err = configsOf(ctx, c, catalog, keyOf(r))
		}
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = adminError(err)
		for _, entry := range entries {
			if len(r.ConfigNames) == 0 || slices.Contains(r.ConfigNames, entry.Key) {
				answer.Configs = append(answer.Configs, describeConfig(entry, keyOf(r), request.IncludeSynonyms))
			}
		}
		response.Resources = append(response.Resources, answer)
	}
}

func configsOf(ctx context.Context, c *call, catalog *cluster.Catalog, r resource) ([]topicconfig.Entry, error) {
	if r.kind != kmsg.ConfigResourceTypeTopic {
		if err := c.checkCluster(access.Read); err != nil {
			return nil, err
		}
	}
	switch self := strconv.Itoa(int(c.service.Metadata.Self.Node)); {
	case r.kind == kmsg.ConfigResourceTypeTopic:
		topic, err := topicRef{name: r.name}.find(ctx, c, catalog)
		if err != nil {
			return nil, err
		}
		return topicconfig.Describe(topic.GetConfig()), nil
	case r.kind != kmsg.ConfigResourceTypeBroker:
		return nil, refuse(kerr.InvalidRequest, "only topics and brokers have configs")
	case r.name == "":
		return nil, nil // those set for the whole cluster
	case r.name != self:
		return nil, refuse(kerr.InvalidRequest, "this is broker %s, not %.20q", self, r.name)
	}
	autoCreate := c.server.config.AutoCreateTopics
	entries := []topicconfig.Entry{{Key: "auto.create.topics.enable", Value: strconv.FormatBool(autoCreate), Default: !autoCreate}}
	for _, entry := range topicconfig.Describe(nil) {
		entry.Key = brokerKeys[entry.Key]
		if entry.Key != "" {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

func describeConfig(entry topicconfig.Entry, of resource, withSynonyms bool) kmsg.DescribeConfigsResponseResourceConfig {
	config := kmsg.DescribeConfigsResponseResourceConfig{
		Name: entry.Key, Value: &entry.Value, Source: sourceOf(entry), ReadOnly: of.kind == kmsg.ConfigResourceTypeBroker,
	}
	if config.ReadOnly && !entry.Default {
		config.Source = kmsg.ConfigSourceStaticBrokerConfig
	}
	if withSynonyms {
		config.ConfigSynonyms = []kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{{Name: config.Name, Value: config.Value, Source: config.Source}}
	}
	return config
}

func sourceOf(entry topicconfig.Entry) kmsg.ConfigSource {
	if entry.Default {
		return kmsg.ConfigSourceDefaultConfig
	}
	return kmsg.ConfigSourceDynamicTopicConfig
}
