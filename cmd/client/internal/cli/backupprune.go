package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
)

type backupPrune struct {
	from   backupFlag
	before option[time.Time]
	guard  guard
}

func (c *backupPrune) bind(flags *pflag.FlagSet) {
	c.from.bind(flags, "from")
	c.before.bind(flags, "before", "", "give up restoring as of times before this `TIME`", parseRestoreTime)
	c.guard.bind(flags)
}

func (c *backupPrune) run(ctx context.Context, e *env, _ []string) error {
	if err := c.from.require(); err != nil {
		return err
	}
	if !c.before.given {
		return misuse("--before is missing; give the earliest time that must stay restorable, such as -30d")
	}
	cfg := backup.PruneConfig{From: c.from.value, Before: c.before.value}
	// A plan reads every entry that is to go, so none is made unless somebody will see it.
	if c.guard.dryRun || !c.guard.yes {
		plan, err := c.prune(ctx, e, backup.PruneConfig{From: cfg.From, Before: cfg.Before, DryRun: true})
		if err != nil {
			return err
		}
		if approved, err := c.guard.approve(ctx, e, plan); !approved {
			return err
		}
		// The backup may grow meanwhile, and no more must go than was approved.
		if newest := time.Time(plan.Newest); newest.Before(cfg.Before) {
			cfg.Before = newest
		}
	}
	done, err := c.prune(ctx, e, cfg)
	if err != nil {
		return err
	}
	return e.print(done)
}

func (c *backupPrune) prune(ctx context.Context, e *env, cfg backup.PruneConfig) (prunedBackup, error) {
	meter := backupMeter{doing: "pruning"}
	if cfg.DryRun {
		meter.doing = "planning"
	}
	cfg.Progress = meter.set
	defer e.longWork(meter.describe)()
	result, err := backup.Prune(ctx, cfg)
	return prunedBackup{
		OldestBefore: eventTime(result.OldestBefore), Oldest: eventTime(result.Oldest), Newest: eventTime(result.Newest),
		Bytes: result.Bytes, FreedBytes: result.FreedBytes, CopiedBytes: result.CopiedBytes, Missing: result.ProblemCount,
		Held: append([]string{}, result.Held...), Removed: deletedTopicsOf(result.Removed), stage: stage{cfg.DryRun},
	}, c.advise(err)
}

func (c *backupPrune) advise(err error) error {
	switch {
	case errors.Is(err, context.Canceled):
		return advisedError{err, "Every time from --before on can still be restored. Run the command again to free the rest."}
	case errors.Is(err, backup.ErrTakenOver):
		return advisedError{err, "The backup is whole, and the later prune frees the space."}
	case errors.Is(err, backup.ErrDamaged):
		return advisedError{err, "Nothing that a restore needs was deleted. See all the damage with 'client backup verify --from URL'."}
	case errors.Is(err, client.ErrHeld):
		return advisedError{err, "Run the command again."}
	}
	return c.from.advise(err)
}

type prunedBackup struct {
	OldestBefore eventTime           `json:"previous_oldest_time"`
	Oldest       eventTime           `json:"oldest_time"`
	Newest       eventTime           `json:"newest_time"`
	Bytes        int64               `json:"bytes"`
	FreedBytes   int64               `json:"freed_bytes"`
	CopiedBytes  int64               `json:"copied_bytes"`
	Held         []string            `json:"held_topics"`
	Removed      deletedBackupTopics `json:"removed_topics"`
	Missing      int64               `json:"missing_objects,omitempty"`
	stage
}

func (r prunedBackup) writeText(w io.Writer) {
	fmt.Fprintf(w, "%s %s, leaving %s.\n", r.verb("free", "Freed"), byteSize(r.FreedBytes), byteSize(r.Bytes))
	if r.DryRun && r.CopiedBytes > 0 {
		fmt.Fprintf(w, "It needs room to write %s first.\n", byteSize(r.CopiedBytes))
	}
	if time.Time(r.Oldest).After(time.Time(r.OldestBefore)) {
		fmt.Fprintf(w, "Not restorable any more:\tfrom %v, and before %v\n", r.OldestBefore, r.Oldest)
	}
	if r.Missing > 0 {
		fmt.Fprintf(w, "The backup lacks %s. The prune will be refused if it would keep any of them.\n", plural(r.Missing, "object"))
	} else {
		fmt.Fprintf(w, "Still restorable:\t%v to %v\n", r.Oldest, r.Newest)
	}
	if len(r.Held) > 0 {
		fmt.Fprintf(w, "Kept whole for a hold:\t%s\n", nameList(r.Held))
	}
	if len(r.Removed) > 0 {
		fmt.Fprintf(w, "Deleted topics that go for good:\t%s\n", nameList(listOf(r.Removed, func(t deletedBackupTopic) string { return t.Name })))
	}
}
