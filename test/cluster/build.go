package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"time"
)

const (
	modulePath = "github.com/millpond-log/millpond"
	// buildTimeout allows for an empty build cache and for downloading modules.
	buildTimeout = 10 * time.Minute
)

var builds = struct {
	sync.Mutex
	programs map[string]string
}{programs: make(map[string]string)}

// Build compiles one of Millpond's programs, such as "./cmd/client", and returns
// the path of the executable. Each is built once per process, from the version
// of Millpond that the module in the working directory uses.
func Build(pkg string) (string, error) {
	builds.Lock()
	defer builds.Unlock()
	if program, ok := builds.programs[pkg]; ok {
		return program, nil
	}
	root, err := moduleRoot()
	if err != nil {
		return "", fmt.Errorf("find Millpond's source (without it, set Config.Binary): %w", err)
	}
	dir, err := TempDir()
	if err != nil {
		return "", err
	}
	// Building inside Millpond's module uses its go.sum. The caller's own lacks
	// the broker's dependencies, since it imports only the client and this package.
	// Stack traces and profiles do not need the debugger's tables, which are half of linking.
	program := filepath.Join(dir, path.Base(pkg))
	cmd := exec.Command("go", "build", "-C", root, "-buildvcs=false", "-ldflags=-s -w", "-o", program)
	if ownTest() {
		cmd.Args = append(cmd.Args, "-tags=invariants")
	}
	cmd.Args = append(cmd.Args, pkg)
	cmd.Env = append(os.Environ(), "GOWORK=off", "GOTMPDIR="+dir)
	if _, err := output(cmd); err != nil {
		return "", err
	}
	builds.programs[pkg] = program
	return program, nil
}

// ownTest says whether this process is one of the tests under Millpond's test directory. Their brokers
// check invariants. The examples, the benchmark and other modules get the broker as it is shipped.
func ownTest() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && strings.HasPrefix(info.Path, modulePath+"/test/")
}

var moduleRoot = sync.OnceValues(func() (string, error) {
	root, err := output(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", modulePath))
	if err != nil {
		return "", err
	}
	if root == "" {
		return "", errors.New("the module is vendored or not downloaded")
	}
	// go test reuses a passing result until something that the test read has changed.
	// It cannot see what the compiler reads, so list the source directories here.
	return root, filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
		if path != root && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return filepath.SkipDir
		}
		return nil
	})
})

func output(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	p, err := StartProcess(cmd)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), buildTimeout)
	defer cancel()
	if err := p.Wait(ctx); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", strings.Join(cmd.Args, " "), err, stderr.String())
	}
	return strings.TrimSpace(stdout.String()), nil
}
