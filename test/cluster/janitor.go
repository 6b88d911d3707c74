package cluster

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// Each line of input replaces the list of process groups. The input ends when
// our process does. A dying broker can still create a file, hence the second rm.
const janitorScript = `
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done
rm -rf "$1" || { sleep 1; rm -rf "$1"; }`

// The janitor is a shell that outlives this process by a moment, to kill its
// children and delete its files. Deferred calls cannot do that: they do not run
// after SIGKILL, os.Exit or a test's timeout.
type janitor struct {
	dir string

	mu     sync.Mutex
	input  io.Writer
	groups map[int]bool
}

var theJanitor = sync.OnceValues(func() (*janitor, error) {
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "millpond-")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("/bin/sh", "-c", janitorScript, "millpond-janitor", dir)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Out of reach of Ctrl-C.
	input, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start the clean-up process: %w", err), os.Remove(dir))
	}
	return &janitor{dir: dir, input: input, groups: make(map[int]bool)}, nil
})

// TempDir creates a directory under [os.TempDir] that is deleted when the
// calling process ends, even by SIGKILL.
func TempDir() (string, error) {
	j, err := theJanitor()
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(j.dir, "")
}

func (j *janitor) watch(group int) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.groups[group] = true
	return j.send()
}

// forget keeps the janitor from killing a stranger who is given the same id later.
func (j *janitor) forget(group int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.groups, group)
	_ = j.send() // A janitor that is gone kills nobody.
}

func (j *janitor) send() error {
	var line strings.Builder
	for group := range j.groups {
		fmt.Fprintf(&line, "%d ", group)
	}
	if _, err := fmt.Fprintln(j.input, line.String()); err != nil {
		return fmt.Errorf("reach the clean-up process: %w", err)
	}
	return nil
}
