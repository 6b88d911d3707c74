//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// aclsTool is the class behind kafka-acls.sh.
const aclsTool = "org.apache.kafka.tools.AclCommand"

// loginFile returns a client's properties, as docs/kafka.md has them.
func (f *fixture) loginFile(user, password string) string {
	file := filepath.Join(tempDir(f.t), "client.properties")
	testkit.Must(f.t, os.WriteFile(file, fmt.Appendf(nil, `
security.protocol=SASL_SSL
ssl.truststore.type=PEM
ssl.truststore.location=%s
sasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username=%q password=%q;
`, filepath.Join(f.CertDir(), "ca.crt"), user, password), 0o600))
	return file
}

func TestKafkasToolsMakeAUserWhoKeepsToItsACLs(t *testing.T) {
	f := securedFixture(t, cluster.Config{})
	testkit.Must(t, f.client.CreateUser(f.context(), "root", shopPassword))
	testkit.Must(t, f.client.Grant(f.context(), "root", client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceCluster}))
	topics := []string{"shop.orders", "shop.prices", "private"}
	for _, topic := range topics {
		f.createTopic(topic, 1)
		f.produceValues(topic, []string{"first"})
	}
	root, ada := f.loginFile("root", shopPassword), f.loginFile("ada", "short")
	asRoot := func(class string, args ...string) string {
		return run(t, f.tool(class, append(args, "--command-config", root)...))
	}
	attempts := func(group string, topics ...string) []string {
		return lines(run(t, java(t, "Attempts", append([]string{f.bootstrap, ada, group}, topics...)...)))
	}

	// The ACLs come before the user.
	asRoot(aclsTool, "--add", "--allow-principal", "User:ada", "--allow-host", "127.0.0.1", "--producer", "--consumer",
		"--topic", "shop.", "--group", "shop.", "--resource-pattern-type", "prefixed")
	asRoot(aclsTool, "--add", "--deny-principal", "User:*", "--deny-host", "127.0.0.0/8", "--operation", "Write", "--topic", "shop.prices")
	asRoot(configsTool, "--alter", "--user", "ada", "--add-config", "SCRAM-SHA-512=[iterations=8192,password=short]")
	wantMatches(t, asRoot(configsTool, "--describe", "--entity-type", "users"),
		`'ada' are SCRAM-SHA-512=iterations=8192$`, `'root' are SCRAM-SHA-256=iterations=16384, SCRAM-SHA-512=iterations=16384$`)
	wantMatches(t, asRoot(aclsTool, "--list", "--topic", "shop.prices", "--resource-pattern-type", "match"),
		`name=shop\., patternType=PREFIXED`, `principal=User:ada, host=127\.0\.0\.1, operation=CREATE, permissionType=ALLOW`,
		`principal=User:\*, host=127\.0\.0\.0/8, operation=WRITE, permissionType=DENY`, `principal=User:root, host=\*, operation=ALL, permissionType=ALLOW`)
	wantLines(t, "ada's attempts", attempts("shop.till", topics...), []string{
		"shop.orders: [CREATE, DESCRIBE, READ, WRITE], wrote, read first",
		"shop.prices: [CREATE, DESCRIBE, READ], TopicAuthorizationException, read first",
		"private: TopicAuthorizationException, TopicAuthorizationException, TopicAuthorizationException",
	})

	asRoot(aclsTool, "--remove", "--force", "--topic", "shop.prices")
	wantLines(t, "her attempts without the denial, in another group", attempts("other", topics[:2]...), []string{
		"shop.orders: [CREATE, DESCRIBE, READ, WRITE], wrote, GroupAuthorizationException",
		"shop.prices: [CREATE, DESCRIBE, READ, WRITE], wrote, GroupAuthorizationException",
	})
	wantLines(t, "the prices", f.readValues("shop.prices"), []string{"first", "attempt"})

	asRoot(configsTool, "--alter", "--user", "ada", "--delete-config", "SCRAM-SHA-512")
	if users, err := f.client.ListUsers(f.context()); err != nil || len(users) != 1 {
		t.Errorf("the users are %v, %v", users, err)
	}
}
