package backpressure_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

func TestCompactionKeepsATombstoneUntilAProtectedGroupHasReadIt(t *testing.T) {
	c := start(t, 1, protected, "cleanup.policy=compact", "max.compaction.lag.ms=1", "delete.retention.ms=0")
	p := c.producer(client.ProducerConfig{})
	send := func(key string, value []byte) {
		_, err := p.Send(c.ctx, client.Record{Topic: topic, Key: []byte(key), Value: value})
		testkit.Must(t, err)
	}
	left := func() (offsets []int64) {
		for r, err := range c.Read(c.ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
			testkit.Must(t, err)
			offsets = append(offsets, r.Offset)
		}
		return offsets
	}
	c.commit(group, 2)
	send("unread", value(0))
	send("read", nil)
	send("unread", nil)
	send("other", value(3))
	c.eventually("a first run", func() bool { return !slices.Contains(left(), 0) })
	send("other", value(4))
	c.eventually("a second run", func() bool { return !slices.Contains(left(), 3) && !slices.Contains(left(), 1) })
	if got := left(); !slices.Equal(got, []int64{2, 4}) {
		t.Fatalf("offsets %v are left, want the unread tombstone at 2, and 4", got)
	}
	c.commit(group, 5)
	c.eventually("the tombstone goes once it is read", func() bool { return slices.Equal(left(), []int64{4}) })
}

func TestAProtectionOrASeekThatMissesAPartitionIsNoSuccess(t *testing.T) {
	c := start(t, 3)
	const fragile = "fragile"
	created, err := c.CreateTopic(c.ctx, client.TopicSpec{Name: fragile, Partitions: 3, ReplicationFactor: 1, Config: configOf([]string{protected})})
	testkit.Must(t, err)
	lost := created.Partitions[slices.IndexFunc(created.Partitions, func(p client.Partition) bool { return p.Replicas[0] == 3 })].Partition
	testkit.Must(t, c.CommitOffsets(c.ctx, group, client.GroupOffset{Topic: fragile, Partition: lost, Offset: 9}))
	c.eventually("the cluster can do without a broker", func() bool {
		status, err := c.ClusterStatus(c.ctx)
		return err == nil && status.Healthy
	})
	testkit.Must(t, c.nodes[3].Close())

	impatient, err := client.New(client.Config{Brokers: []string{c.nodes[1].Addr()}, Timeout: patience})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = impatient.Close() })
	// An attempt can also run out of time before the change is recorded.
	expectUnsettled := func(what string, change func() error) {
		c.eventually(what+" is recorded", func() bool {
			err := change()
			if !errors.Is(err, client.ErrOutcomeUnknown) && !errors.Is(err, client.ErrUnavailable) {
				t.Fatalf("%s got %v", what, err)
			}
			return strings.Contains(err.Error(), `of "fragile" did not answer`)
		})
	}
	expectUnsettled("the protection", func() error {
		_, err := impatient.AlterTopic(c.ctx, client.TopicChange{Name: fragile, Config: configOf([]string{protected + ",audit"})})
		return err
	})
	expectUnsettled("the seek", func() error {
		_, err := impatient.SeekGroup(c.ctx, group, client.GroupOffset{Topic: fragile, Partition: lost, Offset: 5})
		return err
	})
}
