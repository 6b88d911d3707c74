package kafka

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/security/access"
)

// The types of update, from version 1 on (KIP-778).
const (
	featureUpgrade         = 1
	featureUnsafeDowngrade = 3
)

// updateFeatures succeeds if it would change nothing, since the features follow the cluster's level. As in Kafka 4, one refusal fails all.
func updateFeatures(ctx context.Context, c *call, request *kmsg.UpdateFeaturesRequest, response *kmsg.UpdateFeaturesResponse) {
	var level uint32
	err := c.checkCluster(access.Alter)
	if err == nil {
		level, err = c.server.featureLevel(ctx)
	}
	for _, update := range request.FeatureUpdates {
		if request.Version == 0 {
			update.UpgradeType = featureUpgrade
		}
		if err == nil {
			err = checkFeatureUpdate(update, level)
		}
		response.Results = append(response.Results, kmsg.UpdateFeaturesResponseResult{Feature: update.Feature})
	}
	if err != nil {
		response.Results = nil
		response.ErrorCode, response.ErrorMessage = c.adminError(err)
	}
}

func checkFeatureUpdate(update kmsg.UpdateFeaturesRequestFeatureUpdate, level uint32) error {
	// One that Millpond does not have is off at every level.
	f := feature{name: update.Feature}
	if i := slices.IndexFunc(features, func(f feature) bool { return f.name == update.Feature }); i >= 0 {
		f = features[i]
	}
	current, wanted := f.finalized(level), update.MaxVersionLevel
	switch least, most := f.supported(); {
	case update.UpgradeType < featureUpgrade || update.UpgradeType > featureUnsafeDowngrade:
		return refuse(kerr.InvalidUpdateVersion, "there is no update of type %d", update.UpgradeType)
	case wanted == current:
		return nil
	case wanted < least || wanted > most:
		return refuse(kerr.InvalidUpdateVersion, "%.100q cannot have version %d: the brokers support %d to %d", f.name, wanted, least, most)
	case wanted < current:
		return refuse(kerr.InvalidUpdateVersion, "%s cannot go down from %d to %d: it follows the cluster's feature level, which never falls", f.name, current, wanted)
	}
	return refuse(kerr.InvalidUpdateVersion, "%s cannot go up from %d to %d yet: it rises by itself once every broker is upgraded", f.name, current, wanted)
}
