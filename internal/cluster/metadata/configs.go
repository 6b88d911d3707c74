package metadata

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A change of the defaults and the creation of a topic are entries of one log. So a topic either exists when
// a default changes, and keeps what it must (see topicconfig.Keep), or is created later, under the new one.

// maxConfigScopes bounds the groups and brokers that have settings of their own.
const maxConfigScopes = 10_000

// ErrConfigChanged refuses a change that was worked out from settings that have changed since.
var ErrConfigChanged = errcode.New(errcode.Unavailable, "the settings were changed by someone else meanwhile")

// defaults is what is derived from the cluster's own settings.
type defaults struct {
	settings *clusterconfig.Settings
	// topics has the defaults of topics, by their keys.
	topics map[string]string
}

func defaultsOf(configs []*api.ScopedConfig) defaults {
	values := configOf(configs, nil)
	return defaults{clusterconfig.Parse(values), topicconfig.Keys.Inherit(values)}
}

func findConfig(configs []*api.ScopedConfig, scope *api.ConfigScope) (int, bool) {
	return slices.BinarySearchFunc(configs, scope, func(c *api.ScopedConfig, scope *api.ConfigScope) int {
		return cmp.Or(cmp.Compare(c.GetScope().GetGroup(), scope.GetGroup()), cmp.Compare(c.GetScope().GetBroker(), scope.GetBroker()))
	})
}

func configOf(configs []*api.ScopedConfig, scope *api.ConfigScope) map[string]string {
	if i, found := findConfig(configs, scope); found {
		return configs[i].GetConfig()
	}
	return nil
}

// Configs returns the scopes that have settings, by group and then by broker.
func (v *View) Configs() []*api.ScopedConfig { return v.state.GetConfigs() }

// Config returns the keys that are set in a scope. A nil scope is the cluster.
func (v *View) Config(scope *api.ConfigScope) map[string]string { return configOf(v.Configs(), scope) }

// Settings returns the cluster's settings.
func (v *View) Settings() *clusterconfig.Settings { return v.defaults.settings }

// GroupSettings returns the settings of a group of the consumer protocol.
func (v *View) GroupSettings(group string) clusterconfig.GroupSettings {
	return v.Settings().Group(v.Config(&api.ConfigScope{Group: group}))
}

// UsualReplicas returns the replication factor of a new topic that names none, while the cluster sets no default.
func (v *View) UsualReplicas() int32 {
	if len(v.Brokers())-len(v.state.GetDraining()) >= DefaultReplicas {
		return DefaultReplicas
	}
	return 1
}

// IsSet reports whether a key has a value other than the built-in default: the topic's own, or the cluster's.
func (t *Topic) IsSet(key string) bool { return t.GetConfig()[key] != "" || t.Inherited[key] != "" }

func (e *edit) putConfig(p *statepb.PutConfig) error {
	if !maps.Equal(e.before.Config(p.GetConfig().GetScope()), p.GetExpected()) {
		return ErrConfigChanged
	}
	return e.replaceConfigs(p.GetConfig())
}

// restoreConfigs leaves alone a scope that has settings.
func (e *edit) restoreConfigs(configs []*api.ScopedConfig) error {
	return e.replaceConfigs(slices.DeleteFunc(slices.Clone(configs), func(c *api.ScopedConfig) bool { return e.before.Config(c.GetScope()) != nil })...)
}

func (e *edit) replaceConfigs(configs ...*api.ScopedConfig) error {
	if len(configs) == 0 {
		return nil
	}
	e.Configs, e.ConfigsMs = slices.Clone(e.Configs), e.TimeMs
	for _, config := range configs {
		i, found := findConfig(e.Configs, config.GetScope())
		if found {
			e.Configs = slices.Delete(e.Configs, i, i+1)
		}
		if len(config.GetConfig()) > 0 {
			e.Configs = slices.Insert(e.Configs, i, config)
		}
	}
	if len(e.Configs) > maxConfigScopes {
		return errcode.New(errcode.InvalidConfig, "at most %d groups and brokers can have settings of their own: unset those of some", maxConfigScopes)
	}
	before := e.defaults.topics
	if e.defaults = defaultsOf(e.Configs); !maps.Equal(before, e.defaults.topics) {
		e.inheritAnew(before)
	}
	return nil
}

// inheritAnew touches every topic, so that each is parsed again and brokers see it as changed.
func (e *edit) inheritAnew(before map[string]string) {
	for _, old := range slices.Concat(e.before.Topics(), e.before.staged) {
		topic := e.topic(old.GetId())
		topic.Kept = topicconfig.Keep(topic.GetConfig(), topic.GetKept(), before, e.defaults.topics)
		now := topicconfig.Inherited(e.defaults.topics, topic.GetKept())
		if !maps.Equal(topicconfig.Guarded(topic.GetConfig(), old.Inherited), topicconfig.Guarded(topic.GetConfig(), now)) {
			topic.ConfiguredMs = e.TimeMs
		}
	}
}

// configure changes a topic's own settings. To name a key, even to reset it, gives up an earlier default that the topic kept.
func (e *edit) configure(topic *statepb.Topic, a *statepb.AlterTopic) error {
	for key, value := range a.GetExpected() {
		if topic.GetConfig()[key] != value {
			return ErrConfigChanged
		}
	}
	if topic.Config == nil {
		topic.Config = map[string]string{}
	}
	if len(a.GetConfig()) > 0 {
		topic.ConfiguredMs = e.TimeMs
	}
	for key, value := range a.GetConfig() {
		topic.Config[key] = value
		delete(topic.Kept, key)
	}
	maps.DeleteFunc(topic.Config, func(_, value string) bool { return value == "" })
	return nil
}

// checkSettings has the one rule that ties a topic's settings to its replicas, which ends with feature level 1.
func (e *edit) checkSettings(config map[string]string, replicas int32) error {
	if e.before.FeatureLevel() >= LevelConfigs {
		return nil
	}
	settings, _ := topicconfig.Parse(config) // each value was checked before it was proposed
	return settings.CheckReplicas(int(replicas))
}

func (e *edit) checkTiers(before topicconfig.Config, topic *statepb.Topic) error {
	after, _ := topicconfig.Resolve(topic.GetConfig(), topicconfig.Inherited(e.defaults.topics, topic.GetKept())) // as in checkSettings
	return topicconfig.CheckTiers(before, after)
}

// usesConfigs reports whether a command needs LevelConfigs.
func usesConfigs(c *statepb.MetadataCommand) bool {
	beyond := func(config map[string]string) bool {
		_, found := topicconfig.BeyondLevel1(config)
		return found
	}
	restored := slices.Concat(c.GetBeginRestore().GetRestore().GetTopics(), c.GetFinishRestore().GetRestore().GetTopics())
	return c.GetPutConfig() != nil || len(c.GetFinishRestore().GetConfigs()) > 0 || len(c.GetAlterTopic().GetExpected()) > 0 ||
		beyond(c.GetCreateTopic().GetConfig()) || beyond(c.GetAlterTopic().GetConfig()) ||
		slices.ContainsFunc(restored, func(t *api.CatalogTopic) bool { return len(t.GetInherited()) > 0 || beyond(t.GetConfig()) })
}
