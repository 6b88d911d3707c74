package kafka_test

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	"github.com/millpond-log/millpond/internal/testkit/embedded"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func namedRecords(answer kmsg.ProduceResponseTopicPartition) (indexes []int32) {
	for _, record := range answer.ErrorRecords {
		indexes = append(indexes, record.RelativeOffset)
	}
	return indexes
}

func TestARefusalNamesTheRecordsAtFault(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("t", 8, "cleanup.policy=compact", "message.timestamp.before.max.ms=3600000", "message.timestamp.after.max.ms=3600000")
	n.create("appended", 1, "message.timestamp.type=LogAppendTime", "message.timestamp.before.max.ms=1")
	w, nowMs, key := n.dial(), time.Now().UnixMilli(), []byte("k")
	good, keyless, untimed := batch.Record{Key: key, TimeMs: nowMs}, batch.Record{TimeMs: nowMs}, batch.Record{Key: key, TimeMs: -1}
	old, early := batch.Record{Key: key, TimeMs: nowMs - 7_200_000}, batch.Record{Key: key, TimeMs: nowMs + 7_200_000}
	encode := func(records ...batch.Record) []byte {
		var builder batch.Builder
		for _, r := range records {
			builder.Add(r)
		}
		return builder.Finish(batch.Options{Codec: batch.Zstd, Producer: batch.NoProducer})
	}
	for _, tc := range []struct {
		records []batch.Record
		code    *kerr.Error
		named   []int32
		says    string
	}{
		{[]batch.Record{good, keyless, good, keyless}, kerr.InvalidRecord, []int32{1, 3}, "2 of the batch's 4 have none"},
		{[]batch.Record{old, good, untimed, early}, kerr.InvalidTimestamp, []int32{0, 3}, "message.timestamp.after.max.ms=3600000"},
		{[]batch.Record{early, keyless, good}, kerr.InvalidTimestamp, []int32{0, 1}, "needs a key"},
	} {
		answer := produced(w.ask(produceRequest("t", 0, encode(tc.records...))))
		expectCode(t, tc.says, answer.ErrorCode, tc.code)
		if got := namedRecords(answer); !slices.Equal(got, tc.named) || !strings.Contains(*answer.ErrorMessage, tc.says) {
			t.Errorf("%s: records %v are named, want %v, with %q", tc.says, got, tc.named, *answer.ErrorMessage)
		}
	}
	if got := w.write("t", 0, encode(good, untimed)).BaseOffset; got != 0 {
		t.Errorf("the refused batches took %d offsets", got)
	}
	w.write("appended", 0, encode(old))

	flood := produceRequest("t", 0, encode(slices.Repeat([]batch.Record{keyless}, 3000)...))
	flood.Topics = slices.Repeat(flood.Topics, 10)
	named := 0
	for _, topic := range w.ask(flood).(*kmsg.ProduceResponse).Topics {
		expectCode(t, "one of many", topic.Partitions[0].ErrorCode, kerr.InvalidRecord)
		named += len(topic.Partitions[0].ErrorRecords)
	}
	if named != 5000 {
		t.Errorf("one response names %d records", named)
	}

	_, err := n.grpc.Produce(testkit.Context(t), &api.ProduceRequest{Topic: "t", ByKey: true, Records: []*api.Record{
		{Key: []byte("a")}, {Key: []byte("b")}, {Key: []byte("c")}, {Key: []byte("d"), EventTimeMs: &old.TimeMs},
	}})
	if got := embedded.WantRefusal(t, err, errcode.Invalid, "too far").GetInvalidRecords().GetOutOfTime(); !slices.Equal(got, []int32{3}) {
		t.Errorf("gRPC names the records %v", got)
	}
}

func TestABatchIsStoredInItsTopicsCodecAndARetryIsStillKnown(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	w, value := n.dial(), strings.Repeat("value", 200)
	for name, want := range map[string]batch.Codec{
		"producer": batch.Snappy, "uncompressed": batch.None, "gzip": batch.Gzip, "snappy": batch.Snappy, "lz4": batch.LZ4, "zstd": batch.Zstd,
	} {
		n.create(name, 1, "compression.type="+name)
		data := batchOf(batch.Options{Codec: batch.Snappy, Producer: batch.Producer{ID: 7}}, value, 5, 6)
		if first, retry := w.write(name, 0, data), w.write(name, 0, data); first.BaseOffset != 0 || retry.BaseOffset != 0 {
			t.Errorf("%s: stored at %d, and the retry at %d", name, first.BaseOffset, retry.BaseOffset)
		}
		stored := fetched(w.ask(fetchRequest(name, 0)))[0].RecordBatches
		header, err := batch.VerifiedHeader(stored)
		testkit.Must(t, err)
		if header.Codec() != want || header.Count != 2 {
			t.Errorf("%s: %d records are stored with %s", name, header.Count, header.Codec())
		}
		for record, err := range batch.Records(stored) {
			if err != nil || !bytes.Equal(record.Value, []byte(value)) {
				t.Errorf("%s: read %.20q and %v", name, record.Value, err)
			}
		}
	}
}

func TestLimitsHoldForWhatABatchExpandsTo(t *testing.T) {
	t.Parallel()
	n := start(t, broker.Config{})
	n.create("plain", 1, "compression.type=uncompressed", "max.message.bytes=5000")
	n.create("records", 1, "max.decompressed.message.bytes=5000")
	w := n.dial()
	holding := func(codec batch.Codec, valueBytes int) []byte {
		return batchOf(batch.Options{Codec: codec, Producer: batch.NoProducer}, strings.Repeat("v", valueBytes), 1)
	}
	expectCode(t, "a batch", produced(w.ask(produceRequest("plain", 0, holding(batch.Gzip, 10_000)))).ErrorCode, kerr.MessageTooLarge)
	expectCode(t, "a record", produced(w.ask(produceRequest("records", 0, holding(batch.Gzip, 10_000)))).ErrorCode, kerr.InvalidRecord)
	w.write("plain", 0, holding(batch.Gzip, 4000))
	w.write("records", 0, holding(batch.Gzip, 4000))
	w.write("records", 0, holding(batch.None, 10_000))
}

func TestAcksAllNeedsMinInSyncReplicasAndAcksOneAMajority(t *testing.T) {
	t.Parallel()
	nodes := startThree(t)
	nodes[1].create("t", 1, "min.insync.replicas=3")
	var leader *node
	testkit.Eventually(t, "three replicas take a write", func() bool {
		leader = nodes[nodes[1].dial().describe("t").Partitions[0].Leader]
		return leader != nil && produced(leader.dial().ask(produceRequest("t", 0, plain("v")))).ErrorCode == 0
	})
	for _, n := range nodes {
		if n != leader {
			n.Stop()
			break
		}
	}
	w := leader.dial()
	testkit.Eventually(t, "the stopped replica is out of sync", func() bool { return len(w.describe("t").Partitions[0].ISR) == 2 })
	end := listed(w.ask(offsetsRequest("t", -1))).Offset
	expectCode(t, "acks=all", produced(w.ask(produceRequest("t", 0, plain("v")))).ErrorCode, kerr.NotEnoughReplicas)
	_, err := leader.grpc.Produce(testkit.Context(t), &api.ProduceRequest{Topic: "t", Records: embedded.Records("v")})
	embedded.WantRefusal(t, err, errcode.Unavailable, "min.insync.replicas")
	request := produceRequest("t", 0, plain("v"))
	request.Acks = 1
	if answer := produced(leader.dial().ask(request)); answer.ErrorCode != 0 || answer.BaseOffset != end {
		t.Errorf("acks=1 got code %d at offset %d, want offset %d", answer.ErrorCode, answer.BaseOffset, end)
	}
}
