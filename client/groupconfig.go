package client

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"
)

// Guarantee says what a crash or a lost message may cost.
type Guarantee int

const (
	// AtLeastOnce processes, then commits. A record may be processed again.
	AtLeastOnce Guarantee = iota
	// AtMostOnce commits, then processes. A record may never be processed.
	AtMostOnce
	// ExactlyOnce commits the offsets in one transaction with the records that the
	// handler writes to [Batch.Txn]. Its other effects may still happen again.
	ExactlyOnce
)

func (g Guarantee) check() error {
	if g < AtLeastOnce || g > ExactlyOnce {
		return invalid("guarantee %d is not one of AtLeastOnce, AtMostOnce and ExactlyOnce", g)
	}
	return nil
}

// GroupConfig holds the settings of one member of a group. Only Group and Topics are needed.
type GroupConfig struct {
	Group  string
	Topics []string
	// Guarantee decides when [Group.Run] commits. With [Group.Batches], the caller does.
	Guarantee Guarantee

	// StaticID names a member across restarts. One that comes back within
	// SessionTimeout gets its partitions back, and no other member notices. A
	// second process with the same id fences the first.
	StaticID string
	// ClientName is shown by DescribeGroup. The default is the host name and process id.
	ClientName string
	// SessionTimeout is how long a member that has died keeps its partitions:
	// from 500 ms to an hour, and 10 seconds by default.
	SessionTimeout time.Duration
	// ProcessingTimeout is how long one batch may take, and how long a member may own
	// partitions while nobody waits for a batch. After it the member leaves the group,
	// and joins again when the batch is over or the next is asked for. The default is 5 minutes.
	ProcessingTimeout time.Duration
	// RevokeGrace is how long a batch may go on once its partition is wanted
	// elsewhere, before its context is cancelled. The default is 5 seconds.
	RevokeGrace time.Duration
	// OffsetRetention, unless it is zero, deletes the group's offsets once it has
	// had no members and no commits for this long. The last member to join decides.
	OffsetRetention time.Duration

	// From applies where the group has no offset, to the partitions as they were
	// when the member joined. A start from [Latest] or [Last] is committed, so
	// that the partition's next owner skips nothing.
	From Start
	// StopAtEnd ends the reading once the member has read its share of the
	// partitions to their ends as they were when it joined. It waits for the share of
	// a member that has died, which it takes to have the same SessionTimeout.
	StopAtEnd bool
	// These are as in [ReadConfig]. A reset is committed, and the watermark covers the member's own partitions.
	Until      time.Time
	Clock      Clock
	Isolation  Isolation
	Lateness   time.Duration
	IdleAfter  time.Duration
	Reset      Reset
	OnDataLoss func(DataLoss)

	// TimeSlice is how exactly Run merges the partitions of a backlog by event time: it hands out all
	// of one slice before the next. The default is a second. A longer one makes larger batches, and
	// the shortest, a millisecond, gives exact order.
	TimeSlice time.Duration

	// Retries is how many more times Run tries a record that fails. Unless the handler names the
	// record, Run finds it by handing the batch over again in parts, so handlers must not change
	// the records. Neither this nor DeadLetterTopic goes with AtMostOnce.
	Retries int
	// RetryBackoff is the pause before the first retry, 100 ms by default. It
	// doubles with each, up to 30 seconds.
	RetryBackoff time.Duration
	// DeadLetterTopic takes a record whose error is [Permanent], or that is out of retries and fails
	// while another record succeeds, in one transaction with the commit that passes it. While every
	// record fails, Run waits. Without one, a record that is out of retries ends Run.
	DeadLetterTopic string
	// Transactions sets up Run's producer, for ExactlyOnce and dead letters. Its ID
	// must differ between members, and defaults to Group/StaticID, or else to Group/ and a new
	// name. Only a stable ID lets a restart abort what a crash left open; otherwise
	// that holds up readers until its Timeout.
	Transactions TransactionConfig

	// Logger is warned when the member loses its place in the group, of each dead
	// letter, and while Run waits for an outage to end. The default is [slog.Default].
	Logger *slog.Logger
}

// complete checks cfg and fills in its defaults.
func (cfg *GroupConfig) complete() error {
	read := ReadConfig{
		Topics: cfg.Topics, Group: cfg.Group, From: cfg.From, Until: cfg.Until, Clock: cfg.Clock, Reset: cfg.Reset, OnDataLoss: cfg.OnDataLoss,
		Lateness: cfg.Lateness, IdleAfter: cfg.IdleAfter,
	}
	switch {
	case cfg.Group == "":
		return invalid("a member needs the name of its group")
	case min(cfg.SessionTimeout, cfg.ProcessingTimeout, cfg.RevokeGrace, cfg.OffsetRetention, cfg.TimeSlice, cfg.RetryBackoff) < 0 || cfg.Retries < 0:
		return invalid("SessionTimeout, ProcessingTimeout, RevokeGrace, OffsetRetention, TimeSlice, Retries and RetryBackoff cannot be negative")
	case cfg.Guarantee == AtMostOnce && cfg.isolatesFailures():
		return invalid("Retries and DeadLetterTopic hand a failed record over again, which AtMostOnce rules out; drop them or use AtLeastOnce")
	case cfg.Guarantee == ExactlyOnce && cfg.Isolation == ReadUncommitted:
		return invalid("ExactlyOnce needs ReadCommitted, or it would process the records of aborted transactions")
	case cfg.DeadLetterTopic != "" && slices.Contains(cfg.Topics, cfg.DeadLetterTopic):
		return invalid("the group reads its own dead-letter topic %q, so a bad record would come round for ever", cfg.DeadLetterTopic)
	}
	if err := cmp.Or(cfg.Guarantee.check(), read.check()); err != nil {
		return err
	}
	cfg.Topics = read.topics()
	cfg.SessionTimeout = cmp.Or(cfg.SessionTimeout, 10*time.Second)
	cfg.ProcessingTimeout = cmp.Or(cfg.ProcessingTimeout, 5*time.Minute)
	cfg.RevokeGrace = cmp.Or(cfg.RevokeGrace, 5*time.Second)
	cfg.TimeSlice = max(cmp.Or(cfg.TimeSlice, time.Second), time.Millisecond)
	cfg.RetryBackoff = cmp.Or(cfg.RetryBackoff, 100*time.Millisecond)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default()).With("group", cfg.Group)
	if cfg.ClientName == "" {
		host, _ := os.Hostname() // the process id alone will do
		cfg.ClientName = fmt.Sprintf("%s:%d", host, os.Getpid())
	}
	return nil
}

func (cfg *GroupConfig) isolatesFailures() bool { return cfg.Retries > 0 || cfg.DeadLetterTopic != "" }

// hasEnded reports whether the member will read no record that is written from now on.
func (cfg *GroupConfig) hasEnded() bool {
	return cfg.StopAtEnd || (!cfg.Until.IsZero() && cfg.Until.Before(time.Now()))
}

// millisUp rounds up, because a broker takes 0 to mean the default.
func millisUp(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}
