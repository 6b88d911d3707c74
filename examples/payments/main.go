// Payments moves money between accounts through topics, with exactly-once
// processing, on three broker processes and three worker processes. While the
// money moves, it kills workers, partition leaders and coordinators. Then it
// reads the ledger back and checks every transfer and every balance.
//
//	go run ./examples/payments [-rounds 3] [-seed N]
//
// A transfer takes two steps, each in a transaction with the offset that it consumes:
//
//	transfers ──▶ a debit in the ledger, and a note in credits
//	credits   ──▶ a credit in the ledger
//
// The ledger topic is the only record of the balances, because a transaction
// does not cover a database outside. To keep the workers free of state, an
// account may be overdrawn.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/test/cluster"
)

const (
	transfersTopic = "transfers"
	creditsTopic   = "credits"
	ledgerTopic    = "ledger"
	partitions     = 3
	group          = "payments"
)

func main() {
	rounds := flag.Int("rounds", 3, "how many times to go through the five kinds of kill")
	seed := flag.Uint64("seed", rand.Uint64N(1e6), "decides the transfers, but not the timing of the kills")
	worker := flag.String("worker", "", "be the worker of this `name`; the example starts these itself")
	brokers := flag.String("brokers", "", "with -worker: the brokers' `addresses`, separated by commas")
	flag.Parse()
	if *rounds < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "payments: -rounds is at least 1, and there are no arguments; see -help")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	var err error
	if *worker != "" {
		err = work(ctx, *worker, strings.Split(*brokers, ","))
	} else {
		err = run(ctx, *rounds, *seed)
	}
	if err != nil && ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "payments:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, rounds int, seed uint64) (err error) {
	fmt.Println("Building the broker and starting three of it...")
	brokers, err := cluster.Start(ctx, cluster.Config{Brokers: 3})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, brokers.Close()) }() // Kills the processes and deletes their data.

	c, err := client.New(client.Config{Brokers: brokers.Addrs()})
	if err != nil {
		return err
	}
	defer c.Close()

	b := &bank{brokers: brokers, client: c, workers: map[string]*cluster.Process{}}
	defer b.stopWorkers()
	if err := b.createTopics(ctx); err != nil {
		return err
	}
	if err := b.startWorkers(ctx); err != nil {
		return err
	}
	fmt.Printf("Moving money between %d accounts with %d workers (seed %d). Every kill is a SIGKILL.\n", accounts, len(workerNames), seed)
	began := time.Now()
	sent, err := b.payThroughKills(ctx, rounds, seed)
	if err != nil {
		return err
	}
	fmt.Printf("Sent %d transfers in %.1f s, through %d kills. Reading the ledger...\n", len(sent), time.Since(began).Seconds(), rounds*len(kills))
	return auditLedger(ctx, c, sent)
}

// payThroughKills sends transfers for as long as the kills take, and waits until the workers have finished.
func (b *bank) payThroughKills(ctx context.Context, rounds int, seed uint64) (sent []transfer, err error) {
	tasks, tasksCtx := errgroup.WithContext(ctx)
	enough := make(chan struct{})
	tasks.Go(func() (err error) {
		sent, err = sendTransfers(tasksCtx, b.client, seed, enough)
		return err
	})
	tasks.Go(func() error {
		defer close(enough)
		return b.killInRounds(tasksCtx, rounds)
	})
	if err := tasks.Wait(); err != nil {
		return nil, err
	}
	return sent, b.awaitIdle(ctx)
}
