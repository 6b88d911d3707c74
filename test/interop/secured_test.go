//go:build interop

package interop

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

const shopPassword = "a long password"

// securedFixture has no users. Its client has the admin certificate.
func securedFixture(t *testing.T, config cluster.Config) *fixture {
	t.Helper()
	config.NoProxies, config.Kafka, config.Secured = true, true, true
	f := &fixture{t: t, Cluster: cluster.New(t, config)}
	f.bootstrap = strings.Join(f.KafkaAddrs(), ",")
	admin, err := f.AdminTLS()
	testkit.Must(t, err)
	f.client, err = client.New(client.Config{Brokers: f.Addrs(), TLS: admin})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = f.client.Close() })
	return f
}

// newSecuredFixture has the user "shop", with no more than it takes to copy from "in" to "out".
func newSecuredFixture(t *testing.T) *fixture {
	t.Helper()
	f := securedFixture(t, cluster.Config{})
	for _, topic := range []string{"in", "out", "private"} {
		f.createTopic(topic, 1)
	}
	testkit.Must(t, f.client.CreateUser(f.context(), "shop", shopPassword))
	testkit.Must(t, f.client.Grant(f.context(), "shop",
		client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: "in"},
		client.ACL{Permission: client.PermissionWrite, Kind: client.ResourceTopic, Name: "out"},
		client.ACL{Permission: client.PermissionRead, Kind: client.ResourceGroup, Name: "java"},
		client.ACL{Permission: client.PermissionRead, Kind: client.ResourceGroup, Name: "kcat"},
		client.ACL{Permission: client.PermissionWrite, Kind: client.ResourceTransactionalID, Name: "java"},
	))
	return f
}

func (f *fixture) wantRefusal(cmd *exec.Cmd, pattern string) {
	t := f.t
	t.Helper()
	refused := spawn(t, cmd)
	if refused.Wait(f.context()) == nil {
		t.Errorf("%s succeeded", refused.name)
	}
	wantMatches(t, refused.stderr.String(), pattern)
}

func TestJavaAndKcatLogInWithEachMechanismAndKeepToTheirACLs(t *testing.T) {
	f := newSecuredFixture(t)
	f.produceValues("in", []string{"order"})
	ca := filepath.Join(f.CertDir(), "ca.crt")
	kcat := func(mechanism, password string, args ...string) *exec.Cmd {
		return f.kcat(append([]string{
			"-X", "security.protocol=SASL_SSL", "-X", "ssl.ca.location=" + ca,
			"-X", "sasl.mechanism=" + mechanism, "-X", "sasl.username=shop", "-X", "sasl.password=" + password,
		}, args...)...)
	}

	wantLines(t, "Java's output", lines(run(t, java(t, "Secured", f.bootstrap, ca, shopPassword))),
		[]string{"[in, out]", "TopicAuthorizationException", "GroupAuthorizationException", "SaslAuthenticationException"})

	wantLines(t, "read by kcat", lines(run(t, kcat("SCRAM-SHA-512", shopPassword, "-G", "kcat", "-X", "auto.offset.reset=earliest", "-e", "in"))), []string{"order"})
	run(t, withInput(kcat("SCRAM-SHA-256", shopPassword, "-P", "-t", "out", "-X", "enable.idempotence=true"), []string{"order by kcat"}))
	f.wantRefusal(withInput(kcat("PLAIN", shopPassword, "-P", "-t", "in"), []string{"forged"}), `Topic authorization failed`)
	f.wantRefusal(kcat("SCRAM-SHA-512", "the wrong password", "-L", "-m", "1"), `the user or the password is wrong`)

	wantLines(t, "written", f.readValues("out"), []string{"order by Java", "order by kcat"})
	if byJava, byKcat := f.committed("java", "in"), f.committed("kcat", "in"); byJava != 1 || byKcat != 1 {
		t.Errorf("Java committed offset %d, and kcat %d", byJava, byKcat)
	}
}
