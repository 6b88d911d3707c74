package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
)

// A topic's shape can lose data too. Its settings are judged in topicconfig.
const (
	lossOfReplicas topicconfig.Loss = "replicas"
	lossOfKeyOrder topicconfig.Loss = "partitions"
)

// lossUnknown stands for any that a user who may not see the topic's settings cannot rule out.
const lossUnknown topicconfig.Loss = "unknown"

// loss is one thing that a change destroys or strands.
type loss struct {
	Kind    topicconfig.Loss `json:"kind"`
	Message string           `json:"message"`
}

type losses []loss

func (l losses) writeText(w io.Writer) {
	for _, one := range l {
		fmt.Fprintln(w, one.Message)
	}
}

// forecast is what is known of a change to a topic before it is made.
type forecast struct {
	before, after topicSummary
	empty         bool
	// configures is whether the change names settings.
	configures bool
	// stored is all of the topic's records, and expiring those that the new retention removes at once.
	stored, expiring amount
	// holds put the removals off. One can run out by itself, with nobody there to be asked.
	holds holdRecords
}

// kinds returns the losses that need consent.
func (f forecast) kinds() []topicconfig.Loss {
	kinds := topicconfig.Losses(f.before.settings(), f.after.settings())
	grows := f.after.PartitionCount > f.before.PartitionCount && !f.empty
	if f.after.ConfigHidden && (f.configures || grows) {
		kinds = append(kinds, lossUnknown)
	}
	if f.empty {
		// A lower limit is asked about even so: one in the wrong unit would delete each record as it arrives.
		return slices.DeleteFunc(kinds, func(kind topicconfig.Loss) bool {
			return kind != lossUnknown && (kind != topicconfig.Retention || f.before.settings().Paused)
		})
	}
	if grows && f.after.settings().Compact {
		kinds = append(kinds, lossOfKeyOrder)
	}
	if f.after.mostReplicas < f.before.mostReplicas {
		kinds = append(kinds, lossOfReplicas)
	}
	return kinds
}

func (f forecast) describe(kinds []topicconfig.Loss) losses {
	return listOf(kinds, func(kind topicconfig.Loss) loss { return loss{kind, f.message(kind)} })
}

func (f forecast) message(kind topicconfig.Loss) string {
	before, after := f.before.settings(), f.after.settings()
	deletes := fmt.Sprintf("deletes %v now", f.expiring)
	if len(f.holds) > 0 {
		deletes = fmt.Sprintf("deletes 0 records now, %v when the last hold ends", f.expiring)
	}
	switch kind {
	case topicconfig.Retention:
		if before.Paused && after.Compact && after.RetentionBytes >= 0 {
			deletes += ", what is over the size after a compaction"
		}
		if f.before.retention() == f.after.retention() {
			return fmt.Sprintf("The retention of %s resumes. It %s, and others as they pass it.", f.after.retention(), deletes)
		}
		return fmt.Sprintf("The retention was %s. The new one %s, and others as they pass it.", f.before.retention(), deletes)
	case topicconfig.Compaction:
		verb, older := "resumes, and deletes", ""
		if !before.Compact || after.MinCompactionLagMs < before.MinCompactionLagMs {
			verb = "deletes"
		}
		if after.MinCompactionLagMs > 0 {
			older = ", once that one is " + spellMilliseconds(after.MinCompactionLagMs) + " old"
		}
		return fmt.Sprintf("Compaction %s every record that has a later one with the same key%s. The topic has %v, of which as few as one for each key will be left.", verb, older, f.stored)
	case topicconfig.Tombstones:
		return fmt.Sprintf("Compaction deletes tombstones after %s, and no longer after %s. A reader that is further behind never learns that those keys were deleted.",
			spellMilliseconds(after.DeleteRetentionMs), spellMilliseconds(before.DeleteRetentionMs))
	case topicconfig.Remote:
		return fmt.Sprintf("Without tiered storage, the records that are only in the object store are removed. That %s.", deletes)
	case topicconfig.Protection:
		groups := nameList(topicconfig.Unprotected(before, after))
		if !after.HasRetention() {
			return fmt.Sprintf("Compaction no longer keeps the tombstones that these groups have not read: %s.", groups)
		}
		return fmt.Sprintf("What these groups have not read is no longer kept for them: %s. Without that, retention %s.", groups, deletes)
	case lossOfKeyOrder:
		return fmt.Sprintf("The topic is compacted, and has %v. A key that moves strands its old value, which no new value or tombstone will replace. Partitions cannot be removed again.", f.stored)
	case lossUnknown:
		return fmt.Sprintf("Whether this deletes or strands records depends on the topic's settings, and seeing those needs the describe-configs permission. The topic has %v.", f.stored)
	case lossOfReplicas:
		return fmt.Sprintf("That deletes %d of the %d copies of its %v.", f.before.mostReplicas-f.after.mostReplicas, f.before.mostReplicas, f.stored)
	}
	return fmt.Sprintf("The change can lose records (%s).", kind)
}
