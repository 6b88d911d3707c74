package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/backup"
)

type backupRun struct {
	to       backupFlag
	follow   bool
	interval option[time.Duration]
}

func (c *backupRun) bind(flags *pflag.FlagSet) {
	c.to.bind(flags, "to")
	flags.BoolVar(&c.follow, "follow", false, "keep copying until interrupted")
	c.interval.bind(flags, "interval", "", "with --follow: copy what is new every `DURATION`; 1s by default", positiveDuration)
}

func (c *backupRun) run(ctx context.Context, e *env, _ []string) error {
	if c.interval.given && !c.follow {
		return misuse("--interval is the time between the rounds of --follow; add that, or leave it out")
	}
	if err := c.to.require(); err != nil {
		return err
	}
	status, err := c.copy(ctx, e)
	interrupted := ctx.Err() != nil && errors.Is(err, context.Canceled)
	switch {
	case err == nil, interrupted && c.follow && status.ClusterID != "":
		if err := e.print(describeBackup(status, time.Now())); err != nil || status.NewGaps == 0 {
			return err
		}
		return advisedError{
			ofKind(errGap, fmt.Errorf("the backup has %s: records were removed before they were copied", plural(status.NewGaps, "new gap"))),
			"Everything else was copied. Back up more often, or with --follow, or keep records for longer.",
		}
	case interrupted && c.follow:
		e.Notef("Stopped before anything was copied.")
		return nil
	case interrupted:
		return advisedError{context.Canceled, resumeAdvice(status)}
	case errors.Is(err, backup.ErrOtherCluster):
		return advisedError{err, "Check -b, or give --to a new URL. A restored cluster is a new cluster, and needs a backup of its own."}
	case errors.Is(err, backup.ErrTakenOver):
		return advisedError{err, "Keep one 'client backup run' for each URL. The backup is whole, and the later run carries it on."}
	case errors.Is(err, backup.ErrDamaged) && status.ProblemCount > 0:
		return cmp.Or(e.print(describeBackup(status, time.Now())), error(advisedError{
			err, "What is new was copied, but needs what is missing. Put that back from a copy, or start a new backup with another --to.",
		}))
	case errors.Is(err, backup.ErrDamaged):
		return advisedError{err, "Put that file back from a copy, or start a new backup with another --to."}
	}
	return c.to.advise(err)
}

func (c *backupRun) copy(ctx context.Context, e *env) (backup.Status, error) {
	meter := backupMeter{doing: "copying"}
	describe := meter.describe
	if c.follow {
		describe = meter.describeFollowing
	}
	defer e.longWork(describe)()
	return backup.Run(ctx, e.client, backup.RunConfig{
		To: c.to.value, Follow: c.follow, Interval: c.interval.value, Progress: meter.set, Logger: slog.New(noteHandler{console: e.Console}),
	})
}

func resumeAdvice(status backup.Status) string {
	state := "Nothing can be restored until a run finishes."
	if !status.Newest.IsZero() {
		state = fmt.Sprintf("The backup can be restored as of %v or earlier.", eventTime(status.Newest))
	}
	return state + " What was copied is kept: run the command again to go on from there."
}
