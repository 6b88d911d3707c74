package brokercmd

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
)

var errNoStart = errors.New("the disk is on fire")

// runUntilStart runs a command line whose node fails to start, and returns the
// configuration that it was given, if things got that far.
func runUntilStart(t *testing.T, args ...string) (cfg *broker.Config, code int, stderr string) {
	t.Helper()
	start := func(c broker.Config) (Node, error) {
		cfg = &c
		return nil, errNoStart
	}
	var out, errOut strings.Builder
	code = run(t.Context(), start, args, &out, &errOut)
	if out.Len() > 0 {
		t.Errorf("stdout = %q, want nothing", out.String())
	}
	return cfg, code, errOut.String()
}

func writeFile(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestFlagsWinOverVariablesAndVariablesOverTheFile(t *testing.T) {
	t.Setenv("MILLPOND_CONFIG", writeFile(t, "node.conf", "\ufeff# Saved on Windows.\r\n\r\n"+
		"id = 1\r\nrack = file\r\ndir = \"my data #2\"\r\npeers = 1=a:1, 2=b:2, 3=[::1]:3\r\nlog-level=error"))
	t.Setenv("MILLPOND_ID", "2")
	t.Setenv("MILLPOND_RACK", "variable")
	t.Setenv("MILLPOND_LOG_LEVEL", "debug")
	t.Setenv("MILLPOND_JOIN", "")

	got, _, stderr := runUntilStart(t, "serve", "--id", "3", "--listen", ":1", "--advertise", "c:3", "--route", "1=x:1", "--route", "2=y:2", "--http-listen", ":4")
	if got == nil {
		t.Fatalf("no node was started: %s", stderr)
	}
	if !got.Logger.Enabled(t.Context(), slog.LevelDebug) {
		t.Error("the logger drops debug messages")
	}
	want := &broker.Config{
		ID: 3, Dir: "my data #2", Listen: ":1", Advertise: "c:3", HTTPListen: ":4", Rack: "variable", Logger: got.Logger,
		Peers:  map[int]string{1: "a:1", 2: "b:2", 3: "[::1]:3"},
		Routes: map[int]string{1: "x:1", 2: "y:2"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("config = %+v, want %+v", got, want)
	}
}

func TestFailureToStartExitsWithOne(t *testing.T) {
	_, code, stderr := runUntilStart(t, "serve")
	if want := "broker: the disk is on fire\n"; code != 1 || stderr != want {
		t.Errorf("exit %d with %q, want exit 1 with %q", code, stderr, want)
	}
}

// failedNode has met a fatal condition after it started.
type failedNode struct{ closed bool }

func (n *failedNode) Err() error { return errors.New("the cluster refuses this broker") }

func (n *failedNode) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

func (n *failedNode) Close() error {
	n.closed = true
	return nil
}

func TestNodeThatFailsLaterIsClosedAndExitsWithOne(t *testing.T) {
	node := &failedNode{}
	var out strings.Builder
	code := run(t.Context(), func(broker.Config) (Node, error) { return node, nil }, []string{"serve"}, &out, &out)
	if want := "broker: the cluster refuses this broker\n"; code != 1 || out.String() != want || !node.closed {
		t.Errorf("exit %d with %q, closed = %v; want exit 1 with %q after closing", code, out.String(), node.closed, want)
	}
}

func wantMisuse(t *testing.T, want string, args ...string) {
	t.Helper()
	cfg, code, stderr := runUntilStart(t, args...)
	if cfg != nil || code != 2 || !strings.Contains(stderr, want) {
		t.Errorf("%q: started = %v, exit %d with %q; want exit 2 with %q", args, cfg != nil, code, stderr, want)
	}
}

func TestMisuseExitsWithTwoAndStartsNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	for line, want := range map[string]string{
		"":                               "name a command",
		"serv":                           "Did you mean this?",
		"serve now":                      `"now"`,
		"serve --lisen :1":               "unknown flag: --lisen",
		"serve --id 0":                   "from 1 to",
		"serve --dir=":                   "--dir is empty",
		"serve --listen 7420":            "HOST:PORT",
		"serve --listen a:70000":         "65535",
		"serve --peers a:1":              "want ID=HOST:PORT",
		"serve --peers 1=a:1,1=b:1":      "node 1 is listed twice",
		"serve --peers 1=a:1,2=a:1":      "node 1 has the same address",
		"serve --id 2 --peers 1=a:1":     "does not list this node",
		"serve --peers 1=a:1 --join b:1": "only one of them",
		"serve --log-level loud":         "debug, info, warn and error",
		"serve --config missing.conf":    "missing.conf",
		"local --nodes 0":                "from 1 to 15",
		"local --port 65534":             "from 1 to 65533",
	} {
		wantMisuse(t, want, strings.Fields(line)...)
	}
}

func TestBadVariableIsNamed(t *testing.T) {
	t.Setenv("MILLPOND_PPROF_LISTEN", "yes")
	wantMisuse(t, `MILLPOND_PPROF_LISTEN: invalid argument "yes"`, "serve")
}

func TestBadConfigFileIsRefusedWithItsLine(t *testing.T) {
	for text, want := range map[string]string{
		"id = 1\nadvertize = a:1":  `node.conf:2: unknown key "advertize"; the nearest is "advertise"`,
		"log_level = info":         `the nearest is "log-level"`,
		"config = other.conf":      `unknown key "config"`,
		"id = 1\n\nid = 2":         `node.conf:3: "id" is set twice`,
		"id: 1":                    `want 'key = value'`,
		"id = one":                 `node.conf:1: invalid argument "one"`,
		"dir = /data # the SSD":    "a comment needs a line of its own",
		`dir = "/data`:             "not one quoted string",
		"\xff\xfei\x00d\x00=\x001": "ends in the middle of a UTF-16 character",
	} {
		wantMisuse(t, want, "serve", "--config", writeFile(t, "node.conf", text))
	}
}

func TestLocalRefusesADirectoryItCannotResume(t *testing.T) {
	for saved, want := range map[string]string{
		`{"format":1,"nodes":5,"port":9000}`: "made with --nodes 5 --port 9000",
		`{"format":2}`:                       "has format 2",
		`{"format":1,"no`:                    "is damaged",
	} {
		dir := filepath.Dir(writeFile(t, layoutFile, saved))
		_, code, stderr := runUntilStart(t, "local", "--dir", dir, "--nodes", "3")
		if code != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit %d with %q, want exit 1 with %q", saved, code, stderr, want)
		}
	}
}

func TestServeAndLocalRefuseEachOthersDirectory(t *testing.T) {
	local := filepath.Dir(writeFile(t, layoutFile, `{"format":1,"nodes":3,"port":7420}`))
	wantMisuse(t, "holds a cluster of 'broker local'", "serve", "--dir", local)

	node := filepath.Dir(writeFile(t, identityFile, "{}"))
	_, code, stderr := runUntilStart(t, "local", "--dir", node)
	if want := "holds a node of 'broker serve'"; code != 1 || !strings.Contains(stderr, want) {
		t.Errorf("exit %d with %q, want exit 1 with %q", code, stderr, want)
	}
	if hasFile(node, layoutFile) {
		t.Error("local wrote its layout into the node's directory")
	}

	testkit.Must(t, (layout{Format: layoutFormat, Nodes: 3, Port: 7420}).save(vfs.OS, node))
	if cfg, _, stderr := runUntilStart(t, "serve", "--dir", node); cfg == nil {
		t.Errorf("a node that already shares its directory was not started: %s", stderr)
	}
}

func TestPrintedCommandsSurviveTheShell(t *testing.T) {
	words := []string{"plain", "two words", "it's", "a$HOME/b", "1=a:1,2=b:2", "x*y"}
	out, err := exec.Command("sh", "-c", `printf '%s\n' `+shellLine(words...)).Output()
	if want := strings.Join(words, "\n") + "\n"; err != nil || string(out) != want {
		t.Errorf("the shell saw %q (%v), want %q", out, err, want)
	}
}
