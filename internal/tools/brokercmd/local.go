package brokercmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const (
	maxLocalNodes    = 15
	defaultLocalPort = 7420
	// stopTimeout is how long nodes get to stop by themselves before they are killed.
	stopTimeout = 15 * time.Second
)

const localHelp = `Run a cluster on this machine, each node in a process of its own, until Ctrl-C.

The data stays in --dir, and the next run carries on with it. Kill a node to see
a failover: the others keep running. Each flag has a variable, such as MILLPOND_NODES.`

type localCommand struct {
	dir       string
	layout    layout
	listeners localListeners
	insecure  bool

	running map[int]*child
	exited  chan *child
}

func newLocalCommand() *cobra.Command {
	l := &localCommand{layout: layout{Format: layoutFormat}, listeners: newLocalListeners()}
	cmd := &cobra.Command{
		Use:     "local",
		Short:   "Run a cluster on this machine",
		Long:    localHelp,
		Args:    cobra.NoArgs,
		PreRunE: applyEnv,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := l.check(); err != nil {
				return err
			}
			if err := l.prepareDir(cmd.Flags()); err != nil {
				return failed(err)
			}
			return failed(l.run(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr()))
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.IntVar(&l.layout.Nodes, "nodes", 3, "run `N` nodes")
	f.StringVar(&l.dir, "dir", defaultDir, "keep the nodes' data and logs in `DIR`")
	f.IntVar(&l.layout.Port, "port", defaultLocalPort, "the first node's `PORT`; the others take the next ones")
	f.IntVar(&l.listeners.kafka.first, "kafka-port", 0, "the first node's `PORT` for Kafka clients (default: 9092, shifted as --port is, or any free one)")
	f.IntVar(&l.listeners.http.first, "http-port", 0, "the first node's `PORT` for the console and metrics (default: 8420, shifted as --port is, or any free one)")
	f.BoolVar(&l.listeners.autoCreateTopics, "auto-create-topics", false, "create a topic when a Kafka client asks for one that does not exist")
	f.BoolVar(&l.insecure, "insecure", false, "serve nodes that have run with TLS, although this command checks no login or ACL")
	return cmd
}

func (l *localCommand) check() error {
	nodes, port := l.layout.Nodes, l.layout.Port
	switch {
	case l.dir == "":
		return errors.New("--dir is empty; name a directory")
	case nodes < 1 || nodes > maxLocalNodes:
		return fmt.Errorf("--nodes is %d; it must be from 1 to %d", nodes, maxLocalNodes)
	case port < 1 || port > 65536-nodes:
		return fmt.Errorf("--port is %d; with %d nodes it must be from 1 to %d", port, nodes, 65536-nodes)
	}
	return l.listeners.check(nodes)
}

// prepareDir adopts the layout of the cluster in the directory, or records a new one.
func (l *localCommand) prepareDir(flags *pflag.FlagSet) (err error) {
	if l.dir, err = filepath.Abs(l.dir); err != nil {
		return err
	}
	saved, found, err := loadLayout(l.dir)
	if err != nil {
		return err
	}
	if !found {
		if hasFile(l.dir, identityFile) {
			return fmt.Errorf("%q holds a node of 'broker serve'; run that, or choose another --dir", l.dir)
		}
		if err := l.layout.checkPortsFree(); err != nil {
			return fmt.Errorf("%w; stop what holds the port, or choose another --port", err)
		}
		return l.layout.save(vfs.OS, l.dir)
	}
	if flags.Changed("nodes") && l.layout.Nodes != saved.Nodes || flags.Changed("port") && l.layout.Port != saved.Port {
		return fmt.Errorf("%q holds a cluster made with --nodes %d --port %d; use those, or another --dir", l.dir, saved.Nodes, saved.Port)
	}
	l.layout = saved
	if err := l.layout.checkPortsFree(); err != nil {
		return fmt.Errorf("%w; the cluster in %q needs that port, and may be running already", err, l.dir)
	}
	return nil
}

func (l *localCommand) run(ctx context.Context, stdout, stderr io.Writer) (err error) {
	if err := l.listeners.choosePorts(l.layout); err != nil {
		return err
	}
	// Nothing is written to this pipe. The children stop when it closes, which
	// it does even if we are killed.
	lifeline, held, err := os.Pipe()
	if err != nil {
		return err
	}
	defer lifeline.Close()
	l.running = make(map[int]*child)
	l.exited = make(chan *child, l.layout.Nodes)
	defer func() { err = errors.Join(err, held.Close(), l.awaitChildren()) }()

	for id := 1; id <= l.layout.Nodes; id++ {
		flags := l.listeners.flags(id)
		if l.insecure {
			flags = append(flags, "--insecure")
		}
		c, err := startChild(id, l.layout, l.dir, flags, lifeline)
		if err != nil {
			return err
		}
		l.running[id] = c
		go func() {
			_ = c.cmd.Wait() // The outcome is in ProcessState.
			l.exited <- c
		}()
	}
	if err := l.awaitHealth(ctx, stderr); err != nil || ctx.Err() != nil {
		return err
	}
	l.printWelcome(stdout)
	return l.supervise(ctx, stderr)
}

// supervise reports children that stop, until ctx ends or none is left.
func (l *localCommand) supervise(ctx context.Context, stderr io.Writer) error {
	for len(l.running) > 0 {
		select {
		case <-ctx.Done():
			fmt.Fprintf(stderr, "Stopping. The data stays in %s\n", l.dir)
			return nil
		case c := <-l.exited:
			delete(l.running, c.id)
			fmt.Fprintf(stderr, "%s\nTo restart it, run this in another terminal:\n  %s\n", c.ending(), shellLine(c.command...))
		}
	}
	return errors.New("every node that this command started has stopped")
}

// awaitChildren returns once no child is left, with an error for each that did not stop cleanly.
func (l *localCommand) awaitChildren() error {
	signalAll := func(sig syscall.Signal) {
		for _, c := range l.running {
			_ = c.cmd.Process.Signal(sig) // It fails only if the child is gone.
		}
	}
	signalAll(syscall.SIGCONT)
	var errs []error
	for overdue := time.After(stopTimeout); len(l.running) > 0; {
		select {
		case <-overdue:
			signalAll(syscall.SIGKILL)
		case c := <-l.exited:
			delete(l.running, c.id)
			if !c.cmd.ProcessState.Success() {
				errs = append(errs, errors.New(c.ending()))
			}
		}
	}
	return errors.Join(errs...)
}
