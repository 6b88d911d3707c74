// Package cli holds the commands of the client program, each a struct of its
// flags with a run method.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
	"github.com/millpond-log/millpond/internal/wait"
)

// The exit codes.
const (
	ExitSuccess = 0
	ExitFailure = 1
	ExitMisuse  = 2
)

// Program is what the commands need of the process that they run in.
type Program struct {
	Console *console.Console
	Getenv  func(string) string
	// Interrupt is closed to ask the command to finish what it has begun, and stop.
	Interrupt <-chan struct{}
	// Dial opens the connections to brokers. The default is TCP.
	Dial func(ctx context.Context, address string) (net.Conn, error)
}

// Run carries out a command line and returns its exit code. When ctx ends, the
// command stops without waiting for the cluster.
func (p Program) Run(ctx context.Context, args []string) int {
	e := &env{Console: p.Console, getenv: p.Getenv, dial: p.Dial, windDown: ctx}
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	stopWatching := wait.Go(ctx, func(ctx context.Context) {
		select {
		case <-p.Interrupt:
			if e.ErrIsTerminal {
				e.Notef("\nStopping. Press Ctrl-C again to exit at once.")
			}
			interrupt()
		case <-ctx.Done():
		}
	})
	defer stopWatching()

	root := newRoot(e)
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	help := &watchedOutput{Writer: e.Out}
	root.SetOut(help)
	cmd, err := root.ExecuteContextC(ctx)
	if err := outputError(help.err); err != nil {
		e.Notef("client: %v", err)
		return ExitFailure
	}
	if err == nil {
		return ExitSuccess
	}
	// Until a command runs, only its command line can be wrong.
	if _, misused := errors.AsType[misuseError](err); misused || e.client == nil {
		e.json = e.json || asksForJSON(args)
		e.fail(failure{wordUsage, strings.TrimSpace(err.Error()), fmt.Sprintf("Run '%s --help' for usage.", cmd.CommandPath())})
		return ExitMisuse
	}
	e.fail(failureOf(err))
	return ExitFailure
}

// env is what every command runs with.
type env struct {
	*console.Console
	getenv func(string) string
	dial   func(ctx context.Context, address string) (net.Conn, error)
	client *client.Client
	// windDown outlives the command's context, which ends at the first
	// interrupt. Flushes and commits use it.
	windDown context.Context

	brokers string
	timeout time.Duration
	json    bool
	login   login
}

// configurer is a command that has flags for the client itself.
type configurer interface{ configure(*client.Config) }

func (e *env) connect(c command) (err error) {
	if e.timeout <= 0 {
		return misuse("--timeout must be positive, such as 30s")
	}
	addresses := strings.Fields(strings.ReplaceAll(e.brokers, ",", " "))
	if len(addresses) == 0 {
		return misuse("-b names no broker; give HOST:PORT")
	}
	cfg := client.Config{Brokers: addresses, Timeout: e.timeout, Dial: e.dial}
	if c, ok := c.(configurer); ok {
		c.configure(&cfg)
	}
	if err := e.login.configure(&cfg, e.getenv); err != nil {
		return err
	}
	e.client, err = client.New(cfg)
	return err
}

// await makes a call, and shows on a terminal that it is taking long.
func await[Arg, Result any](ctx context.Context, e *env, call func(context.Context, Arg) (Result, error), arg Arg) (Result, error) {
	defer e.waiting()()
	return call(ctx, arg)
}

// awaitList is await for a call that takes no argument.
func awaitList[Result any](ctx context.Context, e *env, call func(context.Context) (Result, error)) (Result, error) {
	defer e.waiting()()
	return call(ctx)
}

// awaitDone is await for a call that has no result.
func awaitDone(e *env, call func() error) error {
	defer e.waiting()()
	return call()
}

func (e *env) waiting() (stop func()) {
	return e.Progress(func(elapsed time.Duration) string {
		return fmt.Sprintf("waiting for the cluster: %v of %v", elapsed.Truncate(time.Second), e.timeout)
	})
}

// misuseError is a command line that cannot work, whatever state the cluster is in.
type misuseError struct{ error }

func misuse(format string, args ...any) error { return misuseError{fmt.Errorf(format, args...)} }

// noteHandler writes what a library logs as this program's own notes: the message, and then each value.
type noteHandler struct {
	console *console.Console
	attrs   []slog.Attr
}

func (noteHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (h noteHandler) Handle(_ context.Context, record slog.Record) error {
	line := record.Message
	if record.Level >= slog.LevelWarn {
		line = "warning: " + line
	}
	record.AddAttrs(h.attrs...)
	for attr := range record.Attrs {
		line += ": " + attr.Value.Resolve().String()
	}
	h.console.Notef("%s", line)
	return nil
}

func (h noteHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return noteHandler{h.console, slices.Concat(h.attrs, attrs)}
}

// WithGroup has nothing to do, since keys are not shown.
func (h noteHandler) WithGroup(string) slog.Handler { return h }
