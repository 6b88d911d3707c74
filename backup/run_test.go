package backup_test

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func (s *site) writeMegabytes(topic string, count int) {
	s.Send(slices.Repeat([]client.Record{{Topic: topic, Value: make([]byte, 1e6)}}, count)...)
}

func TestAnInterruptedRunResumesAndSpoilsNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	s.write("a", "one")
	first := s.backUp()
	earlier := s.contents()
	const megabytes = 24
	s.writeMegabytes("a", megabytes)

	ctx, cancel := context.WithCancel(s.Ctx)
	var copied int64
	_, err := backup.Run(ctx, s.Client, backup.RunConfig{To: s.url(), Progress: func(p backup.Progress) {
		copied = p.Bytes
		if p.Fraction > 0.5 {
			cancel()
		}
	}})
	testkit.WantError(t, err, context.Canceled)
	r, result := s.restored(time.Time{})
	r.want("a", "0:one")
	if !result.Time.Equal(first.Newest) {
		t.Fatalf("the newest time moved from %v to %v", first.Newest, result.Time)
	}

	var rest int64
	_, err = backup.Run(s.Ctx, s.Client, backup.RunConfig{To: s.url(), Progress: func(p backup.Progress) { rest = p.Bytes }})
	testkit.Must(t, err)
	if rest == 0 || (copied+rest)/1e6 != megabytes {
		t.Fatalf("the runs copied %d and %d bytes of %d MB", copied, rest, megabytes)
	}
	for path, was := range earlier {
		if is, err := os.ReadFile(path); err != nil || string(is) != was {
			t.Fatalf("%s of the first run has changed (%v)", path, err)
		}
	}
	r, _ = s.restored(time.Time{})
	if len(r.records("a", client.ReadCommitted)) != 1+megabytes {
		t.Fatal("records are missing after the resumed run")
	}
}

func TestABackupWhoseFirstRunDidNotFinishIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	s.writeMegabytes("a", 4)
	ctx, cancel := context.WithCancel(s.Ctx)
	_, err := backup.Run(ctx, s.Client, backup.RunConfig{To: s.url(), Progress: func(backup.Progress) { cancel() }})
	testkit.WantError(t, err, context.Canceled)
	testkit.WantError(t, s.restoreFrom(s, backup.RestoreConfig{Topic: "a", As: "b"}), backup.ErrNoBackup, "incomplete")
}

func TestWhatIsRemovedBeforeItIsCopiedIsAGap(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("a", 1)
		s.Create("doomed", 1)
		s.Create("quiet", 1)
		s.write("a", "zero", "one")
		first := s.backUp()
		s.write("a", "two", "three", "four")
		s.write("doomed", "lost")
		blind := moment(t)
		s.Trim("a", 0, 4)
		testkit.Must(t, s.DeleteTopic(s.Ctx, "doomed"))
		testkit.Must(t, s.DeleteTopic(s.Ctx, "quiet"))
		status := s.backUp()
		var gaps []string
		for _, gap := range status.Gaps {
			gaps = append(gaps, fmt.Sprint(gap.Topic, " ", gap.Partition, " ", gap.From, " ", gap.To))
		}
		testkit.WantEqual(t, "the gaps", gaps, "doomed -1 0 0", "a 0 2 4")

		r, result := s.restored(time.Time{})
		r.want("a", "4:four")
		testkit.WantEqual(t, "the gaps of the restore", result.Gaps, status.Gaps...)
		r, _ = s.restored(first.Newest)
		r.want("a", "0:zero", "1:one")
		testkit.WantError(t, s.restoreFrom(s, backup.RestoreConfig{ToTime: blind, Topic: "a", As: "b"}), backup.ErrOutOfRange, "lost records")
		testkit.WantError(t, s.restoreFrom(s, backup.RestoreConfig{ToTime: blind, Topic: "doomed"}), backup.ErrOutOfRange, "was deleted")
		testkit.Must(t, s.restoreFrom(s, backup.RestoreConfig{ToTime: blind, Topic: "quiet"}))

		s.write("a", "five")
		s.Trim("a", 0, 6)
		s.backUp()
		r, result = s.restored(time.Time{})
		testkit.WantEqual(t, "the cut of an emptied partition", result.Cuts[:1], backup.Cut{Topic: "a", StartOffset: 6, EndOffset: 6})
		r.write("a", "six")
		r.want("a", "6:six")
	})
}

func TestALaterRunTakesOver(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("a", 1)
		s.write("a", "one")
		ended := make(chan error, 1)
		go func() {
			_, err := backup.Run(s.Ctx, s.Client, backup.RunConfig{To: s.url(), Follow: true, Interval: time.Millisecond, Logger: testkit.Quiet})
			ended <- err
		}()
		s.awaitBackup(moment(t))
		s.write("a", "two")
		s.backUp()
		testkit.WantError(t, <-ended, backup.ErrTakenOver)
		r, _ := s.restored(time.Time{})
		r.want("a", "0:one", "1:two")
	})
}

func TestAFollowerCopiesTheLastRecordsWhenItIsStopped(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.Create("a", 1)
	stop := s.follow(time.Hour)
	s.write("a", "last")
	testkit.Must(t, stop())
	r, _ := s.restored(time.Time{})
	r.want("a", "0:last")
}

func (s *site) restorableMetric() string {
	_, value, _ := strings.Cut(s.node.Metrics(), "\nmillpond_backup_restorable_timestamp_seconds ")
	value, _, _ = strings.Cut(value, "\n")
	return value
}

func TestBrokersShowTheNewestRestorableTime(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	if value := s.restorableMetric(); value != "" {
		t.Fatalf("the metric is %s before any backup", value)
	}
	want := float64(s.backUp().Newest.UnixMilli()) / 1000
	eventually(t, "the metric", func() bool {
		got, _ := strconv.ParseFloat(s.restorableMetric(), 64)
		return got == want
	})
}

func TestTheLifeOfATopicThatWasNeverCopiedCannotBeRestored(t *testing.T) {
	t.Parallel()
	for name, fill := range map[string]func(*site){
		"before the first run": func(s *site) {
			s.Create("b", 1)
			s.write("b", "one")
		},
		"between two runs": func(s *site) {
			s.backUp()
			s.Create("b", 1)
			s.write("b", "one")
		},
		"with restored records, which are older": func(s *site) {
			s.backUp()
			testkit.Must(s.T, s.restoreFrom(s, backup.RestoreConfig{Topic: "a", As: "b"}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, target := newSite(t), newSite(t)
			s.Create("a", 1)
			s.write("a", "one")
			fill(s)
			alive := moment(t)
			testkit.Must(t, s.DeleteTopic(s.Ctx, "b"))
			s.backUp()
			testkit.WantError(t, target.restoreFrom(s, backup.RestoreConfig{ToTime: alive}), backup.ErrOutOfRange)
			testkit.Must(t, target.restoreFrom(s, backup.RestoreConfig{ToTime: alive, Topic: "a"}))
			target.want("a", "0:one")
		})
	}
}
