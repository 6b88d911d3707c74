//go:build interop

package interop

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// java runs a class of ours or of Kafka's. The flags suit a short life on few cores.
func java(t *testing.T, class string, args ...string) *exec.Cmd {
	t.Helper()
	classpath := installed(t, "classes") + string(os.PathListSeparator) + filepath.Join(installed(t, "kafka"), "*")
	return exec.Command("java", append([]string{
		"-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djava.io.tmpdir=" + tempDir(t), "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-classpath", classpath, class,
	}, args...)...)
}

// python runs a script with the packages of requirements.txt and the generated gRPC client.
func python(t *testing.T, script string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(installed(t, "venv/bin/python"), append([]string{"-u", script}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+installed(t, "generated"))
	return cmd
}

// A child is a process whose output can be read while it runs.
type child struct {
	*cluster.Process
	name           string
	stdout, stderr testkit.Transcript
}

// spawn starts cmd and kills it when the test ends. A failed test prints the end of its stderr.
func spawn(t *testing.T, cmd *exec.Cmd) *child {
	t.Helper()
	const maxTailBytes = 8 << 10
	c := &child{name: cmd.String()}
	cmd.Stdout, cmd.Stderr = &c.stdout, &c.stderr
	var err error
	c.Process, err = cluster.StartProcess(cmd)
	testkit.Must(t, err)
	t.Cleanup(func() {
		c.Kill()
		if text := c.stderr.String(); t.Failed() && text != "" {
			t.Logf("stderr of %s:\n%s", c.name, text[max(0, len(text)-maxTailBytes):])
		}
	})
	return c
}

// run runs cmd, which must exit with code 0, and returns its stdout.
func run(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	return spawn(t, cmd).finish(t)
}

// withInput gives cmd lines on its stdin.
func withInput(cmd *exec.Cmd, input []string) *exec.Cmd {
	cmd.Stdin = strings.NewReader(strings.Join(input, "\n") + "\n")
	return cmd
}

// finish waits for exit code 0, and returns stdout.
func (c *child) finish(t *testing.T) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err := c.Wait(ctx); err != nil {
		t.Fatalf("%s: %v; its stdout:\n%s", c.name, err, &c.stdout)
	}
	return c.stdout.String()
}

// await is [eventually] for something that the child must stay alive to bring about.
func (c *child) await(t *testing.T, what string, attempt func() error) {
	t.Helper()
	eventually(t, what, func() error {
		t.Helper()
		select {
		case <-c.Done():
			if err := attempt(); err != nil {
				t.Fatalf("%s ended before %s: %v", c.name, what, err)
			}
			return nil
		default:
			return attempt()
		}
	})
}

// awaitOutput waits until the child's stdout contains text.
func (c *child) awaitOutput(t *testing.T, text string) {
	t.Helper()
	c.await(t, fmt.Sprintf("the output %q", text), func() error {
		if got := c.stdout.String(); !strings.Contains(got, text) {
			return fmt.Errorf("got %q", got)
		}
		return nil
	})
}

// stop sends SIGTERM and waits for exit code 0.
func (c *child) stop(t *testing.T) {
	t.Helper()
	testkit.Must(t, syscall.Kill(c.Pid(), syscall.SIGTERM))
	c.finish(t)
}
