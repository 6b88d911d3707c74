// Package brokercmd is the command line of the broker program.
package brokercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/version"
	"github.com/millpond-log/millpond/internal/wait"
)

// Node is the part of *broker.Node that the commands use.
type Node interface {
	Done() <-chan struct{}
	Err() error
	Close() error
}

// StartFunc starts a node. It calls broker.Start, unless a test binary wants a
// node with faults built in.
type StartFunc func(broker.Config) (Node, error)

// Main runs the process's command line and returns its exit code: 0 on
// success, 1 on failure, 2 on misuse.
func Main(start StartFunc) int {
	limitMemory()
	tuneScheduler()
	runtime.MemProfileRate = 8 << 20 // Go's default would record a stack for each large batch.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal stops in good order; the second has its default effect.
	context.AfterFunc(ctx, stop)
	defer wait.Go(ctx, func(ctx context.Context) { releaseAfterBursts(ctx, runtime.NumGoroutine, debug.FreeOSMemory) })()
	return run(ctx, start, os.Args[1:], os.Stdout, os.Stderr)
}

func run(ctx context.Context, start StartFunc, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:           "broker",
		Short:         "Run Millpond, a partitioned, replicated log",
		SilenceErrors: true,
		SilenceUsage:  true,
		Version:       version.String(),
		RunE: func(*cobra.Command, []string) error {
			return errors.New("name a command: 'local' runs a cluster on this machine, 'serve' runs one node")
		},
	}
	root.AddCommand(newLocalCommand(), newServeCommand(start), newCertsCommand(), newVerifyCommand(), newRecoverCommand())
	root.SetArgs(append([]string{}, args...)) // Given nil, cobra reads os.Args.
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if errors.Is(err, errLogged) {
		return 1
	}
	fmt.Fprintf(stderr, "broker: %v\n", err)
	if _, ok := errors.AsType[failure](err); ok {
		return 1
	}
	fmt.Fprintf(stderr, "Run '%s --help' for usage.\n", cmd.CommandPath())
	return 2
}

// errLogged is a failure that is already in a log where plain text would not parse.
var errLogged = errors.New("the failure has been logged")

// A failure happened while carrying out a valid command line. Any other error,
// cobra's included, is misuse.
type failure struct{ error }

func failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}
