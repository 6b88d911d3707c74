package backup

import (
	"context"
	"maps"
	"slices"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/clusterconfig"
	"github.com/millpond-log/millpond/internal/cluster/setting"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// chooseConfigs picks the settings of the cluster and of its groups to restore. Those of
// a broker stay behind, since the brokers are others. None can shorten a restored topic's retention.
func (r *restore) chooseConfigs(ctx context.Context, brokers int32) error {
	if r.cfg.Topic != "" {
		return nil
	}
	for _, was := range r.plan.configs.GetConfigs() {
		if was.GetScope().GetGroup() != "" {
			r.configs = append(r.configs, was)
		} else if ofCluster(was) {
			if err := r.chooseDefaults(ctx, maps.Clone(was.GetConfig()), brokers); err != nil {
				return err
			}
		}
	}
	return nil
}

func ofCluster(c *pb.ScopedConfig) bool {
	return c.GetScope().GetGroup() == "" && c.GetScope().GetBroker() == 0
}

func (r *restore) chooseDefaults(ctx context.Context, config map[string]string, brokers int32) error {
	present, err := r.client.DescribeConfig(ctx, client.ConfigScope{})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(present, func(e client.ConfigEntry) bool { return e.Source == client.SourceCluster }) {
		r.note("the cluster already has settings of its own, so it does without those of the backup: %v", config)
		return nil
	}
	if ms := r.plan.configs.GetConfigsMs(); ms > r.plan.timeMs {
		r.note("the cluster's settings are those of %s, because the backup has none from before", formatMs(ms))
	}
	if replicas := config[clusterconfig.ReplicasKey]; setting.AsInt64(replicas) > int64(brokers) {
		r.note("the cluster does without %s=%s, because it has fewer brokers", clusterconfig.ReplicasKey, replicas)
		delete(config, clusterconfig.ReplicasKey)
	}
	r.configs = append(r.configs, &pb.ScopedConfig{Config: config})
	return nil
}
