package cluster_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/millpond-log/millpond/test/cluster"
)

// runDoomedParent is the child process of TestKilledParentLeavesNothingBehind.
func runDoomedParent(ctx context.Context, args []string) error {
	c, err := cluster.Start(ctx, cluster.Config{Binary: args[0]})
	if err != nil {
		return err
	}
	c.Pause(3)
	fmt.Println(c.Pid(1), c.Pid(2), c.Pid(3))
	<-ctx.Done()
	return ctx.Err()
}

func TestKilledParentLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	tmp := tempDir(t)
	cmd := exec.Command(os.Args[0], "doomed-parent", program(t, "./cmd/broker"))
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp)
	parent := spawn(t, cmd)
	pids := atois(t, parent.stdout.await(t, `(\d+) (\d+) (\d+)\n`))
	if files, _ := os.ReadDir(tmp); len(files) == 0 {
		t.Fatal("the cluster is not under TMPDIR")
	}

	parent.Kill()
	awaitGone(t, pids...)
	eventually(t, "the files to go", func() error {
		files, err := os.ReadDir(tmp)
		if len(files) > 0 {
			return fmt.Errorf("still there: %v", files)
		}
		return err
	})
}
