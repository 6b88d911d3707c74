package client_test

import (
	"bytes"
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

// Each order yields one invoice, whatever crashes: the invoices and the group's
// offsets commit together.
func ExampleGroup_Run() {
	ctx := context.Background()
	c, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	g, err := c.JoinGroup(ctx, client.GroupConfig{Group: "billing", Topics: []string{"orders"}, Guarantee: client.ExactlyOnce})
	if err != nil {
		log.Print(err)
		return
	}
	err = g.Run(ctx, func(ctx context.Context, batch client.Batch) error {
		for _, order := range batch.Records {
			invoice := client.Record{Topic: "invoices", Key: order.Key, Value: bytes.ToUpper(order.Value)}
			if _, err := batch.Txn().Enqueue(ctx, invoice); err != nil {
				return err
			}
		}
		return nil
	})
	log.Print(errors.Join(err, g.Close(ctx)))
}

// The same as Run under ExactlyOnce, for a caller that wants the loop in its own hands.
func ExampleTransactionalProducer_Transact() {
	bill := func(ctx context.Context, g *client.Group, tp *client.TransactionalProducer) error {
		for batch, err := range g.Batches(ctx) {
			if err != nil {
				return err
			}
			err = tp.Transact(ctx, func(tx *client.Txn) error {
				for _, order := range batch.Records {
					if _, err := tx.Enqueue(ctx, client.Record{Topic: "invoices", Value: order.Value}); err != nil {
						return err
					}
				}
				return tx.CommitOffsets(ctx, batch)
			})
			if errors.Is(err, client.ErrFenced) {
				return err
			} else if err != nil {
				log.Print(err) // the batch comes again, unless it did commit
			}
		}
		return nil
	}

	ctx := context.Background()
	c, err := client.New(client.Config{})
	if err != nil {
		log.Fatal(err)
	}
	tp, err := c.NewTransactionalProducer(ctx, client.TransactionConfig{ID: "billing-1"})
	if err != nil {
		log.Fatal(err)
	}
	g, err := c.JoinGroup(ctx, client.GroupConfig{Group: "billing", Topics: []string{"orders"}})
	if err != nil {
		log.Fatal(err)
	}
	err = bill(ctx, g, tp)
	tp.Close()
	log.Print(errors.Join(err, g.Close(ctx), c.Close()))
}
