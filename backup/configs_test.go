package backup_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func (s *site) configure(scope client.ConfigScope, settings ...string) {
	s.T.Helper()
	_, err := s.AlterConfig(s.Ctx, client.ConfigChange{Scope: scope, Config: testkit.Settings(settings...)})
	testkit.Must(s.T, err)
}

func (s *site) wantConfig(scope client.ConfigScope, want ...string) {
	s.T.Helper()
	entries, err := s.DescribeConfig(s.Ctx, scope)
	testkit.Must(s.T, err)
	var got []string
	for _, e := range entries {
		if e.Source != client.SourceDefault {
			got = append(got, e.Key+"="+e.Value)
		}
	}
	if !slices.Equal(got, want) {
		s.T.Errorf("%+v has %q, want %q", scope, got, want)
	}
}

func (s *site) wantRetention(topic string, want time.Duration) {
	s.T.Helper()
	if got, err := s.DescribeTopic(s.Ctx, topic); err != nil || got.RetentionMs != want.Milliseconds() {
		s.T.Errorf("%s has a retention of %d ms (%v), want %v", topic, got.RetentionMs, err, want)
	}
}

func TestARestoredTopicHasTheRetentionThatItInheritedWhateverTheDefaults(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		const forEver = -time.Millisecond
		cluster, group := client.ConfigScope{}, client.ConfigScope{Group: "g"}
		s := newSite(t)
		s.Create("old", 1)
		s.write("old", "kept")
		s.configure(cluster, "log.retention.ms=1h", "default.replication.factor=2")
		s.configure(group, "consumer.session.timeout.ms=50s")
		_, err := s.CreateTopic(s.Ctx, client.TopicSpec{Name: "new", ReplicationFactor: 1})
		testkit.Must(t, err)
		s.backUp()
		then := moment(t)
		s.configure(cluster, "log.retention.ms=2h")
		s.backUp()

		empty, result := s.restored(then)
		empty.wantConfig(cluster, "log.retention.ms=3600000")
		empty.wantConfig(group, "consumer.session.timeout.ms=50000")
		empty.wantRetention("old", forEver)
		empty.wantRetention("new", time.Hour)
		if !slices.Equal(result.Paused, []string{"new"}) || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "default.replication.factor=2") {
			t.Errorf("the restore paused %q, and noted %q", result.Paused, result.Notes)
		}

		strict := newSite(t)
		strict.configure(cluster, "log.retention.ms=0")
		result, err = backup.Restore(s.Ctx, strict.Client, backup.RestoreConfig{From: s.url()})
		if err != nil || len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "settings of its own") {
			t.Fatalf("the restore noted %q (%v)", result.Notes, err)
		}
		strict.wantConfig(cluster, "log.retention.ms=0")
		strict.wantRetention("new", 2*time.Hour)
		strict.awaitCleanup()
		strict.want("old", "0:kept")
	})
}
