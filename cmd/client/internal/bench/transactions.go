package bench

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/client"
)

const (
	firstTransactionBytes = 1 << 20
	// maxTimed bounds the send times kept for one transaction. Records in between share them.
	maxTimed = 4096
)

// Transactional writes one transaction after another, and counts a record when
// its transaction has committed.
//
// Each is sized to take about interval, commit included. Filling it for that long
// would not do: the buffer then takes longer again to drain, and the rarer
// commits would flatter the result.
func (l Load) Transactional(ctx context.Context, p *client.TransactionalProducer, interval time.Duration, m *Meter) error {
	values := newPayloads(l)
	quota := float64(firstTransactionBytes / l.SizeBytes)
	if l.RatePerSecond > 0 {
		quota = float64(l.RatePerSecond) * interval.Seconds()
	}
	began := time.Now()
	var dues []time.Time
	for more := true; more; {
		opened, wanted, before := time.Now(), max(int64(quota), 1), m.Records.Load()
		stride, sent := wanted/maxTimed+1, int64(0)
		dues = dues[:0]
		err := p.Transact(ctx, func(tx *client.Txn) error {
			for ; sent < wanted; sent++ {
				var due time.Time
				if due, more = l.awaitTurn(ctx, began, before+sent); !more {
					break
				}
				if sent%stride == 0 {
					dues = append(dues, due)
				}
				if _, err := tx.Enqueue(ctx, client.Record{Topic: l.Topic.Name, Value: values.next(), EventTime: due}); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil || sent == 0 {
			return err
		}
		committed := time.Now()
		m.Transactions++
		for i := range sent {
			l.count(m, began, dues[i/stride], committed)
		}
		if l.RatePerSecond == 0 {
			quota = max(quota, 1) * interval.Seconds() / committed.Sub(opened).Seconds()
		}
	}
	return nil
}
