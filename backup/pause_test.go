package backup_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func (s *site) resume(topic string) {
	s.t.Helper()
	_, err := s.AlterTopic(s.ctx, client.TopicChange{Name: topic, Config: map[string]string{"cleanup.paused": "false"}})
	testkit.Must(s.t, err)
}

// awaitCleanup returns once retention and compaction have each been through every topic. The
// sign is that they twice remove records from topics that are last by name.
func (s *site) awaitCleanup() {
	s.t.Helper()
	s.create("zz.expiring", 1, "retention.ms", "0")
	s.create("zz.compacted", 1, compactAtOnce...)
	for range 2 {
		s.write("zz.expiring", "x")
		s.write("zz.compacted", "k=1", "k=2")
		eventually(s.t, "retention and compaction", func() bool { return len(s.read("zz.expiring")) == 0 && len(s.read("zz.compacted")) == 1 })
	}
	testkit.Must(s.t, s.DeleteTopic(s.ctx, "zz.expiring"))
	testkit.Must(s.t, s.DeleteTopic(s.ctx, "zz.compacted"))
}

// backUpHeld backs up what write writes, under a hold that keeps it meanwhile.
func (s *site) backUpHeld(write func(), topics ...string) {
	s.t.Helper()
	for _, topic := range topics {
		_, err := s.AddHold(s.ctx, client.HoldSpec{Name: "setup", Topic: topic})
		testkit.Must(s.t, err)
	}
	write()
	s.backUp()
}

func (s *site) release() {
	s.t.Helper()
	_, err := s.ReleaseHold(s.ctx, client.HoldRelease{Name: "setup"})
	testkit.Must(s.t, err)
}

func TestRestoredRecordsStayUntilTheirTopicIsResumed(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.create("aged", 1, "retention.ms", "1")
	s.create("compacted", 1, compactAtOnce...)
	s.create("sized", 1, "retention.bytes", "1")
	s.create("plain", 1)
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
	_, err := backup.Restore(r.ctx, r.Client, backup.RestoreConfig{From: s.url(), Topic: "aged", As: "copy"})
	testkit.Must(t, err)
	r.stop()
	r.start()
	r.awaitCleanup()
	for _, topic := range append(topics, "copy") {
		r.want(topic, "0:k=1", "1:k=2")
	}
	testkit.WantEqual(t, "the paused topics", result.Paused, topics...)

	testkit.Must(t, r.DeleteTopic(r.ctx, "copy"))
	for _, topic := range topics {
		r.resume(topic)
	}
	eventually(t, "retention and compaction to resume", func() bool {
		return len(r.read("aged")) == 0 && len(r.read("compacted")) == 1 && len(r.read("sized")) == 1
	})
}

func TestARestoredTopicIsCompactedBeforeItsSizeLimitApplies(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.create("state", 1, "cleanup.policy", "compact,delete", "retention.bytes", "3000")
	big := strings.Repeat("x", 1000)
	s.backUpHeld(func() { s.write("state", "rare=1", "k="+big, "k="+big, "k="+big, "k="+big, "k=last") }, "state")

	r, _ := s.restored(time.Time{})
	r.release()
	r.resume("state")
	eventually(t, "a removal", func() bool { return len(r.read("state")) < 6 })
	r.want("state", "0:rare=1", "5:k=last")
	for i := range 4 {
		r.write("state", fmt.Sprint("new", i, "=", big))
	}
	eventually(t, "the limit to apply", func() bool { return !slices.Contains(r.read("state"), "0:rare=1") })
}
