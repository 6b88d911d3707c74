package topicconfig

import "slices"

// Loss is a way in which a change of settings lets the brokers remove what they had to keep.
type Loss string

// The losses, in the order in which they are reported.
const (
	// Retention is a lower limit on age or size, or a limit that comes to apply.
	Retention Loss = "retention"
	// Compaction is the removal of superseded records that were safe from it.
	Compaction Loss = "compaction"
	// Tombstones is less time for a reader to learn that a key was deleted.
	Tombstones Loss = "tombstones"
	// Remote is the removal of the records that are only in the object store.
	Remote Loss = "remote"
	// Protection is a group for which removals no longer wait.
	Protection Loss = "protection"
)

// A rule says when a change of one setting causes a loss.
type rule struct {
	loss    Loss
	applies func(before, after Config) bool
}

var harmless []rule

// rules has every setting that has an effect. They compare the settings in force and not their text, so a key that
// returns to its default, or a limit that a new policy brings into force, needs no rule of its own.
var rules = map[string][]rule{
	"retention.ms":    {{Retention, func(b, a Config) bool { return tighter(b.RetentionMs, a.RetentionMs) }}},
	"retention.bytes": {{Retention, func(b, a Config) bool { return tighter(b.RetentionBytes, a.RetentionBytes) }}},
	"cleanup.policy":  {{Compaction, func(b, a Config) bool { return a.Compact && !b.Compact }}},
	PausedKey: {
		{Retention, func(b, a Config) bool { return b.Paused && a.HasRetention() }},
		{Compaction, func(b, a Config) bool { return b.Paused && a.Compact }},
		{Remote, func(b, a Config) bool { return b.Paused && a.DiscardsRemote() }},
	},
	"min.compaction.lag.ms": {{Compaction, func(b, a Config) bool { return a.Compact && a.MinCompactionLagMs < b.MinCompactionLagMs }}},
	"delete.retention.ms":   {{Tombstones, func(b, a Config) bool { return a.Compact && a.DeleteRetentionMs < b.DeleteRetentionMs }}},
	ProtectGroupsKey:        {{Protection, func(b, a Config) bool { return (a.Removes() || a.DiscardsRemote()) && len(Unprotected(b, a)) > 0 }}},
	TieredKey:               {{Remote, func(b, a Config) bool { return b.Tiers.Enabled && a.DiscardsRemote() }}},

	// These choose where records are kept.
	"local.retention.ms":    harmless,
	"local.retention.bytes": harmless,
	"remote.copy.lag.ms":    harmless,
	"remote.copy.lag.bytes": harmless,
	copyDisableKey:          harmless,
	// Only turning tiered storage off leaves anything for it to remove.
	deleteOnDisableKey: harmless,

	// These choose the moment for a removal that the settings above already allow.
	"max.compaction.lag.ms":     harmless,
	"min.cleanable.dirty.ratio": harmless,
	"segment.bytes":             harmless,
	"segment.ms":                harmless,

	// These concern new writes, or how stored records are shown.
	"max.message.bytes":               harmless,
	"message.timestamp.type":          harmless,
	"min.insync.replicas":             harmless,
	toleranceKey:                      harmless,
	ProtectMaxLagKey:                  harmless,
	"compression.gzip.level":          harmless,
	"compression.lz4.level":           harmless,
	"compression.zstd.level":          harmless,
	"max.decompressed.message.bytes":  harmless,
	"message.timestamp.before.max.ms": harmless,
	"message.timestamp.after.max.ms":  harmless,
	"compression.type":                harmless,
}

// Losses returns each way in which the settings after a change can remove what those before it keep.
// A topic that stays paused has none: they all come when it is resumed.
func Losses(before, after Config) []Loss {
	if after.Paused {
		return nil
	}
	found := map[Loss]bool{}
	for _, ofSetting := range rules {
		for _, r := range ofSetting {
			found[r.loss] = found[r.loss] || r.applies(before, after)
		}
	}
	return slices.DeleteFunc([]Loss{Retention, Compaction, Tombstones, Remote, Protection}, func(loss Loss) bool { return !found[loss] })
}

// Unprotected returns the groups that a change takes out of protect.groups.
func Unprotected(before, after Config) []string {
	kept := after.ProtectedGroups()
	return slices.DeleteFunc(before.ProtectedGroups(), func(group string) bool { return slices.Contains(kept, group) })
}

// tighter compares limits, of which a negative one is none.
func tighter(before, after int64) bool { return after >= 0 && (before < 0 || after < before) }
