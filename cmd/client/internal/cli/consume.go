package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/recordtext"
	"github.com/millpond-log/millpond/internal/position"
)

type consume struct {
	group      option[string]
	partition  partitionFlag
	from       option[position.Position]
	until      option[time.Time]
	count      option[int64]
	stopAtEnd  bool
	format     option[recordtext.Encoder]
	clock      option[client.Clock]
	onDataLoss option[client.Reset]
	isolation  option[client.Isolation]
	delivery   option[client.Guarantee]
	rack       option[string]
	member     memberFlags
	watermark  watermarkFlags
}

func (c *consume) bind(flags *pflag.FlagSet) {
	c.group.bind(flags, "group", "g", "join `GROUP`: share the partitions with its other members, resume from its offsets, and commit what is printed", nonEmpty)
	c.partition.bind(flags, "read only partition `N`; with -g, use the group's offset without joining it")
	c.from.bind(flags, "from", "", "start at `POSITION`: earliest (the default), latest, an offset, -N for the last N, or a time", parsePosition)
	c.until.bind(flags, "until", "", "stop before `TIME`, such as 2026-12-25, '2026-12-25 10:00' or -15m", parseTime)
	c.count.bind(flags, "count", "n", "stop after `COUNT` records", between[int64](0, math.MaxInt64))
	flags.BoolVarP(&c.stopAtEnd, "exit", "e", false, "stop at the end as it is now, instead of waiting for more")
	c.format.bind(flags, "format", "f", "print each record as `FORMAT`, such as '%o %k %v\\n': "+recordtext.Verbs, recordtext.ParseTemplate)
	c.clock.bind(flags, "clock", "", "the `CLOCK` for --from and --until: append (the default) or event",
		oneOf([]choice[client.Clock]{{"append", client.AppendClock}, {"event", client.EventClock}}...))
	c.onDataLoss.bind(flags, "on-data-loss", "", "`POLICY` when the next record is gone: fail (the default), earliest or latest",
		oneOf([]choice[client.Reset]{{"fail", client.ResetNever}, {"earliest", client.ResetEarliest}, {"latest", client.ResetLatest}}...))
	c.isolation.bind(flags, "isolation", "", "`LEVEL`: committed (the default), or uncommitted to print open and aborted transactions too",
		oneOf([]choice[client.Isolation]{{"committed", client.ReadCommitted}, {"uncommitted", client.ReadUncommitted}}...))
	c.delivery.bind(flags, "delivery", "", "with -g, the `GUARANTEE`: at-least-once (print, then commit; the default) or at-most-once (commit, then print)",
		parseDelivery)
	c.rack.bind(flags, "rack", "", "read from a replica on a broker in `RACK` while one keeps up, instead of from the leader", nonEmpty)
	c.member.bind(flags)
	c.watermark.bind(flags)
}

func (c *consume) configure(cfg *client.Config) { cfg.Rack = c.rack.value }

func parseDelivery(text string) (client.Guarantee, error) {
	if text == "exactly-once" {
		return 0, errors.New("printing cannot be part of a transaction; use at-least-once or at-most-once, or the Go library")
	}
	return oneOf([]choice[client.Guarantee]{{"at-least-once", client.AtLeastOnce}, {"at-most-once", client.AtMostOnce}}...)(text)
}

func (c *consume) check(e *env) error {
	switch {
	case c.format.given && e.json:
		return misuse("-f and --json both set the output; give one")
	case c.until.given && c.until.value.IsZero():
		return misuse("--until %s is before every record", c.until.text)
	case c.until.given && c.until.value.Before(c.from.value.Time):
		return misuse("--from %s is after --until %s", c.from.text, c.until.text)
	case c.until.given && c.group.given && c.clock.value == client.EventClock:
		return misuse("event times are not in order, so -g would commit past records that --until left out; drop -g or use --clock append")
	case c.delivery.given && !c.group.given:
		return misuse("--delivery says when a group commits; add -g")
	case c.member.given() && (!c.group.given || c.partition.given):
		return misuse("--static-id, --session-timeout and --processing-timeout describe a member of a group, so they need -g and cannot go with -p")
	}
	return c.watermark.check()
}

func (c *consume) encoder(e *env) recordtext.Encoder {
	text, json := recordtext.AppendValue, recordtext.AppendJSON
	if c.watermark.window.given {
		text, json = recordtext.AppendWatermarkedValue, recordtext.AppendWatermarkedJSON
	}
	encode := c.format.or(text)
	if e.json {
		encode = json
	}
	if c.watermark.window.given {
		return recordtext.InWindows(encode, c.watermark.window.value)
	}
	return encode
}

func (c *consume) run(ctx context.Context, e *env, topics []string) error {
	if err := c.check(e); err != nil {
		return err
	}
	if err := c.checkStart(ctx, e, topics); err != nil {
		return err
	}
	if c.group.given {
		if err := e.checkOutputOpen(); err != nil {
			return err
		}
	}
	p := &printer{out: e.Out, encode: c.encoder(e), remaining: c.count.or(math.MaxInt64)}
	// An endless read may well feed another program that writes to the terminal.
	if !e.OutIsTerminal && (c.hasEnd() || e.OutIsFile) {
		defer e.Progress(func(elapsed time.Duration) string {
			return "printed " + throughput(p.records.Load(), p.outputBytes.Load(), elapsed)
		})()
	}
	err := c.read(ctx, e, topics, p)
	if errors.Is(err, client.ErrTooLarge) {
		return advisedError{err, "Pass over that record with --from, or for a group with 'client group seek'."}
	}
	if err == nil && ctx.Err() != nil && c.hasEnd() && !p.finished() {
		return fmt.Errorf("%w before the end, after %s", ctx.Err(), plural(p.records.Load(), "record"))
	}
	return err
}

func (c *consume) hasEnd() bool { return c.stopAtEnd || c.until.given || c.count.given }

func (c *consume) read(ctx context.Context, e *env, topics []string, p *printer) error {
	switch {
	case p.finished():
		return nil
	case !c.group.given:
		return printAll(ctx, e.client.ReadBatches(ctx, c.readConfig(e, topics)), p)
	case c.partition.given:
		return c.readWithoutJoining(ctx, e, topics, p)
	}
	return c.readAsMember(ctx, e, topics, p)
}

// checkStart catches a --from that does not mean what it seems to.
func (c *consume) checkStart(ctx context.Context, e *env, topics []string) error {
	defer e.waiting()()
	for _, name := range topics {
		topic, err := e.client.DescribeTopic(ctx, name)
		if err != nil {
			return err
		}
		if err := c.partition.check(topic, c.from.value); err != nil {
			return err
		}
		if err := c.noteReach(ctx, e, name); err != nil {
			return err
		}
	}
	if !c.group.given || !c.from.given {
		return nil
	}
	offsets, err := e.client.FetchOffsets(ctx, c.group.value, topics...)
	if len(offsets) > 0 {
		e.Notef("Group %q resumes from its offsets; --from applies only where it has none. 'client group seek' moves it.", c.group.value)
	}
	return err
}

// noteReach says when records from the time in --from on may have been removed.
func (c *consume) noteReach(ctx context.Context, e *env, topic string) error {
	if c.from.value.Kind != position.Time {
		return nil
	}
	offsets, err := e.client.ListOffsets(ctx, client.OffsetQuery{Topic: topic, Partitions: c.partition.list(), Time: c.from.value.Time, Clock: c.clock.value})
	for _, o := range offsets {
		if o.StartOffset > 0 && o.AtTime == o.StartOffset {
			e.Notef("warning: topic %q partition %d reaches back only to offset %d, so records since %s may have been removed",
				topic, o.Partition, o.StartOffset, c.from.text)
			break
		}
	}
	return err
}

func (c *consume) readConfig(e *env, topics []string) client.ReadConfig {
	return client.ReadConfig{
		Topics: topics, Partitions: c.partition.list(), From: startOf(c.from.value), Group: c.group.value,
		StopAtEnd: c.stopAtEnd, Until: c.until.value, Clock: c.clock.value, Isolation: c.isolation.value, Reset: c.onDataLoss.value,
		Lateness: c.watermark.lateness.value, IdleAfter: c.watermark.idleAfter.value,
		OnDataLoss: func(loss client.DataLoss) {
			e.Notef("warning: topic %q partition %d does not hold offset %d; going on from %d, which misses up to %s",
				loss.Topic, loss.Partition, loss.From, loss.To, plural(loss.Lost, "record"))
		},
	}
}

// printAll returns at the end of the batches, of the count, of the output or of ctx.
func printAll(ctx context.Context, batches iter.Seq2[client.Batch, error], p *printer) error {
	for batch, err := range batches {
		if ctx.Err() != nil {
			return nil
		}
		if gone, ok := errors.AsType[*client.OutOfRangeError](err); ok && gone.Lost() > 0 {
			return advisedError{err, "Add --on-data-loss earliest to go on with the records that are left, or latest to skip them."}
		}
		if err != nil {
			return err
		}
		if err := p.print(ctx, batch); !errors.Is(err, errPartitionLost) && err != nil {
			return errors.Join(outputError(p.writeErr), err)
		}
		if p.finished() {
			break
		}
	}
	return outputError(p.writeErr)
}

func startOf(p position.Position) client.Start {
	switch p.Kind {
	case position.Latest:
		return client.Latest
	case position.Offset:
		return client.AtOffset(p.N)
	case position.Last:
		return client.Last(p.N)
	case position.Time:
		return client.AtTime(p.Time)
	default:
		return client.Earliest
	}
}

// watermarkFlags are consume's flags for event time.
type watermarkFlags struct {
	window, lateness, idleAfter option[time.Duration]
}

func (f *watermarkFlags) bind(flags *pflag.FlagSet) {
	f.window.bind(flags, "watermark", "", "print each record's watermark, rounded down to a `WINDOW` such as 5s, and whether its window had closed", parseWindow)
	f.lateness.bind(flags, "lateness", "", "with --watermark, hold the watermark back by this `DURATION` (default 0s)", parseLateness)
	f.idleAfter.bind(flags, "idle-after", "", "with --watermark, stop waiting for a partition that has had no append for this `DURATION` (default 1m)",
		positiveDuration)
}

func (f *watermarkFlags) check() error {
	if (f.lateness.given || f.idleAfter.given) && !f.window.given {
		return misuse("--lateness and --idle-after shape the watermark; add --watermark")
	}
	return nil
}

func parseWindow(text string) (time.Duration, error) {
	window, err := positiveDuration(text)
	if err == nil && window%time.Millisecond != 0 {
		err = errors.New("it must be a whole number of milliseconds, as event times are")
	}
	return window, err
}

func parseLateness(text string) (time.Duration, error) {
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	return 0, errors.New("it must be a duration that is not negative, such as 10s")
}
