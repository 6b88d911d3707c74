package backup_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestOneTopicComesBackWithItsGroupsOffsets(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("orders", 1, "protect.groups=billing")
		s.Create("other", 1)
		s.write("orders", "zero", "one", "two")
		s.write("other", "zero", "one", "two")
		s.Commit("billing", "orders", 2)
		s.Commit("billing", "other", 1)
		s.Commit("unrelated", "other", 1)
		at := s.backUp().Newest
		s.Commit("billing", "other", 3)
		testkit.Must(t, s.DeleteTopic(s.Ctx, "orders"))
		restore := backup.RestoreConfig{From: s.url(), ToTime: at, Topic: "orders", Groups: true}

		member, err := s.JoinGroup(s.Ctx, client.GroupConfig{Group: "billing", Topics: []string{"other"}})
		testkit.Must(t, err)
		testkit.WantError(t, s.restoreFrom(s, restore), client.ErrGroupInUse, `"billing"`)
		s.wantTopics("other")
		testkit.Must(t, member.Close(s.Ctx))

		result, err := backup.Restore(s.Ctx, s.Client, restore)
		if err != nil || result.Groups != 1 || len(result.Notes) != 0 {
			t.Fatalf("got %+v and %v, want one group and no note", result, err)
		}
		// The coordinator has had time to take the topic for one that was created again.
		time.Sleep(5 * time.Second)
		s.wantOffsets("billing", 2, 3)
		topic, err := s.DescribeTopic(s.Ctx, "orders")
		testkit.Must(t, err)
		testkit.WantEqual(t, "the protected groups", []string{topic.Config["protect.groups"]}, "billing")

		restore.As, restore.Groups = "without", false
		testkit.Must(t, s.restoreFrom(s, restore))
		s.wantOffsets("billing", 2, 3)
		restore.As, restore.Groups = "with", true
		testkit.Must(t, s.restoreFrom(s, restore))
		s.wantOffsets("billing", 2, 3, 2)
	})
}

func TestAnIdleFollowerAddsNothing(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.Create("a", 1, "retention.ms=1y")
		s.write("a", "one", "two")
		admin := kadm.NewClient(embedded.Franz(t, []string{s.node.KafkaAddr()}))
		// So Java's consumer does, every five seconds.
		commit := func(offset int64) {
			testkit.Must(t, admin.CommitAllOffsets(s.Ctx, "g", kadm.Offsets{"a": {0: {Topic: "a", At: offset, LeaderEpoch: -1, Metadata: "mine"}}}))
			s.awaitBackup(moment(t))
		}
		s.follow(50 * time.Millisecond)
		commit(1)
		files, bytes := s.usage()
		const rounds = 100
		for range rounds {
			commit(1)
		}
		// The numbers in the head can take a few bytes more.
		if laterFiles, laterBytes := s.usage(); laterFiles != files || laterBytes > bytes+32 {
			t.Errorf("%d idle rounds took the backup from %d bytes in %d files to %d in %d", rounds, bytes, files, laterBytes, laterFiles)
		}
		idle := moment(t)
		for _, offset := range []int64{2, 1} {
			commit(offset)
			r, _ := s.restored(time.Time{})
			r.wantOffsets("g", s.committed("g"))
		}
		r, _ := s.restored(idle)
		r.wantOffsets("g", 1)
	})
}

func (s *site) committed(group string) int64 {
	offsets, err := s.FetchOffsets(s.Ctx, group)
	testkit.Must(s.T, err)
	return offsets[0].Offset
}
