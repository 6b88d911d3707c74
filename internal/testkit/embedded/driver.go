package embedded

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// Password is that of every user whom NewUser creates.
const Password = "correct horse battery"

// A Driver is the library's client, with shorthands that end the test on an error.
type Driver struct {
	*client.Client
	T testing.TB
	// Ctx bounds all that the test does.
	Ctx context.Context
}

// Connect returns a client. Unless config says otherwise, it is given this node's address, and is an admin.
func (n *Node) Connect(t testing.TB, config client.Config) *Driver {
	t.Helper()
	if config.Brokers == nil {
		config.Brokers = []string{n.Addr()}
	}
	if config.TLS == nil && n.Certs != nil {
		config.TLS = n.Certs.Admin()
	}
	if config.Dial == nil {
		config.Dial = virtual.Dialer(t)
	}
	c, err := client.New(config)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, c.Close()) })
	return &Driver{c, t, testkit.ContextFor(t, time.Minute)}
}

// LogIn returns a client of a secured node that is a user.
func (n *Node) LogIn(t testing.TB, user, password string) *Driver {
	t.Helper()
	return n.Connect(t, client.Config{TLS: n.Certs.Client(), User: user, Password: password})
}

// Franz returns a franz-go client that retries sooner than the default.
func Franz(t testing.TB, seeds []string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	const soon = 20 * time.Millisecond
	if dial := virtual.Dialer(t); dial != nil {
		options = append(options, kgo.Dialer(func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) }))
	}
	c, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(seeds...), kgo.MetadataMinAge(soon), kgo.RetryBackoffFn(func(int) time.Duration { return soon }),
	}, options...)...)
	testkit.Must(t, err)
	t.Cleanup(c.Close)
	return c
}

// FirstTransactionProtocol keeps franz-go to the versions in which a producer keeps its epoch between transactions.
func FirstTransactionProtocol() kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 11)
	versions.SetMaxKeyVersion(kmsg.TxnOffsetCommit.Int16(), 4)
	versions.SetMaxKeyVersion(kmsg.EndTxn.Int16(), 4)
	return kgo.MaxVersions(versions)
}

// RecordsByName keeps a franz-go client to the versions of Produce and Fetch that name their topics, for a test that makes its own requests.
func RecordsByName() kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.Produce.Int16(), 12)
	versions.SetMaxKeyVersion(kmsg.Fetch.Int16(), 12)
	return kgo.MaxVersions(versions)
}

// OffsetsByName keeps a franz-go client to the versions in which offsets name their topics, for a test that makes its own requests.
func OffsetsByName() kgo.Opt {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetCommit.Int16(), 9)
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), 9)
	return kgo.MaxVersions(versions)
}

// Franz returns a franz-go client that is given every broker's address.
func (c *Cluster) Franz(options ...kgo.Opt) *kgo.Client {
	c.T.Helper()
	var seeds []string
	for _, n := range c.Nodes {
		seeds = append(seeds, n.KafkaAddr())
	}
	return Franz(c.T, seeds, options...)
}

// Eventually returns once holds does.
func (c *Driver) Eventually(what string, holds func() bool) {
	c.T.Helper()
	testkit.Until(c.Ctx, c.T, what, holds)
}

// AwaitHealth returns once every replica has caught up, so that the cluster can do without a broker.
func (c *Driver) AwaitHealth() {
	c.T.Helper()
	c.Eventually("the cluster is healthy", func() bool {
		status, err := c.ClusterStatus(c.Ctx)
		return err == nil && status.Healthy
	})
}

// Create makes a topic. Settings are key=value.
func (c *Driver) Create(topic string, partitions int32, settings ...string) client.Topic {
	c.T.Helper()
	created, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: topic, Partitions: partitions, Config: testkit.Settings(settings...)})
	testkit.Must(c.T, err)
	return created
}

// Alter changes a topic's settings, which are key=value.
func (c *Driver) Alter(topic string, settings ...string) {
	c.T.Helper()
	_, err := c.AlterTopic(c.Ctx, client.TopicChange{Name: topic, Config: testkit.Settings(settings...)})
	testkit.Must(c.T, err)
}

// Producer returns one that is abandoned when the test ends.
func (c *Driver) Producer(config client.ProducerConfig) *client.Producer {
	c.T.Helper()
	p, err := c.NewProducer(config)
	testkit.Must(c.T, err)
	c.T.Cleanup(func() { _ = p.Close(c.T.Context()) }) // That has ended, so this does not wait.
	return p
}

// Send writes each record in a batch of its own, to its own Partition.
func (c *Driver) Send(records ...client.Record) (positions []client.Position) {
	c.T.Helper()
	p := c.Producer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	for _, r := range records {
		position, err := p.Send(c.Ctx, r)
		testkit.Must(c.T, err)
		positions = append(positions, position)
	}
	testkit.Must(c.T, p.Close(c.Ctx))
	return positions
}

// Produce writes the records with a new producer, which batches them as it likes.
func (c *Driver) Produce(config client.ProducerConfig, records ...client.Record) {
	c.T.Helper()
	p := c.Producer(config)
	for _, r := range records {
		_, err := p.Enqueue(c.Ctx, r)
		testkit.Must(c.T, err)
	}
	testkit.Must(c.T, p.Close(c.Ctx))
}

// ReadAll reads up to the end.
func (c *Driver) ReadAll(config client.ReadConfig) (records []client.Record) {
	c.T.Helper()
	config.StopAtEnd = true
	for r, err := range c.Read(c.Ctx, config) {
		testkit.Must(c.T, err)
		records = append(records, r)
	}
	return records
}

// Records returns a topic's committed records.
func (c *Driver) Records(topic string) []client.Record {
	c.T.Helper()
	return c.ReadAll(client.ReadConfig{Topic: topic})
}

// Offsets returns those of each of a topic's partitions.
func (c *Driver) Offsets(topic string) []client.PartitionOffsets {
	c.T.Helper()
	offsets, err := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: topic})
	testkit.Must(c.T, err)
	return offsets
}

// Trim moves a partition's start.
func (c *Driver) Trim(topic string, partition int32, before int64) {
	c.T.Helper()
	_, err := c.TrimPartition(c.Ctx, topic, partition, before)
	testkit.Must(c.T, err)
}

// Commit stores a group's offset in a topic's first partition.
func (c *Driver) Commit(group, topic string, offset int64) {
	c.T.Helper()
	testkit.Must(c.T, c.CommitOffsets(c.Ctx, group, client.GroupOffset{Topic: topic, Offset: offset}))
}

// Describe describes a group.
func (c *Driver) Describe(group string) client.GroupDescription {
	c.T.Helper()
	d, err := c.DescribeGroup(c.Ctx, group)
	testkit.Must(c.T, err)
	return d
}

var usersMade atomic.Int64

// NewUser creates a user who has these ACLs, and returns the name.
func (c *Driver) NewUser(acls ...client.ACL) string {
	c.T.Helper()
	name := fmt.Sprint("user", usersMade.Add(1))
	testkit.Must(c.T, c.CreateUser(c.Ctx, name, Password))
	if len(acls) > 0 {
		testkit.Must(c.T, c.Grant(c.Ctx, name, acls...))
	}
	return name
}
