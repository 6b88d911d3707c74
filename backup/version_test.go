package backup_test

import (
	"os"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// backUpAs runs a backup, and checks the versions of the newest head and entry.
func (s *site) backUpAs(what string, version byte) {
	s.T.Helper()
	s.backUp()
	for _, pattern := range []string{"runs/*", "log/*/*.entry"} {
		paths := s.objects(pattern)
		framed, err := os.ReadFile(paths[len(paths)-1])
		testkit.Must(s.T, err)
		if framed[8] != version {
			s.T.Errorf("with %s, the last of %s has version %d, want %d", what, pattern, framed[8], version)
		}
	}
}

func TestABackupHasVersion2JustWhileTheFirstReleaseWouldRestoreItUnsafely(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		s, cluster := newSite(t), client.ConfigScope{}
		s.Create("orders", 1)
		binding := client.Binding{Principal: "User:ada", Operation: client.OperationRead, Kind: client.ResourceTopic, Name: "orders"}
		testkit.Must(t, s.CreateBindings(s.Ctx, binding))
		s.configure(client.ConfigScope{Group: "g"}, "consumer.session.timeout.ms=50s")
		s.backUpAs("a binding that allows, and a group's settings", 1)

		binding.Deny = true
		testkit.Must(t, s.CreateBindings(s.Ctx, binding))
		s.backUpAs("a denial", 2)
		testkit.Must(t, s.DeleteBindings(s.Ctx, binding))
		s.backUpAs("the denial gone", 1)

		s.configure(cluster, "log.cleanup.policy=compact")
		s.backUpAs("a default", 2)
		s.Create("prices", 1, "retention.ms=1h")
		s.configure(cluster, "log.cleanup.policy=")
		s.backUpAs("a topic that keeps an earlier default", 2)

		restored, _ := s.restored(time.Time{})
		restored.wantTopics("orders", "prices")
	})
}
