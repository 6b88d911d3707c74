package cluster_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestMain(m *testing.M) {
	testkit.Overlap(6)
	goleak.VerifyTestMain(m)
}

const (
	topic   = "orders"
	hold    = "case-17"
	records = 10
)

// eagerCompaction compacts whatever has been written, in the next round.
var eagerCompaction = []string{"cleanup.policy=compact", "max.compaction.lag.ms=1"}

type cluster struct {
	*embedded.Cluster
	// ahead is added to every broker's clock.
	ahead atomic.Int64
	log   testkit.Transcript
}

func start(t *testing.T, size int) *cluster {
	virtual.Parallel(t)
	c := new(cluster)
	now := func() time.Time { return time.Now().Add(time.Duration(c.ahead.Load())) }
	c.Cluster = embedded.NewCluster(t, size, embedded.Kafka, embedded.In(broker.Environment{Now: now}), embedded.LogTo(&c.log))
	return c
}

func (c *cluster) hold(name string) {
	c.T.Helper()
	_, err := c.AddHold(c.Ctx, client.HoldSpec{Name: hold, Topic: name})
	testkit.Must(c.T, err)
}

func (c *cluster) release() {
	c.T.Helper()
	_, err := c.ReleaseHold(c.Ctx, client.HoldRelease{Name: hold})
	testkit.Must(c.T, err)
}

// fill writes records to each partition, a batch each and all with one key.
func (c *cluster) fill(name string) {
	c.T.Helper()
	p := c.Producer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	for _, o := range c.Offsets(name) {
		for i := range records {
			_, err := p.Send(c.Ctx, client.Record{Topic: name, Partition: o.Partition, Key: []byte("key"), Value: fmt.Append(nil, i)})
			testkit.Must(c.T, err)
		}
	}
}

// awaitRetention returns once a round of retention has begun and ended on every broker. The
// sign is a topic without a hold that is emptied twice, so by two different rounds.
func (c *cluster) awaitRetention() {
	c.T.Helper()
	const witness = "witness"
	_, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: witness, Partitions: int32(len(c.Nodes)), Config: testkit.Settings("retention.ms=0")})
	if !errors.Is(err, client.ErrTopicExists) {
		testkit.Must(c.T, err)
	}
	p := c.Producer(client.ProducerConfig{Partitioner: client.ExplicitPartition})
	for range 2 {
		for i := range len(c.Nodes) {
			_, err := p.Send(c.Ctx, client.Record{Topic: witness, Partition: int32(i)})
			testkit.Must(c.T, err)
		}
		c.awaitEmpty(witness)
	}
}

func (c *cluster) awaitEmpty(name string) {
	c.T.Helper()
	c.Eventually("retention has emptied "+name, func() bool {
		return !slices.ContainsFunc(c.Offsets(name), func(o client.PartitionOffsets) bool { return o.StartOffset < o.EndOffset })
	})
}

// expectWhole checks that what fill wrote is all there.
func (c *cluster) expectWhole(name string) {
	c.T.Helper()
	if got, want := len(c.Records(name)), records*len(c.Offsets(name)); got != want {
		c.T.Fatalf("topic %q has %d records, want %d", name, got, want)
	}
}

// expectRefusals tries to trim each partition, and to delete the topic.
func (c *cluster) expectRefusals(name string) {
	c.T.Helper()
	var refusals []error
	for _, o := range c.Offsets(name) {
		_, err := c.TrimPartition(c.Ctx, name, o.Partition, o.EndOffset)
		refusals = append(refusals, err)
	}
	for _, err := range append(refusals, c.DeleteTopic(c.Ctx, name)) {
		if !errors.Is(err, client.ErrHeld) || !strings.Contains(err.Error(), `hold "`+hold+`"`) {
			c.T.Fatalf("got %v, want a refusal that names the hold", err)
		}
	}
}
