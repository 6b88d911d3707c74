package compat_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/testkit"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/stream"
)

// Old fixtures hold these names and values, and the test goes on from them. Add to what
// this file stores, and change nothing that the test relies on.

const password = "a fixture's password"

var (
	shop = scram.Auth{User: "shop", Pass: password}

	// sequenced is a write whose repetition the partition must recognise.
	sequenced = &pb.ProduceRequest{
		Topic: "sequenced", Sequence: &pb.Sequence{ProducerId: 4711}, Records: []*pb.Record{{Value: []byte("once")}},
	}
)

// fill stores one of everything.
func (c *cluster) fill() {
	c.fillUsers()
	c.fillEvents()
	c.fillCompacted()
	c.fillSettings()
	c.fillGroups()
	c.fillPipeline()
	c.fillHolds()
	c.fillPlacement()
	c.create("deleted", 1, nil)
	testkit.Must(c.T, c.DeleteTopic(c.Ctx, "deleted"))
	c.create("sequenced", 1, nil)
	call(c, c.raw.Produce, sequenced)
	c.fillDefaults()
	c.fillTransactions()
}

func (c *cluster) create(name string, partitions int32, config map[string]string) {
	_, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: name, Partitions: partitions, Config: config})
	testkit.Must(c.T, err)
}

func (c *cluster) send(compression client.Compression, records ...client.Record) {
	p, err := c.NewProducer(client.ProducerConfig{Compression: compression, Partitioner: client.ExplicitPartition, Linger: time.Second})
	testkit.Must(c.T, err)
	for _, record := range records {
		_, err := p.Enqueue(c.Ctx, record)
		testkit.Must(c.T, err)
	}
	testkit.Must(c.T, p.Close(c.Ctx))
}

func (c *cluster) fillUsers() {
	for _, name := range []string{shop.User, "departed"} {
		testkit.Must(c.T, c.CreateUser(c.Ctx, name, password))
	}
	testkit.Must(c.T, c.DeleteUser(c.Ctx, "departed"))
	testkit.Must(c.T, c.Grant(c.Ctx, shop.User,
		client.ACL{Permission: client.PermissionRead, Kind: client.ResourceTopic, Name: "events"},
		client.ACL{Permission: client.PermissionAdmin, Kind: client.ResourceGroup, Name: "kafka", Prefix: true},
		client.ACL{Permission: client.PermissionWrite, Kind: client.ResourceTransactionalID, Name: "till"},
		client.ACL{Permission: client.PermissionWrite, Kind: client.ResourceTransactionalID, Name: "kafka-till"},
		client.ACL{Permission: client.PermissionWrite, Kind: client.ResourceTopic, Name: "receipts"},
		client.ACL{Permission: client.PermissionRead, Kind: client.ResourceCluster}))
	testkit.Must(c.T, c.SetCredential(c.Ctx, "single", password, client.Credential{Mechanism: client.ScramSHA512, Iterations: 4096}))
	testkit.Must(c.T, c.CreateBindings(c.Ctx,
		client.Binding{Principal: "User:single", Operation: client.OperationDescribeConfigs, Kind: client.ResourceTopic, Name: "ev", Prefix: true},
		client.Binding{Principal: "User:*", Deny: true, Operation: client.OperationAll, Kind: client.ResourceCluster, Host: "192.0.2.0/24"}))
}

// fillEvents writes several segments of every kind of record and batch, and trims in mid-batch.
func (c *cluster) fillEvents() {
	c.create("events", 1, map[string]string{"segment.bytes": "4KiB", "retention.ms": "7d"})
	for i, compression := range []client.Compression{
		client.NoCompression, client.NoCompression, client.NoCompression, client.Gzip, client.Snappy, client.LZ4, client.Zstd, client.NoCompression,
	} {
		var records []client.Record
		for j := range 2 {
			records = append(records, client.Record{
				Topic: "events", Key: fmt.Append(nil, compression, j), Value: []byte(strings.Repeat(fmt.Sprint(i, j, ";"), 600)),
				Headers:   []client.Header{{Key: "trace", Value: []byte{0, byte(i), 255}}, {Key: "bare"}},
				EventTime: writtenAt.Add(time.Duration(2*i-j-60) * time.Second),
			})
		}
		c.send(compression, records...)
	}
	_, err := c.TrimPartition(c.Ctx, "events", 0, 3)
	testkit.Must(c.T, err)
	_, err = c.AlterTopic(c.Ctx, client.TopicChange{Name: "events", Partitions: 2})
	testkit.Must(c.T, err)
	c.send(client.NoCompression,
		client.Record{Topic: "events", Partition: 1, EventTime: writtenAt},
		client.Record{Topic: "events", Partition: 1, EventTime: writtenAt, Key: []byte{}, Value: []byte{}})
}

func (c *cluster) fillCompacted() {
	c.create("compacted", 1, map[string]string{"cleanup.policy": "compact", "max.compaction.lag.ms": "1"})
	set := func(key string, value []byte) client.Record {
		return client.Record{Topic: "compacted", Key: []byte(key), Value: value, EventTime: writtenAt}
	}
	c.send(client.Zstd, set("kept", []byte("first")), set("changed", []byte("old")), set("gone", []byte("old")))
	c.send(client.NoCompression, set("changed", []byte("new")), set("gone", nil))
	c.Eventually("the topic is compacted", func() bool { return len(c.read("compacted", client.ReadCommitted)) == 3 })
}

// fillSettings names every setting that this version has.
// fillDefaults comes after the other topics, which so keep an earlier default.
func (c *cluster) fillDefaults() {
	for scope, setting := range map[client.ConfigScope]string{
		{}: "log.retention.ms=10y", {Broker: 1}: "leader.replication.throttled.rate=1MiB", {Group: "billing"}: "consumer.session.timeout.ms=50s",
	} {
		_, err := c.AlterConfig(c.Ctx, client.ConfigChange{Scope: scope, Config: testkit.Settings(setting)})
		testkit.Must(c.T, err)
	}
	c.create("inheriting", 1, nil)
}

func (c *cluster) fillSettings() {
	config := map[string]string{}
	for _, entry := range topicconfig.Describe(map[string]string{"protect.groups": "billing", "protect.max.lag": "1000", "message.timestamp.type": "LogAppendTime"}, nil) {
		config[entry.Key] = entry.Value()
	}
	c.create("settings", 1, config)
}

// fillGroups leaves offsets, and a static member of each protocol.
func (c *cluster) fillGroups() {
	testkit.Must(c.T, c.CommitOffsets(c.Ctx, "billing", client.GroupOffset{Topic: "events", Offset: 7}, client.GroupOffset{Topic: "events", Partition: 1, Offset: 1}))

	group, err := c.JoinGroup(c.Ctx, client.GroupConfig{
		Group: "audit", Topics: []string{"events"}, StaticID: "auditor", ClientName: "fixture", SessionTimeout: time.Hour, StopAtEnd: true,
	})
	testkit.Must(c.T, err)
	testkit.Must(c.T, group.Run(c.Ctx, func(context.Context, client.Batch) error { return nil }))
	testkit.Must(c.T, group.Close(c.Ctx))

	member := c.kafka(shop.AsSha512Mechanism(), kgo.ConsumerGroup("kafka-readers"), kgo.ConsumeTopics("events"), kgo.InstanceID("reader"),
		kgo.SessionTimeout(30*time.Minute), kgo.DisableAutoCommit())
	testkit.Must(c.T, member.PollRecords(c.Ctx, 1).Err())
	testkit.Must(c.T, member.CommitUncommittedOffsets(c.Ctx))
	member.Close()

	// A member of the consumer protocol has its group's session.
	_, err = c.AlterConfig(c.Ctx, client.ConfigChange{Config: testkit.Settings("group.consumer.max.session.timeout.ms=3600000")})
	testkit.Must(c.T, err)
	_, err = c.AlterConfig(c.Ctx, client.ConfigChange{Scope: client.ConfigScope{Group: "kafka-consumers"}, Config: testkit.Settings("consumer.session.timeout.ms=3600000")})
	testkit.Must(c.T, err)
	member = c.kafka(shop.AsSha512Mechanism(), kgo.ConsumerGroup("kafka-consumers"), kgo.ConsumeRegex(), kgo.ConsumeTopics("^events$"), kgo.InstanceID("consumer"),
		kgo.ServerSideBalancer(), kgo.DisableAutoCommit())
	testkit.Must(c.T, member.PollRecords(c.Ctx, 1).Err())
	testkit.Must(c.T, member.CommitUncommittedOffsets(c.Ctx))
	member.Close()
}

// fillPipeline closes one window, and leaves another open with a count of 2.
func (c *cluster) fillPipeline() {
	c.create("clicks", 1, nil)
	c.create("counts", 1, nil)
	c.click(-10*time.Minute, -5*time.Minute, -5*time.Minute+time.Second)
}

// click writes records at these times, and runs the pipeline that counts them by the minute.
func (c *cluster) click(times ...time.Duration) {
	for _, at := range times {
		c.send(client.NoCompression, client.Record{Topic: "clicks", Value: []byte(`"home"`), EventTime: writtenAt.Add(at)})
	}
	p := stream.New(stream.Config{Name: "counter", StopAtEnd: true, IdleAfter: time.Hour, Logger: testkit.Logger(c.T)})
	stream.Aggregate(stream.From(p, stream.DecodeJSON[string], "clicks"), "count", time.Minute,
		func(page string) string { return page },
		func(count int, _ string) int { return count + 1 }).To("counts", stream.EncodeJSON)
	testkit.Must(c.T, p.Run(c.Ctx, c.Client))
}

// fillPlacement leaves a topic whose partitions have chosen replicas, and differ in their number.
func (c *cluster) fillPlacement() {
	_, err := c.CreateTopic(c.Ctx, client.TopicSpec{Name: "placed", Assignments: [][]int32{{3, 1}, {2, 3}}})
	testkit.Must(c.T, err)
	results, err := c.ReassignPartitions(c.Ctx, client.Reassign{Topic: "placed", Partitions: []client.Reassignment{{Partition: 1, Replicas: []int32{1, 3, 2}}}})
	testkit.Must(c.T, err)
	testkit.Must(c.T, results[0].Err)
	c.Eventually("the partition has moved", func() bool {
		moves, err := c.ListMoves(c.Ctx)
		return err == nil && moves.Total == 0
	})
}

func (c *cluster) fillHolds() {
	for _, hold := range []client.HoldSpec{{Name: "case"}, {Name: "tax", Until: writtenAt.AddDate(10, 0, 0)}, {Name: "settled"}} {
		hold.Topic, hold.By = "events", "fixture"
		_, err := c.AddHold(c.Ctx, hold)
		testkit.Must(c.T, err)
	}
	_, err := c.ReleaseHold(c.Ctx, client.HoldRelease{Name: "settled", By: "fixture"})
	testkit.Must(c.T, err)
}

// fillTransactions commits one, aborts one and leaves one open. Each has a record and an offset.
func (c *cluster) fillTransactions() {
	c.create("ledger", 1, nil)
	p, err := c.NewTransactionalProducer(c.Ctx, client.TransactionConfig{ID: "till"})
	testkit.Must(c.T, err)
	defer p.Close()
	errGivenUp := errors.New("given up")
	for i, outcome := range []error{nil, errGivenUp} {
		err := p.Transact(c.Ctx, func(tx *client.Txn) error {
			_, err := tx.Send(c.Ctx, client.Record{Topic: "ledger", Value: []byte([]string{"committed", "aborted"}[i]), EventTime: writtenAt})
			testkit.Must(c.T, err)
			testkit.Must(c.T, tx.CommitGroupOffsets(c.Ctx, "tills", client.GroupOffset{Topic: "events", Offset: int64(4 + i)}))
			return outcome
		})
		if !errors.Is(err, outcome) {
			c.T.Fatalf("the transaction ended with %v, want %v", err, outcome)
		}
	}

	// A Kafka producer that asks for a new epoch with each transaction (KIP-890).
	c.create("receipts", 1, nil)
	kafka := c.kafka(shop.AsSha512Mechanism(), kgo.TransactionalID("kafka-till"))
	testkit.Must(c.T, kafka.BeginTransaction())
	testkit.Must(c.T, kafka.ProduceSync(c.Ctx, &kgo.Record{Topic: "receipts", Value: []byte("over Kafka's protocol"), Timestamp: writtenAt}).FirstErr())
	testkit.Must(c.T, kafka.EndTransaction(c.Ctx, kgo.TryCommit))
	kafka.Close()

	open := call(c, c.raw.InitTransactions, &pb.InitTransactionsRequest{TransactionalId: "open", TimeoutMs: time.Hour.Milliseconds(), Holder: 1}).GetNext()
	call(c, c.raw.Produce, &pb.ProduceRequest{
		Topic: "ledger", TransactionalId: "open", Sequence: &pb.Sequence{ProducerId: open.GetProducerId(), Epoch: open.GetEpoch()},
		Records: []*pb.Record{{Value: []byte("open")}},
	})
	call(c, c.raw.CommitOffsets, &pb.CommitOffsetsRequest{Group: "staged", Transaction: open, Offsets: []*pb.GroupOffset{{Topic: "events", Offset: 9}}})
}
