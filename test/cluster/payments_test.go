package cluster_test

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

func TestPaymentsAreAppliedOnceThroughEveryKindOfKill(t *testing.T) {
	t.Parallel()
	tmp := tempDir(t)
	cmd := exec.Command(program(t, "./examples/payments"), "-rounds", "1")
	cmd.Env = append(os.Environ(), "TMPDIR="+tmp)
	example := spawn(t, cmd)
	t.Cleanup(func() { t.Log(example.stdout.String()) }) // It has the seed.

	for _, victim := range []string{"restarted it", "leader of", "transaction coordinator", "group coordinator", "left its partitions"} {
		example.stdout.await(t, `Killed .*`+victim)
	}
	example.wantExit(t, 0)
	n := atois(t, example.stdout.await(t, `(?s)Sent (\d+) transfers.* (\d+) committed.* (\d+) of \d+ applied once.* 20 of 20 right`))
	if sent, entries, once := n[0], n[1], n[2]; sent == 0 || entries != 2*sent || once != sent {
		t.Errorf("%d transfers made %d entries, and %d were applied once", sent, entries, once)
	}
	eventually(t, "the example's files to go", func() error {
		left, err := os.ReadDir(tmp)
		if len(left) > 0 {
			return fmt.Errorf("there is %v", left)
		}
		return err
	})
}
