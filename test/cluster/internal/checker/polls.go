package checker

import (
	"slices"
	"time"

	"github.com/millpond-log/millpond/test/cluster/internal/history"
)

// checkPolls requires each reader to get each record once, in order. A member of a
// group can be handed a partition at any offset, so each of its polls stands alone.
func (c *check) checkPolls() {
	type cursor struct {
		reader    string
		partition history.Partition
	}
	positions := map[cursor]int64{}
	for _, poll := range c.Polls {
		at := cursor{poll.Reader, poll.Partition}
		if poll.Group != "" && len(poll.Records) > 0 {
			positions[at] = poll.Records[0].Offset
		}
		positions[at] = c.follow(poll, max(positions[at], poll.From))
	}
	for _, log := range c.Logs {
		// What a log lacks is lost, not skipped, so only its order is left to check.
		for i := 1; i < len(log.Records); i++ {
			if r := log.Records[i]; r.Offset <= log.Records[i-1].Offset {
				c.report(RepeatedPoll, "%s got offset %d of %v after %d", log.Reader, r.Offset, log.Partition, log.Records[i-1].Offset)
			}
		}
	}
}

// follow checks a poll by a reader that is due the offset next, and returns what it is due afterwards.
func (c *check) follow(poll history.Poll, next int64) int64 {
	for _, r := range poll.Records {
		if r.Offset < next {
			c.report(RepeatedPoll, "%s got offset %d of %v after %d", poll.Reader, r.Offset, poll.Partition, next-1)
		}
		for _, missed := range c.between(poll.Partition, next, r.Offset) {
			if (poll.Uncommitted || c.stands(missed.Write)) && !c.accountFor(missed, poll) {
				c.report(SkippedPoll, "%s got offset %d of %v without %q at %d", poll.Reader, r.Offset, poll.Partition, missed.Value, missed.offset)
			}
		}
		next = r.Offset + 1
	}
	return next
}

// checkProgress requires a group's offset never to go back and never to pass a
// record that no member has been handed, and no member to be handed one from before it.
// A member of Kafka's may be, since it reads on until it hears that it has been evicted.
func (c *check) checkProgress() {
	type delivery struct{ group, value string }
	firstHanded := map[delivery]time.Duration{}
	for _, poll := range c.Polls {
		if poll.Group == "" || len(poll.Records) == 0 {
			continue
		}
		for _, r := range poll.Records {
			if at, ok := firstHanded[delivery{poll.Group, r.Value}]; !ok || poll.End < at {
				firstHanded[delivery{poll.Group, r.Value}] = poll.End
			}
		}
		if committed := c.progressBy(poll.Group, poll.Partition, poll.Start); poll.Records[0].Offset < committed && !poll.Kafka {
			c.report(RepeatedPoll, "%s got offset %d of %v after its group had committed %d", poll.Reader, poll.Records[0].Offset, poll.Partition, committed)
		}
	}
	for _, p := range c.progress {
		before := c.progressBy(p.Group, p.Partition, p.Start)
		if p.Offset < before && !c.straggled(p, before) {
			c.report(OffsetWentBack, "group %q was at %d in %v, and at %d during %v", p.Group, before, p.Partition, p.Offset, p.Span)
		}
		for _, r := range c.between(p.Partition, before, p.Offset) {
			if at, ok := firstHanded[delivery{p.Group, r.Value}]; c.stands(r.Write) && (!ok || at > p.End) {
				c.report(SkippedPoll, "group %q committed %d in %v without %q at %d", p.Group, p.Offset, p.Partition, r.Value, r.offset)
			}
		}
	}
}

// straggled reports whether a late copy of a commit can have taken a group back from one offset to another.
// It can undo only the commits of its own generation.
func (c *check) straggled(to history.Progress, from int64) bool {
	ours := func(k history.KafkaCommit) bool {
		return k.Group == to.Group && k.Partition == to.Partition && k.Start <= to.End
	}
	return slices.ContainsFunc(c.KafkaCommits, func(late history.KafkaCommit) bool {
		return late.Straggling && ours(late) && late.Offset <= to.Offset && slices.ContainsFunc(c.KafkaCommits, func(undone history.KafkaCommit) bool {
			return ours(undone) && undone.Generation == late.Generation && undone.Offset >= from
		})
	})
}

// progressOf counts an acknowledged commit of Kafka's as a fetch: the offset was just that at some instant of its span.
func progressOf(h *history.History) []history.Progress {
	progress := slices.Clone(h.Progress)
	for _, commit := range h.KafkaCommits {
		if commit.Acknowledged {
			progress = append(progress, commit.Progress)
		}
	}
	return progress
}

// progressBy returns the highest offset that a group had been seen to have committed before some time.
func (c *check) progressBy(group string, partition history.Partition, when time.Duration) int64 {
	offset := int64(history.NoOffset)
	for _, p := range c.progress {
		if p.End < when && p.Offset > offset && p.Group == group && p.Partition == partition {
			offset = p.Offset
		}
	}
	return offset
}
