package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/millpond-log/millpond/client"
)

func ExampleProducer_Enqueue() {
	ctx := context.Background()
	c, err := client.New(client.Config{Brokers: []string{"127.0.0.1:7420"}})
	if err != nil {
		log.Fatal(err)
	}
	p, err := c.NewProducer(client.ProducerConfig{Compression: client.Zstd})
	if err != nil {
		log.Fatal(err)
	}
	for i := range 1_000_000 {
		if _, err := p.Enqueue(ctx, client.Record{Topic: "clicks", Value: fmt.Append(nil, i)}); err != nil {
			log.Fatal(err)
		}
	}
	// Closing the producer reports on every record.
	if err := errors.Join(p.Close(ctx), c.Close()); err != nil {
		log.Fatal(err)
	}
}

// A consumer that commits after each batch resumes there after a crash, and so
// sees every record at least once.
func ExampleClient_ReadBatches() {
	ctx := context.Background()
	c, err := client.New(client.Config{Brokers: []string{"127.0.0.1:7420"}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for batch, err := range c.ReadBatches(ctx, client.ReadConfig{Topic: "orders", Group: "billing"}) {
		if err == nil {
			for _, r := range batch.Records {
				fmt.Printf("%s\n", r.Value)
			}
			err = c.CommitOffsets(ctx, "billing", batch.Next)
		}
		if err != nil {
			log.Print(err)
			return
		}
	}
}
