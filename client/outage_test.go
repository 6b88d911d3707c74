package client_test

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// outageFrom returns a handler that ignores three records in four, and makes no use of its ctx.
// From offset 12 on, the others get the failures in turn. Record 28 is bad.
func outageFrom(failures []error) func(context.Context, client.Record) error {
	began := false
	return func(_ context.Context, r client.Record) error {
		began = began || r.Offset == 12
		switch {
		case r.Offset%4 != 0:
			return nil
		case began && len(failures) > 0:
			err := failures[0]
			failures = failures[1:]
			return fmt.Errorf("save: %w", err)
		case r.Offset == 28:
			return errBoom
		}
		return nil
	}
}

func TestAnOutageShowsInItsErrorsIfTheHandlerDoesNotPassOnItsContext(t *testing.T) {
	failures := slices.Repeat([]error{
		&net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}, &net.DNSError{Err: "no such host"}, context.DeadlineExceeded,
		driver.ErrBadConn, status.Error(codes.Unavailable, "down"), status.Error(codes.DeadlineExceeded, "slow"),
	}, 4)
	bothLoops(t, func(t *testing.T, c *cluster, cfg client.GroupConfig, handler func(func(context.Context, client.Record) error) client.Handler) {
		testkit.Must(t, c.join(cfg).Run(c.Ctx, handler(outageFrom(failures))))
		if got := c.numbersIn("dead"); !slices.Equal(got, []int{28}) {
			t.Errorf("the dead letters are %v, want only the poison record", got)
		}
	})
}

// The other records go to partitions that still have a leader.
func TestAnOutageOfAPartOfTheClusterIsNotTheFaultOfTheRecordsThatNeedIt(t *testing.T) {
	underBoth(t, 8, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		failures := slices.Repeat([]error{client.ErrUnavailable, client.ErrOutcomeUnknown, client.ErrDiskFull, client.ErrGroupBehind}, 4)
		testkit.Must(t, c.join(cfg).Run(c.Ctx, func(ctx context.Context, b client.Batch) error {
			return b.Each(func(r client.Record) error {
				err := save(ctx, false)
				if r.Offset == 5 && len(failures) > 0 {
					err, failures = failures[0], failures[1:]
				}
				return err
			})
		}))
		c.wantRead(client.ReadConfig{Topic: "dead", StopAtEnd: true}, "")
	})
}

// Each write has its acknowledgement before it would wait, as when the handler loses the processor in between.
func TestAWriteCountsAsACallHoweverSoonItIsAcknowledged(t *testing.T) {
	for name, write := range map[string]func(ctx, unwatched context.Context, p *client.Producer) error{
		"Enqueue": func(ctx, unwatched context.Context, p *client.Producer) error {
			_, err := p.Enqueue(ctx, client.Record{Topic: "out"})
			return errors.Join(err, p.Flush(unwatched), p.Flush(ctx))
		},
		"Wait": func(ctx, unwatched context.Context, p *client.Producer) error {
			ack, err := p.Enqueue(unwatched, client.Record{Topic: "out"})
			if err = errors.Join(err, p.Flush(unwatched)); err == nil {
				_, err = ack.Wait(ctx)
			}
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			underBoth(t, 8, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
				p, attempts := c.Producer(client.ProducerConfig{}), 0
				testkit.Must(t, write(c.Ctx, c.Ctx, p)) // the first looks up the topic, which is a call too
				testkit.Must(t, c.join(cfg).Run(c.Ctx, func(ctx context.Context, b client.Batch) error {
					return b.Each(func(r client.Record) error {
						if r.Offset == 5 {
							attempts++
							return save(ctx, true)
						}
						return write(ctx, c.Ctx, p)
					})
				}))
				if attempts != 2 {
					t.Errorf("the bad record was tried %d times, want once, and once after a canary", attempts)
				}
			})
		})
	}
}

func TestAnErrorThatOnlyResemblesAnOutageMakesADeadLetterAtOnce(t *testing.T) {
	underBoth(t, 4, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		badURL := &url.Error{Op: "parse", URL: ":", Err: errors.New("missing protocol scheme")}
		failures := map[int64]error{1: badURL, 2: syscall.ENOENT, 3: status.Error(codes.InvalidArgument, "bad")}
		attempts := 0
		testkit.Must(t, c.join(cfg).Run(c.Ctx, func(_ context.Context, b client.Batch) error {
			return b.Each(func(r client.Record) error {
				if r.Offset > 0 {
					attempts++
				}
				return failures[r.Offset]
			})
		}))
		if got := c.numbersIn("dead"); !slices.Equal(got, []int{1, 2, 3}) || attempts != 6 {
			t.Errorf("the dead letters are %v after %d attempts, want 1, 2 and 3 after two each", got, attempts)
		}
	})
}
