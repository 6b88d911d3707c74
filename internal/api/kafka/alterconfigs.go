package kafka

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/setting"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/security/access"
)

type configOp = kmsg.IncrementalAlterConfigsRequestResourceConfig

// alteration is what either of Kafka's requests asks for one resource.
type alteration struct {
	resource
	ops []configOp
	// replaces says that the keys which ops leave out return to their defaults.
	replaces bool
}

func alterConfigs(ctx context.Context, c *call, request *kmsg.AlterConfigsRequest, response *kmsg.AlterConfigsResponse) {
	alterations := make([]alteration, len(request.Resources))
	for i, r := range request.Resources {
		alterations[i] = alteration{resource: resource{r.ResourceType, r.ResourceName}, replaces: true}
		for _, config := range r.Configs {
			alterations[i].ops = append(alterations[i].ops, configOp{Name: config.Name, Op: kmsg.IncrementalAlterConfigOpSet, Value: config.Value})
		}
	}
	alterAll(ctx, c, alterations, request.ValidateOnly, func(r resource, code int16, message *string) {
		response.Resources = append(response.Resources,
			kmsg.AlterConfigsResponseResource{ResourceType: r.kind, ResourceName: r.name, ErrorCode: code, ErrorMessage: message})
	})
}

func incrementalAlterConfigs(ctx context.Context, c *call, request *kmsg.IncrementalAlterConfigsRequest, response *kmsg.IncrementalAlterConfigsResponse) {
	alterations := make([]alteration, len(request.Resources))
	for i, r := range request.Resources {
		alterations[i] = alteration{resource: resource{r.ResourceType, r.ResourceName}, ops: r.Configs}
	}
	alterAll(ctx, c, alterations, request.ValidateOnly, func(r resource, code int16, message *string) {
		response.Resources = append(response.Resources,
			kmsg.IncrementalAlterConfigsResponseResource{ResourceType: r.kind, ResourceName: r.name, ErrorCode: code, ErrorMessage: message})
	})
}

func alterAll(ctx context.Context, c *call, alterations []alteration, validateOnly bool, answer func(r resource, code int16, message *string)) {
	ctx, cancel := context.WithTimeout(ctx, maxRequestTimeout)
	defer cancel()
	resources := findRepeats(alterations, func(a alteration) resource { return a.resource })
	for _, a := range alterations {
		err := cmp.Or(resources.check(a.resource), a.checkOps(), a.check(c, access.AlterConfigs))
		if err == nil {
			err = a.apply(ctx, c, validateOnly)
		}
		code, message := c.adminError(err)
		answer(a.resource, code, message)
	}
}

func (a alteration) checkOps() error {
	keys := findRepeats(a.ops, func(op configOp) string { return op.Name })
	for _, op := range a.ops {
		switch {
		case keys[op.Name] > 1:
			return refuse(kerr.InvalidRequest, "the request changes %.100q twice", op.Name)
		case op.Op < kmsg.IncrementalAlterConfigOpSet || op.Op > kmsg.IncrementalAlterConfigOpSubtract:
			return refuse(kerr.InvalidRequest, "operation %d is unknown", op.Op)
		case op.Value == nil && op.Op != kmsg.IncrementalAlterConfigOpDelete:
			return refuse(kerr.InvalidRequest, "config %.100q has no value", op.Name)
		}
	}
	return nil
}

func (a alteration) apply(ctx context.Context, c *call, validateOnly bool) error {
	switch a.kind {
	case kmsg.ConfigResourceTypeTopic:
		return c.service.Topics.EditConfig(ctx, a.name, validateOnly, func(topic *metadata.Topic) (map[string]string, []string, error) { return a.planTopic(c, topic) })
	case kmsg.ConfigResourceTypeBrokerLogger:
		return refuse(kerr.InvalidRequest, "a broker has one log, whose level is its --log-level")
	case kmsg.ConfigResourceTypeClientMetrics:
		return refuse(kerr.InvalidRequest, "Millpond does not collect clients' metrics (KIP-714)")
	default:
	}
	scope := a.scope(c)
	_, err := c.service.Configs.EditConfig(ctx, scope, validateOnly, func(view *metadata.View) (map[string]string, error) {
		if a.kind == kmsg.ConfigResourceTypeGroupConfig {
			return changeOf(a, clusterconfig.GroupKeys, view.Config(scope), nil)
		}
		return changeOf(a, clusterconfig.Keys, view.Config(scope), nil)
	})
	if a.kind == kmsg.ConfigResourceTypeBroker {
		return recode(err, kerr.InvalidRequest, errcode.InvalidConfig) // as Kafka does, for brokers alone
	}
	return err
}

// changeOf returns an alteration as the services take it, with an empty value for a key that returns to its default.
func changeOf[C any](a alteration, keys setting.Table[C], own, inherited map[string]string) (map[string]string, error) {
	change := map[string]string{}
	if a.replaces {
		for key := range own {
			// A tool that was written for Kafka leaves these out because it does not know them.
			if !topicconfig.OnlyInMillpond(key) {
				change[key] = ""
			}
		}
	}
	for _, op := range a.ops {
		key, known := keys[op.Name]
		if op.Op == kmsg.IncrementalAlterConfigOpDelete {
			if known { // as in Kafka, any other is not set, and so there is nothing to do
				change[op.Name] = ""
			}
			continue
		}
		value, err := changedValue(op, key.Type, cmp.Or(own[op.Name], inherited[op.Name], key.Default))
		if err != nil {
			return nil, err
		}
		// An empty value must be valid itself, or the services would take it for the default.
		if _, err := keys.Read(op.Name, value); err != nil {
			return nil, err
		}
		change[op.Name] = value
	}
	return change, nil
}

// changedValue is for any operation but a deletion.
func changedValue(op configOp, kind setting.Type, was string) (string, error) {
	if op.Op == kmsg.IncrementalAlterConfigOpSet {
		return storedValue(kind, op.Name, *op.Value)
	}
	if kind != setting.List {
		return "", refuse(kerr.InvalidConfig, "config %.100q is not a list", op.Name)
	}
	items, named := setting.Split(was), setting.Split(*op.Value)
	if spellsNone(kind, op.Name) {
		items = setting.Items(was)
	}
	if op.Op == kmsg.IncrementalAlterConfigOpAppend {
		items = distinct(append(items, named...), itself)
	} else {
		gone := findRepeats(named, itself)
		items = slices.DeleteFunc(items, func(item string) bool { return gone[item] > 0 })
	}
	return storedValue(kind, op.Name, strings.Join(items, ","))
}

func itself(item string) string { return item }

// planTopic is for cluster.Topics.EditConfig.
func (a alteration) planTopic(c *call, topic *metadata.Topic) (change map[string]string, read []string, err error) {
	if change, err = changeOf(a, topicconfig.Keys, topic.GetConfig(), topic.Inherited); err != nil {
		return nil, nil, err
	}
	if err := c.checkConfigure(a.name, change); err != nil {
		return nil, nil, err
	}
	// In Kafka, to delete a key that is not set changes nothing. Here it would give up a kept default, and remove records.
	maps.DeleteFunc(change, func(key, value string) bool { return value == "" && topic.GetKept()[key] != "" })
	named := map[string]string{}
	for _, op := range a.ops {
		if value, changed := change[op.Name]; changed {
			named[op.Name] = value
		}
		if op.Op == kmsg.IncrementalAlterConfigOpAppend || op.Op == kmsg.IncrementalAlterConfigOpSubtract {
			read = append(read, op.Name)
		}
	}
	after := settingsAfter(topic, change)
	// Lags that are already at odds do not stand in the way of other changes.
	if topic.Settings.CheckLags() == nil {
		if err := after.CheckLags(); err != nil {
			return nil, nil, err
		}
	}
	if !a.replaces {
		return change, read, nil
	}
	// Many clients send only the key that they mean to change. In Kafka that resets the rest, and can delete a topic's records.
	// A pause only puts that off, and whoever ends it will not know that the settings were reset.
	meant := settingsAfter(topic, named)
	meant.Paused, after.Paused = false, false
	if losses := topicconfig.Losses(meant, after); len(losses) > 0 {
		omitted := slices.DeleteFunc(slices.Sorted(maps.Keys(change)), func(key string) bool { return change[key] != "" })
		return nil, nil, refuse(kerr.PolicyViolation, "the request leaves out %s, and their defaults would remove records (%s): give them values, or use IncrementalAlterConfigs",
			strings.Join(omitted, ", "), losses[0])
	}
	return change, slices.Collect(maps.Keys(topicconfig.Keys)), nil
}

func settingsAfter(topic *metadata.Topic, change map[string]string) topicconfig.Config {
	own := map[string]string{}
	maps.Copy(own, topic.GetConfig())
	maps.Copy(own, change)
	maps.DeleteFunc(own, func(_, value string) bool { return value == "" })
	settings, _ := topicconfig.Resolve(own, topic.Inherited) // each value has been checked
	return settings
}
