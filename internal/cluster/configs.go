package cluster

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/setting"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// maxConfigAttempts bounds how often a change is worked out again because another came first.
const maxConfigAttempts = 20

// Configs describes and changes the settings of the cluster, of a broker and of a group.
type Configs struct {
	*env
	// AutoCreateFlag is this broker's --auto-create-topics.
	AutoCreateFlag bool
}

// AutoCreates reports whether this broker creates the topics that Kafka's clients ask for.
func (s *Configs) AutoCreates() bool {
	return s.Metadata.View().Settings().AutoCreates(s.AutoCreateFlag)
}

// DescribeConfig returns every key that can be set in a scope.
func (s *Configs) DescribeConfig(ctx context.Context, request *api.DescribeConfigRequest) (*api.DescribeConfigResponse, error) {
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkScope(view, request.GetScope()); err != nil {
		return nil, err
	}
	response := new(api.DescribeConfigResponse)
	for _, entry := range s.Entries(view, request.GetScope()) {
		response.Entries = append(response.Entries, configEntry(entry))
	}
	return response, nil
}

func configEntry(e setting.Entry) *api.ConfigEntry {
	// The two lists of sources are in the same order.
	return &api.ConfigEntry{Key: e.Key, Value: e.Value(), Source: api.ConfigSource(e.Source()), Documentation: e.Doc}
}

// Entries describes the keys of a scope in a view.
func (s *Configs) Entries(view *metadata.View, scope *api.ConfigScope) []setting.Entry {
	cluster := setting.Layer{Source: setting.FromCluster, Values: view.Config(nil)}
	switch {
	case scope.GetGroup() != "":
		cluster.Values = clusterconfig.GroupKeys.Inherit(cluster.Values)
		return clusterconfig.GroupKeys.Describe(setting.Layer{Source: setting.FromGroup, Values: view.Config(scope)}, cluster)
	case scope.GetBroker() != 0:
		return clusterconfig.BrokerKeys.Describe(setting.Layer{Source: setting.FromBroker, Values: view.Config(scope)}, cluster)
	}
	flags := setting.Layer{Source: setting.FromFlag}
	if s.AutoCreateFlag {
		flags.Values = map[string]string{clusterconfig.AutoCreateKey: "true"}
	}
	entries := clusterconfig.Keys.Describe(cluster, flags)
	for _, entry := range entries {
		switch unset := &entry.Values[len(entry.Values)-1]; entry.Key {
		case clusterconfig.AutoCreateKey:
			unset.Text = "false"
		case clusterconfig.ReplicasKey:
			unset.Text = strconv.Itoa(int(view.UsualReplicas()))
		}
	}
	return entries
}

// AlterConfig sets and unsets keys. It returns once every broker that can be reached has the change.
func (s *Configs) AlterConfig(ctx context.Context, request *api.AlterConfigRequest) (*api.AlterConfigResponse, error) {
	view, err := s.EditConfig(ctx, request.GetScope(), request.GetDryRun(), func(*metadata.View) (map[string]string, error) { return request.GetConfig(), nil })
	if err != nil {
		return nil, err
	}
	response := &api.AlterConfigResponse{TopicsKeeping: map[string]int32{}}
	for _, entry := range s.Entries(view, request.GetScope()) {
		if _, named := request.GetConfig()[entry.Key]; named {
			response.Entries = append(response.Entries, configEntry(entry))
		}
	}
	for _, topic := range view.Topics() {
		for key := range topic.GetKept() {
			synonym := topicconfig.Keys[key].Synonym
			if _, named := request.GetConfig()[synonym]; named {
				response.TopicsKeeping[synonym]++
			}
		}
	}
	return response, nil
}

// EditConfig is AlterConfig for a change that depends on what is set, and returns the view after it.
// If another change of the scope comes first, plan is asked again.
func (s *Configs) EditConfig(ctx context.Context, scope *api.ConfigScope, dryRun bool, plan func(*metadata.View) (map[string]string, error)) (*metadata.View, error) {
	// The scope goes into the log, so it must have no field that this release does not know.
	scope = &api.ConfigScope{Broker: scope.GetBroker(), Group: scope.GetGroup()}
	return untilUncontested(func() (*metadata.View, error) {
		view, err := s.Metadata.Sync(ctx)
		if err != nil {
			return nil, err
		}
		change, err := plan(view)
		if err != nil {
			return nil, err
		}
		values, err := changedConfig(view, scope, view.Config(scope), change)
		if err != nil || maps.Equal(values, view.Config(scope)) {
			return view, err
		}
		if err := view.CheckLevel(metadata.LevelConfigs, "a setting of the cluster, a broker or a group"); err != nil {
			return nil, err
		}
		command := &statepb.MetadataCommand{Kind: &statepb.MetadataCommand_PutConfig{PutConfig: &statepb.PutConfig{
			Config: &api.ScopedConfig{Scope: scope, Config: values}, Expected: view.Config(scope),
		}}}
		if dryRun {
			return view.With(command, view.Index()+1)
		}
		if view, err = s.Metadata.change(ctx, command); err != nil {
			return nil, err
		}
		s.Logger.Info("changed settings", "of_broker", scope.GetBroker(), "group", scope.GetGroup(), "config", change)
		s.Metadata.spreadMetadata(ctx, view)
		return view, nil
	})
}

// untilUncontested repeats a change while it loses to others. A refusal that has crossed the network keeps only its text.
func untilUncontested[Result any](try func() (Result, error)) (result Result, err error) {
	for range maxConfigAttempts {
		if result, err = try(); err == nil || err.Error() != metadata.ErrConfigChanged.Error() {
			break
		}
	}
	return result, err
}

func checkScope(view *metadata.View, scope *api.ConfigScope) error {
	switch broker, group := scope.GetBroker(), scope.GetGroup(); {
	case broker != 0 && group != "":
		return errcode.New(errcode.Invalid, "name a broker or a group, and not both")
	case len(group) > metadata.MaxIDBytes || !utf8.ValidString(group):
		return errcode.New(errcode.Invalid, "a group name is 1 to %d bytes of UTF-8", metadata.MaxIDBytes)
	case broker != 0 && view.Broker(broker) == nil && view.Config(scope) == nil:
		return errcode.New(errcode.Invalid, "the cluster has no broker %d", broker)
	}
	return nil
}

// changedConfig returns all that is set in a scope after a change.
func changedConfig(view *metadata.View, scope *api.ConfigScope, before, change map[string]string) (map[string]string, error) {
	if err := checkScope(view, scope); err != nil {
		return nil, err
	}
	switch {
	case scope.GetGroup() != "":
		values, err := clusterconfig.GroupKeys.Change(before, change)
		if err != nil {
			return nil, err
		}
		return values, view.Settings().CheckGroup(values)
	case scope.GetBroker() != 0:
		change = maps.Clone(change)
		for _, key := range slices.Sorted(maps.Keys(change)) {
			_, ofCluster := clusterconfig.Keys[key]
			if _, ofBroker := clusterconfig.BrokerKeys[key]; ofBroker || !ofCluster {
				continue
			}
			if change[key] != "" {
				return nil, errcode.New(errcode.InvalidConfig, "%s is the same on every broker: set it for the whole cluster, which is --entity-default in kafka-configs", key)
			}
			delete(change, key)
		}
		return clusterconfig.BrokerKeys.Change(before, change)
	}
	values, err := clusterconfig.Keys.Change(before, change)
	if err != nil {
		return nil, err
	}
	return values, clusterconfig.Check(values)
}

// checkKnownEverywhere refuses a topic's settings if some broker would ignore one, and so, for
// example, delete what a pause is to keep. This node's view may be behind, so it asks before it refuses.
func (s *Metadata) checkKnownEverywhere(ctx context.Context, config map[string]string) error {
	key, found := topicconfig.BeyondLevel1(config)
	if !found || s.View().FeatureLevel() >= metadata.LevelConfigs {
		return nil
	}
	view, err := s.Sync(ctx)
	if err != nil {
		return err
	}
	return view.CheckLevel(metadata.LevelConfigs, key)
}

// checkRestoredConfigs makes sure that settings from a backup are as EditConfig would have stored them.
func checkRestoredConfigs(view *metadata.View, configs []*api.ScopedConfig) error {
	for _, c := range configs {
		var plain map[string]string
		var err error
		if c.GetScope().GetGroup() == "" {
			plain, err = changedConfig(view, c.GetScope(), nil, c.GetConfig())
		} else if err = checkScope(view, c.GetScope()); err == nil {
			// The bounds on a group's values may be among those being restored. They hold when the values are read.
			plain, err = clusterconfig.GroupKeys.Change(nil, c.GetConfig())
		}
		if err != nil {
			return err
		}
		if !maps.Equal(plain, c.GetConfig()) {
			return errcode.New(errcode.InvalidConfig, "restored settings take no units and no empty values")
		}
		if err := view.CheckLevel(metadata.LevelConfigs, "restoring the settings of the cluster"); err != nil {
			return err
		}
	}
	return nil
}
