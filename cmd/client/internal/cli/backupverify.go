package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/backup"
)

type backupVerify struct{ from backupFlag }

func (c *backupVerify) bind(flags *pflag.FlagSet) { c.from.bind(flags, "from") }

func (c *backupVerify) run(ctx context.Context, e *env, _ []string) error {
	if err := c.from.require(); err != nil {
		return err
	}
	meter := backupMeter{doing: "verifying"}
	stop := e.longWork(meter.describe)
	result, err := backup.Verify(ctx, backup.VerifyConfig{From: c.from.value, Progress: meter.set})
	stop()
	if err == nil || result.ProblemCount > 0 {
		err = cmp.Or(e.print(verifiedBackup{describeBackup(result.Status, time.Now()), result.Objects, result.Batches}), err)
	}
	return c.from.advise(err)
}

type verifiedBackup struct {
	describedBackup
	Objects int64 `json:"objects"`
	Batches int64 `json:"batches"`
}

func (r verifiedBackup) writeText(w io.Writer) {
	r.describedBackup.writeText(w)
	if r.ProblemCount > 0 {
		fmt.Fprintf(w, "\nThe backup is damaged: %s, beside %s whole.\n", plural(r.ProblemCount, "problem"), plural(r.Objects, "object"))
		return
	}
	fmt.Fprintf(w, "\nThe backup is whole: every byte of %s passed its checks.\n", plural(r.Objects, "object"))
}
