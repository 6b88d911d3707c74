//go:build interop

package interop

import (
	"context"
	"crypto/tls"
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

const franzPackage = "github.com/twmb/franz-go/pkg/kgo"

// franzExceptions has those of franz-go's tests that do not pass: the outcome, and what each line that the test prints must match.
var franzExceptions = map[string]struct{ outcome, reason string }{
	// These two want an internal topic, and must fail for nothing else.
	"TestConsumeRegex":           {"FAIL", "__consumer_offsets|NOT DELETING"},
	"Test848RegexBrokerResolves": {"FAIL", "__consumer_offsets|NOT DELETING"},
	// It wants a broker that takes unsigned tokens.
	"TestOAuthAuth": {"SKIP", "OAUTHBEARER"},
	// Kafka 4 too advertises Produce 0, for librdkafka's sake.
	"TestIssueProduceBrokerTooOldFailsRecords": {"SKIP", "still takes produce v2|deleting topic"},
}

const noShareGroups = "does not support share groups"

// The tests are built from the module cache, at the version in go.mod.
func TestFranzGosOwnIntegrationTestsPass(t *testing.T) {
	source := strings.TrimSpace(run(t, exec.Command("go", "list", "-f", "{{.Dir}}", franzPackage)))
	binary := filepath.Join(tempDir(t), "kgo.test")
	run(t, exec.Command("go", "test", "-c", "-vet=off", "-o", binary, franzPackage))
	tests := testsThatUseABroker(t, source)
	if !slices.Contains(tests, "TestGroupETL") || !slices.Contains(tests, "TestTxnEtl") {
		t.Fatalf("the main tests are not among those found: %v", tests)
	}
	if only := os.Getenv("FRANZ_TESTS"); only != "" {
		tests = strings.Split(only, ",")
	}

	f := newFixture(t)
	f.hastenConsumerGroups()
	cmd := exec.Command(binary, "-test.v", "-test.parallel=4", "-test.run", "^("+strings.Join(tests, "|")+")$")
	cmd.Env = append(os.Environ(), "KGO_SEEDS="+f.bootstrap, "KGO_TEST_RF=3", "KGO_TEST_RECORDS=20000",
		"KGO_TEST_SCRAM_SEEDS="+startSecuredBehindPlainRelay(t), "KGO_TEST_SCRAM=shop:"+shopPassword)
	suite := spawn(t, cmd)
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	_ = suite.Wait(ctx) // One failure is expected, so each test is judged by its own line.

	outcomes, printed := parseTestOutput(suite.stdout.String())
	for _, name := range tests {
		if outcomes[name] == "" {
			t.Errorf("%s did not end:\n%s", name, printed[name])
		}
	}
	counts := map[string]int{}
	for name, outcome := range outcomes {
		counts[outcome]++
		want, excepted := franzExceptions[name]
		switch {
		case excepted && outcome == want.outcome && everyLineMatches(printed[name], want.reason):
		case !excepted && outcome == "PASS":
		case outcome == "SKIP" && strings.Contains(printed[name], noShareGroups):
		default:
			t.Errorf("%s: %s\n%s", name, outcome, printed[name])
		}
	}
	t.Logf("%d tests; with their subtests: %v", len(tests), counts)
}

func everyLineMatches(text, pattern string) bool {
	return text != "" && len(regexp.MustCompile("(?m)^.*("+pattern+").*$").FindAllString(text, -1)) == len(lines(text))
}

// testsThatUseABroker returns the tests that reach, through any of their package's
// test functions, an address from the environment. The others test only the client.
func testsThatUseABroker(t *testing.T, dir string) (tests []string) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dir, "*_test.go"))
	testkit.Must(t, err)
	mentionedBy := map[string][]string{}
	for _, path := range files {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		testkit.Must(t, err)
		for _, declaration := range file.Decls {
			if function, ok := declaration.(*ast.FuncDecl); ok && function.Recv == nil {
				for node := range ast.Preorder(function.Body) {
					if name, ok := node.(*ast.Ident); ok {
						mentionedBy[name.Name] = append(mentionedBy[name.Name], function.Name.Name)
					}
				}
			}
		}
	}
	reached := []string{"getSeedBrokers", "scramSeeds", "oauthSeeds"}
	for i := 0; i < len(reached); i++ {
		for _, function := range mentionedBy[reached[i]] {
			if !slices.Contains(reached, function) {
				reached = append(reached, function)
			}
		}
	}
	return slices.DeleteFunc(reached, func(name string) bool { return !strings.HasPrefix(name, "Test") })
}

var (
	testHeading = regexp.MustCompile(`^=== \w+ +(\S+)`)
	testOutcome = regexp.MustCompile(`^ *--- (\w+): (\S+)`)
)

// parseTestOutput reads what a test binary prints with -test.v.
func parseTestOutput(output string) (outcomes, printed map[string]string) {
	outcomes, printed = map[string]string{}, map[string]string{}
	current := ""
	for line := range strings.Lines(output) {
		if match := testHeading.FindStringSubmatch(line); match != nil {
			current = match[1]
		} else if match := testOutcome.FindStringSubmatch(line); match != nil {
			outcomes[match[2]] = match[1]
		} else if strings.HasPrefix(line, " ") {
			printed[current] += line
		}
	}
	return outcomes, printed
}

// startSecuredBehindPlainRelay returns the plain address of a secured broker with the user "shop". franz-go's SCRAM tests cannot use TLS.
func startSecuredBehindPlainRelay(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testkit.Must(t, err)
	ports := reservePorts(t, 1)
	brokers := cluster.New(t, cluster.Config{Brokers: 1, NoProxies: true, Secured: true, Prepare: func(_ int, cmd *exec.Cmd) {
		cmd.Args = append(cmd.Args, "--kafka-listen", ports.Addr(0), "--kafka-advertise", listener.Addr().String())
	}})
	config, err := brokers.AdminTLS()
	testkit.Must(t, err)
	admin, err := client.New(client.Config{Brokers: brokers.Addrs(), TLS: config})
	testkit.Must(t, err)
	testkit.Must(t, errors.Join(admin.CreateUser(t.Context(), "shop", shopPassword), admin.Close()))

	dialer := tls.Dialer{Config: &tls.Config{RootCAs: config.RootCAs, MinVersion: tls.VersionTLS12}}
	var relays sync.WaitGroup
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // Either end may close.
		to.Close()
		from.Close()
	}
	relays.Go(func() {
		for {
			plain, err := listener.Accept()
			if err != nil {
				return
			}
			secure, err := dialer.DialContext(t.Context(), "tcp", ports.Addr(0))
			if err != nil {
				t.Errorf("dial the secured broker: %v", err)
				plain.Close()
				continue
			}
			relays.Go(func() { relay(plain, secure) })
			relays.Go(func() { relay(secure, plain) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		relays.Wait()
	})
	return listener.Addr().String()
}
