package kafka

import (
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/metadata"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// policyKey is the only config that is a list.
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
		answer.ErrorCode, answer.ErrorMessage = adminError(err)
		response.Resources = append(response.Resources, answer)
	}
}

func alterConfigs(ctx context.Context, c *call, r kmsg.IncrementalAlterConfigsRequestResource, validateOnly bool) error {
	if r.ResourceType != kmsg.ConfigResourceTypeTopic {
		return refuse(kerr.InvalidRequest, "only a topic's configs can be changed; a broker's are its flags")
	}
	catalog, err := c.service.RecentCatalog(ctx)
	if err != nil {
		return err
	}
	topic, err := catalog.Find(ctx, r.ResourceName, 0)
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
	_, err = c.service.AlterTopic(ctx, &api.AlterTopicRequest{Name: r.ResourceName, Config: changes, DryRun: validateOnly})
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
	case change.Name != policyKey:
		return "", refuse(kerr.InvalidConfig, "config %.100q is not a list", change.Name)
	}
	var policies []string
	if topic.Settings.Compact {
		policies = append(policies, "compact")
	}
	if topic.Settings.Delete {
		policies = append(policies, "delete")
	}
	for word := range strings.SplitSeq(*change.Value, ",") {
		word = strings.TrimSpace(word)
		policies = slices.DeleteFunc(policies, func(policy string) bool { return policy == word })
		if change.Op == kmsg.IncrementalAlterConfigOpAppend {
			policies = append(policies, word)
		}
	}
	if len(policies) == 0 {
		// The default, which it would otherwise return to, deletes records.
		return "", refuse(kerr.InvalidConfig, "%s cannot be empty", policyKey)
	}
	return strings.Join(policies, ","), nil
}
