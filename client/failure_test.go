package client_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestTheRecordsBeforeANamedFailureAreNotRepeated(t *testing.T) {
	underBoth(t, 1000, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		cfg.Retries, cfg.RetryBackoff = 3, time.Hour // a permanent error has none
		handled := 0
		testkit.Must(t, c.join(cfg).Run(c.Ctx, func(ctx context.Context, b client.Batch) error {
			return b.Each(func(r client.Record) error {
				handled++
				if r.Offset == 0 || r.Offset == 700 {
					return fmt.Errorf("parse: %w", client.Permanent(errBoom))
				}
				return copyOut(ctx, b, r)
			})
		}))
		c.wantDead(cfg, 1000, 0, 700)
		if handled != 1000 {
			t.Errorf("1000 records were handled %d times", handled)
		}
	})
}

func TestWhatAFailedRecordWroteIsNeverCommitted(t *testing.T) {
	t.Parallel()
	process := func(ctx context.Context, b client.Batch, r client.Record) error {
		if err := copyOut(ctx, b, r); err != nil || r.Offset != 6 {
			return err
		}
		return client.Permanent(errBoom)
	}
	for name, handler := range map[string]client.Handler{
		"Each": func(ctx context.Context, b client.Batch) error {
			return b.Each(func(r client.Record) error { return process(ctx, b, r) })
		},
		"FailedAt": func(ctx context.Context, b client.Batch) error {
			for _, r := range b.Records {
				if err := process(ctx, b, r); err != nil {
					return client.FailedAt(r, err)
				}
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := pipeline(t, "0123456789")
			c.Create("dead", 1)
			cfg := client.GroupConfig{Guarantee: client.ExactlyOnce, StopAtEnd: true, DeadLetterTopic: "dead"}
			testkit.Must(t, c.join(cfg).Run(c.Ctx, handler))
			c.wantDead(cfg, 10, 6)
		})
	}
}

func TestATemporaryErrorIsTriedUntilItPasses(t *testing.T) {
	underBoth(t, 10, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		left := 12
		testkit.Must(t, c.join(cfg).Run(c.Ctx, plainHandler(func(r client.Record) error {
			if r.Offset == 5 && left > 0 {
				left--
				return client.Temporary(errDown)
			}
			return nil
		})))
		c.wantDead(cfg, 10)
	})
}

func TestANamedFailureEndsRunAtItsRecord(t *testing.T) {
	c := pipeline(t, "abcd")
	g := c.join(client.GroupConfig{})
	failAt := func(r client.Record) error {
		return g.Run(c.Ctx, func(context.Context, client.Batch) error { return client.FailedAt(r, errBoom) })
	}
	wantError(t, failAt(client.Record{Topic: "another", Offset: 2}), errBoom)
	c.wantCommitted(-1)
	err := failAt(client.Record{Topic: "in", Offset: 2})
	wantError(t, err, errBoom)
	if !strings.Contains(err.Error(), "offset 2 ") {
		t.Errorf("Run returned %v", err)
	}
	c.wantCommitted(2)
}

func TestAnErrorThatNamesSeveralRecordsPassesNoneOfThem(t *testing.T) {
	underBoth(t, 10, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		down, finished := true, map[int64]bool{}
		testkit.Must(t, c.join(cfg).Run(c.Ctx, func(ctx context.Context, b client.Batch) (err error) {
			for _, r := range b.Records {
				switch {
				case r.Offset == 7:
					err = errors.Join(client.FailedAt(r, client.Permanent(errBoom)), err) // as workers that finish in any order do
				case r.Offset == 3 && down:
					down, err = false, client.FailedAt(r, errDown)
				default:
					finished[r.Offset] = true
					testkit.Must(t, copyOut(ctx, b, r))
				}
			}
			return err
		}))
		c.wantDead(cfg, 10, 7)
		if len(finished) != 9 {
			t.Errorf("the finished records are %v", finished)
		}
	})
}
