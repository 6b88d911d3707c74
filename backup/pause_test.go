package backup_test

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func (s *site) resume(topic string) {
	s.T.Helper()
	_, err := s.AlterTopic(s.Ctx, client.TopicChange{Name: topic, Config: map[string]string{"cleanup.paused": "false"}})
	testkit.Must(s.T, err)
}

// awaitCleanup returns once retention and compaction have each been through every topic. The
// sign is that they twice remove records from topics that are last by name.
func (s *site) awaitCleanup() {
	s.T.Helper()
	s.Create("zz.expiring", 1, "retention.ms=0")
	s.Create("zz.compacted", 1, compactAtOnce...)
	for range 2 {
		s.write("zz.expiring", "x")
		s.write("zz.compacted", "k=1", "k=2")
		eventually(s.T, "retention and compaction", func() bool { return len(s.read("zz.expiring")) == 0 && len(s.read("zz.compacted")) == 1 })
	}
	testkit.Must(s.T, s.DeleteTopic(s.Ctx, "zz.expiring"))
	testkit.Must(s.T, s.DeleteTopic(s.Ctx, "zz.compacted"))
}

// backUpHeld backs up what write writes, under a hold that keeps it meanwhile.
func (s *site) backUpHeld(write func(), topics ...string) {
	s.T.Helper()
	for _, topic := range topics {
		_, err := s.AddHold(s.Ctx, client.HoldSpec{Name: "setup", Topic: topic})
		testkit.Must(s.T, err)
	}
	write()
	s.backUp()
}

func (s *site) release() {
	s.T.Helper()
	_, err := s.ReleaseHold(s.Ctx, client.HoldRelease{Name: "setup"})
	testkit.Must(s.T, err)
}

func TestRestoredRecordsStayUntilTheirTopicIsResumed(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("aged", 1, "retention.ms=1")
		s.Create("compacted", 1, compactAtOnce...)
		s.Create("sized", 1, "retention.bytes=1")
		s.Create("plain", 1)
		topics := []string{"aged", "compacted", "sized"}
		s.backUpHeld(func() {
			for _, topic := range topics {
				s.write(topic, "k=1", "k=2")
			}
		}, topics...)

		// The records go through a second backup, in which no hold keeps them.
		first, _ := s.restored(time.Time{})
		first.release()
		first.backUp()
		r, result := first.restored(time.Time{})
		_, err := backup.Restore(r.Ctx, r.Client, backup.RestoreConfig{From: s.url(), Topic: "aged", As: "copy"})
		testkit.Must(t, err)
		r.node.Restart()
		testkit.Must(t, r.node.Ready(r.Ctx))
		r.awaitCleanup()
		for _, topic := range append(topics, "copy") {
			r.want(topic, "0:k=1", "1:k=2")
		}
		testkit.WantEqual(t, "the paused topics", result.Paused, topics...)

		testkit.Must(t, r.DeleteTopic(r.Ctx, "copy"))
		for _, topic := range topics {
			r.resume(topic)
		}
		eventually(t, "retention and compaction to resume", func() bool {
			return r.kept("aged") == 0 && r.kept("compacted") == 1 && r.kept("sized") == 1
		})
	})
}

func TestARestoredTopicIsCompactedBeforeItsSizeLimitApplies(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("state", 1, "cleanup.policy=compact,delete", "retention.bytes=3000")
		big := strings.Repeat("x", 1000)
		s.backUpHeld(func() { s.write("state", "rare=1", "k="+big, "k="+big, "k="+big, "k="+big, "k=last") }, "state")

		r, _ := s.restored(time.Time{})
		r.release()
		r.resume("state")
		eventually(t, "a removal", func() bool { return r.kept("state") < 6 })
		r.want("state", "0:rare=1", "5:k=last")
		for i := range 4 {
			r.write("state", fmt.Sprint("new", i, "=", big))
		}
		eventually(t, "the limit to apply", func() bool {
			offsets, err := r.ListOffsets(r.Ctx, client.OffsetQuery{Topic: "state"})
			testkit.Must(t, err)
			return offsets[0].StartOffset > 0
		})
	})
}

// kept counts a topic's records. Unlike a read, it cannot be overtaken by retention.
func (s *site) kept(topic string) int64 {
	s.T.Helper()
	count, err := s.CountRecords(s.Ctx, topic, []client.OffsetRange{{To: math.MaxInt64}})
	testkit.Must(s.T, err)
	return count.Records
}
