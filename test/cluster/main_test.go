package cluster_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/invariants"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// patience bounds every wait. It is long because no test here judges speed.
const patience = time.Minute

// roles are the child processes that tests start by running this binary again.
var roles = map[string]func(ctx context.Context, args []string) error{
	"doomed-parent":   runDoomedParent,
	"doomed-consumer": runDoomedConsumer,
	"violator":        runViolator,
}

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := roles[os.Args[1]](ctx, os.Args[2:])
		cancel()
		fmt.Fprintln(os.Stderr, "ended before it was killed:", err)
		os.Exit(1)
	}
	testkit.Overlap(3)
	m.Run()
}

var eventually = testkit.Within(patience).Retry

func program(t *testing.T, pkg string) string {
	t.Helper()
	path, err := cluster.Build(pkg)
	testkit.Must(t, err)
	return path
}

func tempDir(t *testing.T) string {
	t.Helper()
	dir, err := cluster.TempDir()
	testkit.Must(t, err)
	return dir
}

func reservePorts(t *testing.T, n int) *cluster.Ports {
	t.Helper()
	ports, err := cluster.ReservePorts(n)
	testkit.Must(t, err)
	t.Cleanup(ports.Release)
	return ports
}

// A child is a process whose output can be read while it runs.
type child struct {
	*cluster.Process
	cmd            *exec.Cmd
	stdout, stderr transcript
}

func spawn(t *testing.T, cmd *exec.Cmd) *child {
	t.Helper()
	c := &child{cmd: cmd}
	cmd.Stdout, cmd.Stderr = &c.stdout, &c.stderr
	var err error
	c.Process, err = cluster.StartProcess(cmd)
	testkit.Must(t, err)
	c.stdout.done, c.stderr.done = c.Done(), c.Done()
	t.Cleanup(func() {
		c.Kill()
		text := c.stderr.String()
		if strings.Contains(text, invariants.Prefix) {
			t.Error("a broker found an invariant violated")
		}
		if t.Failed() && text != "" {
			t.Logf("stderr of %q:\n%s", cmd.Args[1:], text)
		}
	})
	return c
}

func (c *child) wantExit(t *testing.T, code int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := c.Wait(ctx); c.cmd.ProcessState.ExitCode() != code {
		t.Fatalf("%q ended with %v, want exit code %d", c.cmd.Args[1:], err, code)
	}
}

// terminate sends SIGTERM and expects a clean exit.
func (c *child) terminate(t *testing.T) {
	t.Helper()
	testkit.Must(t, c.cmd.Process.Signal(syscall.SIGTERM))
	c.wantExit(t, 0)
}

type transcript struct {
	testkit.Transcript
	done <-chan struct{}
}

// await waits for output that matches pattern, and returns the submatches.
func (tr *transcript) await(t *testing.T, pattern string) []string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	var match []string
	eventually(t, "output that matches "+pattern, func() error {
		ended := false
		select {
		case <-tr.done:
			ended = true
		default:
		}
		if match = re.FindStringSubmatch(tr.String()); match != nil || ended {
			return nil
		}
		return fmt.Errorf("got %q", tr)
	})
	if match == nil {
		t.Fatalf("the process ended, and nothing in %q matches %s", tr, pattern)
	}
	return match[1:]
}

func atois(t *testing.T, words []string) []int {
	t.Helper()
	numbers := make([]int, len(words))
	for i, word := range words {
		var err error
		numbers[i], err = strconv.Atoi(word)
		testkit.Must(t, err)
	}
	return numbers
}

func awaitGone(t *testing.T, pids ...int) {
	t.Helper()
	eventually(t, "processes to end", func() error {
		if i := slices.IndexFunc(pids, alive); i >= 0 {
			return fmt.Errorf("process %d is still there", pids[i])
		}
		return nil
	})
}

// alive does not count zombies: in a container, nobody may ever reap an orphan.
func alive(pid int) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ")
}
