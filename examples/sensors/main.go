// Sensors runs a windowed pipeline from a topic into a SQLite file, twice. The first
// run is left alone. In the second, the pipeline's process is killed at each step
// of a batch, and then frozen while another takes over. The two tables must be equal,
// and equal to what the readings add up to.
//
//	go -C examples/sensors run . [-db FILE] [-seed N] [-forget-ids]
//
// pipeline.go and table.go are what a program of your own would hold. The rest is the
// show, with a broker inside this process. It is a module of its own, so that
// Millpond does not depend on SQLite.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/stream"
)

type show struct {
	out       io.Writer
	db        string
	seed      uint64
	forgetIDs bool

	client *client.Client
}

var errTablesDiffer = errors.New("the tables differ")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if len(os.Args) > 1 && os.Args[1] == "worker" {
		err = work(ctx, os.Args[2:])
	} else {
		s := show{out: os.Stdout}
		flag.StringVar(&s.db, "db", "", "keep the disturbed run's table in this new `file`")
		flag.Uint64Var(&s.seed, "seed", rand.Uint64N(1e6), "decides the readings")
		flag.BoolVar(&s.forgetIDs, "forget-ids", false, "let the sink ignore batch ids, to see the tables differ")
		flag.Parse()
		if flag.NArg() > 0 {
			fmt.Fprintln(os.Stderr, "sensors: there are no arguments; see -help")
			os.Exit(2)
		}
		err = s.run(ctx)
	}
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "sensors:", err)
		os.Exit(1)
	}
}

func (s *show) run(ctx context.Context) error {
	if _, err := os.Lstat(s.db); err == nil {
		return fmt.Errorf("%q exists already; give -db a new file", s.db)
	}
	dir, err := os.MkdirTemp("", "millpond-sensors-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	node, err := broker.Start(broker.Config{Dir: filepath.Join(dir, "broker"), Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	defer node.Close()
	if s.client, err = client.New(client.Config{Brokers: []string{node.Addr()}}); err != nil {
		return err
	}
	defer s.client.Close()
	if _, err := s.client.CreateTopic(ctx, client.TopicSpec{Name: readingsTopic, Partitions: 3}); err != nil {
		return err
	}
	d := invent(s.seed)
	if err := d.send(ctx, s.client); err != nil {
		return err
	}
	fmt.Fprintf(s.out, "Sent %d readings from %d sensors, some faulty or repeated, and %d late (seed %d).\n", len(d.deliveries), sensors, d.late, s.seed)

	calm := job{node.Addr(), "calm", filepath.Join(dir, "calm.db"), s.forgetIDs}
	stormy := job{node.Addr(), "stormy", cmp.Or(s.db, filepath.Join(dir, "stormy.db")), s.forgetIDs}
	fmt.Fprintln(s.out, "Running the pipeline undisturbed, and then again:")
	if err := calm.finish(ctx); err != nil {
		return err
	}
	if err := s.disturb(ctx, stormy); err != nil {
		return err
	}
	return s.compare(ctx, d, calm, stormy)
}

func (s *show) disturb(ctx context.Context, j job) error {
	for _, at := range []step{afterPlan, midSink, beforeCheckpoint} {
		w, err := j.start(ctx, at)
		if err != nil {
			return err
		}
		w.kill()
		if err := s.tell(ctx, j, "SIGKILL", at); err != nil {
			return err
		}
	}
	zombie, err := j.start(ctx, frozen)
	if err != nil {
		return err
	}
	defer zombie.kill()
	if err := errors.Join(zombie.Process.Signal(syscall.SIGSTOP), s.tell(ctx, j, "SIGSTOP", frozen)); err != nil {
		return err
	}
	if err := j.finish(ctx); err != nil {
		return err
	}
	fmt.Fprintln(s.out, "  SIGCONT after a standby has finished: the old process offers its batch to the table")
	return zombie.thaw()
}

// tell asks the cluster which batch a signal has interrupted.
func (s *show) tell(ctx context.Context, j job, signal string, at step) error {
	pipelines, err := stream.List(ctx, s.client)
	for _, p := range pipelines {
		if n := len(p.Batches); p.Name == j.pipeline && n > 0 && p.Batches[n-1].Finished.IsZero() {
			fmt.Fprintf(s.out, "  %s in batch %d, %s, with %d entries of state\n", signal, p.Batches[n-1].ID.Number, at, p.StateEntries)
			return nil
		}
	}
	return cmp.Or(err, fmt.Errorf("no batch was left unfinished by the %s %s", signal, at))
}

func (s *show) compare(ctx context.Context, d day, jobs ...job) error {
	fmt.Fprintf(s.out, "\n%-12s %d rows of %d readings\n", "expected:", len(d.rows), readingsIn(d.rows))
	var rows []row
	for _, j := range jobs {
		var err error
		if rows, err = readRows(ctx, j.db); err != nil {
			return err
		}
		fmt.Fprintf(s.out, "%-12s %d rows of %d readings\n", j.pipeline+" run:", len(rows), readingsIn(rows))
		if !slices.Equal(rows, d.rows) {
			return fmt.Errorf("%w: the %s run's is not what the readings add up to", errTablesDiffer, j.pipeline)
		}
	}
	fmt.Fprintf(s.out, "The tables are equal, row for row. They begin:\n\n%-19s  %-8s  COUNT  MEAN   MIN   MAX\n", "START", "SENSOR")
	for _, r := range rows[:sensors] {
		fmt.Fprintf(s.out, "%s  %s  %5d  %.1f  %.1f  %.1f\n", r.start, r.sensor, r.Count, float64(r.Sum)/float64(10*r.Count), float64(r.Min)/10, float64(r.Max)/10)
	}
	return nil
}

func readingsIn(rows []row) (n int) {
	for _, r := range rows {
		n += r.Count
	}
	return n
}
