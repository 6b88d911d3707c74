package cli

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/cmd/client/internal/position"
	"github.com/millpond-log/millpond/cmd/client/internal/recordtext"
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
}

func (c *consume) bind(flags *pflag.FlagSet) {
	c.group.bind(flags, "group", "g", "resume from this `GROUP`'s offsets, and commit what is printed", nonEmpty)
	c.partition.bind(flags, "read only partition `N`")
	c.from.bind(flags, "from", "", "start at `POSITION`: earliest (the default), latest, an offset, -N for the last N, or a time", parsePosition)
	c.until.bind(flags, "until", "", "stop before `TIME`, such as 2026-12-25, '2026-12-25 10:00' or -15m", parseTime)
	c.count.bind(flags, "count", "n", "stop after `COUNT` records", between[int64](0, math.MaxInt64))
	flags.BoolVarP(&c.stopAtEnd, "exit", "e", false, "stop at the end as it is now, instead of waiting for more")
	c.format.bind(flags, "format", "f", "print each record as `FORMAT`, such as '%o %k %v\\n': "+recordtext.Verbs, recordtext.ParseTemplate)
	c.clock.bind(flags, "clock", "", "the `CLOCK` for --from and --until: append (the default) or event",
		oneOf([]choice[client.Clock]{{"append", client.AppendClock}, {"event", client.EventClock}}...))
	c.onDataLoss.bind(flags, "on-data-loss", "", "`POLICY` when the next record is gone: fail (the default), earliest or latest",
		oneOf([]choice[client.Reset]{{"fail", client.ResetNever}, {"earliest", client.ResetEarliest}, {"latest", client.ResetLatest}}...))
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
	}
	return nil
}

func (c *consume) run(ctx context.Context, e *env, topics []string) error {
	if err := c.check(e); err != nil {
		return err
	}
	if err := c.checkStart(ctx, e, topics); err != nil {
		return err
	}
	p := &printer{out: e.Out, encode: c.format.or(recordtext.AppendValue), remaining: c.count.or(math.MaxInt64)}
	if e.json {
		p.encode = recordtext.AppendJSON
	}
	// An endless read may well feed another program that writes to the terminal.
	if !e.OutIsTerminal && (c.stopAtEnd || c.until.given || c.count.given || e.OutIsFile) {
		defer e.Progress(func(elapsed time.Duration) string {
			return "printed " + throughput(p.records.Load(), p.outputBytes.Load(), elapsed)
		})()
	}
	if !c.group.given {
		p.printed = func(client.GroupOffset) {}
		return c.read(ctx, e, topics, p)
	}
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	commits := startCommitter(e.windDown, e.client, c.group.value, stopReading)
	p.printed = commits.note
	err := c.read(ctx, e, topics, p)
	return errors.Join(err, commits.finish())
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

func (c *consume) read(ctx context.Context, e *env, topics []string, p *printer) error {
	if p.remaining == 0 {
		return nil
	}
	cfg := client.ReadConfig{
		Topics: topics, Partitions: c.partition.list(), From: startOf(c.from.value), Group: c.group.value,
		StopAtEnd: c.stopAtEnd, Until: c.until.value, Clock: c.clock.value, Reset: c.onDataLoss.value,
		OnDataLoss: func(loss client.DataLoss) {
			e.Notef("warning: topic %q partition %d does not hold offset %d; going on from %d, which misses %s",
				loss.Topic, loss.Partition, loss.From, loss.To, plural(loss.Lost, "record"))
			// Or the next run would reset again, and with latest, skip what has come since.
			p.printed(client.GroupOffset{Topic: loss.Topic, Partition: loss.Partition, Offset: loss.To})
		},
	}
	for batch, err := range e.client.ReadBatches(ctx, cfg) {
		if ctx.Err() != nil {
			return nil
		}
		if gone, ok := errors.AsType[*client.OutOfRangeError](err); ok && gone.Lost() > 0 {
			return advisedError{err, "Add --on-data-loss earliest to go on with the records that are left, or latest to skip them."}
		}
		if err != nil {
			return err
		}
		if err := p.print(ctx, batch); err != nil || p.remaining == 0 {
			return outputError(err)
		}
	}
	return nil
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
