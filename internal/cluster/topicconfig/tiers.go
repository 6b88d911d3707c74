package topicconfig

import "github.com/millpond-log/millpond/internal/errcode"

// TieredKey turns tiered storage (KIP-405) on for a topic.
const TieredKey = "remote.storage.enable"

const (
	copyDisableKey     = "remote.log.copy.disable"
	deleteOnDisableKey = "remote.log.delete.on.disable"
	// asRetention is the value of a local limit that stands for the topic's own.
	asRetention = -2
)

// Tiers is the settings of tiered storage.
type Tiers struct {
	Enabled, CopyDisabled, DeleteOnDisable bool
	// These limit what the brokers keep of the records that are in the store. A negative one is no limit.
	LocalMs, LocalBytes int64
	// These put off the copy (KIP-1241). A negative one leaves it to local retention.
	CopyLagMs, CopyLagBytes int64
}

// Uploads reports whether the topic's records are copied to the store.
func (c Config) Uploads() bool { return c.Tiers.Enabled && !c.Tiers.CopyDisabled && !c.Compact }

// DiscardsRemote reports whether the records that are only in the store are to be removed.
func (c Config) DiscardsRemote() bool { return !c.Tiers.Enabled && c.Tiers.DeleteOnDisable }

// CheckTiers refuses a change that tiered storage cannot follow, as Kafka does (KIP-950). A new topic comes from the zero Config.
func CheckTiers(before, after Config) error {
	switch {
	case after.Tiers.Enabled && after.Compact:
		return errcode.New(errcode.InvalidConfig, "a compacted topic stays on the brokers' disks: it cannot have %s=true with compact in its cleanup.policy", TieredKey)
	case before.Tiers.Enabled && !after.Tiers.Enabled && !after.Tiers.DeleteOnDisable:
		return errcode.New(errcode.InvalidConfig, "to turn %s off removes the records that are only in the object store: add %s=true to do that, or set %s=true to keep them and copy no more",
			TieredKey, deleteOnDisableKey, copyDisableKey)
	}
	return nil
}
