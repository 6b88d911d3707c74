package coordinator_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
)

// growing starts with one partition, which holds records that no group in these tests asks for.
const growing = "growing"

func (c *cluster) createGrowing(partitions int32) {
	c.T.Helper()
	_, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: growing, Partitions: partitions})
	testkit.Must(c.T, err)
}

func startGrowing(t *testing.T, size int) *cluster {
	c := start(t, size)
	c.createGrowing(1)
	c.writeKeyed("old", 10)
	return c
}

func (c *cluster) grow() {
	c.T.Helper()
	request := &kmsg.CreatePartitionsRequest{TimeoutMillis: 30_000, Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: growing, Count: partitions}}}
	c.expect(ask[*kmsg.CreatePartitionsResponse](c, request).Topics[0].ErrorCode, nil)
}

// writeKeyed returns how many of the records went to partitions other than the first.
func (c *cluster) writeKeyed(value string, count int) (beyondFirst int) {
	c.T.Helper()
	var records []*kgo.Record
	for i := range count {
		records = append(records, &kgo.Record{Topic: growing, Key: fmt.Append(nil, i), Value: []byte(value)})
	}
	producer := c.client(kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)))
	defer producer.Close()
	testkit.Must(c.T, producer.ProduceSync(c.Ctx, records...).FirstErr())
	return len(slices.DeleteFunc(records, func(r *kgo.Record) bool { return r.Partition == 0 }))
}

// runMember has a member of the library read to the end, and counts the records by value.
func (c *cluster) runMember(from client.Start) map[string]int {
	c.T.Helper()
	g, err := c.JoinGroup(c.Ctx, client.GroupConfig{Group: group, Topics: []string{growing}, From: from, StopAtEnd: true})
	testkit.Must(c.T, err)
	got := map[string]int{}
	for b, err := range g.Batches(c.Ctx) {
		testkit.Must(c.T, err)
		for _, r := range b.Records {
			got[string(r.Value)]++
		}
		testkit.Must(c.T, g.Commit(c.Ctx, b))
	}
	testkit.Must(c.T, g.Close(c.Ctx))
	return got
}

func (c *cluster) wantOnly(got map[string]int, value string, count int) {
	c.T.Helper()
	if got[value] != count || len(got) > 1 || (count == 0 && len(got) > 0) {
		c.T.Errorf("the group read %v, want %d of %q and nothing else", got, count, value)
	}
}

func TestAStoppedGroupReadsAddedPartitionsFromTheirStart(t *testing.T) {
	for name, from := range map[string]client.Start{"latest": client.Latest, "last": client.Last(1)} {
		t.Run(name, func(t *testing.T) {
			c := startGrowing(t, 1)
			c.runMember(from)
			c.grow()
			c.writeKeyed("new", 100)
			c.wantOnly(c.runMember(from), "new", 100)
		})
	}
	t.Run("a time", func(t *testing.T) {
		c := startGrowing(t, 1)
		c.runMember(client.AtTime(time.UnixMilli(1)))
		c.grow()
		c.writeKeyed("new", 100)
		c.wantOnly(c.runMember(client.AtTime(time.Now().Add(time.Hour))), "new", 100)
	})
}

func TestAddedPartitionsSurviveTheCoordinator(t *testing.T) {
	c := startGrowing(t, 3)
	c.runMember(client.Latest)
	c.grow()
	c.stopCoordinator(group)
	c.writeKeyed("new", 100)
	c.wantOnly(c.runMember(client.Latest), "new", 100)
}

func TestAGroupWithoutMembersHasOffsetsInAddedPartitions(t *testing.T) {
	c := startGrowing(t, 1)
	testkit.Must(t, c.CommitOffsets(c.Ctx, group, client.GroupOffset{Topic: growing, Offset: 10}))
	c.grow()
	c.writeKeyed("new", 100)

	got := map[string]int{}
	for r, err := range c.Read(c.Ctx, client.ReadConfig{Topic: growing, Group: group, From: client.Latest, StopAtEnd: true}) {
		testkit.Must(t, err)
		got[string(r.Value)]++
	}
	c.wantOnly(got, "new", 100)

	d, err := c.DescribeGroup(c.Ctx, group)
	testkit.Must(t, err)
	var lag int64
	for _, p := range d.Partitions {
		lag += p.Lag
	}
	if lag != 100 || d.Partitions[partitions-1].Committed != 0 {
		t.Errorf("the group is described as %+v, want a lag of 100 and offset 0 in the added partitions", d.Partitions)
	}
}

func TestAGroupThatComesAfterThePartitionsStartsWhereItAsks(t *testing.T) {
	c := startGrowing(t, 1)
	c.grow()
	c.writeKeyed("old", 100)
	// An offset in the first partition alone does not make the others new.
	testkit.Must(t, c.CommitOffsets(c.Ctx, group, client.GroupOffset{Topic: growing, Offset: c.endOfFirst()}))
	c.wantOnly(c.runMember(client.Latest), "old", 0)
}

func (c *cluster) endOfFirst() int64 {
	offsets, err := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: growing})
	testkit.Must(c.T, err)
	return offsets[0].EndOffset
}

func TestADeletedGroupStartsWhereItAsks(t *testing.T) {
	c := startGrowing(t, 1)
	c.runMember(client.Latest)
	c.grow()
	c.writeKeyed("old", 100)
	testkit.Must(t, c.DeleteGroup(c.Ctx, group))
	c.wantOnly(c.runMember(client.Latest), "old", 0)
}

func TestAStoppedGroupReadsATopicThatWasCreatedAgainFromItsStart(t *testing.T) {
	c := startGrowing(t, 1)
	c.runMember(client.Latest)
	testkit.Must(t, c.DeleteTopic(c.Ctx, growing))
	c.Eventually("the group has lost its offsets", func() bool {
		groups, err := c.ListGroups(c.Ctx)
		return err == nil && len(groups) == 0
	})
	c.createGrowing(2)
	c.writeKeyed("new", 100)
	c.wantOnly(c.runMember(client.Latest), "new", 100)
}

// latestConsumer is a Kafka consumer with auto.offset.reset=latest that commits nothing.
type latestConsumer struct {
	*kgo.Client
	mu sync.Mutex
	// fetched has the answer to its last OffsetFetch for each partition.
	fetched map[int32]int64
}

func (c *cluster) latestConsumer(partitions int, options ...kgo.Opt) *latestConsumer {
	m := &latestConsumer{fetched: map[int32]int64{}}
	m.Client = c.client(append(options, kgo.ConsumerGroup(group), kgo.ConsumeTopics(growing), kgo.DisableAutoCommit(), kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd()),
		kgo.OnOffsetsFetched(func(_ context.Context, _ *kgo.Client, response *kmsg.OffsetFetchResponse) error {
			m.mu.Lock()
			defer m.mu.Unlock()
			for _, topic := range response.Topics {
				for _, p := range topic.Partitions {
					m.fetched[p.Partition] = p.Offset
				}
			}
			return nil
		}))...)
	c.awaitOffsets(m, partitions)
	return m
}

func (c *cluster) awaitOffsets(m *latestConsumer, partitions int) {
	c.Eventually("the consumer has asked for its offsets", func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		return len(m.fetched) == partitions
	})
}

func (c *cluster) wantFetched(m *latestConsumer, want ...int64) {
	c.T.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	for partition, offset := range want {
		if m.fetched[int32(partition)] != offset {
			c.T.Fatalf("the consumer was given the offsets %v, want %v", m.fetched, want)
		}
	}
}

func (c *cluster) pollBeyondFirst(m *latestConsumer, want int) {
	c.T.Helper()
	for got := 0; got < want; {
		fetches := m.PollFetches(c.Ctx)
		testkit.Must(c.T, fetches.Err())
		got += len(slices.DeleteFunc(fetches.Records(), func(r *kgo.Record) bool { return r.Partition == 0 }))
	}
}

func TestAKafkaConsumerThatNeverCommittedReadsAddedPartitionsFromTheirStart(t *testing.T) {
	c := startGrowing(t, 1)
	c.latestConsumer(1).Close()
	c.grow()
	added := c.writeKeyed("new", 100)
	m := c.latestConsumer(partitions)
	c.wantFetched(m, -1, 0, 0, 0)
	c.pollBeyondFirst(m, added)
}

func TestARunningKafkaConsumerReadsAddedPartitionsFromTheirStart(t *testing.T) {
	c := startGrowing(t, 1)
	m := c.latestConsumer(1)
	c.grow()
	added := c.writeKeyed("new", 100)
	m.ForceMetadataRefresh()
	c.awaitOffsets(m, partitions)
	c.wantFetched(m, -1, 0, 0, 0)
	c.pollBeyondFirst(m, added)
}

func TestAKafkaConsumerThatComesAfterThePartitionsHasNoOffsets(t *testing.T) {
	c := startGrowing(t, 1)
	c.grow()
	c.wantFetched(c.latestConsumer(partitions), -1, -1, -1, -1)
}
