package bench

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/wait"
)

const maxUnacknowledged = 1 << 16

// Load describes records to write.
type Load struct {
	Topic     client.Topic
	SizeBytes int
	Duration  time.Duration
	// RatePerSecond fixes when each record is due. Latency counts from then, so
	// a stall is charged to every record that it delays. At 0, records are sent
	// as fast as the producer takes them.
	RatePerSecond int64
	// Stop ends the run early. What was sent is still waited for.
	Stop <-chan struct{}
}

// OneAtATime sends each record once the last is acknowledged.
func (l Load) OneAtATime(ctx context.Context, p *client.Producer, m *Meter) error {
	values := newPayloads(l)
	began := time.Now()
	for sent := began; l.goesOn(sent.Sub(began)); sent = time.Now() {
		if _, err := p.Send(ctx, client.Record{Topic: l.Topic.Name, Value: values.next()}); err != nil {
			return err
		}
		l.count(m, began, sent, time.Now())
	}
	return nil
}

// flight is a batch on its way. Each is timed by a goroutine of its own, so
// that a slow partition does not add to the latency of the others.
type flight struct {
	ack     client.Ack
	landed  chan struct{}
	ackedAt time.Time
	err     error
}

type sentRecord struct {
	due    time.Time
	flight *flight
}

// Pipelined sends records without waiting for the earlier ones.
func (l Load) Pipelined(ctx context.Context, p *client.Producer, m *Meter) error {
	values := newPayloads(l)
	ctx, cancel := context.WithCancel(ctx)
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer cancel()

	began := time.Now()
	sent := make(chan sentRecord, maxUnacknowledged)
	var sendErr error
	goroutines.Go(func() {
		defer close(sent)
		var f *flight
		for n := int64(0); ; n++ {
			due, ok := l.awaitTurn(ctx, began, n)
			if !ok {
				return
			}
			var ack client.Ack
			if ack, sendErr = p.Enqueue(ctx, client.Record{Topic: l.Topic.Name, Value: values.next(), EventTime: due}); sendErr != nil {
				return
			}
			if f == nil || f.ack.Done() != ack.Done() {
				f = &flight{ack: ack, landed: make(chan struct{})}
				goroutines.Go(f.timer(ctx))
			}
			select {
			case sent <- sentRecord{due, f}:
			case <-ctx.Done():
			}
		}
	})
	for r := range sent {
		<-r.flight.landed
		if r.flight.err != nil {
			return r.flight.err
		}
		l.count(m, began, r.due, r.flight.ackedAt)
	}
	return sendErr
}

func (f *flight) timer(ctx context.Context) func() {
	return func() {
		_, f.err = f.ack.Wait(ctx)
		f.ackedAt = time.Now()
		close(f.landed)
	}
}

func (l Load) count(m *Meter, began, due, acked time.Time) {
	m.Latency.Add(acked.Sub(due))
	m.Elapsed = max(m.Elapsed, acked.Sub(began))
	m.Records.Add(1)
	m.PayloadBytes.Add(int64(l.SizeBytes))
}

func (l Load) goesOn(elapsed time.Duration) bool {
	return !wait.Closed(l.Stop) && elapsed < l.Duration
}

// awaitTurn waits until record n is due, and reports whether to send it.
func (l Load) awaitTurn(ctx context.Context, began time.Time, n int64) (due time.Time, ok bool) {
	if l.RatePerSecond == 0 {
		due = time.Now()
		return due, l.goesOn(due.Sub(began))
	}
	due = began.Add(time.Duration(float64(n) / float64(l.RatePerSecond) * float64(time.Second)))
	for ctx.Err() == nil && l.goesOn(time.Since(began)) {
		wait := time.Until(due)
		if wait <= 0 {
			return due, true
		}
		// Go's timers can be a millisecond late, which would count as latency.
		timeout := unix.NsecToTimeval(min(wait, 50*time.Millisecond).Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &timeout) // if it is cut short, the loop waits again
	}
	return due, false
}

// payloads cuts values from a ring of random bytes. The ring is longer than a
// batch, so a codec finds nothing repeated, and a value costs nothing to make.
type payloads struct {
	ring            []byte
	sizeBytes, from int
}

func newPayloads(l Load) *payloads {
	p := &payloads{ring: make([]byte, 2*l.Topic.MaxMessageBytes+l.SizeBytes), sizeBytes: l.SizeBytes}
	rand.Read(p.ring)
	return p
}

func (p *payloads) next() []byte {
	if p.from+p.sizeBytes > len(p.ring) {
		p.from = 0
	}
	p.from += p.sizeBytes
	return p.ring[p.from-p.sizeBytes : p.from]
}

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
