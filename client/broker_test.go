package client_test

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// cluster is real brokers in this process, and a client of them.
type cluster struct{ embedded.Cluster }

// startCluster gives the client only the first broker's address.
func startCluster(t testing.TB, size int) *cluster {
	c := &cluster{*embedded.NewCluster(t, size)}
	c.Driver = c.Nodes[1].Connect(t, client.Config{})
	return c
}

// letters makes a record of each character.
func letters(topic string, partition int32, text string) (records []client.Record) {
	for _, letter := range text {
		records = append(records, client.Record{Topic: topic, Partition: partition, Value: []byte{byte(letter)}})
	}
	return records
}

// read returns the values of a read, sorted and joined.
func (c *cluster) read(cfg client.ReadConfig) (string, error) {
	var values []string
	for r, err := range c.Read(c.Ctx, cfg) {
		if err != nil {
			return "", err
		}
		values = append(values, string(r.Value))
	}
	slices.Sort(values)
	return strings.Join(values, ""), nil
}

func (c *cluster) wantRead(cfg client.ReadConfig, want string) {
	c.T.Helper()
	if got, err := c.read(cfg); err != nil || got != want {
		c.T.Errorf("%+v read %q, %v; want %q", cfg, got, err, want)
	}
}

func TestRecordsComeBackAsTheyWereSent(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	topic := c.Create("t", 1)
	at := time.UnixMilli(1_700_000_000_123)
	records := []client.Record{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte("k"), Value: []byte(strings.Repeat("v\x00\xff", 500)), Headers: []client.Header{{"h", nil}, {"h", []byte{}}, {"", []byte("x")}}},
		{Value: make([]byte, topic.MaxMessageBytes)},
	}
	var want []client.Record
	for _, compression := range []client.Compression{client.NoCompression, client.Gzip, client.Snappy, client.LZ4, client.Zstd} {
		p, err := c.NewProducer(client.ProducerConfig{Compression: compression})
		testkit.Must(t, err)
		for _, r := range records {
			r.Topic, r.EventTime = "t", at
			pos, err := p.Send(c.Ctx, r)
			testkit.Must(t, err)
			r.Offset, r.AppendTime, r.Watermark = pos.Offset, pos.AppendTime, at
			want = append(want, r)
		}
		testkit.Must(t, p.Close(c.Ctx))
	}
	for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: "t", StopAtEnd: true}) {
		testkit.Must(t, err)
		if !reflect.DeepEqual(r, want[0]) {
			t.Fatalf("offset %d, appended at %v, differs from offset %d at %v", r.Offset, r.AppendTime, want[0].Offset, want[0].AppendTime)
		}
		want = want[1:]
	}
	if len(want) > 0 {
		t.Errorf("%d records are missing", len(want))
	}
}

func TestWeakAcksDeliverInOrderWithoutOffsets(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("t", 1)
	for acks, text := range []string{client.AcksLeader: "abc", client.AcksNone: "def"} {
		p, err := c.NewProducer(client.ProducerConfig{Acks: client.Acks(acks)})
		testkit.Must(t, err)
		for _, r := range letters("t", 0, text) {
			if pos, err := p.Send(c.Ctx, r); err != nil || pos.Offset != -1 {
				t.Fatalf("got %+v, %v", pos, err)
			}
		}
		testkit.Must(t, p.Close(c.Ctx))
	}
	var got []byte
	for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: "t"}) {
		testkit.Must(t, err)
		if got = append(got, r.Value...); len(got) == 6 {
			break
		}
	}
	if string(got) != "abcdef" {
		t.Errorf("read %q", got)
	}
}

func TestAReadBeginsAndEndsWhereItIsTold(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("t", 2)
	c.Create("u", 1)
	records := slices.Concat(letters("t", 0, "abcd"), letters("t", 1, "ef"), letters("u", 0, "g"))
	for i, seconds := range []int64{10, 30, 15, 40, 20, 25, 1} {
		records[i].EventTime = time.Unix(seconds, 0)
	}
	positions := c.Send(records...)
	first := []int32{0}

	c.wantRead(client.ReadConfig{Topics: []string{"t", "u"}, StopAtEnd: true}, "abcdefg")
	c.wantRead(client.ReadConfig{Topic: "t", From: client.Latest, StopAtEnd: true}, "")
	c.wantRead(client.ReadConfig{Topic: "t", From: client.Last(3), StopAtEnd: true}, "bcdef")
	c.wantRead(client.ReadConfig{Topic: "t", Partitions: first, From: client.AtOffset(2), StopAtEnd: true}, "cd")
	c.wantRead(client.ReadConfig{Topic: "t", Clock: client.EventClock, From: client.AtTime(time.Unix(20, 0)), Until: time.Unix(40, 0)}, "bef")
	c.wantRead(client.ReadConfig{Topic: "t", Clock: client.EventClock, Until: time.Unix(20, 0)}, "ac")
	c.wantRead(client.ReadConfig{Topic: "t", Until: time.Now().Add(100 * time.Millisecond)}, "abcdef")

	cut, before, after := positions[2].AppendTime, "", ""
	for i, pos := range positions[:4] {
		if pos.AppendTime.Before(cut) {
			before += string(records[i].Value)
		} else {
			after += string(records[i].Value)
		}
	}
	c.wantRead(client.ReadConfig{Topic: "t", Partitions: first, Until: cut}, before)
	c.wantRead(client.ReadConfig{Topic: "t", Partitions: first, From: client.AtTime(cut), StopAtEnd: true}, after)

	for want, cfg := range map[error]client.ReadConfig{
		client.ErrUnknownTopic:     {Topic: "missing"},
		client.ErrUnknownPartition: {Topic: "t", Partitions: []int32{2}},
		client.ErrOutOfRange:       {Topic: "t", From: client.AtOffset(5), StopAtEnd: true},
	} {
		if _, err := c.read(cfg); !errors.Is(err, want) {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
}

func TestStopAtEndIgnoresLaterRecordsAndATailFindsNewPartitions(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := startCluster(t, 1)
		c.Create("t", 1)
		c.Send(letters("t", 0, "a")...)
		for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: "t", StopAtEnd: true}) {
			if err != nil || r.Offset > 0 {
				t.Fatalf("read offset %d, %v", r.Offset, err)
			}
			c.Send(letters("t", 0, "b")...)
		}
		for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: "t", From: client.Last(1)}) {
			testkit.Must(t, err)
			if r.Partition == 1 {
				if string(r.Value) != "c" {
					t.Errorf("the new partition began at %q", r.Value)
				}
				break
			}
			_, err = c.AlterTopic(c.Ctx, client.TopicChange{Name: "t", Partitions: 2})
			testkit.Must(t, err)
			c.Send(letters("t", 1, "cd")...)
		}
	})
}

func TestAGroupResumesFromItsCommitAndIsToldWhatWasTrimmed(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	c.Create("t", 2)
	c.Send(letters("t", 0, "ab")...)
	cfg := client.ReadConfig{Topic: "t", Group: "g", StopAtEnd: true}
	for batch, err := range c.ReadBatches(c.Ctx, cfg) {
		testkit.Must(t, err)
		testkit.Must(t, c.CommitOffsets(c.Ctx, "g", batch.Next))
	}
	c.Send(slices.Concat(letters("t", 0, "cde"), letters("t", 1, "f"))...)
	c.wantRead(cfg, "cdef")
	d, err := c.DescribeGroup(c.Ctx, "g")
	if err != nil || !slices.Contains(d.Partitions, client.GroupPartition{Topic: "t", Committed: 2, EndOffset: 5, Lag: 3}) {
		t.Errorf("described %+v, %v", d, err)
	}

	previous, err := c.SeekGroup(c.Ctx, "g", client.GroupOffset{Topic: "t", Offset: 1})
	if err != nil || len(previous) != 1 || previous[0].Offset != 2 {
		t.Errorf("the seek left %+v, %v", previous, err)
	}
	if start, err := c.TrimPartition(c.Ctx, "t", 0, 4); err != nil || start != 4 {
		t.Fatalf("trimmed to %d, %v", start, err)
	}
	if _, err := c.read(cfg); !errors.Is(err, client.ErrOutOfRange) || !strings.Contains(err.Error(), "3 records are gone") {
		t.Errorf("got %v", err)
	}
	var lost []int64
	cfg.OnDataLoss = func(l client.DataLoss) { lost = append(lost, l.Lost) }
	cfg.Reset = client.ResetEarliest
	c.wantRead(cfg, "ef")
	cfg.Reset = client.ResetLatest
	c.wantRead(cfg, "f")
	if !slices.Equal(lost, []int64{3, 4}) {
		t.Errorf("losses of %v were reported", lost)
	}

	if groups, err := c.ListGroups(c.Ctx); err != nil || !slices.Equal(groups, []string{"g"}) {
		t.Errorf("listed %q, %v", groups, err)
	}
	if err := c.CommitOffsets(c.Ctx, "g", client.GroupOffset{Topic: "t", Partition: 9}); !errors.Is(err, client.ErrUnknownPartition) {
		t.Errorf("a commit to a missing partition: %v", err)
	}
	testkit.Must(t, c.DeleteGroup(c.Ctx, "g"))
	if _, err := c.DescribeGroup(c.Ctx, "g"); !errors.Is(err, client.ErrUnknownGroup) {
		t.Errorf("after the delete: %v", err)
	}
}

func TestTopicsAreAdministered(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 1)
	created := c.Create("t", 2)
	c.Send(letters("t", 1, "abc")...)
	for spec, want := range map[*client.TopicSpec]error{
		{Name: "t"}:                       client.ErrTopicExists,
		{Name: "a b"}:                     client.ErrInvalid,
		{Name: "u", ReplicationFactor: 3}: client.ErrInvalid,
		{Name: "u", Config: map[string]string{"retention.ms": "soon"}}: client.ErrInvalid,
	} {
		if _, err := c.CreateTopic(c.Ctx, *spec); !errors.Is(err, want) {
			t.Errorf("%+v: %v", spec, err)
		}
	}

	change := client.TopicChange{Name: "t", Config: map[string]string{"retention.ms": "3600000"}}
	for _, dryRun := range []bool{true, false} {
		change.DryRun = dryRun
		result, err := c.AlterTopic(c.Ctx, change)
		testkit.Must(t, err)
		topic, err := c.DescribeTopic(c.Ctx, "t")
		testkit.Must(t, err)
		if p := topic.Partitions[1]; result.Topic.RetentionMs != 3600000 || (topic.RetentionMs == -1) != dryRun ||
			topic.ID != created.ID || p.Leader != 1 || p.StartOffset != 0 || p.EndOffset != 3 {
			t.Errorf("dry run %v gave %+v, then %+v", dryRun, result, topic)
		}
	}
	if _, err := c.TrimPartition(c.Ctx, "t", 1, 4); err == nil || errors.Is(err, client.ErrOutcomeUnknown) {
		t.Errorf("a trim past the end: %v", err)
	}
	if status, err := c.ClusterStatus(c.Ctx); err != nil || len(status.Brokers) != 1 || !status.Brokers[0].Alive {
		t.Errorf("status is %+v, %v", status, err)
	}

	p, err := c.NewProducer(client.ProducerConfig{})
	testkit.Must(t, err)
	_, err = p.Send(c.Ctx, client.Record{Topic: "t"})
	testkit.Must(t, err)
	defer p.Close(c.Ctx)
	testkit.Must(t, c.DeleteTopic(c.Ctx, "t"))
	if topics, err := c.ListTopics(c.Ctx); err != nil || len(topics) != 0 {
		t.Errorf("listed %+v, %v", topics, err)
	}
	c.Create("t", 2)
	if _, err := p.Send(c.Ctx, client.Record{Topic: "t"}); !errors.Is(err, client.ErrUnknownTopic) {
		t.Errorf("a send to the topic's successor: %v", err)
	}
}

func TestWritesAndReadsOutliveTheOnlyBrokerTheClientWasGiven(t *testing.T) {
	t.Parallel()
	const partitions, records = 6, 30000
	c := startCluster(t, 3)
	c.Create("t", partitions)
	p, err := c.NewProducer(client.ProducerConfig{BufferBytes: 64 << 10})
	testkit.Must(t, err)
	produced := make(chan error, 1)
	go func() {
		var err error
		for i := 0; i < records && err == nil; i++ {
			_, err = p.Enqueue(c.Ctx, client.Record{Topic: "t", Key: fmt.Append(nil, i), Value: make([]byte, 100)})
		}
		produced <- errors.Join(err, p.Close(c.Ctx))
	}()

	last, count := slices.Repeat([]int{-1}, partitions), 0
	for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: "t"}) {
		testkit.Must(t, err)
		i, _ := strconv.Atoi(string(r.Key))
		if i <= last[r.Partition] || client.PartitionForKey(r.Key, partitions) != r.Partition {
			t.Fatalf("partition %d has %d after %d", r.Partition, i, last[r.Partition])
		}
		last[r.Partition] = i
		count++
		if count == records/10 {
			c.Nodes[1].Stop()
		} else if count == records {
			break
		}
	}
	testkit.Must(t, <-produced)
	offsets, err := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: "t"})
	testkit.Must(t, err)
	for _, o := range offsets {
		count -= int(o.EndOffset)
	}
	if count != 0 {
		t.Errorf("the topic holds %d records too many", -count)
	}
}
