package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"github.com/millpond-log/millpond/client"
)

// step is a place in a batch at which a worker can be caught.
type step string

const (
	afterPlan        step = "after the plan"
	midSink          step = "in the middle of the sink"
	beforeCheckpoint step = "between the sink and the checkpoint"
	frozen           step = "just before the sink"
)

// trap holds a worker at a step, for its parent to signal it there. It is armed
// once the worker has stored a batch, so that there is always state to recover.
type trap struct {
	at    step
	armed bool
}

// pass reports whether the worker was held.
func (t *trap) pass(s step) bool {
	if !t.armed || s != t.at {
		return false
	}
	t.at = ""
	fmt.Println("caught")
	if _, err := os.Stdin.Read(make([]byte, 1)); err != nil {
		os.Exit(1) // the parent has gone
	}
	return true
}

// job is what a worker process is to do.
type job struct {
	broker, pipeline, db string
	forgetIDs            bool
}

// work is the main function of a worker process.
func work(ctx context.Context, args []string) error {
	var j job
	flags := flag.NewFlagSet("worker", flag.ExitOnError)
	flags.StringVar(&j.broker, "broker", "", "")
	flags.StringVar(&j.pipeline, "pipeline", "", "")
	flags.StringVar(&j.db, "db", "", "")
	flags.BoolVar(&j.forgetIDs, "forget-ids", false, "")
	at := flags.String("trap", "", "")
	if err := flags.Parse(args); err != nil {
		return err
	}
	c, err := client.New(client.Config{Brokers: []string{j.broker}})
	if err != nil {
		return err
	}
	defer c.Close()
	t, err := openTable(ctx, j.db)
	if err != nil {
		return err
	}
	defer t.db.Close()
	t.trap.at, t.forgetIDs = step(*at), j.forgetIDs
	return runPipeline(ctx, c, j.pipeline, t)
}

type worker struct {
	*exec.Cmd
	release io.Writer
}

// start starts a worker, and unless at is empty waits until it is caught there. It dies with ctx.
func (j job) start(ctx context.Context, at step) (*worker, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	w := &worker{Cmd: exec.CommandContext(ctx, program, "worker", "-broker", j.broker, "-pipeline", j.pipeline, "-db", j.db,
		"-forget-ids="+strconv.FormatBool(j.forgetIDs), "-trap", string(at))}
	w.Stderr = os.Stderr
	if w.release, err = w.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := w.StdoutPipe()
	if err == nil {
		err = w.Start()
	}
	if err == nil && at != "" && !bufio.NewScanner(out).Scan() {
		err = errors.Join(fmt.Errorf("the worker ended before it was caught %s", at), w.Wait())
	}
	return w, err
}

func (j job) finish(ctx context.Context) error {
	w, err := j.start(ctx, "")
	if err != nil {
		return err
	}
	return w.Wait()
}

func (w *worker) kill() {
	_ = w.Process.Kill()
	_ = w.Wait() // it reports the kill
}

func (w *worker) thaw() error {
	if err := w.Process.Signal(syscall.SIGCONT); err != nil {
		return err
	}
	if _, err := io.WriteString(w.release, "\n"); err != nil {
		return err
	}
	return w.Wait()
}
