package kafka

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
)

// bank is a pool on a simulated clock, with clients that hold its loans for as long as they are let.
type bank struct {
	*pool
	t       *testing.T
	clients sync.WaitGroup
}

func withBank(t *testing.T, test func(*bank)) {
	synctest.Test(t, func(t *testing.T) {
		l := defaultLimits
		l.responseBytes = [lanes]int{line: 8, express: 8, spare: 8}
		s := newServer(Config{}, l)
		b := &bank{pool: s.responses, t: t}
		b.clients.Go(func() { s.reclaim(t.Context()) })
		t.Cleanup(b.clients.Wait)
		test(b)
	})
}

// hold starts a client that moves a step of its frame after each pause, and never ends it.
func (b *bank) hold(amount int, pause time.Duration, movedBytes int64) *borrower {
	ctx, cancel := context.WithCancel(b.t.Context())
	client := &borrower{abort: cancel}
	client.movedBytes.Store(movedBytes)
	b.clients.Go(func() {
		l, _ := b.borrow(ctx, client, amount, time.Hour)
		defer l.release()
		for ctx.Err() == nil {
			client.writing.advance(time.Now())
			select {
			case <-ctx.Done():
			case <-time.After(pause):
			}
		}
	})
	synctest.Wait()
	return client
}

// work returns how long a sound client waited for a loan.
func (b *bank) work(client *borrower, amount int) time.Duration {
	began := time.Now()
	l, err := b.borrow(b.t.Context(), client, amount, time.Minute)
	testkit.Must(b.t, err)
	l.release()
	client.movedBytes.Add(1)
	return time.Since(began)
}

func TestAStalledClientIsClosedOnlyOnceItsMemoryIsWanted(t *testing.T) {
	withBank(t, func(b *bank) {
		longest := b.hold(4, time.Hour, 0)
		time.Sleep(time.Second)
		other, steady := b.hold(4, time.Hour, 0), b.hold(8, stalledAfter/2, 0)
		if time.Sleep(slowAfter / 2); longest.evicted.Load() {
			t.Fatal("it was closed while nobody waited")
		}
		if b.work(new(borrower), 4); !longest.evicted.Load() || other.evicted.Load() || steady.evicted.Load() {
			t.Error("the longest stalled client was not the one closed")
		}
	})
}

func TestANewClientPassesAThousandSlowOnes(t *testing.T) {
	for _, pause := range []time.Duration{time.Hour, stalledAfter / 2} {
		for _, movedBytes := range []int64{0, 1 << 30} {
			withBank(t, func(b *bank) {
				for range 1000 {
					b.hold(2, pause, movedBytes)
				}
				time.Sleep(freshFor)
				client := new(borrower)
				if first, second := b.work(client, 2), b.work(client, 2); first > slowAfter+sweepPause || second > 0 {
					t.Errorf("behind clients that pause for %v, it waited %v and %v", pause, first, second)
				}
			})
		}
	}
}

func TestAWorkingClientDoesNotWaitInAFloodOfNewStalledOnes(t *testing.T) {
	withBank(t, func(b *bank) {
		client := new(borrower)
		b.work(client, 2)
		for range 500 {
			b.hold(2, time.Hour, 0)
			if waited := b.work(client, 2); waited > 0 {
				t.Fatalf("it waited %v", waited)
			}
			time.Sleep(10 * time.Millisecond)
		}
	})
}

func TestALoanLargerThanTheLineHasItAlone(t *testing.T) {
	withBank(t, func(b *bank) {
		stalled := b.hold(1, time.Hour, 0)
		if b.work(new(borrower), 100); !stalled.evicted.Load() {
			t.Error("it shared the line")
		}
	})
}

func TestResponsesOfUnforeseenSizeStayWithinThePool(t *testing.T) {
	withBank(t, func(b *bank) {
		open := 0
		for range 100 {
			client := &borrower{abort: func() { open-- }}
			if b.settle(nil, client, 4); client.evicted.Load() {
				t.Fatal("the newest response was dropped")
			}
			open++
		}
		if open != 6 {
			t.Errorf("%d responses of 4 are held in a pool of 24", open)
		}
	})
}
