package cli

import (
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit/certstest"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// securedShell returns a shell that has the admin certificate, and one that only trusts the broker.
func securedShell(t *testing.T) (admin, guest *shell) {
	t.Parallel()
	certs := certstest.New(t)
	admin = startShell(t, embedded.TLS(certs))
	admin.variables = map[string]string{"MILLPOND_TLS_CA": certs.CA, "MILLPOND_TLS_CERT": certs.AdminCert, "MILLPOND_TLS_KEY": certs.AdminKey}
	return admin, &shell{t: t, address: admin.address, variables: map[string]string{"MILLPOND_TLS_CA": certs.CA}}
}

func TestAUserMayDoWhatWasGrantedUntilItIsTakenBack(t *testing.T) {
	admin, guest := securedShell(t)
	guest.run("topic list").exits(1, "--user")
	password := admin.run("user create shop").succeeds()
	asShop := " -u shop --password-file " + guest.file("password", "\ufeff"+strings.TrimSpace(password)+"\r\n")
	admin.run("user create shop").exits(1, "client user password")
	guest.run("topic create shop.orders"+asShop).exits(1, `"shop.orders"`, "client acl grant")

	admin.run("acl grant shop admin --prefix --topic shop. --group shop.").reports("shop.", "prefix")
	guest.run("topic create shop.orders" + asShop).succeeds()
	guest.pipe("tea\n", "produce shop.orders"+asShop).succeeds()
	guest.run("consume shop.orders -g shop.till -e" + asShop).prints("tea\n")
	guest.run("consume shop.orders -g other -e"+asShop).exits(1, `"other"`)
	guest.run("user list"+asShop).exits(1, "cluster")
	if acls := decoded[[]aclRecord](admin.run("--json acl list shop")); len(acls) != 2 || !acls[0].Prefix {
		t.Errorf("the ACLs are %v", acls)
	}

	admin.run("acl revoke shop admin --topic shop.").exits(1, "client acl list")
	admin.run("acl revoke shop admin --topic shop. --prefix").succeeds()
	guest.pipe("more\n", "produce shop.orders"+asShop).exits(1, "client acl grant")

	admin.pipe("another long password\n", "user password shop --password-stdin").prints("")
	guest.run("topic list"+asShop).exits(1, "password")
	guest.variables["MILLPOND_USER"], guest.variables["MILLPOND_PASSWORD"] = "shop", "another long password"
	guest.run("topic list").succeeds()
	admin.run("user delete shop --dry-run").reports("1 ACL")
	guest.run("topic list").succeeds()
	admin.run("user delete shop --yes").succeeds()
	guest.run("topic list").exits(1, "password")
}

func TestBadUsersAndACLsAreRefusedWithTheReason(t *testing.T) {
	admin, _ := securedShell(t)
	admin.run("user create ada").succeeds()
	admin.pipe("short\n", "user create bob --password-stdin").exits(1, "12")
	for line, says := range map[string]string{
		"acl grant ada read":              "--topic",
		"acl grant ada own --topic t":     "admin",
		"acl grant ada read --topic t*":   "--prefix",
		"acl grant ada read --topic=":     "empty",
		"topic list --user ada":           "MILLPOND_PASSWORD",
		"topic list --tls-ca missing.crt": "missing.crt",
	} {
		admin.run(line).exits(2, says)
	}
	for line, says := range map[string]string{
		"user create a:b":                 "A-Z a-z",
		"acl grant ada read --topic a/b":  "a/b",
		"acl grant ada write --group g":   "read",
		"acl grant ada read --txn-id x":   "write",
		"acl grant ada write --cluster":   "read or admin",
		"acl grant nobody read --topic t": `"nobody"`,
	} {
		admin.run(line).exits(1, says)
	}
	admin.run("--json acl list").prints("[]\n")
}

// The timeout is longer than the test's patience wherever the answer should come at once.
func TestAMismatchOfTLSIsNamed(t *testing.T) {
	_, guest := securedShell(t)
	open := startShell(t)
	guest.run("--timeout 1h topic list -b "+open.address).exits(1, "does not use TLS")
	guest.run("--timeout 1h topic list --tls-ca "+certstest.New(t).CA).exits(1, "unknown authority", "--tls-ca")
	open.run("--timeout 1s topic list -b "+guest.address).exits(1, "--tls-ca")
}

func TestADenialOverridesAGrantUntilItIsRemoved(t *testing.T) {
	admin, guest := securedShell(t)
	admin.run("acl allow shop create,write --topic shop. --prefix --host 127.0.0.0/8").reports("allow create from 127.0.0.0/8", "prefix")
	admin.run("acl list shop").reports("allow write")
	guest.variables["MILLPOND_USER"], guest.variables["MILLPOND_PASSWORD"] = "shop", strings.TrimSpace(admin.run("user create shop").succeeds())
	guest.run("topic create shop.orders -c retention.ms=1d").reports("retention is hidden")
	admin.run("acl grant shop read --topic shop.orders").reports("allow write", "read")
	guest.run("topic list").reports("1 day")

	admin.run("acl deny * write --topic *").reports("deny write", "all")
	guest.pipe("tea\n", "produce shop.orders").exits(1, "denied the write permission", "overrides every grant")
	admin.run("acl remove * write --topic *").exits(1, "none was removed", "--deny")
	if acls := decoded[[]aclRecord](admin.run("--json acl list shop")); len(acls) != 4 || acls[0] != (aclRecord{User: "*", Permission: "deny", Operation: "write", Kind: "topic", Prefix: true}) {
		t.Errorf("the ACLs are %v", acls)
	}
	admin.run("acl remove * write --topic * --deny").succeeds()
	guest.pipe("tea\n", "produce shop.orders").succeeds()
	admin.run("acl deny shop own --topic t").exits(2, "describe-configs")
	admin.run("acl deny user:shop read --topic t").exits(2, "could never match", "User:NAME")
	admin.run("acl remove Group:devs read --topic t").exits(1, "none was removed")
	admin.run("acl allow shop read --topic t --host=").exits(2, "empty")
	admin.run("acl deny shop read --topic t --host example.com").exits(1, "IP address")

	guest.variables["MILLPOND_PASSWORD"] = strings.TrimSpace(admin.run("user password shop --mechanism SCRAM-SHA-512 --iterations 4096").succeeds())
	admin.run("user delete shop --mechanism SCRAM-SHA-256 --yes").reports("SCRAM-SHA-256 password")
	if users := decoded[[]userRecord](admin.run("--json user list")); len(users[0].Credentials) != 1 || users[0].Credentials[0] != (credentialRecord{"SCRAM-SHA-512", 4096}) {
		t.Errorf("the users are %v", users)
	}
	guest.run("consume shop.orders -e").prints("tea\n")
	admin.run("user delete shop --mechanism SCRAM-SHA-256 --yes").exits(1, `user "shop" has no password for SCRAM-SHA-256`)
	if plan := admin.run("user delete shop --mechanism SCRAM-SHA-512 --dry-run").succeeds(); strings.Contains(plan, "goes too") {
		t.Errorf("a grant keeps the user, and the plan says %q", plan)
	}
	admin.run("user create ada").succeeds()
	admin.run("user delete ada --mechanism SCRAM-SHA-256 --yes").succeeds()
	admin.run("user delete ada --mechanism SCRAM-SHA-512 --yes").reports("the user goes too")
	admin.run("user delete ada --yes").exits(1, "unknown user")

	admin.run("acl deny shop delete --topic shop.orders").succeeds()
	admin.run("user delete shop --yes").reports("3 ACLs")
	if acls := decoded[[]aclRecord](admin.run("--json acl list")); len(acls) != 1 || acls[0].Permission != "deny" {
		t.Errorf("the deleted user left %v", acls)
	}
}

func TestAChangeThatCannotBeJudgedWithoutTheTopicsSettingsNeedsConsent(t *testing.T) {
	admin, guest := securedShell(t)
	guest.variables["MILLPOND_USER"], guest.variables["MILLPOND_PASSWORD"] = "ada", strings.TrimSpace(admin.run("user create ada").succeeds())
	admin.run("topic create t").succeeds()
	admin.pipe("tea\n", "produce t").succeeds()
	admin.run("acl allow ada all --topic t").succeeds()
	admin.run("acl deny ada describe-configs --topic t").succeeds()
	guest.run("topic alter t -c cleanup.policy=compact").exits(1, "describe-configs", "--yes")
	guest.run("topic alter t -p 2").exits(1, "describe-configs", "--yes")
	guest.run("topic alter t -p 2 --yes").succeeds()
}
