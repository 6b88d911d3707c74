// Package cli holds the commands of the client program, each a struct of its
// flags with a run method.
package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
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
}

// Run carries out a command line and returns its exit code. When ctx ends, the
// command stops without waiting for the cluster.
func (p Program) Run(ctx context.Context, args []string) int {
	e := &env{Console: p.Console, getenv: p.Getenv, windDown: ctx}
	ctx, interrupt := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer interrupt()
	watcher.Go(func() {
		select {
		case <-p.Interrupt:
			if e.ErrIsTerminal {
				e.Notef("\nStopping. Press Ctrl-C again to exit at once.")
			}
			interrupt()
		case <-ctx.Done():
		}
	})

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
		e.Notef("client: %v\nRun '%s --help' for usage.", strings.TrimSpace(err.Error()), cmd.CommandPath())
		return ExitMisuse
	}
	if errors.Is(err, context.Canceled) {
		e.Notef("client: %s", strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted"))
	} else {
		e.Notef("client: %v", err)
	}
	if step := nextStep(err); step != "" {
		e.Notef("%s", step)
	}
	return ExitFailure
}

// env is what every command runs with.
type env struct {
	*console.Console
	getenv func(string) string
	client *client.Client
	// windDown outlives the command's context, which ends at the first
	// interrupt. Flushes and commits use it.
	windDown context.Context

	brokers string
	timeout time.Duration
	json    bool
	login   login
}

func (e *env) connect() (err error) {
	if e.timeout <= 0 {
		return misuse("--timeout must be positive, such as 30s")
	}
	addresses := strings.Fields(strings.ReplaceAll(e.brokers, ",", " "))
	if len(addresses) == 0 {
		return misuse("-b names no broker; give HOST:PORT")
	}
	cfg := client.Config{Brokers: addresses, Timeout: e.timeout}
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

func (e *env) waiting() (stop func()) {
	return e.Progress(func(elapsed time.Duration) string {
		return fmt.Sprintf("waiting for the cluster: %v of %v", elapsed.Truncate(time.Second), e.timeout)
	})
}

// misuseError is a command line that cannot work, whatever state the cluster is in.
type misuseError struct{ error }

func misuse(format string, args ...any) error { return misuseError{fmt.Errorf(format, args...)} }

// advisedError carries a next step that suits it better than the one for its kind.
type advisedError struct {
	error
	step string
}

func (e advisedError) Unwrap() error { return e.error }

func nextStep(err error) string {
	if advised, ok := errors.AsType[advisedError](err); ok {
		return advised.step
	}
	switch {
	case errors.Is(err, client.ErrGroupBehind):
		return "See the group with 'client group describe NAME'. Start its consumers, wait longer with --timeout, or raise the topic's protect.max.lag."
	case errors.Is(err, client.ErrGroupProtected):
		return "Name only the other groups, or none, with 'client topic alter NAME -c protect.groups=GROUPS'."
	case errors.Is(err, client.ErrHeld):
		return "See who placed the hold with 'client hold list'. It ends with 'client hold release NAME'."
	case errors.Is(err, client.ErrUnknownHold):
		return "See the holds with 'client hold list'."
	case errors.Is(err, client.ErrUnauthenticated):
		return "Log in with --user and MILLPOND_PASSWORD, or with the admin certificate in --tls-cert and --tls-key."
	case errors.Is(err, client.ErrDenied):
		return "An admin of the cluster can allow it with 'client acl grant'."
	case errors.Is(err, client.ErrUnknownUser):
		return "See the users with 'client user list', or make one with 'client user create NAME'."
	case errors.Is(err, client.ErrUserExists):
		return "Give it a new password with 'client user password NAME'."
	case errors.Is(err, client.ErrUnknownACL):
		return "See what was granted with 'client acl list USER'."
	case errors.Is(err, client.ErrNoBroker):
		return "Start a cluster with 'broker local', or name a running one with -b or MILLPOND_BROKERS. One with TLS needs its CA in --tls-ca."
	case errors.Is(err, client.ErrUnavailable):
		return "See what is down with 'client cluster status', or wait longer with --timeout."
	case errors.Is(err, client.ErrUnknownTopic):
		return "See the topics with 'client topic list', or make one with 'client topic create NAME'."
	case errors.Is(err, client.ErrTopicExists):
		return "See it with 'client topic describe NAME', or change it with 'client topic alter NAME'."
	case errors.Is(err, client.ErrUnknownPartition), errors.Is(err, client.ErrOutOfRange):
		return "See the partitions and their offsets with 'client topic describe NAME'."
	case errors.Is(err, client.ErrUnknownGroup):
		return "See the groups with 'client group list'. A group exists while it has members or offsets."
	case errors.Is(err, client.ErrGroupInUse):
		return "See its members with 'client group describe NAME', and open transactions with 'client txn list'."
	case errors.Is(err, client.ErrFenced):
		return "Give each process an id of its own."
	case errors.Is(err, client.ErrUnknownTransaction):
		return "See the open transactions with 'client txn list'."
	case errors.Is(err, client.ErrOpenTransaction):
		return "Wait longer with --timeout, or see it with 'client txn list' and end it with 'client txn abort ID'."
	case errors.Is(err, client.ErrTooLarge):
		return "Send smaller records, or raise the limit with 'client topic alter NAME -c max.message.bytes=BYTES'."
	case errors.Is(err, client.ErrDiskFull):
		return "Make room with 'client topic trim' or 'client topic delete'."
	case errors.Is(err, client.ErrDamaged):
		return "Check the brokers' data with 'broker verify'."
	}
	return ""
}
