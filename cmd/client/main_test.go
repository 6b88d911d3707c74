package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// asProgram makes the test binary run main, so that signals and pipes are real.
const asProgram = "MILLPOND_TEST_RUN_CLIENT"

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

type fixture struct {
	t    *testing.T
	ctx  context.Context
	node *embedded.Node
}

// newFixture starts a broker with the empty topic t.
func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t, testkit.ContextFor(t, time.Minute), embedded.Start(t, broker.Config{})}
	f.run("", "topic create t")
	return f
}

type process struct {
	*exec.Cmd
	t      *testing.T
	stdin  io.WriteCloser
	stdout io.ReadCloser
	stderr strings.Builder
}

func (f *fixture) start(line string) *process {
	f.t.Helper()
	p := &process{Cmd: exec.CommandContext(f.ctx, os.Args[0], strings.Fields(line)...), t: f.t}
	p.Env = append(os.Environ(), asProgram+"=1", "MILLPOND_BROKERS="+f.node.Addr(), "GORACE=atexit_sleep_ms=0")
	p.Stderr = &p.stderr
	var inErr, outErr error
	p.stdin, inErr = p.StdinPipe()
	p.stdout, outErr = p.StdoutPipe()
	testkit.Must(f.t, errors.Join(inErr, outErr, p.Start()))
	return p
}

func (f *fixture) run(stdin, line string) string {
	f.t.Helper()
	p := f.start(line)
	p.write(stdin)
	testkit.Must(f.t, p.stdin.Close())
	out, err := io.ReadAll(p.stdout)
	testkit.Must(f.t, err)
	p.exits(0, "")
	return string(out)
}

func (p *process) write(text string) {
	p.t.Helper()
	_, err := io.WriteString(p.stdin, text)
	testkit.Must(p.t, err)
}

func (p *process) exits(code int, note string) {
	p.t.Helper()
	if err := p.Wait(); p.ProcessState.ExitCode() != code || !strings.Contains(p.stderr.String(), note) {
		p.t.Fatalf("%v: %v; want exit code %d and %q in: %s", p.Args[1:], err, code, note, &p.stderr)
	}
}

// manyLines is far more than a pipe holds.
func manyLines() string {
	var text strings.Builder
	for i := range 100000 {
		text.WriteString(strconv.Itoa(i) + "\n")
	}
	return text.String()
}

func TestAnInterruptedConsumerCommitsExactlyWhatItPrinted(t *testing.T) {
	f := newFixture(t)
	f.run(manyLines(), "produce t")
	for group, signal := range map[string]os.Signal{"int": os.Interrupt, "term": syscall.SIGTERM} {
		p := f.start("consume t -g " + group)
		out := bufio.NewReader(p.stdout)
		_, err := out.Peek(1)
		testkit.Must(t, err)
		testkit.Must(t, p.Process.Signal(signal))
		first, err := io.ReadAll(out)
		testkit.Must(t, err)
		p.exits(0, "")
		if rest := f.run("", "consume t -e -g "+group); string(first)+rest != manyLines() {
			t.Errorf("%v: printed %d bytes and then %d, of %d", signal, len(first), len(rest), len(manyLines()))
		}
	}
}

func TestAClosedPipeEndsTheConsumerAfterACommit(t *testing.T) {
	f := newFixture(t)
	f.run(manyLines(), "produce t")
	p := f.start("consume t -g g")
	_, err := bufio.NewReader(p.stdout).ReadString('\n')
	testkit.Must(t, errors.Join(err, p.stdout.Close()))
	p.exits(0, "")
	if rest := f.run("", "consume t -e -g g"); rest == "" || rest == manyLines() || !strings.HasSuffix(manyLines(), "\n"+rest) {
		t.Fatalf("the group went on with %.20q", rest)
	}
}

func TestAnInterruptedIdleProducerHasFlushed(t *testing.T) {
	f := newFixture(t)
	p := f.start("produce t")
	p.write("a\nb\n")
	f.run("", "consume t -n 2")
	testkit.Must(t, p.Process.Signal(os.Interrupt))
	p.exits(0, "up to line 2 of")
}

func TestTheSecondSignalGivesUpOnTheFlush(t *testing.T) {
	f := newFixture(t)
	p := f.start("produce t --timeout 1h")
	p.write("a\n")
	f.run("", "consume t -n 1")
	f.node.Stop()
	// Once this is written, the producer has read some of it. The signals differ so that they cannot merge.
	p.write(strings.Repeat(strings.Repeat("x", 999)+"\n", 1000))
	testkit.Must(t, errors.Join(p.Process.Signal(os.Interrupt), p.Process.Signal(syscall.SIGTERM)))
	p.exits(1, "acknowledged")
}

func TestTheSecondSignalEndsAConsumerWhoseOutputIsStuck(t *testing.T) {
	f := newFixture(t)
	f.run(strings.Repeat("x", 1<<20), "produce t")
	// It has no time to leave the group. With a static id, its successor need not wait out the session.
	p := f.start("consume t -g g --static-id only")
	_, err := p.stdout.Read(make([]byte, 1))
	testkit.Must(t, errors.Join(err, p.Process.Signal(os.Interrupt), p.Process.Signal(syscall.SIGTERM)))
	p.exits(1, "")
	if rest := f.run("", "consume t -e -g g --static-id only"); len(rest) != 1<<20+1 {
		t.Fatalf("the half-printed record was committed: %d bytes are left", len(rest))
	}
}

func TestAKilledMembersPartitionMovesWhenItsSessionTimesOut(t *testing.T) {
	f := newFixture(t)
	f.run(manyLines(), "produce t")
	p := f.start("consume t -g g --session-timeout 500ms")
	_, err := p.stdout.Read(make([]byte, 1))
	testkit.Must(t, errors.Join(err, p.Process.Kill()))
	p.exits(-1, "")
	if next := f.run("", "consume t -g g -n 1"); !strings.Contains("\n"+manyLines()[:128<<10], "\n"+next) {
		t.Fatalf("the group went on with %q, which is past what a pipe could have held", next)
	}
}

func TestASignalAbortsATransactionEvenIfItEndsTheInputToo(t *testing.T) {
	f := newFixture(t)
	p := f.start("produce t --txn-id import")
	p.write("a\nb\n")
	f.run("", "consume t -n 2 --isolation uncommitted")
	testkit.Must(t, errors.Join(p.Process.Signal(os.Interrupt), p.stdin.Close()))
	p.exits(1, "No line was committed")
	f.run("c\n", "produce t")
	if got := f.run("", "consume t -e"); got != "c\n" {
		t.Fatalf("the topic holds %q", got)
	}
}
