package cli

import (
	"context"
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestMain(m *testing.M) {
	testkit.Overlap(3)
	m.Run()
}

// shell runs commands in this process against a broker of its own.
type shell struct {
	t          *testing.T
	address    string
	stopBroker func()
	variables  map[string]string
	// dial, if set, replaces the test's dialer.
	dial func(ctx context.Context, address string) (net.Conn, error)
}

func (s *shell) getenv(name string) string {
	if name == "MILLPOND_BROKERS" {
		return s.address
	}
	return s.variables[name]
}

func newShell(t *testing.T) *shell {
	t.Helper()
	virtual.Parallel(t)
	return startShell(t)
}

func startShell(t *testing.T, options ...embedded.Option) *shell {
	t.Helper()
	node := embedded.Start(t, broker.Config{}, options...)
	return &shell{t: t, address: node.Addr(), stopBroker: node.Stop}
}

type job struct {
	t              *testing.T
	line           string
	stdout, stderr testkit.Transcript
	interrupt      chan struct{}
	done           chan struct{}
	code           int
}

// start runs a command line, split at spaces. It fills in the streams that c lacks.
func (s *shell) start(c *console.Console, line string, more ...string) *job {
	j := &job{t: s.t, line: line, interrupt: make(chan struct{}), done: make(chan struct{})}
	if c.In == nil {
		c.In = strings.NewReader("")
	}
	if c.Out == nil {
		c.Out = &j.stdout
	}
	c.Err = &j.stderr
	dial := s.dial
	if dial == nil {
		dial = virtual.Dialer(s.t)
	}
	go func() {
		defer close(j.done)
		j.code = Program{Console: c, Getenv: s.getenv, Interrupt: j.interrupt, Dial: dial}.Run(s.t.Context(), append(strings.Fields(line), more...))
	}()
	s.t.Cleanup(func() { <-j.done })
	return j
}

func (s *shell) run(line string, more ...string) *job {
	return s.start(&console.Console{}, line, more...)
}

func (s *shell) pipe(stdin, line string, more ...string) *job {
	return s.start(&console.Console{In: strings.NewReader(stdin)}, line, more...)
}

func (s *shell) answer(typed, line string) *job {
	return s.start(&console.Console{In: strings.NewReader(typed), InIsTerminal: true}, line)
}

// openInput returns a standard input that stays open, and a way to write to it.
func (s *shell) openInput() (io.Reader, func(string)) {
	r, w := io.Pipe()
	s.t.Cleanup(func() { _ = w.Close() })
	return r, func(text string) { _, _ = io.WriteString(w, text) }
}

func (s *shell) file(name, content string) string {
	s.t.Helper()
	path := filepath.Join(s.t.TempDir(), name)
	testkit.Must(s.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// fill creates a topic of one partition that holds the values 0 to count-1.
func (s *shell) fill(topic string, count int) {
	s.t.Helper()
	s.run("topic create " + topic).succeeds()
	s.pipe(numbers(0, count), "produce "+topic).succeeds()
}

func numbers(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		text.WriteString(strconv.Itoa(i) + "\n")
	}
	return text.String()
}

// exits waits for the command, and checks its code and its standard error.
func (j *job) exits(code int, notes ...string) *job {
	j.t.Helper()
	select {
	case <-j.done:
	case <-time.After(testkit.Patience):
		j.t.Fatalf("%s: still running; stderr: %s", j.line, &j.stderr)
	}
	if j.code != code {
		j.t.Fatalf("%s: exit code %d, want %d; stderr: %s", j.line, j.code, code, &j.stderr)
	}
	j.holds("stderr", j.stderr.String(), notes)
	return j
}

func (j *job) holds(stream, text string, parts []string) {
	j.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			j.t.Fatalf("%s: %s lacks %q:\n%s", j.line, stream, part, text)
		}
	}
}

func (j *job) succeeds() string {
	j.t.Helper()
	return j.exits(ExitSuccess).stdout.String()
}

func (j *job) prints(want string) {
	j.t.Helper()
	if got := j.succeeds(); got != want {
		j.t.Fatalf("%s: printed %.300q, want %.300q", j.line, got, want)
	}
}

// reports checks standard output, with the padding of tables taken out.
func (j *job) reports(parts ...string) {
	j.t.Helper()
	j.holds("stdout", strings.Join(strings.Fields(j.succeeds()), " "), parts)
}

func decoded[T any](j *job) (v T) {
	j.t.Helper()
	if err := json.Unmarshal([]byte(j.succeeds()), &v); err != nil {
		j.t.Fatalf("%s: %v in %s", j.line, err, &j.stdout)
	}
	return v
}
