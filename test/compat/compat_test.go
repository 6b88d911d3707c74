// Package compat_test opens the data directories and restores the backup that each release wrote.
package compat_test

import (
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/tools/offline"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/stream"
)

var write = flag.String("write", "", "first write the fixture of this `version`, which must not exist")

// The files of a fixture, which is a directory in testdata.
const (
	nodesFile    = "nodes.tar.zst"
	backupFile   = "backup.tar.zst"
	contentsFile = "contents.txt"
)

func TestReleases(t *testing.T) {
	if *write != "" {
		writeFixture(t, filepath.Join("testdata", *write))
	}
	releases, err := os.ReadDir("testdata")
	testkit.Must(t, err)
	releases = slices.DeleteFunc(releases, func(e os.DirEntry) bool { return !e.IsDir() })
	if len(releases) == 0 {
		t.Fatal("testdata has no fixture")
	}
	for _, release := range releases {
		fixture := filepath.Join("testdata", release.Name())
		for name, test := range map[string]func(*testing.T, string){"open": testOpen, "replay": testReplay, "restore": testRestore, "prune": testPrune} {
			t.Run(release.Name()+"/"+name, func(t *testing.T) {
				t.Parallel()
				test(t, fixture)
			})
		}
	}
}

func nodeDirs(root string) []string {
	return []string{filepath.Join(root, "1"), filepath.Join(root, "2"), filepath.Join(root, "3")}
}

func writeFixture(t *testing.T, fixture string) {
	if _, err := os.Stat(fixture); err == nil {
		t.Fatalf("%s exists; raise VERSION in the Makefile, or remove it if that version was never released", fixture)
	}
	nodes, place := t.TempDir(), t.TempDir()
	c := start(t, writtenAt, nodeDirs(nodes)...)
	c.fill()
	run := backup.RunConfig{To: place, Logger: testkit.Logger(t)}
	_, err := backup.Run(c.Ctx, c.Client, run)
	testkit.Must(t, err)
	// A second run adds to the first.
	c.send(client.NoCompression, client.Record{Topic: "events", Partition: 1, Value: []byte("after the first backup"), EventTime: writtenAt})
	_, err = backup.Run(c.Ctx, c.Client, run)
	testkit.Must(t, err)
	lines := c.contents()
	c.AwaitHealth()
	c.stop()

	testkit.Must(t, os.MkdirAll(fixture, 0o755))
	testkit.Must(t, os.WriteFile(filepath.Join(fixture, nodesFile), pack(t, nodes), 0o644))
	testkit.Must(t, os.WriteFile(filepath.Join(fixture, backupFile), pack(t, place), 0o644))
	testkit.Must(t, os.WriteFile(filepath.Join(fixture, contentsFile), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

// testOpen starts from the checkpoints. A broker would quietly rebuild one that it cannot read, so they are verified first.
func testOpen(t *testing.T, fixture string) {
	dirs := nodeDirs(unpack(t, filepath.Join(fixture, nodesFile)))
	for _, dir := range dirs {
		findings, err := offline.Verify(dir)
		testkit.Must(t, err)
		if len(findings.Problems) > 0 || findings.Entries == 0 {
			t.Fatalf("verifying a node found %+v", findings)
		}
	}
	start(t, openedAt, dirs...).expectAsLeft(fixture)
}

// testReplay applies the stored commands themselves, as a broker does with those after its last checkpoint.
func testReplay(t *testing.T, fixture string) {
	root := unpack(t, filepath.Join(fixture, nodesFile))
	checkpoints, err := filepath.Glob(filepath.Join(root, "*", "logs", "*", "*.ckpt"))
	testkit.Must(t, err)
	if len(checkpoints) == 0 {
		t.Fatal("the fixture has no checkpoints")
	}
	for _, checkpoint := range checkpoints {
		testkit.Must(t, os.Remove(checkpoint))
	}
	start(t, openedAt, nodeDirs(root)...).expectAsLeft(fixture)
}

func testRestore(t *testing.T, fixture string) {
	expectRestores(t, fixture, unpack(t, filepath.Join(fixture, backupFile)))
}

// testPrune leaves only the newest time, so that every entry is replaced.
func testPrune(t *testing.T, fixture string) {
	place := unpack(t, filepath.Join(fixture, backupFile))
	status, err := backup.ReadStatus(t.Context(), place)
	testkit.Must(t, err)
	result, err := backup.Prune(t.Context(), backup.PruneConfig{From: place, Before: status.Newest})
	testkit.Must(t, err)
	if left, _ := filepath.Glob(filepath.Join(place, "log/*/*.entry")); len(left) > 0 || !result.Oldest.Equal(status.Newest) {
		t.Errorf("the prune left %q, and its result is %+v", left, result)
	}
	expectRestores(t, fixture, place)
}

func expectRestores(t *testing.T, fixture, place string) {
	if verified, err := backup.Verify(t.Context(), backup.VerifyConfig{From: place}); err != nil || verified.Batches == 0 {
		t.Fatalf("verifying the backup gave %+v and %v", verified, err)
	}
	c := start(t, openedAt, nodeDirs(t.TempDir())...)
	result, err := backup.Restore(c.Ctx, c.Client, backup.RestoreConfig{From: place})
	testkit.Must(t, err)
	if !slices.Contains(result.Paused, "compacted") {
		t.Errorf("the restore paused only %q", result.Paused)
	}
	want := slices.DeleteFunc(stored(t, fixture), func(line string) bool { return strings.HasPrefix(line, live) })
	for _, topic := range result.Paused {
		want.add("setting %s cleanup.paused=true", topic)
	}
	c.expectContents(want)
	c.expectWorking()
}

func stored(t testing.TB, fixture string) contents {
	text, err := os.ReadFile(filepath.Join(fixture, contentsFile))
	testkit.Must(t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func kind(line string) string {
	word, _, _ := strings.Cut(strings.TrimPrefix(line, live), " ")
	return word
}

func (c *cluster) expectContents(want contents) {
	got := c.contents()
	for _, line := range want {
		if !slices.Contains(got, line) {
			c.T.Errorf("lost: %s", line)
		}
	}
	for _, line := range got {
		if !slices.Contains(want, line) && slices.ContainsFunc(want, func(w string) bool { return kind(w) == kind(line) }) {
			c.T.Errorf("gained: %s", line)
		}
	}
}

// expectAsLeft also checks that the producers that were cut off can carry on.
func (c *cluster) expectAsLeft(fixture string) {
	c.expectContents(stored(c.T, fixture))
	if answer := call(c, c.raw.Produce, sequenced); !answer.GetDuplicate() || answer.GetOffset() != 0 {
		c.T.Errorf("a repeated write got %v, want a duplicate of offset 0", answer)
	}

	open := call(c, c.raw.ListTransactions, &pb.ListTransactionsRequest{}).GetTransactions()
	if len(open) != 1 {
		c.T.Fatalf("the open transactions are %v, want one", open)
	}
	call(c, c.raw.EndTransaction, &pb.EndTransactionRequest{Transaction: open[0].GetTransaction(), Commit: true})
	c.Eventually("the open transaction's record and offset are committed", func() bool {
		records := c.read("ledger", client.ReadCommitted)
		offsets, err := c.FetchOffsets(c.Ctx, "staged")
		testkit.Must(c.T, err)
		return len(records) >= 2 && string(records[len(records)-1].Value) == "open" && len(offsets) == 1 && offsets[0].Offset == 9
	})
	c.expectWorking()
}

// expectWorking checks what no list shows: passwords, the force of a hold, settings, and a pipeline's state.
func (c *cluster) expectWorking() {
	user := c.nodes[0].LogIn(c.T, shop.User, shop.Pass)
	_, err := user.DescribeTopic(c.Ctx, "events")
	testkit.Must(c.T, err)
	if err := user.DeleteTopic(c.Ctx, "ledger"); !errors.Is(err, client.ErrDenied) {
		c.T.Errorf("a delete without an ACL got %v", err)
	}
	for _, login := range []sasl.Mechanism{shop.AsSha256Mechanism(), shop.AsSha512Mechanism()} {
		_, err := kadm.NewClient(c.kafka(login)).ListTopics(c.Ctx, "events")
		testkit.Must(c.T, err)
	}
	if _, err := c.TrimPartition(c.Ctx, "events", 0, 5); !errors.Is(err, client.ErrHeld) {
		c.T.Errorf("a trim of a held topic got %v", err)
	}

	// A stored setting that is unknown does no harm, but a new topic would be refused it.
	settings, err := c.DescribeTopic(c.Ctx, "settings")
	testkit.Must(c.T, err)
	_, err = c.AlterTopic(c.Ctx, client.TopicChange{Name: "settings", Config: settings.Config, DryRun: true})
	testkit.Must(c.T, err)

	c.click(-5*time.Minute+2*time.Second, 0)
	var counts []int
	for _, record := range c.read("counts", client.ReadCommitted) {
		var window stream.Window[int]
		testkit.Must(c.T, json.Unmarshal(record.Value, &window))
		counts = append(counts, window.Value)
	}
	if want := []int{1, 3}; !slices.Equal(counts, want) {
		c.T.Errorf("the pipeline has counted %v, want %v", counts, want)
	}
}
