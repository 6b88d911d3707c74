package admit

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/wait"
)

// conn is a connection whose message moves when a test says so.
type conn struct {
	Client
	ctx    context.Context
	cancel context.CancelFunc

	mu       sync.Mutex
	transfer Transfer
}

func newConn(t *testing.T) *conn {
	c := new(conn)
	c.Conn = c
	c.ctx, c.cancel = context.WithCancel(t.Context())
	return c
}

func (c *conn) Evict()       { c.cancel() }
func (c *conn) Closed() bool { return c.ctx.Err() != nil }

func (c *conn) Delay(now time.Time) Delay {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.transfer.Longest(Delay{}, now)
}

func (c *conn) step() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.transfer.Running() {
		c.transfer.Start()
	}
	c.transfer.Advance(StepBytes)
}

const expressTimeout = time.Second

// bank is a pool on a simulated clock, with clients that hold its loans for as long as they are let.
type bank struct {
	*Pool
	t       *testing.T
	clients sync.WaitGroup
}

func withBank(t *testing.T, test func(*bank)) {
	synctest.Test(t, func(t *testing.T) {
		limiter := NewLimiter()
		b := &bank{Pool: limiter.NewPool(Limits{Line: 8, Express: 8, Spare: 8, ExpressTimeout: expressTimeout}), t: t}
		b.clients.Go(func() { limiter.Run(t.Context()) })
		t.Cleanup(b.clients.Wait)
		test(b)
	})
}

// hold starts a client that moves a step of its message after each pause, and never ends it.
func (b *bank) hold(amount int, pause time.Duration, promptBytes int64) *conn {
	client := newConn(b.t)
	client.promptBytes.Store(promptBytes)
	b.clients.Go(func() {
		l, _ := b.Account(&client.Client).Borrow(client.ctx, amount, false)
		defer l.Repay()
		for !client.Closed() {
			client.step()
			wait.Sleep(client.ctx, pause)
		}
	})
	synctest.Wait()
	return client
}

// work returns how long a sound client waited for a loan.
func (b *bank) work(client *conn, amount int) time.Duration {
	began := time.Now()
	l, err := b.Account(&client.Client).Borrow(testkit.ContextFor(b.t, time.Minute), amount, false)
	testkit.Must(b.t, err)
	l.Moved()
	l.Repay()
	return time.Since(began)
}

func TestAStalledClientIsClosedOnlyOnceItsMemoryIsWanted(t *testing.T) {
	withBank(t, func(b *bank) {
		longest := b.hold(4, time.Hour, 0)
		time.Sleep(time.Second)
		other, steady := b.hold(4, time.Hour, 0), b.hold(8, StallAfter/2, 0)
		time.Sleep(expressTimeout / 2)
		if longest.Closed() {
			t.Fatal("it was closed while nobody waited")
		}
		b.work(newConn(b.t), 4)
		if !longest.Closed() || other.Closed() || steady.Closed() {
			t.Error("the longest stalled client was not the one closed")
		}
	})
}

func TestANewClientPassesAThousandSlowOnes(t *testing.T) {
	for _, pause := range []time.Duration{time.Hour, StallAfter / 2} {
		for _, promptBytes := range []int64{0, 1 << 30} {
			withBank(t, func(b *bank) {
				for range 1000 {
					b.hold(2, pause, promptBytes)
				}
				time.Sleep(RecentFor)
				client := newConn(b.t)
				if first, second := b.work(client, 2), b.work(client, 2); first > expressTimeout+sweepInterval || second > 0 {
					t.Errorf("behind clients that pause for %v, it waited %v and %v", pause, first, second)
				}
			})
		}
	}
}

func TestAWorkingClientDoesNotWaitInAFloodOfNewStalledOnes(t *testing.T) {
	withBank(t, func(b *bank) {
		client := newConn(b.t)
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
		b.work(newConn(b.t), 100)
		if !stalled.Closed() {
			t.Error("it shared the line")
		}
	})
}

func TestResponsesOfUnforeseenSizeStayWithinThePool(t *testing.T) {
	withBank(t, func(b *bank) {
		var clients []*conn
		for range 100 {
			client := newConn(b.t)
			b.Account(&client.Client).Resize(Loan{}, 4)
			if client.Closed() {
				t.Fatal("the newest response was dropped")
			}
			clients = append(clients, client)
		}
		if open := len(slices.DeleteFunc(clients, (*conn).Closed)); open != 6 {
			t.Errorf("%d responses of 4 are held in a pool of 24", open)
		}
	})
}

func TestWhoIsClosed(t *testing.T) {
	type held struct {
		mibs    int
		in      lane
		stalled time.Duration
	}
	long, short, busy, spent := held{8, line, time.Hour}, held{8, line, StallAfter}, held{16, line, StallAfter - 1}, held{12, spare, 0}
	for name, c := range map[string]struct {
		holders      []held
		waiters      []int
		waited       time.Duration
		overdraw     bool
		wantedClosed []held
	}{
		"nobody waits":           {holders: []held{long, short}},
		"a burst":                {holders: []held{long, short, busy}, waiters: []int{1}, waited: untimed.Grace - 1},
		"the wait is for others": {holders: []held{long, busy}, waiters: []int{1, 98}, waited: untimed.Grace},
		"one is enough":          {holders: []held{short, long, busy}, waiters: []int{1}, waited: untimed.Grace, wantedClosed: []held{long}},
		"never the busy":         {holders: []held{busy, short, long}, waiters: []int{1, 98}, waited: untimed.Grace, wantedClosed: []held{short, long}},
		"the whole line is due":  {holders: []held{long}, waiters: []int{32}, waited: untimed.Grace, wantedClosed: []held{long}},
		"overdrawn":              {holders: []held{long, spent}, overdraw: true, wantedClosed: []held{spent}},
	} {
		synctest.Test(t, func(t *testing.T) {
			limiter := NewLimiter()
			p := limiter.NewPool(untimed)
			give := func(h held) *conn {
				client := newConn(t)
				client.transfer = Transfer{beganAt: time.Now(), movedAt: time.Now().Add(c.waited - h.stalled)}
				Loan{account: p.Account(&client.Client), amount: h.mibs * mib}.enter(h.in)
				return client
			}
			give(held{mibs: 12, in: express})
			var conns []*conn
			for _, h := range c.holders {
				conns = append(conns, give(h))
			}
			for _, mibs := range c.waiters {
				ask(t.Context(), newAccount(p), mibs*mib)
			}
			time.Sleep(c.waited)
			limiter.sweep(0)
			if c.overdraw {
				p.Account(&newConn(t).Client).Resize(Loan{}, 20*mib)
			}
			var closed []held
			for i, h := range c.holders {
				if conns[i].Closed() {
					closed = append(closed, h)
				}
			}
			testkit.WantEqual(t, name, closed, c.wantedClosed...)
		})
	}
}

func TestNobodyIsClosedForTheBrokersOwnFreeze(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := NewLimiter()
		p, client := limiter.NewPool(Limits{Line: 8}), newConn(t)
		p.Account(&client.Client).TryBorrow(8, true)
		client.step()
		ask(t.Context(), newAccount(p), 1)
		time.Sleep(StallAfter)
		limiter.sweep(StallAfter)
		if client.Closed() {
			t.Fatal("it was closed in the sweep after the freeze")
		}
		limiter.sweep(sweepInterval)
		if !client.Closed() {
			t.Fatal("it was not closed in the next")
		}
	})
}
