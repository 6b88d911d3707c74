package kafka

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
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
		answer.ErrorCode, answer.ErrorMessage = c.adminError(err)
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
		if err := c.checkCluster(access.DescribeConfigs); err != nil {
			return nil, err
		}
	}
	switch self := strconv.Itoa(int(c.service.Metadata.Self.Node)); {
	case r.kind == kmsg.ConfigResourceTypeTopic:
		if err := cmp.Or(c.checkTopic(access.DescribeConfigs, r.name), checkTopicName(r.name)); err != nil {
			return nil, err
		}
		topic, err := catalog.Find(ctx, r.name, 0)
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

const policyKey = "cleanup.policy"

func errNoValue(key string) error {
	return refuse(kerr.InvalidConfig, "config %.100q has no value", key)
}

func incrementalAlterConfigs(ctx context.Context, c *call, request *kmsg.IncrementalAlterConfigsRequest, response *kmsg.IncrementalAlterConfigsResponse) {
	ctx, cancel := context.WithTimeout(ctx, maxRequestTimeout)
	defer cancel()
	keyOf := func(r kmsg.IncrementalAlterConfigsRequestResource) resource {
		return resource{r.ResourceType, r.ResourceName}
	}
	resources := findRepeats(request.Resources, keyOf)
	for _, r := range request.Resources {
		err := resources.check(keyOf(r))
		if err == nil {
			err = alterConfigs(ctx, c, r, request.ValidateOnly)
		}
		answer := kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = c.adminError(err)
		response.Resources = append(response.Resources, answer)
	}
}

func alterConfigs(ctx context.Context, c *call, r kmsg.IncrementalAlterConfigsRequestResource, validateOnly bool) error {
	if r.ResourceType != kmsg.ConfigResourceTypeTopic {
		return cmp.Or(c.checkCluster(access.AlterConfigs), refuse(kerr.InvalidRequest, "only a topic's configs can be changed; a broker's are its flags"))
	}
	if err := c.checkTopic(access.AlterConfigs, r.ResourceName); err != nil {
		return err
	}
	topic, err := c.recentTopic(ctx, r.ResourceName)
	if err != nil {
		return err
	}
	changes := map[string]string{}
	for _, change := range r.Configs {
		if _, twice := changes[change.Name]; twice {
			return refuse(kerr.InvalidRequest, "the request changes %.100q twice", change.Name)
		}
		if changes[change.Name], err = changedValue(topic, change); err != nil {
			return err
		}
	}
	if err := c.checkConfigure(r.ResourceName, changes); err != nil {
		return err
	}
	_, err = c.service.Topics.AlterTopic(ctx, &api.AlterTopicRequest{Name: r.ResourceName, Config: changes, DryRun: validateOnly})
	return err
}

// changedValue returns a config's new value, which is empty for the default.
func changedValue(topic *metadata.Topic, change kmsg.IncrementalAlterConfigsRequestResourceConfig) (string, error) {
	switch {
	case change.Op == kmsg.IncrementalAlterConfigOpDelete:
		return "", nil
	case change.Value == nil || *change.Value == "":
		return "", errNoValue(change.Name)
	case change.Op == kmsg.IncrementalAlterConfigOpSet:
		return *change.Value, nil
	case change.Op != kmsg.IncrementalAlterConfigOpAppend && change.Op != kmsg.IncrementalAlterConfigOpSubtract:
		return "", refuse(kerr.InvalidRequest, "operation %d is unknown", change.Op)
	}
	var items []string
	switch change.Name {
	case topicconfig.ProtectGroupsKey:
		items = slices.Clone(topic.Protected)
	case policyKey:
		if topic.Settings.Compact {
			items = append(items, "compact")
		}
		if topic.Settings.Delete {
			items = append(items, "delete")
		}
	default:
		return "", refuse(kerr.InvalidConfig, "config %.100q is not a list", change.Name)
	}
	for word := range strings.SplitSeq(*change.Value, ",") {
		word = strings.TrimSpace(word)
		items = slices.DeleteFunc(items, func(item string) bool { return item == word })
		if change.Op == kmsg.IncrementalAlterConfigOpAppend {
			items = append(items, word)
		}
	}
	if len(items) == 0 && change.Name == policyKey {
		// The default, which it would otherwise return to, deletes records.
		return "", refuse(kerr.InvalidConfig, "%s cannot be empty", policyKey)
	}
	return strings.Join(items, ","), nil
}
