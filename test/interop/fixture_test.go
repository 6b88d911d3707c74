//go:build interop

package interop

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/test/cluster"
)

// A fixture is three brokers with Kafka listeners, and a Go client that sees the same data over gRPC.
type fixture struct {
	*cluster.Cluster
	t      *testing.T
	client *client.Client
	// bootstrap lists the Kafka listeners, as bootstrap.servers does.
	bootstrap string
}

// newFixture starts the brokers, each with the extra flags.
func newFixture(t *testing.T, flags ...string) *fixture {
	t.Helper()
	return newFixtureInRacks(t, nil, flags...)
}

// newFixtureInRacks takes the brokers' racks by id.
func newFixtureInRacks(t *testing.T, racks map[int]string, flags ...string) *fixture {
	t.Helper()
	return newPreparedFixture(t, racks, func(_ int, cmd *exec.Cmd) { cmd.Args = append(cmd.Args, flags...) })
}

// newPreparedFixture lets prepare change each broker's command.
func newPreparedFixture(t *testing.T, racks map[int]string, prepare func(id int, cmd *exec.Cmd)) *fixture {
	t.Helper()
	ports := reservePorts(t, 3)
	f := &fixture{t: t, bootstrap: strings.Join([]string{ports.Addr(0), ports.Addr(1), ports.Addr(2)}, ",")}
	f.Cluster = cluster.New(t, cluster.Config{NoProxies: true, Racks: racks, Prepare: func(id int, cmd *exec.Cmd) {
		cmd.Args = append(cmd.Args, "--kafka-listen", ports.Addr(id-1))
		prepare(id, cmd)
	}})
	var err error
	f.client, err = client.New(client.Config{Brokers: f.Addrs()})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = f.client.Close() })
	return f
}

func (f *fixture) context() context.Context {
	ctx, cancel := context.WithTimeout(f.t.Context(), patience)
	f.t.Cleanup(cancel)
	return ctx
}

func (f *fixture) createTopic(name string, partitions int32) {
	f.t.Helper()
	_, err := f.client.CreateTopic(f.context(), client.TopicSpec{Name: name, Partitions: partitions})
	testkit.Must(f.t, err)
}

// produce returns once the records are acknowledged.
func (f *fixture) produce(records ...client.Record) {
	f.t.Helper()
	ctx := f.context()
	producer, err := f.client.NewProducer(client.ProducerConfig{})
	testkit.Must(f.t, err)
	for _, record := range records {
		_, err := producer.Enqueue(ctx, record)
		testkit.Must(f.t, err)
	}
	testkit.Must(f.t, producer.Close(ctx))
}

// produceValues writes each value with itself as the key, which spreads them over the partitions.
func (f *fixture) produceValues(topic string, values []string) {
	f.t.Helper()
	records := make([]client.Record, len(values))
	for i, value := range values {
		records[i] = client.Record{Topic: topic, Key: []byte(value), Value: []byte(value)}
	}
	f.produce(records...)
}

// read returns a topic's committed records, each partition's in order.
func (f *fixture) read(topic string) []client.Record {
	f.t.Helper()
	var records []client.Record
	for record, err := range f.client.Read(f.context(), client.ReadConfig{Topic: topic, From: client.Earliest, StopAtEnd: true}) {
		testkit.Must(f.t, err)
		records = append(records, record)
	}
	return records
}

// readValues is read for the values alone.
func (f *fixture) readValues(topic string) []string {
	f.t.Helper()
	var values []string
	for _, record := range f.read(topic) {
		values = append(values, string(record.Value))
	}
	return values
}

// killLeader kills the broker that leads a partition, and returns its id.
func (f *fixture) killLeader(topic string, partition int) int {
	f.t.Helper()
	id, err := f.Leader(f.context(), topic, partition)
	testkit.Must(f.t, err)
	f.Kill(id)
	return id
}

// revive restarts a broker and waits until it has caught up.
func (f *fixture) revive(id int) {
	f.t.Helper()
	testkit.Must(f.t, f.Restart(f.context(), id))
	testkit.Must(f.t, f.WaitHealthy(f.context()))
}

// committed adds up a group's offsets in a topic.
func (f *fixture) committed(group, topic string) (sum int64) {
	f.t.Helper()
	offsets, err := f.client.FetchOffsets(f.context(), group, topic)
	testkit.Must(f.t, err)
	for _, o := range offsets {
		sum += o.Offset
	}
	return sum
}

// kafkaAddr returns one broker's Kafka listener.
func (f *fixture) kafkaAddr(id int) string { return strings.Split(f.bootstrap, ",")[id-1] }

// awaitCommitted waits until a child has brought a group's offsets in a topic to a sum of at least want.
func (f *fixture) awaitCommitted(c *child, group, topic string, want int) {
	f.t.Helper()
	c.await(f.t, fmt.Sprintf("group %s to commit %d records", group, want), func() error {
		if got := f.committed(group, topic); got < int64(want) {
			return fmt.Errorf("it has committed %d", got)
		}
		return nil
	})
}
