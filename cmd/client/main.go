// Command client writes, reads and administers the topics of a Millpond cluster.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/millpond-log/millpond/cmd/client/internal/cli"
	"github.com/millpond-log/millpond/cmd/client/internal/console"
)

// lastWordsTime is how long a command has, after the second signal, to say how far it got.
const lastWordsTime = 300 * time.Millisecond

func main() {
	// A closed pipe must fail the write and not kill the process, which has offsets to commit.
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)

	ctx, abort := context.WithCancel(context.Background())
	interrupt := make(chan struct{})
	go func() {
		<-signals
		close(interrupt)
		<-signals
		abort()
		time.Sleep(lastWordsTime)
		os.Exit(cli.ExitFailure)
	}()
	program := cli.Program{Console: console.System(), Getenv: os.Getenv, Interrupt: interrupt}
	os.Exit(program.Run(ctx, os.Args[1:]))
}
