package admit

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// untimed has an express lane that takes one loan of each connection at a time.
var untimed = Limits{Allowance: 32 << 10, Line: 24 * mib, Express: 12 * mib, Spare: 12 * mib, Grace: 100 * time.Millisecond, Tolerated: 12 * mib}

func newAccount(p *Pool) *Account { return p.Account(new(Client)) }

// ask borrows in a bubble. The loan's account is nil until it has been granted.
func ask(ctx context.Context, a *Account, bytes int) *Loan {
	l := new(Loan)
	go func() { *l, _ = a.Borrow(ctx, bytes, false) }()
	synctest.Wait()
	return l
}

func wantLane(t *testing.T, what string, l *Loan, want lane) {
	t.Helper()
	synctest.Wait()
	if l.account == nil || l.lane != want {
		t.Fatalf("%s is %+v, want a loan in lane %d", what, *l, want)
	}
}

func wantWaiting(t *testing.T, p *Pool, want int) {
	t.Helper()
	synctest.Wait()
	if got := p.Usage().Waiting; got != want {
		t.Fatalf("%d wait, want %d", got, want)
	}
}

func TestLineServesInOrderAndAllowanceNeverWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ctx := NewLimiter().NewPool(untimed), t.Context()
		most, rest := ask(ctx, newAccount(p), untimed.Line-mib), ask(ctx, newAccount(p), mib)
		wantLane(t, "the first to overflow", ask(ctx, newAccount(p), untimed.Express), express)
		huge, small := ask(ctx, newAccount(p), 32*mib), ask(ctx, newAccount(p), mib)
		wantLane(t, "a heartbeat", ask(ctx, newAccount(p), 100), allowance)

		most.Repay()
		wantWaiting(t, p, 2) // small fits, but would starve huge
		rest.Repay()
		wantLane(t, "a message larger than the line", huge, line)
		wantWaiting(t, p, 1)
		huge.Repay()
		wantLane(t, "the last", small, line)
	})
}

func TestWaiterThatGivesUpLetsTheNextIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := NewLimiter().NewPool(untimed)
		ask(t.Context(), newAccount(p), untimed.Line-mib)
		ask(t.Context(), newAccount(p), untimed.Express)
		ctx, cancel := context.WithCancel(t.Context())
		ask(ctx, newAccount(p), 2*mib)
		next := ask(t.Context(), newAccount(p), mib)
		wantWaiting(t, p, 2)
		cancel()
		wantLane(t, "the next", next, line)
		if got, want := p.Usage().Borrowed, untimed.Line+untimed.Express; got != want {
			t.Fatalf("%d bytes are lent, want %d", got, want)
		}
	})
}

func TestPromptClientPassesSlowOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ctx := NewLimiter().NewPool(untimed), t.Context()
		prompt, slow := newAccount(p), newAccount(p)
		early := ask(ctx, prompt, mib)
		early.Moved()
		early.Repay()
		late := ask(ctx, slow, mib)
		time.Sleep(StallAfter)
		late.Moved()
		late.Repay()

		for range 100 {
			ask(ctx, newAccount(p), mib)
		}
		waiting := 100 - (untimed.Line+untimed.Express/2)/mib
		ask(ctx, slow, mib)
		wantWaiting(t, p, waiting+1)
		wantLane(t, "the prompt client's", ask(ctx, prompt, mib), express)
	})
}

func TestNewClientIsNotBuriedByThoseWhoAskAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ctx := NewLimiter().NewPool(untimed), t.Context()
		greedy := newAccount(p)
		ask(ctx, greedy, untimed.Line)
		blocker := ask(ctx, newAccount(p), untimed.Express)
		ask(ctx, newAccount(p), untimed.Express/2)
		newcomer := ask(ctx, newAccount(p), mib)
		ask(ctx, greedy, untimed.Express/2)
		blocker.Repay()
		wantLane(t, "the new client's", newcomer, express)
	})
}
