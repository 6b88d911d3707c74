package served_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
)

// metric returns the value of a series, whose name lacks its prefix, on a single broker.
func (c *cluster) metric(series string) float64 {
	c.T.Helper()
	values := c.scrape()["millpond_"+series]
	if len(values) != 1 {
		c.T.Fatalf("%s has the values %v", series, values)
	}
	return values[0]
}

func (c *cluster) expectMetrics(want map[string]float64) {
	c.T.Helper()
	got := c.scrape()
	for series, value := range want {
		if !slices.Equal(got["millpond_"+series], []float64{value}) {
			c.T.Errorf("%s is %v, want %v", series, got["millpond_"+series], value)
		}
	}
}

func (c *cluster) readFrom(from client.Start) (records int, _ error) {
	for _, err := range c.Read(c.Ctx, client.ReadConfig{Topic: topic, From: from, StopAtEnd: true}) {
		if err != nil {
			return records, err
		}
		records++
	}
	return records, nil
}

func TestTrafficIsCountedByTopicInBothProtocols(t *testing.T) {
	c := start(t, 1)
	c.expectMetrics(map[string]float64{`produced_records_total{topic="orders"}`: 0, "produce_duration_seconds_count": 0})
	c.write(0, 100)
	batches := c.metric("produce_duration_seconds_count")
	testkit.Must(t, c.kafka().ProduceSync(c.Ctx, &kgo.Record{Value: value(100)}).FirstErr())
	stored := c.metric(`produced_bytes_total{topic="orders"}`)
	if stored < 101*valueBytes || stored > 101*(valueBytes+100) {
		t.Errorf("101 records of %d bytes count as %v bytes", valueBytes, stored)
	}
	_, err := c.readFrom(client.Earliest)
	testkit.Must(t, err)
	c.expectMetrics(map[string]float64{
		`produced_records_total{topic="orders"}`: 101, "produce_duration_seconds_count": batches + 1,
		`fetched_records_total{topic="orders"}`: 101, `fetched_bytes_total{topic="orders"}`: stored,
	})
	// What a batch holds before the reader's offset is not fetched.
	_, err = c.readFrom(client.AtOffset(97))
	testkit.Must(t, err)
	c.expectMetrics(map[string]float64{`fetched_records_total{topic="orders"}`: 105})
	for _, series := range []string{"produce_duration_seconds_sum", "fsync_duration_seconds_count", "read_duration_seconds_count"} {
		if c.metric(series) == 0 {
			t.Errorf("%s has not moved", series)
		}
	}
	c.Eventually("the topic's files are measured", func() bool {
		onDisk := c.metric(`topic_disk_bytes{topic="orders"}`)
		return onDisk > stored && onDisk < 2*stored && c.metric("disk_used_bytes") > onDisk
	})

	c.Alter(topic, "cleanup.policy=compact")
	if c.kafka().ProduceSync(c.Ctx, &kgo.Record{}).FirstErr() == nil {
		t.Fatal("a compacted topic took a record with no key")
	}
	c.expectMetrics(map[string]float64{`request_errors_total{code="invalid_argument",operation="produce"}`: 1, `produced_records_total{topic="orders"}`: 101})

	testkit.Must(t, c.DeleteTopic(c.Ctx, topic))
	for series := range c.scrape() {
		if strings.Contains(series, topic) {
			t.Errorf("%s outlives its topic", series)
		}
	}
	c.Create(topic, 1)
	c.expectMetrics(map[string]float64{`produced_records_total{topic="orders"}`: 0})
}

func TestALossIsCountedOnceAndEachResetByItsCause(t *testing.T) {
	const lost, outOfRange = `lost_records_total{topic="orders"}`, `offset_resets_total{cause="out_of_range",topic="orders"}`
	c := start(t, 1)
	c.write(0, 100)
	c.Commit(group, topic, 10)
	c.Commit("odd\n\x00\\\"", topic, 90)
	for _, before := range []int64{25, 40, 40} {
		_, err := c.TrimPartition(c.Ctx, topic, 0, before)
		testkit.Must(t, err)
	}
	_, err := c.readFrom(client.Earliest)
	testkit.Must(t, err)
	c.expectMetrics(map[string]float64{
		`removed_records_total{cause="trim",topic="orders"}`: 40, lost: 0, outOfRange: 0, "offset_commit_duration_seconds_count": 2,
		`group_lost_records{group="billing"}`: 30, "group_lost_records{group=\"odd\\n\x00\\\\\\\"\"}": 0,
	})
	cl := c.Franz(embedded.RecordsByName())
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{{FetchOffset: 20, CurrentLeaderEpoch: -1}}}}
	for range 2 {
		_, err = fetch.RequestWith(c.Ctx, cl.Broker(1))
		testkit.Must(t, err)
	}
	c.expectMetrics(map[string]float64{lost: 20, outOfRange: 2, `request_errors_total{code="offset_out_of_range",operation="fetch"}`: 2})

	g, err := c.JoinGroup(c.Ctx, client.GroupConfig{
		Group: group, Topics: []string{topic}, StopAtEnd: true, Reset: client.ResetEarliest, OnDataLoss: func(client.DataLoss) {},
	})
	testkit.Must(t, err)
	testkit.Must(t, g.Run(c.Ctx, func(context.Context, client.Batch) error { return nil }))
	testkit.Must(t, g.Close(c.Ctx))
	_, err = c.SeekGroup(c.Ctx, group, client.GroupOffset{Topic: topic, Offset: 60})
	testkit.Must(t, err)

	for _, offset := range []int64{70, 50} {
		commit := kmsg.NewPtrOffsetCommitRequest()
		commit.Group = group
		commit.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Offset: offset}}}}
		_, err = commit.RequestWith(c.Ctx, c.Franz(embedded.OffsetsByName()))
		testkit.Must(t, err)
	}
	c.expectMetrics(map[string]float64{
		lost: 30, outOfRange: 3, `group_lost_records{group="billing"}`: 0,
		`offset_resets_total{cause="skip",topic="orders"}`:   1,
		`offset_resets_total{cause="seek",topic="orders"}`:   1,
		`offset_resets_total{cause="rewind",topic="orders"}`: 1,
	})

	c.Alter(topic, "retention.ms=0")
	c.Eventually("retention's removal is counted", func() bool { return c.metric(`removed_records_total{cause="retention",topic="orders"}`) > 0 })
	c.expectMetrics(map[string]float64{
		`removed_records_total{cause="retention",topic="orders"}`: 60, `removed_records_total{cause="trim",topic="orders"}`: 40,
		`group_lost_records{group="billing"}`: 50,
	})
}

func TestOpenTransactionsAndTheirEndsAreReported(t *testing.T) {
	c := start(t, 1)
	transact := func(timeout time.Duration, meanwhile func()) error {
		tp, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: fmt.Sprint(timeout), Timeout: timeout})
		testkit.Must(t, err)
		defer tp.Close()
		return tp.Transact(c.Ctx, func(tx *client.Txn) error {
			_, err := tx.Send(c.Ctx, record(0))
			meanwhile()
			return err
		})
	}
	began := time.Now()
	testkit.Must(t, transact(time.Minute, func() {
		c.Eventually("the transaction has an age", func() bool { return c.metric("transaction_oldest_age_seconds") > 0 })
		if age := c.metric("transaction_oldest_age_seconds"); age > time.Since(began).Seconds()+0.001 || c.metric("transactions_open") != 1 {
			t.Errorf("%v transactions are open, for up to %v s", c.metric("transactions_open"), age)
		}
	}))
	c.Eventually("the transaction has ended", func() bool { return c.metric("transactions_open") == 0 })
	c.expectMetrics(map[string]float64{"transaction_oldest_age_seconds": 0, "transaction_end_duration_seconds_count": 1, "transaction_timeouts_total": 0})
	if transact(time.Millisecond, func() {
		c.Eventually("the timeout is counted", func() bool { return c.metric("transaction_timeouts_total") == 1 })
	}) == nil {
		t.Error("a transaction outlived its timeout")
	}
}
