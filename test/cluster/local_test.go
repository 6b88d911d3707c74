package cluster_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
)

// localCommand reserves the Kafka and HTTP ports. Left to follow --port, they could be another test's.
func localCommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	first := reservePorts(t, 6).First
	flags := []string{"local", "--kafka-port", fmt.Sprint(first), "--http-port", fmt.Sprint(first + 3)}
	return exec.Command(program(t, "./cmd/broker"), append(flags, args...)...)
}

// startLocal runs `broker local` and reads what it prints once it is ready.
func startLocal(t *testing.T, args ...string) (local *child, brokers string, pids []int) {
	t.Helper()
	cmd := localCommand(t, args...)
	cmd.Env = append(os.Environ(), "MILLPOND_LISTEN=127.0.0.1:0") // Meant for `serve`; the children must not see it.
	local = spawn(t, cmd)
	brokers = local.stdout.await(t, `export MILLPOND_BROKERS=(\S+)\n`)[0]
	for i, addr := range strings.Split(brokers, ",") {
		pids = append(pids, atois(t, local.stdout.await(t, fmt.Sprintf(`%d +%s +(\d+) `, i+1, addr)))...)
	}
	return local, brokers, pids
}

func TestLocalOutlivesAKilledNodeAndKeepsItsData(t *testing.T) {
	t.Parallel()
	ports, dir := reservePorts(t, 3), filepath.Join(tempDir(t), "it's my data")
	local, brokers, pids := startLocal(t, "--dir", dir, "--port", fmt.Sprint(ports.First))
	if len(pids) != 3 {
		t.Fatalf("the nodes' pids are %v, want three", pids)
	}
	runCLI(t, brokers, "", "topic", "create", "greetings")
	runCLI(t, brokers, "one\n", "produce", "greetings")
	for _, printed := range []string{`Metrics are at (\S+)`, `web console is at (\S+)`} {
		page, err := http.Get(local.stdout.await(t, printed)[0])
		testkit.Must(t, err)
		testkit.Must(t, page.Body.Close())
		if page.StatusCode != http.StatusOK {
			t.Errorf("%s got %s", page.Request.URL, page.Status)
		}
	}

	testkit.Must(t, syscall.Kill(pids[0], syscall.SIGKILL))
	advice := local.stderr.await(t, `(?s)node 1 .*killed.*To restart it.*?\n(.*?)\n`)[0]
	runCLI(t, brokers, "two\n", "produce", "greetings")
	restarted := spawn(t, exec.Command("sh", "-c", "exec "+advice))
	awaitHealthyByCLI(t, brokers)
	restarted.terminate(t)
	local.terminate(t)
	if slices.ContainsFunc(pids, alive) {
		t.Errorf("one of %v outlived a clean stop", pids)
	}

	local, brokers, _ = startLocal(t, "--dir", dir)
	if got := runCLI(t, brokers, "", "consume", "greetings", "-e"); got != "one\ntwo\n" {
		t.Errorf("the second run holds %q", got)
	}
	local.terminate(t)
}

func TestKilledLocalLeavesNoProcessBehind(t *testing.T) {
	t.Parallel()
	local, _, pids := startLocal(t, "--dir", tempDir(t), "--port", fmt.Sprint(reservePorts(t, 3).First))
	local.Kill()
	awaitGone(t, pids...)
}

func TestLocalRefusesAPortInUseBeforeWritingAnything(t *testing.T) {
	t.Parallel()
	ports, dir := reservePorts(t, 3), tempDir(t)
	taken, err := net.Listen("tcp", ports.Addr(1))
	testkit.Must(t, err)
	defer taken.Close()
	local := spawn(t, localCommand(t, "--dir", dir, "--port", fmt.Sprint(ports.First)))
	wantRefusal(t, local, ports.Addr(1), "in use", "--port")
	if files, err := os.ReadDir(dir); err != nil || len(files) > 0 {
		t.Errorf("the directory holds %v (%v)", files, err)
	}
}

func TestLocalSaysWhyANodeDidNotStart(t *testing.T) {
	t.Parallel()
	ports, dir := reservePorts(t, 3), tempDir(t)
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "node-2"), nil, 0o600))
	local := spawn(t, localCommand(t, "--dir", dir, "--port", fmt.Sprint(ports.First)))
	wantRefusal(t, local, "node 2 ", "not a directory")
	for i := range 3 {
		listener, err := net.Listen("tcp", ports.Addr(i))
		testkit.Must(t, err) // Or a node was left running.
		listener.Close()
	}
}
