package served_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/virtual"
)

// expectRate checks the rate of a count of records that all came after began.
// The span that it is taken over is at least a second, and at most their age.
func (c *cluster) expectRate(what string, rate, count float64, began time.Time) {
	c.T.Helper()
	if least := count / (max(time.Since(began).Seconds(), 1) + 0.01); rate < least || rate > count {
		c.T.Errorf("the %s rate is %v, want %v to %v", what, rate, least, count)
	}
}

func TestAKafkaGroupHasRatesAndForecasts(t *testing.T) {
	c, began := start(t, 1, "retention.ms=1h"), time.Now()
	c.write(0, 1000)
	cl := c.kafka(kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	consume := func(count int) {
		var records []*kgo.Record
		for len(records) < count && c.Ctx.Err() == nil {
			records = append(records, cl.PollRecords(c.Ctx, count-len(records)).Records()...)
		}
		testkit.Must(t, cl.CommitRecords(c.Ctx, records...))
	}
	consume(100)
	d := c.Describe(group)
	if d.ProcessRate != 0 || d.CatchUp != client.Never || d.Overtaken > time.Hour || d.Overtaken < time.Hour-time.Since(began)-time.Second {
		t.Errorf("a group that has yet to move is %+v", d)
	}
	c.Alter(topic, "retention.ms=", "retention.bytes=1MiB")
	d = c.Describe(group)
	// Records take a little more than their values.
	if records := d.Overtaken.Seconds() * d.IngestRate; records < 3500 || records > 1<<20/valueBytes-800 {
		t.Errorf("retention by size overtakes the group after %v more records", records)
	}

	consume(300)
	d = c.Describe(group)
	c.expectRate("ingestion", d.IngestRate, 1000, began)
	c.expectRate("processing", d.ProcessRate, 300, began)
	consume(600)
	if d = c.Describe(group); d.CatchUp != 0 || d.Overtaken != client.Never || d.RateWindow != time.Minute {
		t.Errorf("a group that has caught up is %+v", d)
	}
}

func TestRecordsThatRetentionTookCountAsIngestedAndNotAsProcessed(t *testing.T) {
	virtual.Test(t, func(t *testing.T) {
		c := start(t, 1, "retention.ms=0")
		c.Commit(group, topic, 0)
		began := time.Now()
		for _, end := range []int64{1, 501} {
			c.write(c.Offsets(topic)[0].EndOffset, end)
			c.Eventually("retention takes everything", func() bool { return c.Offsets(topic)[0].StartOffset == end })
		}
		d := c.Describe(group)
		c.expectRate("ingestion", d.IngestRate, 500, began)
		if d.Overtaken != 0 {
			t.Errorf("the group is overtaken in %v", d.Overtaken)
		}
		g, err := c.JoinGroup(c.Ctx, client.GroupConfig{
			Group: group, Topics: []string{topic}, StopAtEnd: true, Reset: client.ResetEarliest, OnDataLoss: func(client.DataLoss) {},
		})
		testkit.Must(t, err)
		testkit.Must(t, g.Run(c.Ctx, func(context.Context, client.Batch) error { return nil }))
		testkit.Must(t, g.Close(c.Ctx))
		if d = c.Describe(group); d.ProcessRate != 0 || d.Partitions[0].Lag != 0 {
			t.Errorf("after skipping, the group is %+v", d)
		}
	})
}

// scrape returns the values that the brokers report for each series.
func (c *cluster) scrape() map[string][]float64 {
	c.T.Helper()
	series := map[string][]float64{}
	for _, node := range c.Nodes {
		if !node.Running() {
			continue
		}
		for line := range strings.Lines(node.Metrics()) {
			if cut := strings.LastIndexByte(line, ' '); line[0] != '#' {
				number, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
				testkit.Must(c.T, err)
				series[line[:cut]] = append(series[line[:cut]], number)
			}
		}
	}
	return series
}

func TestEachGroupIsReportedByOneBrokerThroughAFailover(t *testing.T) {
	c, began := start(t, 3, "protect.groups=unborn"), time.Now()
	c.write(0, 100)
	names := []string{"a", "b", "c", `with "quotes"`, group}
	for _, name := range names {
		c.Commit(name, topic, 10)
		c.Commit(name, topic, 40)
	}
	expect := func() {
		t.Helper()
		var series map[string][]float64
		of := func(metric, name string) []float64 {
			return series[fmt.Sprintf("millpond_group_%s{group=%q}", metric, name)]
		}
		lag := func(name string) []float64 {
			return series[fmt.Sprintf(`millpond_group_lag_records{group=%q,partition="0",topic="orders"}`, name)]
		}
		// A coordinator can change hands between the scrapes of two brokers.
		c.Eventually("each group is reported once", func() bool {
			series = c.scrape()
			return slices.Equal(lag("unborn"), []float64{100}) &&
				!slices.ContainsFunc(names, func(name string) bool { return !slices.Equal(lag(name), []float64{60}) })
		})
		for _, name := range names {
			ingest, process := of("ingest_records_per_second", name)[0], of("process_records_per_second", name)[0]
			c.expectRate("ingestion", ingest, 100, began)
			c.expectRate("processing", process, 30, began)
			if of("rate_ratio", name)[0] != ingest/process || !math.IsInf(of("overtaken_seconds", name)[0], 1) || len(of("catch_up_seconds", name)) != 1 {
				t.Errorf("group %s is wrong in %v", name, series)
			}
		}
	}
	c.AwaitHealth()
	expect()
	coordinator := c.Describe(group).Coordinator
	c.Nodes[coordinator].Stop()
	expect()
}
