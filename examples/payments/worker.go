package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/millpond-log/millpond/client"
)

// work is the whole of a worker process. It remembers no transfer and looks for
// no duplicate: the guarantee is all that keeps the books right.
func work(ctx context.Context, name string, brokers []string) error {
	c, err := client.New(client.Config{Brokers: brokers})
	if err != nil {
		return err
	}
	defer c.Close()
	g, err := c.JoinGroup(ctx, client.GroupConfig{
		Group:     group,
		Topics:    []string{transfersTopic, creditsTopic},
		Guarantee: client.ExactlyOnce,
		// With these names, a restart gets its partitions back and aborts what the crash left open.
		StaticID: name,
		// If there is no restart, the timeouts do it. They are short to keep the example moving.
		SessionTimeout: 3 * time.Second,
		Transactions:   client.TransactionConfig{ID: name, Timeout: 3 * time.Second},
	})
	if err != nil {
		return err
	}
	defer g.Close(ctx)
	return g.Run(ctx, apply)
}

// apply's writes commit together with the batch's offsets, or not at all.
func apply(ctx context.Context, batch client.Batch) error {
	for _, r := range batch.Records {
		var t transfer
		if err := json.Unmarshal(r.Value, &t); err != nil {
			return fmt.Errorf("offset %d is not a transfer: %w", r.Offset, err)
		}
		writes := []client.Record{record(ledgerTopic, t.To, t.credit())}
		if batch.Topic == transfersTopic {
			writes = []client.Record{record(ledgerTopic, t.From, t.debit()), record(creditsTopic, t.To, t)}
		}
		for _, write := range writes {
			if _, err := batch.Txn().Enqueue(ctx, write); err != nil {
				return err
			}
		}
	}
	return nil
}
