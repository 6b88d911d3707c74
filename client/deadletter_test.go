package client_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

var errDown = errors.New("the database is down")

// underBoth runs a test with a dead-letter topic and so many numbered records, for each guarantee that allows one.
func underBoth(t *testing.T, records int, test func(*testing.T, *cluster, client.GroupConfig)) {
	t.Parallel()
	for name, guarantee := range map[string]client.Guarantee{"at least once": client.AtLeastOnce, "exactly once": client.ExactlyOnce} {
		t.Run(name, func(t *testing.T) {
			virtual.Test(t, func(t *testing.T) {
				c := pipeline(t, "")
				c.Create("dead", 1)
				c.load(records, func(i int) client.Record { return client.Record{Topic: "in", Value: fmt.Append(nil, i)} })
				test(t, c, client.GroupConfig{Guarantee: guarantee, StopAtEnd: true, DeadLetterTopic: "dead", RetryBackoff: time.Microsecond})
			})
		})
	}
}

// plainHandler neither names the record that fails nor marks its error.
func plainHandler(process func(client.Record) error) client.Handler {
	return func(ctx context.Context, b client.Batch) error {
		for _, r := range b.Records {
			if err := process(r); err != nil {
				return err
			}
			if err := copyOut(ctx, b, r); err != nil {
				return err
			}
		}
		return nil
	}
}

func copyOut(ctx context.Context, b client.Batch, r client.Record) (err error) {
	if b.Txn() != nil {
		_, err = b.Txn().Enqueue(ctx, client.Record{Topic: "out", Value: r.Value})
	}
	return err
}

func (c *cluster) numbersIn(topic string) (numbers []int) {
	c.T.Helper()
	for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
		testkit.Must(c.T, err)
		n, err := strconv.Atoi(string(r.Value))
		testkit.Must(c.T, err)
		numbers = append(numbers, n)
	}
	return numbers
}

// wantDead checks the dead letters and, under ExactlyOnce, that each other record has one output.
func (c *cluster) wantDead(cfg client.GroupConfig, records int, dead ...int) {
	c.T.Helper()
	if got := c.numbersIn("dead"); !slices.Equal(got, dead) {
		c.T.Errorf("the dead letters are %v, want %v", got, dead)
	}
	c.wantCommitted(int64(records))
	var good []int
	for i := range records {
		if cfg.Guarantee == client.ExactlyOnce && !slices.Contains(dead, i) {
			good = append(good, i)
		}
	}
	if got := c.numbersIn("out"); !slices.Equal(got, good) {
		c.T.Errorf("the output is %v, want %v", got, good)
	}
}

func TestAnOutageIsWaitedOutInOrderWhereverItBeginsAndEnds(t *testing.T) {
	underBoth(t, 0, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		records := 0
		for failures := 20; failures < 23; failures++ {
			c.load(100, func(i int) client.Record { return client.Record{Topic: "in", Value: fmt.Append(nil, records+i)} })
			left, begins, reached := failures, int64(records+30+failures), int64(records)
			g := c.join(cfg)
			testkit.Must(t, g.Run(c.Ctx, plainHandler(func(r client.Record) error {
				if reached >= begins && left > 0 {
					left--
					return errDown
				}
				if r.Offset > reached {
					t.Errorf("record %d was handled before %d", r.Offset, reached)
				}
				reached = max(reached, r.Offset+1)
				return nil
			})))
			testkit.Must(t, g.Close(c.Ctx))
			records += 100
		}
		c.wantDead(cfg, records)
	})
}

func TestAnOutageFromTheStartCostsOnlyThePoisonRecords(t *testing.T) {
	underBoth(t, 50, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		left := 8
		testkit.Must(t, c.join(cfg).Run(c.Ctx, plainHandler(func(r client.Record) error {
			if left > 0 {
				left--
				return errDown
			}
			if r.Offset < 3 || r.Offset == 49 {
				return errBoom
			}
			return nil
		})))
		c.wantDead(cfg, 50, 0, 1, 2, 49)
	})
}

func TestTheSearchForAPoisonRecordRepeatsItsBatchAboutOnce(t *testing.T) {
	underBoth(t, 1000, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		handled := 0
		testkit.Must(t, c.join(cfg).Run(c.Ctx, plainHandler(func(r client.Record) error {
			if r.Offset == 999 {
				return errBoom
			}
			handled++
			return nil
		})))
		c.wantDead(cfg, 1000, 999)
		if handled > 2050 {
			t.Errorf("999 good records were handled %d times", handled)
		}
	})
}

func TestALonePoisonRecordIsMovedOnceAnotherRecordSucceeds(t *testing.T) {
	underBoth(t, 1, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		cfg.StopAtEnd = false
		failures := 0
		c.run(c.join(cfg), plainHandler(func(r client.Record) error {
			if r.Offset > 0 {
				return nil
			}
			failures++
			if failures == 5 {
				c.wantRead(client.ReadConfig{Topic: "dead", StopAtEnd: true}, "")
				c.Send(letters("in", 0, "1")...)
			}
			return errBoom
		}))
		c.Eventually("both records", func() bool { return c.describe().Partitions[0].Committed == 2 })
		c.wantDead(cfg, 2, 0)
	})
}

func TestARunWithAnEndGivesUpOnAnOutageAndMovesNothing(t *testing.T) {
	underBoth(t, 3, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		cfg.ProcessingTimeout = 500 * time.Millisecond
		wantError(t, c.join(cfg).Run(c.Ctx, plainHandler(func(client.Record) error { return errDown })), errDown)
		c.wantRead(client.ReadConfig{Topic: "dead", StopAtEnd: true}, "")
	})
}

func TestAnotherTopicsSuccessDoesNotMakeAnOutagePoison(t *testing.T) {
	underBoth(t, 5, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		c.Create("more", 1)
		c.Send(client.Record{Topic: "more", EventTime: time.Unix(1, 0)}, client.Record{Topic: "more"})
		cfg.Topics = []string{"in", "more"}
		left, in := 20, plainHandler(func(client.Record) error { return nil })
		testkit.Must(t, c.join(cfg).Run(c.Ctx, func(ctx context.Context, b client.Batch) error {
			if b.Topic == "more" {
				return nil
			} else if left > 0 {
				left--
				return errDown
			}
			return in(ctx, b)
		}))
		c.wantDead(cfg, 5)
	})
}

func TestARecordThatTheHandlerIgnoresDoesNotOutweighAGoodOneThatFails(t *testing.T) {
	underBoth(t, 0, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
		c.Create("two", 2)
		c.load(10, func(i int) client.Record {
			return client.Record{Topic: "two", Partition: int32(i / 5), Value: fmt.Append(nil, i), EventTime: time.Unix(int64(i), 0)}
		})
		cfg.Topics = []string{"two"}
		left, began := 16, false
		testkit.Must(t, c.join(cfg).Run(c.Ctx, func(_ context.Context, b client.Batch) error {
			return b.Each(func(r client.Record) error {
				if began = began || r.Offset == 2; began && r.Partition == 0 && left > 0 {
					left--
					return errDown
				}
				return nil
			})
		}))
		c.wantRead(client.ReadConfig{Topic: "dead", StopAtEnd: true}, "")
		if left > 0 {
			t.Error("Run ended during the outage")
		}
	})
}

// save fails as a database's driver does, which also looks at its context.
func save(ctx context.Context, down bool) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	default:
	}
	if down {
		return errDown
	}
	return nil
}

// bothLoops runs a test with a handler that uses Each, and with one that has a loop of its own.
func bothLoops(t *testing.T, test func(*testing.T, *cluster, client.GroupConfig, func(func(context.Context, client.Record) error) client.Handler)) {
	for name, each := range map[string]bool{"Each": true, "a plain loop": false} {
		t.Run(name, func(t *testing.T) {
			underBoth(t, 40, func(t *testing.T, c *cluster, cfg client.GroupConfig) {
				test(t, c, cfg, func(process func(context.Context, client.Record) error) client.Handler {
					return func(ctx context.Context, b client.Batch) error {
						if each {
							return b.Each(func(r client.Record) error { return process(ctx, r) })
						}
						for _, r := range b.Records {
							if err := process(ctx, r); err != nil {
								return err
							}
						}
						return nil
					}
				})
			})
		})
	}
}

func TestRecordsThatTheHandlerIgnoresDoNotMakeAnOutagePoison(t *testing.T) {
	bothLoops(t, func(t *testing.T, c *cluster, cfg client.GroupConfig, handler func(func(context.Context, client.Record) error) client.Handler) {
		left, began := 12, false
		testkit.Must(t, c.join(cfg).Run(c.Ctx, handler(func(ctx context.Context, r client.Record) error {
			if r.Offset%4 != 0 {
				return nil
			}
			began = began || r.Offset == 12
			if began && left > 0 {
				left--
				return save(ctx, true)
			}
			return save(ctx, r.Offset == 28)
		})))
		if got := c.numbersIn("dead"); !slices.Equal(got, []int{28}) {
			t.Errorf("the dead letters are %v, want only the poison record", got)
		}
	})
}

func TestAnOutageAmongIgnoredRecordsMakesNoDeadLetterHoweverLongItLasts(t *testing.T) {
	bothLoops(t, func(t *testing.T, c *cluster, cfg client.GroupConfig, handler func(func(context.Context, client.Record) error) client.Handler) {
		cfg.ProcessingTimeout = 500 * time.Millisecond
		wantError(t, c.join(cfg).Run(c.Ctx, handler(func(ctx context.Context, r client.Record) error {
			if r.Offset%2 == 0 {
				return nil
			}
			return save(ctx, true)
		})), errDown)
		c.wantRead(client.ReadConfig{Topic: "dead", StopAtEnd: true}, "")
	})
}

func TestAPoisonRecordAmongIgnoredOnesGoesAfterProcessingTimeout(t *testing.T) {
	bothLoops(t, func(t *testing.T, c *cluster, cfg client.GroupConfig, handler func(func(context.Context, client.Record) error) client.Handler) {
		cfg.ProcessingTimeout, cfg.StopAtEnd = 500*time.Millisecond, false
		c.run(c.join(cfg), handler(func(ctx context.Context, r client.Record) error {
			if r.Offset != 7 {
				return nil
			}
			return save(ctx, true)
		}))
		c.Eventually("all records", func() bool { return c.describe().Partitions[0].Committed == 40 })
		if got := c.numbersIn("dead"); !slices.Equal(got, []int{7}) {
			t.Errorf("the dead letters are %v", got)
		}
	})
}
