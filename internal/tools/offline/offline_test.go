package offline_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/tools/offline"
)

const records = 30

func value(offset int) string { return fmt.Sprintf("record-%03d%s", offset, strings.Repeat(".", 400)) }

// serving runs a node on dir for as long as use takes.
func serving(t *testing.T, dir string, use func(context.Context, *client.Client)) {
	t.Helper()
	node := embedded.Start(t, broker.Config{Dir: dir})
	defer node.Stop()
	c := node.Connect(t, client.Config{})
	use(c.Ctx, c.Client)
}

// stopped is the directory of a node with one partition of several segments, and one group.
type stopped struct {
	t            *testing.T
	dir, replica string
}

func newStopped(t *testing.T) stopped {
	t.Parallel()
	s := stopped{t: t, dir: t.TempDir()}
	serving(t, s.dir, func(ctx context.Context, c *client.Client) {
		topic, err := c.CreateTopic(ctx, client.TopicSpec{Name: "orders", Config: map[string]string{"segment.bytes": "4096"}})
		testkit.Must(t, err)
		s.replica = filepath.Join("logs", topic.ID+"-0")
		p, err := c.NewProducer(client.ProducerConfig{})
		testkit.Must(t, err)
		for i := range records {
			_, err := p.Send(ctx, client.Record{Topic: "orders", Value: []byte(value(i))})
			testkit.Must(t, err)
		}
		testkit.Must(t, p.Close(ctx))
		testkit.Must(t, c.CommitOffsets(ctx, "billing", client.GroupOffset{Topic: "orders", Offset: 7}))
	})
	return s
}

func (s stopped) copy(t *testing.T) stopped {
	dir := t.TempDir()
	testkit.Must(t, os.CopyFS(dir, os.DirFS(s.dir)))
	return stopped{t, dir, s.replica}
}

func (s stopped) files() map[string]string {
	files := map[string]string{}
	testkit.Must(s.t, filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

// path returns the first file that matches a pattern.
func (s stopped) path(pattern ...string) string {
	s.t.Helper()
	paths, err := filepath.Glob(filepath.Join(s.dir, filepath.Join(pattern...)))
	if len(paths) == 0 {
		s.t.Fatalf("nothing matches %q (%v)", pattern, err)
	}
	return paths[0]
}

func (s stopped) flip(path string, at int) {
	data, err := os.ReadFile(path)
	testkit.Must(s.t, err)
	data[at] ^= 1
	testkit.Must(s.t, os.WriteFile(path, data, 0o600))
}

func (s stopped) flipText(text string) {
	for path, data := range s.files() {
		if at := strings.Index(data, text); at >= 0 && filepath.Ext(path) == ".log" {
			s.flip(path, at)
			return
		}
	}
	s.t.Fatalf("no segment holds %q", text)
}

// wantServed starts the node, and expects so many records, the group's offset, and a write to follow them.
func (s stopped) wantServed(count int) {
	s.t.Helper()
	serving(s.t, s.dir, func(ctx context.Context, c *client.Client) {
		read := 0
		for r, err := range c.Read(ctx, client.ReadConfig{Topic: "orders", StopAtEnd: true}) {
			testkit.Must(s.t, err)
			if string(r.Value) != value(read) {
				s.t.Fatalf("record %d is %q", read, r.Value)
			}
			read++
		}
		offsets, err := c.FetchOffsets(ctx, "billing")
		// A group that stayed past the end would skip the next records.
		if read != count || err != nil || len(offsets) != 1 || offsets[0].Offset != min(7, int64(count)) {
			s.t.Fatalf("%d records, want %d; the offsets are %+v, %v", read, count, offsets, err)
		}
		p, err := c.NewProducer(client.ProducerConfig{})
		testkit.Must(s.t, err)
		if at, err := p.Send(ctx, client.Record{Topic: "orders", Value: []byte(value(count))}); err != nil || at.Offset != int64(count) {
			s.t.Fatalf("the next write went to %+v, %v", at, err)
		}
		testkit.Must(s.t, p.Close(ctx))
	})
}

func TestVerifyNamesEachKindOfDamageAndChangesNothing(t *testing.T) {
	original := newStopped(t)
	for name, tc := range map[string]struct {
		damage func(stopped)
		says   string
	}{
		"none":              {func(stopped) {}, ""},
		"an old record":     {func(s stopped) { s.flipText(value(1)) }, "are damaged"},
		"the last record":   {func(s stopped) { s.flipText(value(records - 1)) }, "damaged"},
		"a group's offset":  {func(s stopped) { s.flipText("billing") }, `replica "coordinator-`},
		"a sidecar":         {func(s stopped) { s.flip(s.path(s.replica, "*.ckpt"), 12) }, "checkpoint"},
		"a base":            {func(s stopped) { s.flip(s.path(s.replica, "base"), 12) }, filepath.Base(original.replica)},
		"a missing segment": {func(s stopped) { testkit.Must(s.t, os.Remove(s.path(s.replica, "*.log"))) }, "damaged"},
		"a missing replica": {func(s stopped) { testkit.Must(s.t, os.RemoveAll(s.path(s.replica))) }, "missing"},
		"the votes":         {func(s stopped) { s.flip(s.path("votes.db"), 40) }, "the votes"},
		"the metadata":      {func(s stopped) { s.flip(s.path("metadata.db"), 40) }, "the metadata"},
		"missing metadata":  {func(s stopped) { testkit.Must(s.t, os.Remove(s.path("metadata.db"))) }, "the metadata"},
		"the identity":      {func(s stopped) { s.flip(s.path("node.json"), 45) }, "node.json"},
	} {
		t.Run(name, func(t *testing.T) {
			s := original.copy(t)
			tc.damage(s)
			before := s.files()
			findings, err := offline.Verify(s.dir)
			testkit.Must(t, err)
			if problems := strings.Join(findings.Problems, "\n"); !strings.Contains(problems, tc.says) || (tc.says == "") != (problems == "") {
				t.Errorf("the problems are %q, want %q", problems, tc.says)
			}
			if tc.says == "" && (findings.Replicas != 9 || findings.Entries < records || findings.Bytes < records*400) {
				t.Errorf("it checked only %+v", findings)
			}
			if !maps.Equal(before, s.files()) {
				t.Error("the directory changed")
			}
		})
	}
}

func TestOnlyAStoppedNodesDirectoryIsOpened(t *testing.T) {
	s := newStopped(t)
	refused := func(dir, says string) {
		_, verifyErr := offline.Verify(dir)
		_, recoverErr := offline.Recover(dir)
		for _, err := range []error{verifyErr, recoverErr} {
			if err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("got %v, want %q", err, says)
			}
		}
	}
	mistyped := filepath.Join(t.TempDir(), "mistyped")
	refused(mistyped, "not a broker's data directory")
	if _, err := os.Stat(mistyped); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the mistyped directory gives %v", err)
	}
	serving(t, s.dir, func(context.Context, *client.Client) { refused(s.dir, "locked") })
}

func TestAnInterruptedRecoveryBlocksAStartUntilItIsRunAgain(t *testing.T) {
	s := newStopped(t)
	// A file in place of a replica stops the run after it has begun.
	replica := s.path(s.replica)
	testkit.Must(t, errors.Join(os.Rename(replica, replica+".away"), os.WriteFile(replica, nil, 0o600)))
	if _, err := offline.Recover(s.dir); err == nil {
		t.Fatal("the recovery succeeded")
	}
	testkit.Must(t, errors.Join(os.Remove(replica), os.Rename(replica+".away", replica)))
	if _, err := broker.Start(broker.Config{Dir: s.dir, Listen: testkit.AnyPort, Logger: testkit.Quiet}); err == nil || !strings.Contains(err.Error(), "run it again") {
		t.Fatalf("the start got %v", err)
	}
	var clusters []string
	for range 2 {
		salvage, err := offline.Recover(s.dir)
		testkit.Must(t, err)
		want := []offline.Kept{{Topic: "orders", Replicas: 1, End: records}}
		if !slices.Equal(salvage.Partitions, want) || salvage.Groups != 1 || salvage.LostCoordinators != 0 || slices.Contains(clusters, salvage.ClusterID) {
			t.Fatalf("it kept %+v", salvage)
		}
		clusters = append(clusters, salvage.ClusterID)
	}
	s.wantServed(records)
}

func TestRecoverSaysWhatDamageCost(t *testing.T) {
	original := newStopped(t)
	for name, tc := range map[string]struct {
		damage func(stopped)
		kept   int
		says   string
	}{
		"a damaged tail":    {func(s stopped) { s.removeSidecars(); s.flipText(value(records - 2)) }, records - 2, "tail was cut off"},
		"a damaged base":    {func(s stopped) { s.flip(s.path(s.replica, "base"), 12) }, 0, "was moved to"},
		"a missing replica": {func(s stopped) { testkit.Must(s.t, os.RemoveAll(s.path(s.replica))) }, 0, "had no replica"},
	} {
		t.Run(name, func(t *testing.T) {
			s := original.copy(t)
			tc.damage(s)
			salvage, err := offline.Recover(s.dir)
			testkit.Must(t, err)
			if kept := salvage.Partitions[0]; kept.End != int64(tc.kept) || !strings.Contains(kept.Loss, tc.says) {
				t.Fatalf("it kept %+v", kept)
			}
			s.wantServed(tc.kept)
			if findings, err := offline.Verify(s.dir); err != nil || len(findings.Problems) > 0 {
				t.Errorf("afterwards: %q, %v", findings.Problems, err)
			}
		})
	}
}

// removeSidecars makes a start scan the whole log.
func (s stopped) removeSidecars() {
	paths, err := filepath.Glob(filepath.Join(s.dir, s.replica, "*.ckpt"))
	testkit.Must(s.t, err)
	for _, path := range paths {
		testkit.Must(s.t, os.Remove(path))
	}
}

// A start reads nothing older than the last checkpoint, so only a reader would find this damage.
func TestRecoverReportsDamageInOldRecords(t *testing.T) {
	s := newStopped(t)
	s.flipText(value(1))
	salvage, err := offline.Recover(s.dir)
	testkit.Must(t, err)
	if kept := salvage.Partitions[0]; kept.End != records || !strings.Contains(kept.Loss, "damaged") {
		t.Errorf("it kept %+v", kept)
	}
}

func TestRecoverWithoutReadableMetadataChangesNothing(t *testing.T) {
	s := newStopped(t)
	s.flip(s.path("metadata.db"), 40)
	before := s.files()
	if _, err := offline.Recover(s.dir); err == nil || !strings.Contains(err.Error(), "recover from another node") {
		t.Errorf("got %v", err)
	}
	if !maps.Equal(before, s.files()) {
		t.Error("the directory changed")
	}
}
