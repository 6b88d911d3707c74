package backup_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/security/credential"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// logins returns, for each user, its name, which of the passwords is its own, and its ACLs' names.
func (s *site) logins(passwords ...string) (logins []string) {
	s.T.Helper()
	for _, user := range s.catalog().GetUsers() {
		line := user.GetName()
		for _, password := range passwords {
			if credential.Matches(credential.Of(user, credential.SHA512), password) {
				line += fmt.Sprintf(" %q", password)
			}
		}
		for _, acl := range user.GetAcls() {
			line += " " + acl.GetName()
		}
		logins = append(logins, line)
	}
	return logins
}

func (s *site) catalog() *pb.Catalog {
	s.T.Helper()
	survey, err := rawcall.Do(s.Ctx, s.Client, "", pb.BrokerServiceClient.Survey, &pb.SurveyRequest{})
	testkit.Must(s.T, err)
	return survey.GetCatalog()
}

func TestARestoreGivesNoAccessThatWasTakenAwayOrGivenLater(t *testing.T) {
	t.Parallel()
	const old, fresh = "the old password", "the new password"
	reading := func(topic string) client.ACL {
		return client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: topic}
	}
	s := newSite(t)
	s.Create("orders", 1)
	for _, user := range []string{"ada", "bob", "dan"} {
		testkit.Must(t, s.CreateUser(s.Ctx, user, old))
		testkit.Must(t, s.Grant(s.Ctx, user, reading("orders")))
	}
	s.backUp()
	before := moment(t)
	testkit.Must(t, s.SetPassword(s.Ctx, "ada", fresh))
	testkit.Must(t, s.Revoke(s.Ctx, "ada", reading("orders")))
	testkit.Must(t, s.Grant(s.Ctx, "bob", reading("salaries")))
	testkit.Must(t, s.CreateUser(s.Ctx, "cy", fresh))
	testkit.Must(t, s.DeleteUser(s.Ctx, "dan"))
	s.backUp()

	r, result := s.restored(before)
	testkit.WantEqual(t, "earlier", r.logins(old, fresh), `ada "the new password"`, `bob "the old password" orders`)
	if len(result.Notes) != 3 || !strings.HasSuffix(result.Notes[0], "then and last: ada, bob") ||
		!strings.HasSuffix(result.Notes[1], "deleted later, and are not restored: dan") || !strings.HasSuffix(result.Notes[2], "created later, and are not restored: cy") {
		t.Errorf("the notes are %q", result.Notes)
	}

	r = newSite(t)
	testkit.Must(t, r.CreateUser(r.Ctx, "bob", fresh))
	result, err := backup.Restore(r.Ctx, r.Client, backup.RestoreConfig{From: s.url()})
	testkit.Must(t, err)
	testkit.WantEqual(t, "newest", r.logins(old, fresh), `ada "the new password"`, `bob "the new password"`, `cy "the new password"`)
	if len(result.Notes) != 1 || !strings.HasSuffix(result.Notes[0], "ACLs: bob") {
		t.Errorf("the notes are %q", result.Notes)
	}

	testkit.Must(t, s.DeleteUser(s.Ctx, "bob"))
	_, err = backup.Restore(s.Ctx, s.Client, backup.RestoreConfig{From: s.url(), Topic: "orders", As: "copy"})
	testkit.Must(t, err)
	testkit.WantEqual(t, "after one topic's restore", s.logins(), "ada", "cy")
}

func TestARestoreKeepsEveryDenialAndOnlyTheBindingsThatAllowedThroughout(t *testing.T) {
	t.Parallel()
	binding := func(user, topic string, deny bool) client.Binding {
		return client.Binding{Principal: "User:" + user, Deny: deny, Operation: client.OperationRead, Kind: client.ResourceTopic, Name: topic}
	}
	restored := func(s *site) (names []string) {
		bindings, err := s.ListBindings(s.Ctx)
		testkit.Must(t, err)
		for _, b := range bindings {
			names = append(names, b.Name)
		}
		return names
	}
	const password = "a long password"
	s := newSite(t)
	s.Create("orders", 1)
	testkit.Must(t, s.SetCredential(s.Ctx, "ada", password, client.Credential{Mechanism: client.ScramSHA512, Iterations: 4096}))
	gone := []client.Binding{binding("*", "allowed-then", false), binding("*", "denied-then", true)}
	testkit.Must(t, s.CreateBindings(s.Ctx, append(gone, binding("ada", "kept", false))...))
	s.backUp()
	before := moment(t)
	testkit.Must(t, s.DeleteBindings(s.Ctx, gone...))
	testkit.Must(t, s.CreateBindings(s.Ctx, binding("*", "allowed-later", false), binding("ada", "denied-later", true)))
	s.backUp()

	r, result := s.restored(before)
	testkit.WantEqual(t, "the bindings", restored(r), "denied-then", "denied-later", "kept")
	testkit.WantEqual(t, "the users", r.logins(password), `ada "a long password"`)
	if len(result.Notes) != 1 || !strings.Contains(result.Notes[0], "later (4)") {
		t.Errorf("the notes are %q", result.Notes)
	}

	r = newSite(t)
	testkit.Must(t, r.CreateUser(r.Ctx, "ada", password))
	_, err := backup.Restore(r.Ctx, r.Client, backup.RestoreConfig{From: s.url()})
	testkit.Must(t, err)
	testkit.WantEqual(t, "beside a namesake", restored(r), "allowed-later", "denied-later")
}
