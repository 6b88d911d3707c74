//go:build upgrade

package upgrade_test

import (
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// A child is a process whose output can be read while it runs.
type child struct {
	*cluster.Process
	stdin          io.WriteCloser
	stdout, stderr testkit.Transcript
}

// spawn starts a program, whose output also goes to copyTo.
func spawn(t *testing.T, copyTo io.Writer, program string, args ...string) *child {
	t.Helper()
	c, cmd := new(child), exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&c.stdout, copyTo), &c.stderr
	cmd.Env = []string{} // The caller's MILLPOND_ variables are meant for some other cluster.
	var err error
	c.stdin, err = cmd.StdinPipe()
	testkit.Must(t, err)
	c.Process, err = cluster.StartProcess(cmd)
	testkit.Must(t, err)
	t.Cleanup(c.Kill)
	return c
}

// finish ends the child's input and waits for its exit.
func (c *child) finish(t *testing.T) error {
	_ = c.stdin.Close() // It fails only if the child has gone.
	return c.explain(c.Wait(testkit.Context(t)))
}

// terminate expects a clean exit on SIGTERM.
func (c *child) terminate(t *testing.T) {
	t.Helper()
	c.wantRunning(t)
	testkit.Must(t, c.explain(c.Stop(testkit.Context(t))))
}

func (c *child) wantRunning(t *testing.T) {
	t.Helper()
	select {
	case <-c.Done():
		t.Fatalf("a client has ended by itself:\n%s", &c.stderr)
	default:
	}
}

func (c *child) explain(err error) error {
	if err != nil {
		return fmt.Errorf("%w:\n%s", err, &c.stderr)
	}
	return nil
}

// A command is the `client` program of one version, and the brokers that it asks.
type command struct{ program, brokers string }

func (c command) start(t *testing.T, format string, args ...any) *child {
	t.Helper()
	return c.pipe(t, io.Discard, format, args...)
}

// pipe splits the arguments at spaces, after formatting them.
func (c command) pipe(t *testing.T, to io.Writer, format string, args ...any) *child {
	t.Helper()
	return spawn(t, to, c.program, append(strings.Fields(fmt.Sprintf(format, args...)), "-b", c.brokers)...)
}

// feed runs a command that must succeed, and returns the words that it prints.
func (c command) feed(t *testing.T, input, format string, args ...any) []string {
	t.Helper()
	child := c.start(t, format, args...)
	_, _ = io.WriteString(child.stdin, input) // If the child has gone, its exit says why.
	if err := child.finish(t); err != nil {
		t.Fatalf("client %s: %v", fmt.Sprintf(format, args...), err)
	}
	return strings.Fields(child.stdout.String())
}

func (c command) run(t *testing.T, format string, args ...any) []string {
	t.Helper()
	return c.feed(t, "", format, args...)
}

func (c command) wantRefusal(t *testing.T, reason, format string, args ...any) {
	t.Helper()
	if err := c.start(t, format, args...).finish(t); err == nil || !strings.Contains(err.Error(), reason) {
		t.Fatalf("client %s ended with %v, want a refusal that has %q", fmt.Sprintf(format, args...), err, reason)
	}
}
