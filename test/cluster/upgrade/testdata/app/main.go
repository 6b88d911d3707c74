// App is a user's program. The upgrade test builds it against the last release's library.
//
//	app BROKERS
//
// Until its standard input ends, it writes 0, 1, 2... to "readings", and then prints how many it wrote. Until it is
// killed, it copies them to "relayed" exactly once, and sums them by ten seconds into "tens". Any error ends it.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/stream"
)

const partitions = 3

func main() {
	c, err := client.New(client.Config{Brokers: strings.Split(os.Args[1], ",")})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	go func() { log.Fatal("the relay has ended: ", relay(ctx, c)) }()
	go func() { log.Fatal("the pipeline has ended: ", sum(ctx, c)) }()
	written, err := produce(ctx, c)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(written)
	select {}
}

// produce puts reading n in partition n%3, at n seconds past a whole hour. So none is late.
func produce(ctx context.Context, c *client.Client) (written int, err error) {
	producer, err := c.NewProducer(client.ProducerConfig{Partitioner: client.ExplicitPartition, StopOnFailure: true})
	if err != nil {
		return 0, err
	}
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin) // An error ends the input too.
		close(ended)
	}()
	origin := time.Now().Add(-24 * time.Hour).Truncate(time.Hour)
	for pace := time.Tick(20 * time.Millisecond); ; written++ {
		select {
		case <-ended:
			return written, producer.Close(ctx)
		case <-pace:
		}
		_, err := producer.Enqueue(ctx, client.Record{
			Topic: "readings", Partition: int32(written % partitions), Value: fmt.Append(nil, written),
			EventTime: origin.Add(time.Duration(written) * time.Second),
		})
		if err != nil {
			return written, err
		}
	}
}

func relay(ctx context.Context, c *client.Client) error {
	group, err := c.JoinGroup(ctx, client.GroupConfig{
		Group: "relay", Topics: []string{"readings"}, Guarantee: client.ExactlyOnce,
		Transactions: client.TransactionConfig{Partitioner: client.ExplicitPartition},
	})
	if err != nil {
		return err
	}
	return group.Run(ctx, func(ctx context.Context, batch client.Batch) error {
		for _, r := range batch.Records {
			if _, err := batch.Txn().Enqueue(ctx, client.Record{Topic: "relayed", Partition: r.Partition, Value: r.Value}); err != nil {
				return err
			}
		}
		return nil
	})
}

// sum gives each window the sum of its readings, which a loss or a repeat would change.
func sum(ctx context.Context, c *client.Client) error {
	p := stream.New(stream.Config{Name: "summer", IdleAfter: time.Hour})
	stream.Aggregate(stream.From(p, stream.DecodeJSON[int], "readings"), "sum", 10*time.Second,
		func(int) string { return "all" },
		func(total, reading int) int { return total + reading }).To("tens", stream.EncodeJSON)
	return p.Run(ctx, c)
}
