package admit

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func newAccount(p *pool) *account {
	return &account{pool: p, conn: &conn{ctx: context.Background()}}
}

// ask borrows in a bubble. The loan's account is nil until it has been granted.
func ask(ctx context.Context, a *account, bytes int) *loan {
	l := new(loan)
	go func() { *l, _ = a.borrow(ctx, bytes, false) }()
	synctest.Wait()
	return l
}

func wantLane(t *testing.T, what string, l *loan, want lane) {
	t.Helper()
	synctest.Wait()
	if l.account == nil || l.lane != want {
		t.Fatalf("%s is %+v, want a loan in lane %d", what, *l, want)
	}
}

func wantWaiting(t *testing.T, p *pool, want int) {
	t.Helper()
	synctest.Wait()
	if got := p.usage().Waiting; got != want {
		t.Fatalf("%d wait, want %d", got, want)
	}
}

func TestLineServesInOrderAndAllowanceNeverWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ctx := newPool(nil), t.Context()
		most, rest := ask(ctx, newAccount(p), laneBytes[line]-mib), ask(ctx, newAccount(p), mib)
		wantLane(t, "the first to overflow", ask(ctx, newAccount(p), laneBytes[express]), express)
		huge, small := ask(ctx, newAccount(p), maxRequestBytes), ask(ctx, newAccount(p), mib)
		wantLane(t, "a heartbeat", ask(ctx, newAccount(p), 100), own)

		most.repay()
		wantWaiting(t, p, 2) // small fits, but would starve huge
		rest.repay()
		wantLane(t, "a message larger than the line", huge, line)
		wantWaiting(t, p, 1)
		huge.repay()
		wantLane(t, "the last", small, line)
	})
}

func TestWaiterThatGivesUpLetsTheNextIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(nil)
		ask(t.Context(), newAccount(p), laneBytes[line]-mib)
		ask(t.Context(), newAccount(p), laneBytes[express])
		ctx, cancel := context.WithCancel(t.Context())
		ask(ctx, newAccount(p), 2*mib)
		next := ask(t.Context(), newAccount(p), mib)
		wantWaiting(t, p, 2)
		cancel()
		wantLane(t, "the next", next, line)
		if got, want := p.usage().BorrowedBytes, laneBytes[line]+laneBytes[express]; got != want {
			t.Fatalf("%d bytes are lent, want %d", got, want)
		}
	})
}

func TestPromptClientPassesSlowOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ctx := newPool(nil), t.Context()
		prompt, slow := newAccount(p), newAccount(p)
		ask(ctx, prompt, mib).repay()
		late := ask(ctx, slow, mib)
		time.Sleep(stallAfter)
		late.repay()

		for range 100 {
			ask(ctx, newAccount(p), mib)
		}
		waiting := 100 - (laneBytes[line]+laneBytes[express]/2)/mib
		ask(ctx, slow, mib)
		wantWaiting(t, p, waiting+1)
		wantLane(t, "the prompt client's", ask(ctx, prompt, mib), express)
	})
}

func TestNewClientIsNotBuriedByThoseWhoAskAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ctx := newPool(nil), t.Context()
		greedy := newAccount(p)
		ask(ctx, greedy, laneBytes[line])
		blocker := ask(ctx, newAccount(p), laneBytes[express])
		ask(ctx, newAccount(p), laneBytes[express]/2)
		newcomer := ask(ctx, newAccount(p), mib)
		ask(ctx, greedy, laneBytes[express]/2)
		blocker.repay()
		wantLane(t, "the new client's", newcomer, express)
	})
}

func TestCulprits(t *testing.T) {
	owing := func(mibs int, stalled time.Duration) debt {
		return debt{conn: new(conn), bytes: mibs * mib, stalled: stalled}
	}
	long, short, busy := owing(8, time.Hour), owing(8, stallAfter), owing(16, stallAfter-1)
	spent := debt{conn: new(conn), bytes: mib, spareBytes: mib}
	for name, c := range map[string]struct {
		shortage
		excused bool
		want    []*conn
	}{
		"nobody waits":           {shortage: shortage{debts: []debt{long, short}}},
		"the wait is for others": {shortage: shortage{wantedBytes: 99 * mib, debts: []debt{long, busy}}},
		"the broker was frozen":  {shortage: shortage{wantedBytes: mib, debts: []debt{long, short}}, excused: true},
		"one is enough":          {shortage: shortage{wantedBytes: mib, debts: []debt{short, long, busy}}, want: []*conn{long.conn}},
		"never the busy":         {shortage: shortage{wantedBytes: 99 * mib, debts: []debt{busy, short, long}}, want: []*conn{long.conn, short.conn}},
		"the whole line is due":  {shortage: shortage{wantedBytes: 32 * mib, firstBytes: 32 * mib, debts: []debt{long}}, want: []*conn{long.conn}},
		"overdrawn":              {shortage: shortage{overdrawnBytes: 1, debts: []debt{long, spent}}, want: []*conn{spent.conn}},
	} {
		if got := c.culprits(c.excused); !slices.Equal(got, c.want) {
			t.Errorf("%s: closes %v, want %v", name, got, c.want)
		}
	}
}

func TestPatienceReturnsWithDataOrTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p patience
		want := func(left time.Duration) {
			t.Helper()
			if got := p.left(); got != left {
				t.Fatalf("%v is left, want %v", got, left)
			}
		}
		p.spend(maxPause / 4)
		p.advance(windowBytes - 1)
		want(maxPause * 3 / 4)
		p.advance(1)
		want(maxPause)
		p.spend(maxPause)
		time.Sleep(maxPause)
		p.spend(0) // a refusal without a wait must not put the return off
		want(0)
		time.Sleep(time.Nanosecond)
		want(maxPause)
	})
}

func TestSplitterFindsMessagesHoweverTheyAreCut(t *testing.T) {
	seed := rand.Uint64()
	t.Log("seed", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	var data []byte
	var want, got []int
	for range 1000 {
		want = append(want, random.IntN(20))
		data = binary.BigEndian.AppendUint32(append(data, 0), uint32(want[len(want)-1]))
		data = append(data, make([]byte, want[len(want)-1])...)
	}
	var s splitter
	ends := 0
	for len(data) > 0 {
		piece := data[:min(1+random.IntN(30), len(data))]
		for data = data[len(piece):]; len(piece) > 0; {
			var began, ended bool
			if piece, began, ended = s.next(piece); began {
				got = append(got, s.left)
			}
			if ended {
				ends++
			}
		}
	}
	if !slices.Equal(got, want) || ends != len(want) {
		t.Fatalf("found lengths %v and %d ends, want %v", got, ends, want)
	}
}
