package sim_test

import (
	"encoding/binary"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/storage/vfs"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/test/cluster/sim"
)

const (
	// stampsSpread is how long a change takes to be known, durably, to the peers.
	stampsSpread = 3 * time.Second
	rolledBack   = "rejoins its groups as a new member"
)

// ledger is a cluster with one partition, which a leads and b and c follow.
type ledger struct {
	*sim.Cluster
	t       *testing.T
	client  *embedded.Driver
	a, b, c int
	// folder is the partition's, within a data directory.
	folder string
}

func withLedger(t *testing.T, test func(l *ledger)) { withLedgerOn(t, 3, test) }

// withLedgerOn gives each of the brokers a replica.
func withLedgerOn(t *testing.T, brokers int, test func(l *ledger)) {
	t.Parallel()
	sim.Test(t, sim.Config{Brokers: brokers}, func(t *testing.T, c *sim.Cluster) {
		l := &ledger{Cluster: c, t: t, client: c.Connect(client.Config{})}
		topic, err := l.client.CreateTopic(l.client.Ctx, client.TopicSpec{Name: "ledger", ReplicationFactor: int32(brokers)})
		testkit.Must(t, err)
		l.folder = "logs/" + topic.ID + "-0"
		l.client.AwaitHealth()
		l.a = c.Leader("ledger", 0)
		l.b, l.c = c.IDs(l.a)[0], c.IDs(l.a)[1]
		test(l)
	})
}

// write has count records acknowledged, each in an entry of its own.
func (l *ledger) write(prefix string, count int) (values []string) {
	var records []client.Record
	for i := range count {
		values = append(values, fmt.Sprint(prefix, i))
		records = append(records, client.Record{Topic: "ledger", Value: []byte(values[i])})
	}
	l.client.Send(records...)
	return values
}

func ledgerValues(d *embedded.Driver) (values []string) {
	for _, record := range d.Records("ledger") {
		values = append(values, string(record.Value))
	}
	return values
}

func (l *ledger) start(ids ...int) { testkit.Must(l.t, l.Restart(l.t.Context(), ids...)) }

func (l *ledger) stop(ids ...int) {
	for _, id := range ids {
		testkit.Must(l.t, l.Stop(l.t.Context(), id))
	}
}

// expectWhole waits for health, which a kept conflict would prevent, and reads from two leaders.
func (l *ledger) expectWhole(want ...[]string) {
	l.t.Helper()
	testkit.Must(l.t, l.WaitHealthy(testkit.ContextFor(l.t, time.Minute)))
	for range 2 {
		time.Sleep(2 * stampsSpread) // for the preferred replica to lead
		if got := ledgerValues(l.client); !slices.Equal(got, slices.Concat(want...)) {
			l.t.Fatalf("got %v, want %v", got, want)
		}
		l.Kill(l.a)
	}
}

func (l *ledger) expectNoLeader() {
	l.t.Helper()
	time.Sleep(15 * time.Second)
	ctx := testkit.ContextFor(l.t, 5*time.Second)
	if offsets, err := l.client.ListOffsets(ctx, client.OffsetQuery{Topic: "ledger"}); err == nil {
		l.t.Fatalf("the partition serves, with %+v", offsets)
	}
}

// files returns what is at a path within a broker's directory, by that path.
func (l *ledger) files(id int, path string) map[string][]byte {
	disk, full, found := l.Disk(id), filepath.Join(l.Dir(id), path), map[string][]byte{}
	info, err := disk.Stat(full)
	testkit.Must(l.t, err)
	if !info.IsDir {
		found[path], err = vfs.ReadFile(disk, full)
		testkit.Must(l.t, err)
		return found
	}
	names, err := disk.ReadDir(full)
	testkit.Must(l.t, err)
	for _, name := range names {
		maps.Copy(found, l.files(id, filepath.Join(path, name)))
	}
	return found
}

func writeFiles(t *testing.T, disk vfs.FS, dir string, files map[string][]byte) {
	for path, data := range files {
		path = filepath.Join(dir, path)
		testkit.Must(t, disk.MkdirAll(filepath.Dir(path)), vfs.WriteFileAtomic(disk, path, data))
	}
}

// snapshot returns a function that kills b and puts back a part of its directory, or all of it.
func (l *ledger) snapshot(part string) (rollBack func()) {
	if part == "" {
		whole := l.Snapshot(l.b)
		return func() { l.Restore(l.b, whole) }
	}
	files := l.files(l.b, part)
	return func() {
		l.Kill(l.b)
		testkit.Must(l.t, l.Disk(l.b).RemoveAll(filepath.Join(l.Dir(l.b), part)))
		writeFiles(l.t, l.Disk(l.b), l.Dir(l.b), files)
	}
}

// segments returns the paths of b's segments, oldest first.
func (l *ledger) segments() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.files(l.b, l.folder))), func(path string) bool { return filepath.Ext(path) != ".log" })
}

// cutLog kills b and leaves the first frames of its last segment.
func (l *ledger) cutLog(frames int) {
	l.Kill(l.b)
	files, paths := l.files(l.b, l.folder), l.segments()
	path, end := paths[len(paths)-1], uint32(0)
	for range frames {
		header := files[path][end:]
		end += 44 + binary.LittleEndian.Uint32(header[32:]) + binary.LittleEndian.Uint32(header[36:])
	}
	writeFiles(l.t, l.Disk(l.b), l.Dir(l.b), map[string][]byte{path: files[path][:end]})
}
