// Package bench puts load on a topic and measures throughput and latency.
package bench

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/client"
)

// Meter holds the measurements of one run. Records and PayloadBytes may be
// read while it goes on, and the rest once it has ended.
type Meter struct {
	Records, PayloadBytes atomic.Int64
	Transactions          int64
	Elapsed               time.Duration
	Latency               Histogram
}

// Consume reads a topic from its start until its end, the duration or ctx ends.
// Latency is the wait for each batch.
func Consume(ctx context.Context, c *client.Client, topic string, duration time.Duration, m *Meter) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Not a deadline, which a broker's timeout could be mistaken for.
	defer time.AfterFunc(duration, cancel).Stop()
	began := time.Now()
	defer func() { m.Elapsed = time.Since(began) }()

	asked := began
	for batch, err := range c.ReadBatches(ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		if errors.Is(err, context.Canceled) && m.Records.Load() > 0 {
			break
		}
		if err != nil {
			return err
		}
		m.Latency.Add(time.Since(asked))
		payloadBytes := 0
		for i := range batch.Records {
			payloadBytes += len(batch.Records[i].Key) + len(batch.Records[i].Value)
		}
		m.Records.Add(int64(len(batch.Records)))
		m.PayloadBytes.Add(int64(payloadBytes))
		asked = time.Now()
	}
	return nil
}
