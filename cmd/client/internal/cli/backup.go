package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/internal/wait"
)

const backupURLForms = "file:///path or s3://bucket/prefix"

// backupFlag is --to or --from.
type backupFlag struct {
	option[string]
	name string
}

func (f *backupFlag) bind(flags *pflag.FlagSet, name string) {
	f.name = name
	f.option.bind(flags, name, "", "the backup's `URL`: "+backupURLForms, nonEmpty)
}

func (f *backupFlag) require() error {
	if !f.given {
		return misuse("--%s is missing; give the backup's URL: %s", f.name, backupURLForms)
	}
	return nil
}

// advise adds the next step to an error in reading a backup.
func (f *backupFlag) advise(err error) error {
	switch {
	case errors.Is(err, backup.ErrBadURL):
		return misuse("--%s: %v", f.name, err)
	case errors.Is(err, backup.ErrNoBackup):
		return advisedError{err, "Check the URL, or make a backup there with 'client backup run --to URL'."}
	case errors.Is(err, backup.ErrDamaged):
		return advisedError{err, "Put that file back from a copy, or use another backup."}
	}
	return err
}

type backupStatus struct{ from backupFlag }

func (c *backupStatus) bind(flags *pflag.FlagSet) { c.from.bind(flags, "from") }

func (c *backupStatus) run(ctx context.Context, e *env, _ []string) error {
	if err := c.from.require(); err != nil {
		return err
	}
	stop := e.Progress(func(elapsed time.Duration) string {
		return fmt.Sprintf("reading the backup: %v", elapsed.Truncate(time.Second))
	})
	status, err := backup.ReadStatus(ctx, c.from.value)
	stop()
	if err == nil || status.ProblemCount > 0 {
		err = cmp.Or(e.print(describeBackup(status, time.Now())), err)
	}
	return c.from.advise(err)
}

type describedBackup struct {
	ClusterID string    `json:"cluster_id"`
	Oldest    eventTime `json:"oldest_time"`
	Newest    eventTime `json:"newest_time"`
	// RecoveryPointSeconds is nil until something can be restored.
	RecoveryPointSeconds *float64            `json:"recovery_point_seconds"`
	Bytes                int64               `json:"bytes"`
	Topics               []string            `json:"topics"`
	GapCount             int64               `json:"gap_count"`
	Gaps                 backupGaps          `json:"gaps"`
	BlindSpotCount       int64               `json:"blind_spot_count"`
	BlindSpots           []blindSpot         `json:"blind_spots"`
	Deleted              deletedBackupTopics `json:"deleted_topics"`
	ProblemCount         int64               `json:"problem_count"`
	Problems             []backupProblem     `json:"problems"`
}

type backupProblem struct {
	Object string `json:"object"`
	Fault  string `json:"fault"`
}

type deletedBackupTopic struct {
	Name    string    `json:"name"`
	ID      string    `json:"topic_id"`
	Deleted eventTime `json:"deleted"`
}

type deletedBackupTopics []deletedBackupTopic

func deletedTopicsOf(topics []backup.DeletedTopic) deletedBackupTopics {
	return listOf(topics, func(t backup.DeletedTopic) deletedBackupTopic {
		return deletedBackupTopic{t.Name, t.ID, eventTime(t.Deleted)}
	})
}

func (topics deletedBackupTopics) writeText(w io.Writer) {
	if len(topics) == 0 {
		return
	}
	fmt.Fprintln(w, "\nDELETED TOPIC\tDELETED AT\tRESTORE WITH --to-time")
	for _, t := range topics {
		fmt.Fprintf(w, "%s\t%v\t%v\n", printable(t.Name), t.Deleted, eventTime(time.Time(t.Deleted).Add(-time.Millisecond)))
	}
}

type blindSpot struct {
	After  eventTime `json:"after"`
	Until  eventTime `json:"until"`
	Reason string    `json:"reason"`
}

func blindSpotOf(b backup.BlindSpot) blindSpot {
	return blindSpot{eventTime(b.After), eventTime(b.Until), b.Reason}
}

func describeBackup(s backup.Status, now time.Time) describedBackup {
	r := describedBackup{
		ClusterID: s.ClusterID, Oldest: eventTime(s.Oldest), Newest: eventTime(s.Newest), Bytes: s.Bytes, Topics: append([]string{}, s.Topics...),
		GapCount: s.GapCount, Gaps: listOf(s.Gaps, gapOf), BlindSpotCount: s.BlindSpotCount, BlindSpots: listOf(s.BlindSpots, blindSpotOf),
		Deleted: deletedTopicsOf(s.Deleted), ProblemCount: s.ProblemCount, Problems: listOf(s.Problems, func(p backup.Problem) backupProblem { return backupProblem(p) }),
	}
	if !s.Newest.IsZero() {
		r.RecoveryPointSeconds = new(recoveryPoint(s.Newest, now).Seconds())
	}
	return r
}

// recoveryPoint allows for brokers whose clocks are ahead of this machine's.
func recoveryPoint(newest, now time.Time) time.Duration {
	return max(0, now.Sub(newest)).Round(time.Millisecond)
}

func (r describedBackup) writeText(w io.Writer) {
	fmt.Fprintf(w, "Cluster:\t%s\n", r.ClusterID)
	if r.RecoveryPointSeconds == nil {
		fmt.Fprintln(w, "Restorable:\tnothing yet, because no run has finished its first copy")
	} else {
		ago := time.Duration(*r.RecoveryPointSeconds * float64(time.Second))
		fmt.Fprintf(w, "Oldest restorable:\t%v\nNewest restorable:\t%v\nRecovery point:\t%v ago\n", r.Oldest, r.Newest, roughly(ago))
	}
	fmt.Fprintf(w, "Size:\t%s\nTopics:\t%s\n", byteSize(r.Bytes), nameList(r.Topics))
	fmt.Fprintf(w, "Gaps:\t%s\nBlind spots:\t%s\n", listedOf(len(r.Gaps), r.GapCount), listedOf(len(r.BlindSpots), r.BlindSpotCount))
	if r.ProblemCount > 0 {
		fmt.Fprintf(w, "Problems:\t%d; the times that need these objects cannot be restored\n\n", r.ProblemCount)
	}
	for _, p := range r.Problems {
		fmt.Fprintf(w, "Problem: %s %s.\n", p.Object, p.Fault)
	}
	r.Deleted.writeText(w)
	r.Gaps.writeText(w)
	if len(r.BlindSpots) > 0 {
		fmt.Fprintln(w, "\nNOT RESTORABLE AFTER\tAND BEFORE\tBECAUSE")
	}
	for _, b := range r.BlindSpots {
		fmt.Fprintf(w, "%v\t%v\t%s\n", b.After, b.Until, b.Reason)
	}
}

func listedOf(listed int, all int64) string {
	switch {
	case all == 0:
		return "none"
	case int64(listed) < all:
		return fmt.Sprintf("%d, of which the latest %d follow", all, listed)
	}
	return fmt.Sprint(all)
}

// backupGap has a partition and offsets of -1 for a topic that was deleted.
type backupGap struct {
	Topic      string    `json:"topic"`
	Partition  int32     `json:"partition"`
	FromOffset int64     `json:"from_offset"`
	ToOffset   int64     `json:"to_offset"`
	Removed    eventTime `json:"removed"`

	sentence string
}

type backupGaps []backupGap

func gapOf(g backup.Gap) backupGap {
	if g.Partition < 0 {
		g.From, g.To = -1, -1
	}
	return backupGap{g.Topic, g.Partition, g.From, g.To, eventTime(g.Removed), g.String()}
}

func (gaps backupGaps) writeText(w io.Writer) {
	if len(gaps) > 0 {
		fmt.Fprintln(w)
	}
	for _, g := range gaps {
		fmt.Fprintf(w, "Gap: %s.\n", g.sentence)
	}
}

func roughly(d time.Duration) time.Duration {
	if d < time.Minute {
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Second)
}

func byteSize(n int64) string {
	if n < 1000 {
		return plural(n, "byte")
	}
	size, units := float64(n)/1000, "kMGTPE"
	for ; size >= 999.95; units = units[1:] {
		size /= 1000
	}
	return fmt.Sprintf("%.1f %cB", size, units[0])
}

// The pause between plain lines doubles, so that a backup that follows for months does not fill its log.
const (
	firstLinePause = 5 * time.Second
	maxLinePause   = 5 * time.Minute
)

// longWork shows progress on a terminal, and elsewhere writes a line now and then.
func (e *env) longWork(describe func(elapsed time.Duration) string) (stop func()) {
	if e.ErrIsTerminal {
		return e.Progress(describe)
	}
	began := time.Now()
	return wait.Go(context.Background(), func(ctx context.Context) {
		backoff := wait.Backoff{First: firstLinePause, Max: maxLinePause}
		for backoff.Sleep(ctx) {
			e.Notef("%s", describe(time.Since(began)))
		}
	})
}

// backupMeter holds the latest progress of a command.
type backupMeter struct {
	doing  string
	latest atomic.Pointer[backup.Progress]
}

func (m *backupMeter) set(p backup.Progress) { m.latest.Store(&p) }

func (m *backupMeter) describe(elapsed time.Duration) string {
	p := m.latest.Load()
	if p == nil {
		return fmt.Sprintf("preparing: %v", elapsed.Truncate(time.Second))
	}
	rate := int64(float64(p.Bytes) / elapsed.Seconds())
	return fmt.Sprintf("%s: %s, %s, %s/s, %v", m.doing, percent(p.Fraction), byteSize(p.Bytes), byteSize(rate), elapsed.Truncate(time.Second))
}

func (m *backupMeter) describeFollowing(elapsed time.Duration) string {
	p := m.latest.Load()
	if p == nil || p.Newest.IsZero() {
		return m.describe(elapsed)
	}
	return fmt.Sprintf("following: recovery point %v ago, %s copied, round at %s", roughly(recoveryPoint(p.Newest, time.Now())), byteSize(p.Bytes), percent(p.Fraction))
}
