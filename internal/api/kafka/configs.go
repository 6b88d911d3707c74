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
	"github.com/millpond-log/millpond/internal/cluster/setting"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// resource is whatever has configs.
type resource struct {
	kind kmsg.ConfigResourceType
	name string
}

// configKinds are the kinds of resource that Kafka has.
var configKinds = []kmsg.ConfigResourceType{
	kmsg.ConfigResourceTypeGroupConfig, kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigResourceTypeBrokerLogger,
	kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeTopic,
}

// check asks for the permission, and then whether the name is one that this broker can answer for.
func (r resource) check(c *call, wanted access.Operation) error {
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		return cmp.Or(c.checkTopic(wanted, r.name), checkTopicName(r.name))
	case kmsg.ConfigResourceTypeGroupConfig:
		return cmp.Or(c.checkGroup(wanted, r.name), r.checkNamed())
	case kmsg.ConfigResourceTypeClientMetrics:
		return cmp.Or(c.checkCluster(wanted), r.checkNamed())
	case kmsg.ConfigResourceTypeBroker, kmsg.ConfigResourceTypeBrokerLogger:
		if err := c.checkCluster(wanted); err != nil {
			return err
		}
		if self := strconv.Itoa(int(c.service.Metadata.Self.Node)); r.name != self && !r.isCluster() {
			return refuse(kerr.InvalidRequest, "this is broker %s, not %.20q", self, r.name)
		}
		return nil
	default:
		return refuse(kerr.InvalidRequest, "resource type %d is unknown", r.kind)
	}
}

func (r resource) checkNamed() error {
	if r.name == "" {
		return refuse(kerr.InvalidRequest, "the resource needs a name")
	}
	return nil
}

// isCluster reports whether it is the broker with no name, which stands for all of them (KIP-226).
func (r resource) isCluster() bool { return r == resource{kind: kmsg.ConfigResourceTypeBroker} }

// scope is for a group or a broker that has passed check.
func (r resource) scope(c *call) *api.ConfigScope {
	switch {
	case r.kind == kmsg.ConfigResourceTypeGroupConfig:
		return &api.ConfigScope{Group: r.name}
	case r.isCluster():
		return nil
	}
	return &api.ConfigScope{Broker: c.service.Metadata.Self.Node}
}

func describeConfigs(ctx context.Context, c *call, request *kmsg.DescribeConfigsRequest, response *kmsg.DescribeConfigsResponse) {
	catalog, catalogErr := c.service.Metadata.RecentCatalog(ctx)
	keyOf := func(r kmsg.DescribeConfigsRequestResource) resource { return resource{r.ResourceType, r.ResourceName} }
	for _, r := range distinct(request.Resources, keyOf) {
		var entries []setting.Entry
		err := cmp.Or(keyOf(r).check(c, access.DescribeConfigs), catalogErr)
		if err == nil {
			entries, err = configsOf(ctx, c, catalog, keyOf(r))
		}
		answer := kmsg.DescribeConfigsResponseResource{ResourceType: r.ResourceType, ResourceName: r.ResourceName}
		answer.ErrorCode, answer.ErrorMessage = c.adminError(err)
		for _, entry := range entries {
			if len(r.ConfigNames) == 0 || slices.Contains(r.ConfigNames, entry.Key) {
				answer.Configs = append(answer.Configs, describeConfig(entry, keyOf(r), request))
			}
		}
		response.Resources = append(response.Resources, answer)
	}
}

func configsOf(ctx context.Context, c *call, catalog *cluster.Catalog, r resource) ([]setting.Entry, error) {
	view := c.service.Metadata.View() // no older than the catalog's
	switch r.kind {
	case kmsg.ConfigResourceTypeTopic:
		topic, err := catalog.Find(ctx, r.name, 0)
		if err != nil {
			return nil, err
		}
		return topicconfig.Describe(topic.GetConfig(), topic.Inherited), nil
	case kmsg.ConfigResourceTypeGroupConfig:
		return c.service.Configs.Entries(view, r.scope(c)), nil
	case kmsg.ConfigResourceTypeBroker:
		if r.isCluster() {
			return clusterDefaults(c, view), nil
		}
		return brokerConfigs(c, view), nil
	case kmsg.ConfigResourceTypeBrokerLogger:
		return []setting.Entry{rootLogger(ctx, c)}, nil
	default:
		return nil, nil // no client is asked for metrics
	}
}

var configSources = map[setting.Source]kmsg.ConfigSource{
	setting.FromDefault: kmsg.ConfigSourceDefaultConfig,
	setting.FromFlag:    kmsg.ConfigSourceStaticBrokerConfig,
	setting.FromCluster: kmsg.ConfigSourceDynamicDefaultBrokerConfig,
	setting.FromBroker:  kmsg.ConfigSourceDynamicBrokerConfig,
	setting.FromGroup:   kmsg.ConfigSourceGroupConfig,
	setting.FromTopic:   kmsg.ConfigSourceDynamicTopicConfig,
}

func describeConfig(entry setting.Entry, of resource, request *kmsg.DescribeConfigsRequest) kmsg.DescribeConfigsResponseResourceConfig {
	config := kmsg.DescribeConfigsResponseResourceConfig{
		Name: entry.Key, Value: shownValue(entry, entry.Value()), Source: configSources[entry.Source()], ConfigType: kmsg.ConfigType(entry.Type),
		ReadOnly: of.kind == kmsg.ConfigResourceTypeBroker && !isDynamic(entry.Key),
	}
	if of.kind == kmsg.ConfigResourceTypeBrokerLogger { // kafka-configs shows a logger only with this source
		config.Source, config.ReadOnly = kmsg.ConfigSourceDynamicBrokerLoggerConfig, true
	}
	if request.IncludeDocumentation {
		config.Documentation = &entry.Doc
	}
	if request.IncludeSynonyms {
		for _, v := range entry.Values {
			// Kafka lists a topic's default only under the broker's name for it.
			if of.kind != kmsg.ConfigResourceTypeTopic || v.Source == setting.FromTopic || topicconfig.Keys[entry.Key].Synonym != "" {
				config.ConfigSynonyms = append(config.ConfigSynonyms,
					kmsg.DescribeConfigsResponseResourceConfigConfigSynonym{Name: v.Key, Value: shownValue(entry, v.Text), Source: configSources[v.Source]})
			}
		}
	}
	return config
}

// describeCreated tells the creator of a topic its configs (KIP-525), if it may know them.
func describeCreated(c *call, topic *api.Topic, answer *kmsg.CreateTopicsResponseTopic) {
	if !c.Caller.Allows(access.DescribeConfigs, access.Topic(topic.GetName())) {
		answer.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		return
	}
	for _, entry := range topicconfig.Describe(topic.GetConfig(), topic.GetInherited()) {
		answer.Configs = append(answer.Configs,
			kmsg.CreateTopicsResponseTopicConfig{Name: entry.Key, Value: shownValue(entry, entry.Value()), Source: int8(configSources[entry.Source()])})
	}
}

// spellsNone reports whether a key's empty list is setting.None to the services. A protected group can be called that.
func spellsNone(kind setting.Type, key string) bool {
	return kind == setting.List && key != topicconfig.ProtectGroupsKey
}

// shownValue returns a plain value in Kafka's spelling, in which an empty list is empty, and a string that is not set is null.
func shownValue(entry setting.Entry, plain string) *string {
	switch {
	case plain == setting.None && spellsNone(entry.Type, entry.Key):
		return new("")
	case plain == "" && entry.Type != setting.List:
		return nil
	}
	return &plain
}

// storedValue is the inverse of shownValue.
func storedValue(kind setting.Type, key, value string) (string, error) {
	switch word := strings.TrimSpace(value); {
	case word == "" && spellsNone(kind, key):
		return setting.None, nil
	case word == setting.None && spellsNone(kind, key):
		return "", errcode.New(errcode.InvalidConfig, "%s=%s is not valid: in Kafka's protocol, a list with no items is an empty value", key, word)
	}
	return value, nil
}

func listConfigResources(ctx context.Context, c *call, request *kmsg.ListConfigResourcesRequest, response *kmsg.ListConfigResourcesResponse) {
	kinds := configKinds
	if request.Version == 0 { // which was ListClientMetricsResources (KIP-1000)
		kinds = []kmsg.ConfigResourceType{kmsg.ConfigResourceTypeClientMetrics}
	}
	err := c.checkCluster(access.DescribeConfigs)
	for _, kind := range request.ResourceTypes {
		if !slices.Contains(configKinds, kmsg.ConfigResourceType(kind)) {
			err = cmp.Or(err, refuse(kerr.UnsupportedVersion, "resource type %d is unknown", kind))
		}
	}
	view, viewErr := c.service.Metadata.RecentView(ctx)
	if response.ErrorCode, _ = c.adminError(cmp.Or(err, viewErr)); response.ErrorCode != 0 {
		return
	}
	add := func(kind kmsg.ConfigResourceType, name string) {
		if slices.Contains(kinds, kind) && (len(request.ResourceTypes) == 0 || slices.Contains(request.ResourceTypes, int8(kind))) {
			response.ConfigResources = append(response.ConfigResources, kmsg.ListConfigResourcesResponseConfigResource{Name: name, Type: int8(kind)})
		}
	}
	for _, config := range view.Configs() {
		if group := config.GetScope().GetGroup(); group != "" && c.Caller.Allows(access.Describe, access.Group(group)) {
			add(kmsg.ConfigResourceTypeGroupConfig, group)
		}
	}
	for _, broker := range view.Brokers() {
		add(kmsg.ConfigResourceTypeBrokerLogger, strconv.Itoa(int(broker.GetId())))
		add(kmsg.ConfigResourceTypeBroker, strconv.Itoa(int(broker.GetId())))
	}
	for _, topic := range view.Topics() {
		if !c.HidesTopic(topic.GetName()) {
			add(kmsg.ConfigResourceTypeTopic, topic.GetName())
		}
	}
}
