// Failover shows Millpond's promise on three real broker processes. It streams
// text into a topic and kills the leader halfway. It reads the text back through
// a group and restarts the consumer halfway. Then it counts what went wrong.
//
//	go run ./examples/failover [FILE...]
//
// Without a file, it uses the Go installation's api/*.txt.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/test/cluster"
)

const (
	topic = "lines"
	group = "readers"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "failover:", err)
		os.Exit(1)
	}
}

func run(files []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	lines, err := readLines(files)
	if err != nil {
		return err
	}

	fmt.Println("Building the broker and starting three of it...")
	brokers, err := cluster.Start(ctx, cluster.Config{Brokers: 3})
	if err != nil {
		return err
	}
	defer brokers.Close() // Kills the processes and deletes their data.

	c, err := client.New(client.Config{Brokers: brokers.Addrs()})
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := c.CreateTopic(ctx, client.TopicSpec{Name: topic, Partitions: 1, ReplicationFactor: 3}); err != nil {
		return err
	}

	fmt.Printf("Producing %d lines to a topic with three replicas...\n", len(lines))
	if err := produce(ctx, c, brokers, lines); err != nil {
		return err
	}

	fmt.Printf("Consuming them as group %q from the two brokers that are left...\n", group)
	seen := newTally(lines)
	err = consume(ctx, brokers.Addrs(), func(r client.Record) error {
		seen.add(r)
		if r.Offset == int64(len(lines)/2) {
			return errCrash
		}
		return nil
	})
	if errors.Is(err, errCrash) {
		fmt.Printf("  The consumer quit at offset %d without committing its batch. Restarting it.\n", len(lines)/2)
		err = consume(ctx, brokers.Addrs(), func(r client.Record) error {
			seen.add(r)
			return nil
		})
	}
	if err != nil {
		return err
	}
	return seen.report(os.Stdout)
}

// produce sends each line, keyed by its number, and kills the leader halfway.
// It has no retry loop: the producer finds the new leader and sends again, and
// the new leader knows which of those records it already has.
func produce(ctx context.Context, c *client.Client, brokers *cluster.Cluster, lines [][]byte) error {
	// A small buffer keeps this loop only a little ahead of the acknowledgements.
	producer, err := c.NewProducer(client.ProducerConfig{BufferBytes: 1 << 20})
	if err != nil {
		return err
	}
	defer producer.Close(ctx)
	leader, err := brokers.Leader(ctx, topic, 0)
	if err != nil {
		return err
	}

	start := time.Now()
	for i, line := range lines {
		record := client.Record{Topic: topic, Key: []byte(strconv.Itoa(i)), Value: line}
		if _, err := producer.Enqueue(ctx, record); err != nil {
			return fmt.Errorf("line %d: %w", i+1, err)
		}
		if i == len(lines)/2 {
			brokers.Kill(leader)
			fmt.Printf("  Killed the leader, broker %d (pid %d), with SIGKILL at line %d.\n", leader, brokers.Pid(leader), i+1)
		}
	}
	if err := producer.Flush(ctx); err != nil {
		return err
	}
	elapsed := time.Since(start).Round(10 * time.Millisecond)

	if leader, err = brokers.Leader(ctx, topic, 0); err != nil {
		return err
	}
	fmt.Printf("  Broker %d took over. Every line was acknowledged, in %v overall.\n", leader, elapsed)
	return nil
}

var errCrash = errors.New("the consumer crashed")

// consume is one life of a consumer. It shares nothing with an earlier one but
// the group's offset, which it commits after it has handled a batch.
func consume(ctx context.Context, addrs []string, handle func(client.Record) error) error {
	c, err := client.New(client.Config{Brokers: addrs})
	if err != nil {
		return err
	}
	defer c.Close()
	for batch, err := range c.ReadBatches(ctx, client.ReadConfig{Topic: topic, Group: group, StopAtEnd: true}) {
		if err != nil {
			return err
		}
		for _, r := range batch.Records {
			if err := handle(r); err != nil {
				return err
			}
		}
		if err := c.CommitOffsets(ctx, group, batch.Next); err != nil {
			return err
		}
	}
	return nil
}
