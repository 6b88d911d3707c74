package backup_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

func TestMain(m *testing.M) {
	testkit.Overlap(3)
	m.Run()
}

// patience bounds every wait. It is long because no test here judges speed.
const patience = time.Minute

// A site is a cluster of one broker, and a place for its backup.
type site struct {
	*embedded.Driver
	node *embedded.Node
	// dir holds the backup.
	dir string
}

var eventually = testkit.Within(patience).Until

func newSite(t testing.TB) *site {
	t.Helper()
	node := embedded.Start(t, broker.Config{}, embedded.HTTP, embedded.Kafka)
	s := &site{node.Connect(t, client.Config{Timeout: patience}), node, filepath.Join(t.TempDir(), "backup")}
	s.Ctx = testkit.ContextFor(t, 2*patience)
	return s
}

func (s *site) url() string { return "file://" + s.dir }

// record makes "k=v" a record with a key, and "k=" a tombstone.
func record(topic, text string) client.Record {
	r := client.Record{Topic: topic, Value: []byte(text)}
	if key, value, keyed := strings.Cut(text, "="); keyed {
		r.Key, r.Value = []byte(key), []byte(value)
		if value == "" {
			r.Value = nil
		}
	}
	return r
}

func (s *site) write(topic string, texts ...string) {
	s.T.Helper()
	var records []client.Record
	for _, text := range texts {
		records = append(records, record(topic, text))
	}
	s.Send(records...)
}

func (s *site) records(topic string, isolation client.Isolation) []client.Record {
	s.T.Helper()
	records := s.ReadAll(client.ReadConfig{Topic: topic, Isolation: isolation})
	slices.SortStableFunc(records, func(a, b client.Record) int { return int(a.Partition - b.Partition) })
	return records
}

// read returns the committed records as "offset:value" or "offset:key=value".
func (s *site) read(topic string) (texts []string) {
	s.T.Helper()
	for _, r := range s.records(topic, client.ReadCommitted) {
		text := string(r.Value)
		if r.Key != nil {
			text = string(r.Key) + "=" + text
		}
		texts = append(texts, fmt.Sprint(r.Offset, ":", text))
	}
	return texts
}

func (s *site) want(topic string, texts ...string) {
	s.T.Helper()
	testkit.WantEqual(s.T, "topic "+topic, s.read(topic), texts...)
}

func (s *site) wantOffsets(group string, want ...int64) {
	s.T.Helper()
	offsets, err := s.FetchOffsets(s.Ctx, group)
	testkit.Must(s.T, err)
	var got []int64
	for _, o := range offsets {
		got = append(got, o.Offset)
	}
	testkit.WantEqual(s.T, "the offsets of "+group, got, want...)
}

func (s *site) wantTopics(want ...string) {
	s.T.Helper()
	topics, err := s.ListTopics(s.Ctx)
	testkit.Must(s.T, err)
	var got []string
	for _, topic := range topics {
		got = append(got, topic.Name)
	}
	testkit.WantEqual(s.T, "the topics", got, want...)
}

// moment returns a time that is after all that has happened, and before all that follows.
// A log's time can be a few milliseconds ahead of the clock.
func moment(t *testing.T) time.Time {
	at := time.Now().Add(5 * time.Millisecond).Truncate(time.Millisecond)
	eventually(t, "the moment to pass", func() bool { return time.Since(at) > time.Millisecond })
	return at
}

func (s *site) backUp() backup.Status {
	s.T.Helper()
	status, err := backup.Run(s.Ctx, s.Client, backup.RunConfig{To: s.url(), Logger: testkit.Quiet})
	testkit.Must(s.T, err)
	return status
}

// follow starts a backup that follows, and waits until it has caught up. Stop returns its error.
func (s *site) follow(interval time.Duration) (stop func() error) {
	s.T.Helper()
	ctx, cancel := context.WithCancel(s.Ctx)
	done := make(chan struct{})
	var err error
	go func() {
		defer close(done)
		_, err = backup.Run(ctx, s.Client, backup.RunConfig{To: s.url(), Follow: true, Interval: interval, Logger: testkit.Quiet})
	}()
	stop = func() error {
		cancel()
		<-done
		return err
	}
	s.T.Cleanup(func() { _ = stop() })
	s.awaitBackup(time.Now().Truncate(time.Millisecond))
	return stop
}

func (s *site) awaitBackup(at time.Time) {
	s.T.Helper()
	eventually(s.T, "the backup to catch up", func() bool {
		status, err := backup.ReadStatus(s.Ctx, s.url())
		return err == nil && !status.Newest.Before(at)
	})
}

// restored returns a new site with this one's backup as of a time.
func (s *site) restored(at time.Time) (*site, backup.RestoreResult) {
	s.T.Helper()
	fresh := newSite(s.T)
	result, err := backup.Restore(s.Ctx, fresh.Client, backup.RestoreConfig{From: s.url(), ToTime: at})
	testkit.Must(s.T, err)
	return fresh, result
}

// objects returns the paths of the backup's files that match a pattern.
func (s *site) objects(pattern string) []string {
	s.T.Helper()
	paths, err := filepath.Glob(filepath.Join(s.dir, pattern))
	testkit.Must(s.T, err)
	if len(paths) == 0 {
		s.T.Fatal("the backup has no", pattern)
	}
	return paths
}

func (s *site) contents() map[string]string {
	s.T.Helper()
	contents := map[string]string{}
	for _, path := range slices.Concat(s.objects("runs/*"), s.objects("log/*/*")) {
		data, err := os.ReadFile(path)
		testkit.Must(s.T, err)
		contents[path] = string(data)
	}
	return contents
}
