package served_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

func TestCompactionKeepsATombstoneUntilAProtectedGroupHasReadIt(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1, protected, "cleanup.policy=compact", "max.compaction.lag.ms=1", "delete.retention.ms=0")
		p := c.Producer(client.ProducerConfig{})
		send := func(key string, value []byte) {
			_, err := p.Send(c.Ctx, client.Record{Topic: topic, Key: []byte(key), Value: value})
			testkit.Must(t, err)
		}
		left := func() (offsets []int64) {
			for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: topic, StopAtEnd: true}) {
				testkit.Must(t, err)
				offsets = append(offsets, r.Offset)
			}
			return offsets
		}
		c.Commit(group, topic, 2)
		send("unread", value(0))
		send("read", nil)
		send("unread", nil)
		send("other", value(3))
		c.Eventually("a first run", func() bool { return !slices.Contains(left(), 0) })
		send("other", value(4))
		c.Eventually("a second run", func() bool { return !slices.Contains(left(), 3) && !slices.Contains(left(), 1) })
		if got := left(); !slices.Equal(got, []int64{2, 4}) {
			t.Fatalf("offsets %v are left, want the unread tombstone at 2, and 4", got)
		}
		c.Commit(group, topic, 5)
		c.Eventually("the tombstone goes once it is read", func() bool { return slices.Equal(left(), []int64{4}) })
	})
}

func TestAProtectionOrASeekThatMissesAPartitionIsNoSuccess(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 3)
		const fragile = "fragile"
		created, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: fragile, Partitions: 3, ReplicationFactor: 1, Config: testkit.Settings(protected)})
		testkit.Must(t, err)
		lost := created.Partitions[slices.IndexFunc(created.Partitions, func(p client.Partition) bool { return p.Replicas[0] == 3 })].Partition
		testkit.Must(t, c.CommitOffsets(c.Ctx, group, client.GroupOffset{Topic: fragile, Partition: lost, Offset: 9}))
		c.AwaitHealth()
		c.Nodes[3].Stop()

		impatient := c.Nodes[1].Connect(t, client.Config{Timeout: patience})
		// An attempt can also run out of time before the change is recorded.
		expectUnsettled := func(what string, change func() error) {
			c.Eventually(what+" is recorded", func() bool {
				err := change()
				if !errors.Is(err, client.ErrOutcomeUnknown) && !errors.Is(err, client.ErrUnavailable) {
					t.Fatalf("%s got %v", what, err)
				}
				return strings.Contains(err.Error(), `of "fragile" did not answer`)
			})
		}
		expectUnsettled("the protection", func() error {
			_, err := impatient.AlterTopic(c.Ctx, client.TopicChange{Name: fragile, Config: testkit.Settings(protected + ",audit")})
			return err
		})
		expectUnsettled("the seek", func() error {
			_, err := impatient.SeekGroup(c.Ctx, group, client.GroupOffset{Topic: fragile, Partition: lost, Offset: 5})
			return err
		})
	})
}
