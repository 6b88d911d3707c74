package brokercmd

import (
	"flag"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/testkit"
)

// unit is the settings of deploy/millpond.service, each with the words of all its lines.
type unit map[string][]string

func readUnit(t *testing.T) unit {
	text, err := os.ReadFile("../../../deploy/millpond.service")
	testkit.Must(t, err)
	u := unit{}
	for line := range strings.Lines(string(text)) {
		if key, value, ok := strings.Cut(line, "="); ok && !strings.HasPrefix(key, "#") {
			u[key] = append(u[key], strings.Fields(value)...)
		}
	}
	return u
}

// restarts follows Restart=on-failure in systemd.service(5).
func (u unit) restarts(status syscall.WaitStatus) bool {
	if status.Signaled() {
		return !slices.Contains([]syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE}, status.Signal())
	}
	return status.ExitStatus() != 0 && !slices.Contains(u["RestartPreventExitStatus"], strconv.Itoa(status.ExitStatus()))
}

type decommissionedNode struct{ failedNode }

func (*decommissionedNode) Err() error { return broker.ErrDecommissioned }

var kept []byte

// endings are the ways in which a node can end its process.
var endings = map[string]func() (Node, error){
	"panic":          func() (Node, error) { panic("a bug") },
	"fatal error":    func() (Node, error) { new(sync.Mutex).Unlock(); return nil, errNoStart },
	"out of memory":  func() (Node, error) { kept = make([]byte, 1<<47); return nil, errNoStart },
	"failure":        func() (Node, error) { return nil, errNoStart },
	"decommissioned": func() (Node, error) { return new(decommissionedNode), nil },
}

func TestTheUnitRestartsEveryCrashAndNeitherAMistakeNorACleanEnd(t *testing.T) {
	const endingVariable = "TEST_ENDING"
	if ending := endings[os.Getenv(endingVariable)]; ending != nil {
		// As LimitCORE does.
		testkit.Must(t, syscall.Setrlimit(syscall.RLIMIT_CORE, new(syscall.Rlimit)))
		os.Args = append([]string{"broker"}, flag.Args()...)
		syscall.Exit(Main(func(broker.Config) (Node, error) { return ending() }))
	}
	u := readUnit(t)
	testkit.WantEqual(t, "Restart", u["Restart"], "on-failure")
	testkit.WantEqual(t, "LimitCORE", u["LimitCORE"], "0")
	for _, test := range []struct {
		ending, settings, says string
		restarted              bool
	}{
		{"panic", "", "panic: a bug", true},
		{"fatal error", "", "fatal error: sync", true},
		{"out of memory", "", "runtime.mallocgc", true}, // The race detector words the message differently.
		{"failure", "", errNoStart.Error(), true},
		{"failure", "no-such-setting = 1", "no-such-setting", false},
		{"decommissioned", "", "decommissioned", false},
	} {
		// The last flag of a name counts.
		args := slices.Concat([]string{"-test.run=^" + t.Name() + "$", "--"}, u["ExecStart"][1:], []string{"--dir", t.TempDir(), "--config", writeFile(t, "broker.conf", test.settings)})
		cmd := exec.CommandContext(testkit.Context(t), os.Args[0], args...)
		cmd.Env = append(slices.Clone(u["Environment"]), endingVariable+"="+test.ending)
		output, _ := cmd.CombinedOutput() // The outcome is in ProcessState.
		if restarted := u.restarts(cmd.ProcessState.Sys().(syscall.WaitStatus)); restarted != test.restarted || !strings.Contains(string(output), test.says) {
			t.Errorf("%+v ended with %v, and restarted is %v:\n%.500s", test, cmd.ProcessState, restarted, output)
		}
	}
}
