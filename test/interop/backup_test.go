//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/seaweed"
	"github.com/millpond-log/millpond/test/cluster"
)

func TestBackupToSeaweedFS(t *testing.T) {
	t.Parallel()
	// The server takes long to start, and is idle meanwhile. A build that fails is tried again, and reported, where it is needed.
	var building sync.WaitGroup
	defer building.Wait()
	building.Go(func() {
		_, _ = cluster.Build("./cmd/client")
		_, _ = cluster.Build("./cmd/broker")
	})
	server := seaweed.Start(t)
	for name, test := range map[string]func(*testing.T, *seaweed.Proxy){
		"paged listings and failed uploads":  backupThroughFaults,
		"verify, and a prune that is killed": backupThroughAPrune,
		"a killed run":                       backupThroughAKill,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server.Proxy(t))
		})
	}
}

func backupThroughFaults(t *testing.T, proxy *seaweed.Proxy) {
	const runs, each = 4, 500
	faults := [runs]seaweed.Fault{seaweed.ServerError, seaweed.CutUpload, seaweed.CorruptUpload, seaweed.LoseAnswer}
	url, source := proxy.URL("faults"), newBackupShell(t)
	proxy.LimitPages(1)
	run(t, source.command("topic", "create", "orders", "-p", "3"))
	var points []backupPoint
	var contents [][]string
	for i, fault := range faults {
		run(t, withInput(source.command("produce", "orders", "-K", ":"), numbered("%[1]d:order %[1]d", i*each, (i+1)*each)))
		before := proxy.Faults()
		proxy.FailWhen(firstTry(http.MethodPut, fault))
		points, contents = append(points, source.backup("run", "--to", url)), append(contents, source.records("orders"))
		if got := proxy.Faults() - before; got < 3 {
			t.Fatalf("%s: %d uploads failed, want a head, an entry and its data", fault, got)
		}
	}
	if first, last := points[0].Bytes, points[runs-1].Bytes; last <= first || last > (runs+1)*first {
		t.Errorf("the first run stored %d bytes, and %d like it stored %d", first, runs, last)
	}
	pages := proxy.Pages()
	if got := source.backup("status", "--from", url); got != points[runs-1] || proxy.Pages()-pages < runs {
		t.Errorf("the status is %+v from %d pages, want %+v from at least %d", got, proxy.Pages()-pages, points[runs-1], runs)
	}

	proxy.FailWhen(firstTry(http.MethodGet, seaweed.CutDownload))
	target := newBackupShell(t)
	run(t, target.command("backup", "restore", "--from", url))
	wantLines(t, "the newest point", target.records("orders"), contents[runs-1])
	run(t, target.command("backup", "restore", "--from", url, "--to-time", points[1].Newest, "--topic", "orders", "--as", "earlier"))
	wantLines(t, "the second point", target.records("earlier"), contents[1])
}

// firstTry spoils the first request for each object.
func firstTry(method string, fault seaweed.Fault) func(*http.Request) seaweed.Fault {
	var tried sync.Map
	return func(r *http.Request) seaweed.Fault {
		if r.Method != method || r.URL.Query().Has("list-type") {
			return seaweed.None
		}
		if _, again := tried.LoadOrStore(r.URL.Path, true); again {
			return seaweed.None
		}
		return fault
	}
}

func backupThroughAKill(t *testing.T, proxy *seaweed.Proxy) {
	url, source := proxy.URL("killed"), newBackupShell(t)
	run(t, source.command("topic", "create", "orders"))
	run(t, withInput(source.command("produce", "orders"), numbered("order %d", 0, 100)))
	earlier, earlierRecords := source.backup("run", "--to", url), source.records("orders")
	const bulkRecords, bulkRecordBytes = 100, 500_000
	run(t, withInput(source.command("produce", "orders"), numbered("%d"+strings.Repeat("x", bulkRecordBytes), 0, bulkRecords)))

	// A run saves its place every two seconds, so the store is slow until it has done so.
	// Every upload after that is cut, which keeps the run in mid-copy.
	const slowUploads, slowUploadTime = 3, 2100 * time.Millisecond
	var saved, stuck atomic.Bool
	var uploads atomic.Int64
	proxy.FailWhen(func(r *http.Request) seaweed.Fault {
		switch {
		case r.Method != http.MethodPut:
		case strings.Contains(r.URL.Path, "/runs/"):
			saved.Store(uploads.Load() > 0)
		case saved.Load():
			stuck.Store(true)
			return seaweed.CutUpload
		case uploads.Add(1) <= slowUploads:
			time.Sleep(slowUploadTime)
		}
		return seaweed.None
	})
	doomed := spawn(t, source.command("backup", "run", "--to", url))
	doomed.await(t, "an upload after it saved its place", func() error {
		if !stuck.Load() {
			return fmt.Errorf("it has begun %d uploads", uploads.Load())
		}
		return nil
	})
	doomed.Kill()
	var uploadedBytes atomic.Int64
	proxy.FailWhen(func(r *http.Request) seaweed.Fault {
		uploadedBytes.Add(max(r.ContentLength, 0))
		return seaweed.None
	})

	left := source.backup("status", "--from", url)
	if left.Newest != earlier.Newest || left.Bytes <= earlier.Bytes {
		t.Fatalf("the killed run left %+v after %+v; want the same time and more bytes", left, earlier)
	}
	target := newBackupShell(t)
	run(t, target.command("backup", "restore", "--from", url))
	wantLines(t, "the earlier point", target.records("orders"), earlierRecords)

	source.backup("run", "--to", url)
	if got := uploadedBytes.Load(); got >= bulkRecords*bulkRecordBytes {
		t.Errorf("the next run uploaded %d bytes, though the killed one had saved %d", got, left.Bytes-earlier.Bytes)
	}
	run(t, target.command("backup", "restore", "--from", url, "--topic", "orders", "--as", "all"))
	got, want := target.records("all"), source.records("orders")
	if len(want) != 100+bulkRecords || !slices.Equal(got, want) {
		t.Errorf("the %d restored records are not the %d originals", len(got), len(want))
	}
}

func backupThroughAPrune(t *testing.T, proxy *seaweed.Proxy) {
	url, source := proxy.URL("pruned"), newBackupShell(t)
	proxy.LimitPages(3)
	run(t, source.command("topic", "create", "orders"))
	run(t, source.command("topic", "create", "bulk"))
	for i := range 3 {
		run(t, withInput(source.command("produce", "orders"), numbered("order %d", i*100, (i+1)*100)))
		run(t, withInput(source.command("produce", "bulk"), numbered("%d"+strings.Repeat("x", 500_000), 0, 4)))
		source.backup("run", "--to", url)
	}
	run(t, source.command("topic", "delete", "bulk", "--yes"))
	horizon, want := source.backup("run", "--to", url), source.records("orders")
	follower := spawn(t, source.command("backup", "run", "--follow", "--interval", "100ms", "--to", url))

	// The first prune deletes two objects, and is then killed.
	var deletes atomic.Int64
	proxy.FailWhen(func(r *http.Request) seaweed.Fault {
		if r.Method == http.MethodDelete && strings.Contains(r.URL.Path, "/log/") && deletes.Add(1) > 2 {
			return seaweed.ServerError
		}
		return seaweed.None
	})
	doomed := spawn(t, source.command("backup", "prune", "--from", url, "--before", horizon.Newest, "--yes"))
	doomed.await(t, "its third delete", func() error {
		if n := deletes.Load(); n <= 2 {
			return fmt.Errorf("it has tried %d", n)
		}
		return nil
	})
	doomed.Kill()
	proxy.FailWhen(firstTry(http.MethodGet, seaweed.CutDownload))
	source.backup("verify", "--from", url)
	proxy.FailWhen(firstTry(http.MethodDelete, seaweed.LoseAnswer))
	source.backup("prune", "--from", url, "--before", horizon.Newest, "--yes")
	proxy.FailWhen(nil)

	run(t, withInput(source.command("produce", "orders"), numbered("order %d", 300, 400)))
	written := time.Now()
	follower.await(t, "the last records to be copied", func() error {
		if newest, _ := time.Parse(time.RFC3339, source.backup("status", "--from", url).Newest); !newest.After(written) {
			return fmt.Errorf("the backup ends at %v", newest)
		}
		return nil
	})
	follower.Kill()
	var downloads atomic.Int64
	proxy.FailWhen(func(r *http.Request) seaweed.Fault {
		if strings.HasSuffix(r.URL.Path, ".data") {
			downloads.Add(1)
		}
		return seaweed.None
	})
	if left := source.backup("verify", "--from", url); horizon.Bytes < 6e6 || left.Bytes > 100e3 || downloads.Load() == 0 {
		t.Errorf("the backup went from %d bytes to %d, and verify read %d data objects", horizon.Bytes, left.Bytes, downloads.Load())
	}
	target := newBackupShell(t)
	run(t, target.command("backup", "restore", "--from", url, "--to-time", horizon.Newest))
	wantLines(t, "the horizon", target.records("orders"), want)
	run(t, target.command("backup", "restore", "--from", url, "--topic", "orders", "--as", "newest"))
	wantLines(t, "the newest point", target.records("newest"), source.records("orders"))
}

// A backupShell runs the client program against a broker of its own.
type backupShell struct {
	t               *testing.T
	program, broker string
}

func newBackupShell(t *testing.T) backupShell {
	t.Helper()
	program, err := cluster.Build("./cmd/client")
	testkit.Must(t, err)
	return backupShell{t, program, cluster.New(t, cluster.Config{Brokers: 1, NoProxies: true}).Addr(1)}
}

func (s backupShell) command(args ...string) *exec.Cmd {
	cmd := exec.Command(s.program, append([]string{"-b", s.broker}, args...)...)
	cmd.Env = append(os.Environ(), seaweed.Env()...)
	return cmd
}

type backupPoint struct {
	Newest string `json:"newest_time"`
	Bytes  int64  `json:"bytes"`
}

func (s backupShell) backup(args ...string) (point backupPoint) {
	s.t.Helper()
	testkit.Must(s.t, json.Unmarshal([]byte(run(s.t, s.command(append([]string{"--json", "backup"}, args...)...))), &point))
	return point
}

// records returns a line for each record, with its place and both of its times.
func (s backupShell) records(topic string) []string {
	s.t.Helper()
	all := sorted(lines(run(s.t, s.command("consume", topic, "-e", "-f", `%p %o %a %e %k %v\n`))))
	if len(all) == 0 {
		s.t.Fatalf("topic %q is empty", topic)
	}
	return all
}
