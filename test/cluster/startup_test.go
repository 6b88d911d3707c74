package cluster_test

import (
	"encoding/json"
	"io/fs"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

func serve(t *testing.T, args ...string) *child {
	t.Helper()
	return spawn(t, exec.Command(program(t, "./cmd/broker"), append([]string{"serve"}, args...)...))
}

// wantRefusal expects exit code 1, and a last line that matches every pattern.
func wantRefusal(t *testing.T, c *child, patterns ...string) {
	t.Helper()
	c.wantExit(t, 1)
	stderr := c.stderr.String()
	message := stderr[max(0, strings.LastIndex(stderr, "\nbroker: ")):]
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(message) {
			t.Errorf("the message %q does not match %s", message, pattern)
		}
	}
}

// snapshot returns the contents of every file under dir, by path.
func snapshot(dir string) (map[string]string, error) {
	files := make(map[string]string)
	return files, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	})
}

func TestPortInUseIsRefusedAndAnotherThenWorks(t *testing.T) {
	t.Parallel()
	ports, dir := reservePorts(t, 2), tempDir(t)
	taken, err := net.Listen("tcp", ports.Addr(0))
	testkit.Must(t, err)
	defer taken.Close()
	wantRefusal(t, serve(t, "--dir", dir, "--listen", ports.Addr(0)), ports.Addr(0), "in use")

	node := serve(t, "--dir", dir, "--listen", ports.Addr(1))
	runCLI(t, ports.Addr(1), "", "topic", "create", "works")
	node.terminate(t)
}

func TestLockedDirectoryIsRefused(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Brokers: 1}, nil)
	f.append(3)
	second := serve(t, "--dir", f.Dir(1), "--listen", reservePorts(t, 1).Addr(0))
	wantRefusal(t, second, regexp.QuoteMeta(f.Dir(1)), "lock|in use")
	f.append(3)
	f.wantLog()
}

func TestNewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	f := newFixture(t, cluster.Config{Brokers: 1}, nil)
	f.append(3)
	testkit.Must(t, f.Stop(f.ctx, 1))
	path := filepath.Join(f.Dir(1), "node.json")
	original, err := os.ReadFile(path)
	testkit.Must(t, err)
	var fields map[string]json.RawMessage
	testkit.Must(t, json.Unmarshal(original, &fields))
	fields["format"] = json.RawMessage("999")
	newer, err := json.Marshal(fields)
	testkit.Must(t, err)
	testkit.Must(t, os.WriteFile(path, newer, 0o600))
	before, err := snapshot(f.Dir(1))
	testkit.Must(t, err)

	wantRefusal(t, serve(t, "--dir", f.Dir(1), "--listen", reservePorts(t, 1).Addr(0)), "format", "999")
	after, err := snapshot(f.Dir(1))
	testkit.Must(t, err)
	if !maps.Equal(before, after) {
		t.Error("the refused directory was changed")
	}
}

func TestDirectoryOfAnotherClusterIsRefused(t *testing.T) {
	t.Parallel()
	var command []string
	ours := newFixture(t, cluster.Config{Prepare: func(id int, cmd *exec.Cmd) {
		if id == 3 {
			command = cmd.Args[2:]
		}
	}}, nil)
	theirs := newFixture(t, cluster.Config{}, nil)
	ours.append(3)
	theirs.append(5)
	ours.Kill(3)
	theirs.Kill(theirs.IDs()...)

	// The last --dir wins: our broker 3 starts on the disk of theirs.
	wantRefusal(t, serve(t, append(command, "--dir", theirs.Dir(3))...), "cluster")

	ours.restart(3)
	ours.append(3)
	ours.wantLog()
	theirs.restart(theirs.IDs()...)
	theirs.wantLogOn(3)
}

func TestProfilesAreServedOnRequest(t *testing.T) {
	t.Parallel()
	node := serve(t, "--dir", tempDir(t), "--listen", "127.0.0.1:0", "--pprof-listen", "127.0.0.1:0")
	url := node.stderr.await(t, `url=(\S+)\n`)[0]
	response, err := (&http.Client{Timeout: patience}).Get(url + "heap")
	testkit.Must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("%sheap: %s", url, response.Status)
	}
	node.terminate(t)
}
