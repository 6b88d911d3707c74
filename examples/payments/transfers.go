package main

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/millpond-log/millpond/client"
)

const (
	accounts     = 20
	openingCents = 1_000_000

	// The pace is 2,000 transfers a second, so that a kill finds work under way.
	sendInterval     = 10 * time.Millisecond
	transfersPerSend = 20
)

// A transfer is a record of the transfers and credits topics.
type transfer struct {
	ID    int   `json:"id"`
	From  int   `json:"from"`
	To    int   `json:"to"`
	Cents int64 `json:"cents"`
}

// An entry is a record of the ledger: one half of a transfer.
type entry struct {
	Transfer int   `json:"transfer"`
	Account  int   `json:"account"`
	Cents    int64 `json:"cents"` // Negative in a debit.
}

func (t transfer) debit() entry  { return entry{t.ID, t.From, -t.Cents} }
func (t transfer) credit() entry { return entry{t.ID, t.To, t.Cents} }

// record is keyed by account, which keeps an account's records in one partition.
func record[V transfer | entry](topic string, account int, v V) client.Record {
	value, _ := json.Marshal(v) // Integers always encode.
	return client.Record{Topic: topic, Key: []byte(strconv.Itoa(account)), Value: value}
}

// sendTransfers sends random transfers until enough is closed, and returns them
// once all are acknowledged. The default producer stores each once, through any failover.
func sendTransfers(ctx context.Context, c *client.Client, seed uint64, enough <-chan struct{}) ([]transfer, error) {
	producer, err := c.NewProducer(client.ProducerConfig{})
	if err != nil {
		return nil, err
	}
	defer producer.Close(ctx)
	random, ticks := rand.New(rand.NewPCG(seed, 0)), time.Tick(sendInterval)

	var sent []transfer
	for {
		for range transfersPerSend {
			from := random.IntN(accounts)
			t := transfer{ID: len(sent), From: from, To: (from + 1 + random.IntN(accounts-1)) % accounts, Cents: 1 + random.Int64N(5000)}
			if _, err := producer.Enqueue(ctx, record(transfersTopic, t.From, t)); err != nil {
				return nil, err
			}
			sent = append(sent, t)
		}
		select {
		case <-enough:
			return sent, producer.Flush(ctx)
		case <-ticks:
		}
	}
}
