package metadata

import (
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

// Brokers of two versions apply the same logs during an upgrade. So whatever changes what an
// entry does has a level, and is written only once View.FeatureLevel has reached it.
const (
	// FeatureLevel is the newest level that this build can apply.
	FeatureLevel = 2

	// LevelSubscriptions brought the coordinators' Subscribe.
	LevelSubscriptions = 2
	// LevelOrderedCommits brought CommitOffsets.ordered.
	LevelOrderedCommits = 2
	// LevelRecentProducers brought PartitionCommand.keep_recent_producers.
	LevelRecentProducers = 2
	// LevelPause brought the topic setting cleanup.paused, which an older leader ignores.
	LevelPause = 2
)

// FeatureLevel returns the least level of all brokers, those that are down included.
func (v *View) FeatureLevel() uint32 { return v.featureLevel }

func leastLevel(brokers []*statepb.Broker) (level uint32) {
	for i, broker := range brokers {
		if i == 0 || broker.GetFeatureLevel() < level {
			level = broker.GetFeatureLevel()
		}
	}
	return level
}

// CheckFeatureLevel refuses a broker that could not apply what the logs may already hold.
func (v *View) CheckFeatureLevel(broker *statepb.Broker) error {
	if broker.GetFeatureLevel() < v.featureLevel {
		return errcode.New(errcode.Invalid, "broker %d has feature level %d, and the cluster has reached level %d: run a newer version of the broker",
			broker.GetId(), broker.GetFeatureLevel(), v.featureLevel)
	}
	return nil
}
