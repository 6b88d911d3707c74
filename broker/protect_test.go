package broker_test

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestARefusalToDeleteAProtectedGroupNamesOnlyTopicsThatTheUserMaySee(t *testing.T) {
	t.Parallel()
	n, ctx := startSecured(t), testkit.Context(t)
	for _, name := range []string{"open", "secret"} {
		_, err := n.admin.CreateTopic(ctx, client.TopicSpec{Name: name, Config: map[string]string{"protect.groups": "g"}})
		testkit.Must(t, err)
	}
	admin := onGroup(client.PermissionAdmin, "g")
	for want, acls := range map[string][]client.ACL{
		`by topic "open":`:                 {admin, onTopic(client.PermissionRead, "open")},
		"by a topic that you may not see:": {admin},
	} {
		err := n.connect(t, n.newUser(t, acls...), password).DeleteGroup(ctx, "g")
		wantKind(t, "the deletion", err, client.ErrGroupProtected)
		if !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("the refusal is %q, want %q", err, want)
		}
	}
}
