package backup_test

import (
	"context"
	"errors"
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
)

func TestMain(m *testing.M) {
	testkit.Overlap(2)
	m.Run()
}

// patience bounds every wait. It is long because no test here judges speed.
const patience = time.Minute

// A site is a cluster of one broker, and a place for its backup.
type site struct {
	*client.Client
	t    *testing.T
	ctx  context.Context
	node *broker.Node
	// dir holds the backup, and dataDir the broker's data.
	dir, dataDir string
}

var eventually = testkit.Within(patience).Until

func newSite(t *testing.T) *site {
	t.Helper()
	ctx := testkit.ContextFor(t, 2*patience)
	s := &site{t: t, ctx: ctx, dir: filepath.Join(t.TempDir(), "backup"), dataDir: t.TempDir()}
	s.start()
	t.Cleanup(s.stop)
	return s
}

func (s *site) start() {
	s.t.Helper()
	var err error
	s.node, err = broker.Start(broker.Config{Dir: s.dataDir, Listen: "127.0.0.1:0", HTTPListen: "127.0.0.1:0", KafkaListen: "127.0.0.1:0", Logger: testkit.Quiet})
	testkit.Must(s.t, err)
	s.Client, err = client.New(client.Config{Brokers: []string{s.node.Addr()}, Timeout: patience})
	testkit.Must(s.t, err)
	testkit.Must(s.t, s.node.Ready(s.ctx))
}

func (s *site) stop() {
	s.t.Helper()
	testkit.Must(s.t, errors.Join(s.Close(), s.node.Close()))
}

func (s *site) url() string { return "file://" + s.dir }

// create takes the config as keys and values in turn.
func (s *site) create(topic string, partitions int32, config ...string) {
	s.t.Helper()
	spec := client.TopicSpec{Name: topic, Partitions: partitions, Config: map[string]string{}}
	for pair := range slices.Chunk(config, 2) {
		spec.Config[pair[0]] = pair[1]
	}
	_, err := s.CreateTopic(s.ctx, spec)
	testkit.Must(s.t, err)
}

func asGiven(r client.Record, _ int) int32 { return r.Partition }

// record makes "k=v" a record with a key, and "k=" a tombstone.
func record(topic, text string) client.Record {
	r := client.Record{Topic: topic, Value: []byte(text)}
	if key, value, keyed := strings.Cut(text, "="); keyed {
		if r.Key, r.Value = []byte(key), []byte(value); value == "" {
			r.Value = nil
		}
	}
	return r
}

// send writes each record in a batch of its own.
func (s *site) send(records ...client.Record) {
	s.t.Helper()
	p, err := s.NewProducer(client.ProducerConfig{Partitioner: asGiven})
	testkit.Must(s.t, err)
	for _, r := range records {
		_, err := p.Send(s.ctx, r)
		testkit.Must(s.t, err)
	}
	testkit.Must(s.t, p.Close(s.ctx))
}

func (s *site) write(topic string, texts ...string) {
	s.t.Helper()
	var records []client.Record
	for _, text := range texts {
		records = append(records, record(topic, text))
	}
	s.send(records...)
}

func (s *site) trim(topic string, before int64) {
	s.t.Helper()
	_, err := s.TrimPartition(s.ctx, topic, 0, before)
	testkit.Must(s.t, err)
}

func (s *site) commit(group, topic string, offset int64) {
	s.t.Helper()
	testkit.Must(s.t, s.CommitOffsets(s.ctx, group, client.GroupOffset{Topic: topic, Offset: offset}))
}

func (s *site) records(topic string, isolation client.Isolation) (records []client.Record) {
	s.t.Helper()
	for r, err := range s.Read(s.ctx, client.ReadConfig{Topic: topic, StopAtEnd: true, Isolation: isolation}) {
		testkit.Must(s.t, err)
		records = append(records, r)
	}
	slices.SortStableFunc(records, func(a, b client.Record) int { return int(a.Partition - b.Partition) })
	return records
}

// read returns the committed records as "offset:value" or "offset:key=value".
func (s *site) read(topic string) (texts []string) {
	s.t.Helper()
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
	s.t.Helper()
	testkit.WantEqual(s.t, "topic "+topic, s.read(topic), texts...)
}

func (s *site) wantOffsets(group string, want ...int64) {
	s.t.Helper()
	offsets, err := s.FetchOffsets(s.ctx, group)
	testkit.Must(s.t, err)
	var got []int64
	for _, o := range offsets {
		got = append(got, o.Offset)
	}
	testkit.WantEqual(s.t, "the offsets of "+group, got, want...)
}

func (s *site) wantTopics(want ...string) {
	s.t.Helper()
	topics, err := s.ListTopics(s.ctx)
	testkit.Must(s.t, err)
	var got []string
	for _, topic := range topics {
		got = append(got, topic.Name)
	}
	testkit.WantEqual(s.t, "the topics", got, want...)
}

// moment returns a time that is after all that has happened, and before all that follows.
// A log's time can be a few milliseconds ahead of the clock.
func moment(t *testing.T) time.Time {
	at := time.Now().Add(5 * time.Millisecond).Truncate(time.Millisecond)
	eventually(t, "the moment to pass", func() bool { return time.Since(at) > time.Millisecond })
	return at
}

func (s *site) backUp() backup.Status {
	s.t.Helper()
	status, err := backup.Run(s.ctx, s.Client, backup.RunConfig{To: s.url(), Logger: testkit.Quiet})
	testkit.Must(s.t, err)
	return status
}

// follow starts a backup that follows, and waits until it has caught up. Stop returns its error.
func (s *site) follow(interval time.Duration) (stop func() error) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.ctx)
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
	s.t.Cleanup(func() { _ = stop() })
	s.awaitBackup(time.Now().Truncate(time.Millisecond))
	return stop
}

func (s *site) awaitBackup(at time.Time) {
	s.t.Helper()
	eventually(s.t, "the backup to catch up", func() bool {
		status, err := backup.ReadStatus(s.ctx, s.url())
		return err == nil && !status.Newest.Before(at)
	})
}

// restored returns a new site with this one's backup as of a time.
func (s *site) restored(at time.Time) (*site, backup.RestoreResult) {
	s.t.Helper()
	fresh := newSite(s.t)
	result, err := backup.Restore(s.ctx, fresh.Client, backup.RestoreConfig{From: s.url(), ToTime: at})
	testkit.Must(s.t, err)
	return fresh, result
}

// objects returns the paths of the backup's files that match a pattern.
func (s *site) objects(pattern string) []string {
	s.t.Helper()
	paths, err := filepath.Glob(filepath.Join(s.dir, pattern))
	testkit.Must(s.t, err)
	if len(paths) == 0 {
		s.t.Fatal("the backup has no", pattern)
	}
	return paths
}

func (s *site) contents() map[string]string {
	s.t.Helper()
	contents := map[string]string{}
	for _, path := range slices.Concat(s.objects("runs/*"), s.objects("log/*/*")) {
		data, err := os.ReadFile(path)
		testkit.Must(s.t, err)
		contents[path] = string(data)
	}
	return contents
}
