package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/position"
)

type backupRestore struct {
	from      backupFlag
	toTime    option[time.Time]
	topic, as option[string]
	groups    bool
}

func (c *backupRestore) bind(flags *pflag.FlagSet) {
	c.from.bind(flags, "from")
	c.toTime.bind(flags, "to-time", "", "restore what was there at this `TIME`; the newest restorable one by default", parseRestoreTime)
	c.topic.bind(flags, "topic", "", "restore only the topic `NAME`, into a cluster that may have others", nonEmpty)
	c.as.bind(flags, "as", "", "with --topic: give it this `NAME`", nonEmpty)
	flags.BoolVar(&c.groups, "groups", false, "with --topic: give the groups that read it their offsets too")
}

var finerThanMilliseconds = regexp.MustCompile(`([.,]\d{3})\d+`)

// parseRestoreTime rounds down, unlike other times: a restore includes its
// millisecond, and the next one may hold the mistake that it is to undo.
func parseRestoreTime(text string) (time.Time, error) {
	t, err := position.ParseTime(finerThanMilliseconds.ReplaceAllString(text, "$1"), time.Now().Truncate(time.Millisecond))
	if err == nil && t.UnixMilli() <= 0 {
		// The library takes the zero time to mean the newest.
		err = errors.New("it must be after 1970-01-01")
	}
	return t, err
}

func (c *backupRestore) run(ctx context.Context, e *env, _ []string) error {
	if c.as.given && !c.topic.given {
		return misuse("--as renames one topic; add --topic to say which")
	}
	if c.groups && !c.topic.given {
		return misuse("--groups goes with --topic; a whole cluster always gets its groups' offsets")
	}
	if err := c.from.require(); err != nil {
		return err
	}
	meter := backupMeter{doing: "restoring"}
	stop := e.longWork(meter.describe)
	result, err := backup.Restore(ctx, e.client, backup.RestoreConfig{
		From: c.from.value, ToTime: c.toTime.value, Topic: c.topic.value, As: c.as.value, Groups: c.groups, Progress: meter.set,
	})
	stop()
	if err != nil {
		return c.advise(err)
	}
	return e.print(restoredBackup{
		Time: eventTime(result.Time), Groups: result.Groups, Paused: append([]string{}, result.Paused...),
		Partitions: listOf(result.Cuts, func(cut backup.Cut) restoredPartition { return restoredPartition(cut) }),
		Gaps:       listOf(result.Gaps, gapOf), Notes: append([]string{}, result.Notes...),
	})
}

func (c *backupRestore) advise(err error) error {
	var step string
	switch {
	case errors.Is(err, context.Canceled):
		step = "Nothing is half restored: the topics appear all at once, at the very end. If 'client topic list' lacks them, run the command again, and it starts over."
	case errors.Is(err, backup.ErrDamaged):
		step = "Nothing was restored. Put that file back from a copy, try an earlier --to-time, or use another backup."
	case errors.Is(err, backup.ErrOutOfRange):
		step = "Nothing was restored. See the restorable times with 'client backup status --from URL', or leave out --to-time for the newest."
	case errors.Is(err, client.ErrTopicExists) && c.topic.given:
		step = "Nothing was restored. Give it a name that is free with --as NAME."
	case errors.Is(err, client.ErrTopicExists):
		step = "Nothing was restored. Name an empty cluster with -b, or restore one topic with --topic NAME --as NAME."
	case errors.Is(err, client.ErrUnknownTopic) && c.topic.given:
		step = "Nothing was restored. See the backup's topics and times with 'client backup status --from URL'."
	case errors.Is(err, client.ErrGroupInUse) && c.groups:
		step = "Nothing was restored. Stop the group's members until the restore is done, or leave out --groups."
	default:
		return c.from.advise(err)
	}
	return advisedError{err, step}
}

type restoredBackup struct {
	Time       eventTime           `json:"time"`
	Partitions []restoredPartition `json:"partitions"`
	Groups     int                 `json:"groups"`
	Paused     []string            `json:"paused"`
	Gaps       backupGaps          `json:"gaps"`
	Notes      []string            `json:"notes"`
}

type restoredPartition struct {
	Topic       string `json:"topic"`
	Partition   int32  `json:"partition"`
	StartOffset int64  `json:"start_offset"`
	EndOffset   int64  `json:"end_offset"`
}

func (r restoredBackup) writeText(w io.Writer) {
	topics := map[string]bool{}
	for _, p := range r.Partitions {
		topics[p.Topic] = true
	}
	fmt.Fprintf(w, "Restored %s and the offsets of %s as of %v.\n", plural(len(topics), "topic"), plural(r.Groups, "group"), r.Time)
	if len(r.Partitions) > 0 {
		fmt.Fprintln(w, "\nTOPIC\tPARTITION\tSTART\tEND")
		for _, p := range r.Partitions {
			fmt.Fprintf(w, "%s\t%d\t%d\t%d\n", p.Topic, p.Partition, p.StartOffset, p.EndOffset)
		}
		fmt.Fprintln(w, "\nOffsets from END on will be used again, for other records. Move any checkpoint that is kept outside the cluster, and is past END, back to it.")
	}
	if len(r.Paused) > 0 {
		fmt.Fprintf(w, "\nRetention and compaction are paused in %s, so that the restored records stay. Nothing is removed there until you resume them:\n", plural(len(r.Paused), "topic"))
	}
	for _, topic := range r.Paused {
		fmt.Fprintf(w, "  %s\n", resumeCommand(topic))
	}
	r.Gaps.writeText(w)
	if len(r.Notes) > 0 {
		fmt.Fprintln(w)
	}
	for _, note := range r.Notes {
		fmt.Fprintf(w, "Note: %s.\n", note)
	}
}
