package cli

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/client"
)

// This file is consume -g.

// errPartitionLost gives up the rest of a batch to the partition's next owner.
var errPartitionLost = errors.New("partition lost")

type memberFlags struct {
	staticID                          option[string]
	sessionTimeout, processingTimeout option[time.Duration]
}

func (f *memberFlags) bind(flags *pflag.FlagSet) {
	f.staticID.bind(flags, "static-id", "", "with -g, keep this member's partitions for a restart under the same `ID`", nonEmpty)
	f.sessionTimeout.bind(flags, "session-timeout", "", "with -g, the `DURATION` for which a dead member keeps its partitions (default 10s)",
		durationBetween(500*time.Millisecond, time.Hour))
	f.processingTimeout.bind(flags, "processing-timeout", "", "with -g, give up the partitions if the output takes this `DURATION` over one batch (default 5m)",
		positiveDuration)
}

func (f *memberFlags) given() bool {
	return f.staticID.given || f.sessionTimeout.given || f.processingTimeout.given
}

func (c *consume) readAsMember(ctx context.Context, e *env, topics []string, p *printer) error {
	read := c.readConfig(e, topics)
	g, err := await(ctx, e, e.client.JoinGroup, client.GroupConfig{
		Group: read.Group, Topics: topics, From: read.From, StopAtEnd: read.StopAtEnd, Until: read.Until, Clock: read.Clock,
		Isolation: read.Isolation, Lateness: read.Lateness, IdleAfter: read.IdleAfter,
		Reset: read.Reset, OnDataLoss: read.OnDataLoss, Logger: slog.New(noteHandler{console: e.Console}),
		StaticID: c.member.staticID.value, SessionTimeout: c.member.sessionTimeout.value, ProcessingTimeout: c.member.processingTimeout.value,
	})
	if err != nil {
		return err
	}
	err = c.printAndCommit(ctx, e, p, g.Batches, func(batches ...client.Batch) error {
		err := c.commitError(g.Commit(e.windDown, batches...))
		if errors.Is(err, client.ErrNotOwner) {
			e.Notef("warning: %v", err)
			return errPartitionLost
		}
		return err
	})
	if err == nil && ctx.Err() == nil && !p.finished() {
		noteOthersLag(ctx, e, read.Group, g.MemberID(), topics)
	}
	leaving := e.windDown
	if errors.Is(err, client.ErrUnavailable) {
		// The cluster has had its --timeout.
		var cancel context.CancelFunc
		leaving, cancel = context.WithTimeout(leaving, time.Second)
		defer cancel()
	}
	if err := g.Close(leaving); err != nil {
		e.Notef("warning: could not leave group %q, so this member's partitions move only when its session times out: %v", read.Group, err)
	}
	return err
}

// printAndCommit prints the batches, and commits them before or after as --delivery says.
func (c *consume) printAndCommit(ctx context.Context, e *env, p *printer,
	batches func(context.Context) iter.Seq2[client.Batch, error], commit func(...client.Batch) error,
) error {
	if c.delivery.value == client.AtMostOnce {
		p.beforeWrite = func(front client.Batch) error { return commit(front) }
		return printAll(ctx, batches(ctx), p)
	}
	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	later := &committer{commit: func(batches ...client.Batch) error {
		if err := commit(batches...); !errors.Is(err, errPartitionLost) {
			return err
		}
		return nil // the batch in hand may be of another partition
	}}
	stop := later.start(stopReading)
	p.pipe = asPipe(e.Out)
	p.printed = func(front client.Batch, final bool) error {
		if !final && later.flush() == nil {
			return commit(front) // by itself, to learn whether the rest is still this member's to print
		}
		if !later.add(front) {
			stopReading()
		}
		return nil
	}
	err := printAll(ctx, batches(ctx), p)
	return errors.Join(err, stop())
}

// noteOthersLag keeps the end of this member's share from passing for the end of the topics.
func noteOthersLag(ctx context.Context, e *env, group, self string, topics []string) {
	d, _ := describeGroup(ctx, e, group) // the work is done, with or without the note
	var lag int64
	for _, p := range d.Partitions {
		if p.Owner != "" && p.Owner != self && slices.Contains(topics, p.Topic) {
			lag += max(p.Lag, 0)
		}
	}
	if lag > 0 {
		e.Notef("This member's share is read. Other members of group %q have up to %s to go.",
			group, plural(lag, "record"))
	}
}

// readWithoutJoining is -p with -g. The broker takes such commits only while no member reads the topic.
func (c *consume) readWithoutJoining(ctx context.Context, e *env, topics []string, p *printer) error {
	const advice = "Drop -p to join the group and share its partitions, or drop -g to read without committing."
	d, err := describeGroup(ctx, e, c.group.value)
	if err != nil && !errors.Is(err, client.ErrUnknownGroup) {
		return err
	}
	for _, m := range d.Members {
		if i := slices.IndexFunc(topics, func(topic string) bool { return slices.Contains(m.Topics, topic) }); i >= 0 {
			return advisedError{ofKind(client.ErrGroupInUse, fmt.Errorf("-p does not join group %q, whose live members own the partitions of topic %q", d.Group, topics[i])), advice}
		}
	}
	commit := func(next ...client.GroupOffset) error {
		err := c.commitError(e.client.CommitOffsets(e.windDown, c.group.value, next...))
		if errors.Is(err, client.ErrNotOwner) {
			return advisedError{err, advice}
		}
		return err
	}

	ctx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	cfg := c.readConfig(e, topics)
	warn := cfg.OnDataLoss
	var resetErr error
	cfg.OnDataLoss = func(loss client.DataLoss) {
		warn(loss)
		// Or the next run would reset again, and with latest, skip what has come since.
		if err := commit(client.GroupOffset{Topic: loss.Topic, Partition: loss.Partition, Offset: loss.To}); err != nil {
			resetErr = err
			stopReading()
		}
	}
	read := func(ctx context.Context) iter.Seq2[client.Batch, error] { return e.client.ReadBatches(ctx, cfg) }
	err = c.printAndCommit(ctx, e, p, read, func(batches ...client.Batch) error {
		latest := map[string]client.GroupOffset{} // each topic has the one partition
		for _, b := range batches {
			latest[b.Topic] = b.Next
		}
		return commit(slices.Collect(maps.Values(latest))...)
	})
	return errors.Join(err, resetErr)
}

// commitError says what a failed commit costs.
func (c *consume) commitError(err error) error {
	switch {
	case err == nil:
		return nil
	case c.delivery.value == client.AtLeastOnce:
		return fmt.Errorf("group %q may see the last printed records again, because their commit failed: %w", c.group.value, err)
	case errors.Is(err, client.ErrOutcomeUnknown):
		return fmt.Errorf("group %q may skip records that were not printed, because their commit went unanswered: %w", c.group.value, err)
	}
	return fmt.Errorf("the next records were not printed, because group %q did not take their commit: %w", c.group.value, err)
}
