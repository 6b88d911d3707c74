package compat_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/stream"
)

// live starts the lines about what a restore does not bring back.
const live = "live "

// contents is a line for each thing that a cluster shows its clients. Old fixtures hold these
// lines, so keep their form. A new kind of line is compared only with fixtures that have it.
type contents []string

func (l *contents) add(format string, args ...any) { *l = append(*l, fmt.Sprintf(format, args...)) }

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000") }

func show(data []byte) string {
	switch {
	case data == nil:
		return "none"
	case len(data) > 100:
		return fmt.Sprintf("%d:%.8x", len(data), sha256.Sum256(data))
	}
	return fmt.Sprintf("%+q", data)
}

func (c *cluster) read(topic string, isolation client.Isolation) (records []client.Record) {
	for record, err := range c.Read(c.Ctx, client.ReadConfig{Topic: topic, Isolation: isolation, StopAtStable: true}) {
		testkit.Must(c.T, err)
		records = append(records, record)
	}
	return records
}

func (c *cluster) contents() (l contents) {
	topics, err := c.ListTopics(c.Ctx)
	testkit.Must(c.T, err)
	for _, topic := range topics {
		c.listTopic(&l, topic)
		c.listRecords(&l, topic.Name)
	}
	c.listGroups(&l)
	c.listCluster(&l)
	c.listConfigs(&l)
	slices.Sort(l)
	return l
}

func (c *cluster) listTopic(l *contents, topic client.Topic) {
	l.add("topic %s partitions=%d", topic.Name, len(topic.Partitions))
	l.add(live+"id %s %s", topic.Name, topic.ID)
	for _, key := range slices.Sorted(maps.Keys(topic.Config)) {
		l.add("setting %s %s=%s", topic.Name, key, topic.Config[key])
	}
	l.add("retention %s %d", topic.Name, topic.RetentionMs)
	for _, p := range topic.Partitions {
		l.add(live+"replicas %s/%d %v", topic.Name, p.Partition, p.Replicas)
	}
	offsets, err := c.ListOffsets(c.Ctx, client.OffsetQuery{Topic: topic.Name, Time: writtenAt.Add(-51 * time.Second), Clock: client.EventClock})
	testkit.Must(c.T, err)
	for _, o := range offsets {
		l.add("partition %s/%d start=%d watermark=%s", topic.Name, o.Partition, o.StartOffset, stamp(o.Watermark))
		l.add("seek %s/%d %d", topic.Name, o.Partition, o.AtTime)
		l.add(live+"end %s/%d %d stable=%d", topic.Name, o.Partition, o.EndOffset, o.StableOffset)
	}
}

func (c *cluster) listRecords(l *contents, topic string) {
	committed := c.read(topic, client.ReadCommitted)
	for _, r := range c.read(topic, client.ReadUncommitted) {
		isCommitted := slices.ContainsFunc(committed, func(o client.Record) bool { return o.Partition == r.Partition && o.Offset == r.Offset })
		var headers []string
		for _, h := range r.Headers {
			headers = append(headers, h.Key+"="+show(h.Value))
		}
		l.add("record %s/%d@%02d committed=%t key=%s value=%s headers=%v event=%s append=%s",
			topic, r.Partition, r.Offset, isCommitted, show(r.Key), show(r.Value), headers, stamp(r.EventTime), stamp(r.AppendTime))
	}
}

func (c *cluster) listGroups(l *contents) {
	groups, err := c.ListGroups(c.Ctx)
	testkit.Must(c.T, err)
	for _, group := range groups {
		offsets, err := c.FetchOffsets(c.Ctx, group)
		testkit.Must(c.T, err)
		for _, o := range offsets {
			l.add("offset %s %s/%d %d", group, o.Topic, o.Partition, o.Offset)
		}
		description, err := c.DescribeGroup(c.Ctx, group)
		testkit.Must(c.T, err)
		for _, m := range description.Members {
			l.add(live+"member %s %s static=%s topics=%v", group, m.ID, m.StaticID, m.Topics)
		}
	}
	transactions, err := c.ListTransactions(c.Ctx)
	testkit.Must(c.T, err)
	for _, t := range transactions {
		l.add(live+"transaction %s producer=%d epoch=%d %s started=%s timeout=%v", t.ID, t.ProducerID, t.Epoch, t.State, stamp(t.Started), t.Timeout)
	}
}

func (c *cluster) listConfigs(l *contents) {
	for prefix, scope := range map[string]client.ConfigScope{"config cluster": {}, "config billing": {Group: "billing"}, live + "config broker": {Broker: 1}} {
		entries, err := c.DescribeConfig(c.Ctx, scope)
		testkit.Must(c.T, err)
		for _, e := range entries {
			if e.Source != client.SourceDefault {
				l.add("%s %s=%s", prefix, e.Key, e.Value)
			}
		}
	}
}

func (c *cluster) listCluster(l *contents) {
	state, err := c.ClusterStatus(c.Ctx)
	testkit.Must(c.T, err)
	l.add(live+"cluster %s brokers=%d", state.ClusterID, len(state.Brokers))

	holds, err := c.ListHolds(c.Ctx)
	testkit.Must(c.T, err)
	for _, h := range holds {
		l.add("hold %s %s %s until=%s placed=%s by=%q released=%s by=%q",
			h.Name, h.Topic, h.State, stamp(h.Until), stamp(h.Placed), h.PlacedBy, stamp(h.Released), h.ReleasedBy)
	}
	users, err := c.ListUsers(c.Ctx)
	testkit.Must(c.T, err)
	for _, u := range users {
		l.add("user %s", u.Name)
		for _, acl := range u.ACLs {
			l.add("acl %s %s %s %q prefix=%t", u.Name, acl.Permission, acl.Kind, acl.Name, acl.Prefix)
		}
		if len(u.Credentials) == 1 {
			l.add("credential %s %s iterations=%d", u.Name, u.Credentials[0].Mechanism, u.Credentials[0].Iterations)
		}
	}
	bindings, err := c.ListBindings(c.Ctx)
	testkit.Must(c.T, err)
	for _, b := range bindings {
		l.add("binding %s deny=%t %s %s %q prefix=%t host=%q", b.Principal, b.Deny, b.Operation, b.Kind, b.Name, b.Prefix, b.Host)
	}
	pipelines, err := stream.List(c.Ctx, c.Client)
	testkit.Must(c.T, err)
	for _, p := range pipelines {
		testkit.Must(c.T, p.Err)
		l.add("pipeline %s reads=%v writes=%v batch=%d watermark=%s entries=%d", p.Name, p.Reads, p.Writes, p.Checkpoint.Number, stamp(p.Watermark), p.StateEntries)
	}
}
