package budget

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/millpond-log/millpond/internal/admit"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// busy is a client that is never to blame for a wait.
type busy struct{}

func (busy) Delay(time.Time) admit.Delay { return admit.Delay{} }
func (busy) Evict()                      { panic("a busy client was closed") }
func (busy) Closed() bool                { return false }

func newAccount(p *admit.Pool) *admit.Account { return p.Account(&admit.Client{Conn: busy{}}) }

// fill leaves only so much of a pool's line, and nothing of its express lane.
func (f *fixture) fill(p *admit.Pool, freeBytes int) (release func()) {
	const step = 64 << 10
	inLine := newAccount(p)
	first, _ := inLine.TryBorrow(step, true)
	inExpress, err := newAccount(p).Borrow(f.ctx, poolLimits.Line, false)
	testkit.Must(f.t, err)
	loans := []admit.Loan{inExpress, first}
	for l, ok := inLine.TryBorrow(step, true); ok; l, ok = inLine.TryBorrow(step, true) {
		loans = append(loans, l)
	}
	repayLast := func(count int) {
		for i := len(loans) - count; i < len(loans); i++ {
			loans[i].Repay()
		}
	}
	repayLast(freeBytes / step)
	release = func() { repayLast(len(loans)) }
	f.t.Cleanup(release)
	return release
}

func TestPipelinesKeepTheirOrderInAShortPool(t *testing.T) {
	f := newFixture(t)
	f.fill(f.requests, mib)
	seed := rand.Uint64()
	t.Log("seed", seed)
	var tasks sync.WaitGroup
	for c := range uint64(4) {
		conn := f.dial(64 * mib) // an echo holds its request until it can answer
		for s := range uint64(3) {
			random := rand.New(rand.NewPCG(seed, 3*c+s))
			requests := make([][]byte, 40)
			for i := range requests {
				requests[i] = bytes.Repeat([]byte{byte(i)}, random.IntN(1<<random.IntN(20)))
			}
			tasks.Go(func() {
				if err := f.pipeline(conn, requests); err != nil {
					t.Error(err)
				}
			})
		}
	}
	tasks.Wait()
	if closed := f.Usage().Closed; closed > 0 {
		t.Errorf("%d working connections were closed", closed)
	}
}

// pipeline sends without waiting for answers. After a refusal, which a starved machine can cause, it goes on from there.
func (f *fixture) pipeline(conn *grpc.ClientConn, requests [][]byte) error {
	stream, err := conn.NewStream(f.ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/test/Echo")
	if err != nil {
		return err
	}
	go func() {
		for _, request := range requests {
			_ = stream.SendMsg(wrapperspb.Bytes(request))
		}
		_ = stream.CloseSend()
	}()
	for i, request := range requests {
		var m message
		if err := stream.RecvMsg(&m); errors.Is(err, errNoRoomForRequest) {
			return f.pipeline(conn, requests[i:])
		} else if err != nil {
			return err
		}
		if !bytes.Equal(m.GetValue(), request) {
			return errors.New("an answer is not its request's")
		}
	}
	if err := stream.RecvMsg(new(message)); !errors.Is(err, io.EOF) {
		return errors.Join(errors.New("the stream did not end cleanly"), err)
	}
	return nil
}

func TestRequestWithNoRoomEndsOnlyItsStream(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		f := newFixture(t)
		release := f.fill(f.requests, 0)
		conn := f.dial(mib)
		producer, heartbeats := f.open(conn, "Echo"), f.open(conn, "Echo")
		for _, bytes := range []int{1, mib, 2} {
			_ = producer.SendMsg(filled(bytes))
		}
		f.until("the large request to wait", func(u Usage) bool { return u.Requests.Waiting == 1 || u.Refused == 1 })
		testkit.Must(t, exchange(f.open(f.dial(mib), "Echo"), 100))
		testkit.Must(t, exchange(heartbeats, 100))

		testkit.Must(t, producer.RecvMsg(new(message)))
		// The small request behind it had room, but must not overtake.
		wantCode(t, producer.RecvMsg(new(message)), codes.Unavailable)
		release()
		testkit.Must(t, exchange(f.open(conn, "Echo"), mib))
		if u := f.Usage(); u.Refused != 1 || u.Closed != 0 {
			t.Fatalf("%+v, want one refusal and no close", u)
		}
	})
}

func TestPausedReadersAreClosedOnlyWhenTheyCrowdOthersOut(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		f := newFixture(t)
		narrow, wide := f.open(f.dial(64<<10), "Flood"), f.open(f.dial(8*mib), "Flood")
		f.until("the narrow window's responses to be held", func(u Usage) bool { return u.Responses.Borrowed >= mib })
		// A shortage that they have little part in, for longer than makes a stall.
		release := f.fill(f.responses, 0)
		ctx, cancel := context.WithTimeout(f.ctx, 2*admit.StallAfter)
		defer cancel()
		if _, err := newAccount(f.responses).Borrow(ctx, 11*mib, false); err == nil {
			t.Fatal("there was no shortage")
		}
		release()
		for range 10 {
			testkit.Must(t, errors.Join(narrow.RecvMsg(new(message)), wide.RecvMsg(new(message))))
		}

		for range 50 {
			f.open(f.dial(64<<10), "Flood")
		}
		f.until("paused readers to be closed", func(u Usage) bool { return u.Closed > 0 })
		// With a window that takes whole responses, it held nothing.
		for range 10 {
			testkit.Must(t, wide.RecvMsg(new(message)))
		}
	})
}

func TestRequestThatTheServerHoldsIsNoStall(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		f := newFixture(t)
		testkit.Must(t, exchange(f.open(f.dial(mib), "Hold"), poolLimits.Tolerated+mib))
		f.fill(f.requests, mib/2)
		wantCode(t, exchange(f.open(f.dial(mib), "Echo"), mib), codes.Unavailable)
		if closed := f.Usage().Closed; closed > 0 {
			t.Fatalf("%d connections were closed", closed)
		}
	})
}

func TestLimitsOfACall(t *testing.T) {
	f := newFixture(t)
	conn := f.dial(mib)
	wantCode(t, exchange(f.open(conn, "Echo"), maxRequestBytes), codes.ResourceExhausted)

	probe := grpc_health_v1.NewHealthClient(conn)
	for i := range maxAnonymousCalls + 1 {
		watch, err := probe.Watch(f.ctx, &grpc_health_v1.HealthCheckRequest{})
		testkit.Must(t, err)
		_, err = watch.Recv()
		if i < maxAnonymousCalls {
			testkit.Must(t, err)
		} else {
			wantCode(t, err, codes.ResourceExhausted)
		}
	}
	watch, err := grpc_health_v1.NewHealthClient(f.dial(mib)).Watch(f.ctx, &grpc_health_v1.HealthCheckRequest{Service: strings.Repeat("x", maxAnonymousBytes)})
	testkit.Must(t, err)
	if _, err := watch.Recv(); err == nil {
		t.Fatal("a large request was taken without a login")
	}

	f.freeSlots.Add(-sharedSlots)
	defer f.freeSlots.Add(sharedSlots)
	conn = f.dial(mib)
	for range ownSlots {
		testkit.Must(t, exchange(f.open(conn, "Echo"), 1))
	}
	wantCode(t, exchange(f.open(conn, "Echo"), 1), codes.Unavailable)
}
