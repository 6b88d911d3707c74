package kafka_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// content is what both protocols say of a record.
type content struct {
	Offset, TimeMs int64
	Key, Value     []byte
	Headers        []kgo.RecordHeader
}

func samples() []content {
	return []content{
		{0, 5000, []byte("k"), bytes.Repeat([]byte("squeeze "), 500), []kgo.RecordHeader{{Key: "h", Value: []byte("1")}, {Key: "h"}}},
		{1, 1000, nil, []byte{}, nil},
		{2, 9000, []byte{0xff, 0}, nil, []kgo.RecordHeader{{Key: "é", Value: []byte{}}}},
	}
}

func expectSamplesOverKafka(t *testing.T, n *node, topic string) []*kgo.Record {
	t.Helper()
	records := poll(t, n.client(kgo.ConsumeTopics(topic)), len(samples()))
	var got []content
	for _, r := range records {
		got = append(got, content{r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, append([]kgo.RecordHeader(nil), r.Headers...)})
	}
	if !reflect.DeepEqual(got, samples()) {
		t.Errorf("%s: Kafka's client read %+v", topic, got)
	}
	return records
}

func TestBothProtocolsReadWhatKafkaWritesInEachCodec(t *testing.T) {
	n := start(t, broker.Config{})
	for number, codec := range []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	} {
		topic := fmt.Sprint("codec-", number)
		n.create(topic, 1)
		var records []*kgo.Record
		for _, c := range samples() {
			records = append(records, &kgo.Record{Topic: topic, Key: c.Key, Value: c.Value, Headers: c.Headers, Timestamp: time.UnixMilli(c.TimeMs)})
		}
		testkit.Must(t, n.client(kgo.ProducerBatchCompression(codec)).ProduceSync(testkit.Context(t), records...).FirstErr())
		if first := expectSamplesOverKafka(t, n, topic)[0]; int(first.Attrs.CompressionType()) != number || first.ProducerID < 0 {
			t.Errorf("%s has codec %d and producer %d", topic, first.Attrs.CompressionType(), first.ProducerID)
		}

		response, err := n.grpc.Fetch(testkit.Context(t), &api.FetchRequest{Topic: topic})
		testkit.Must(t, err)
		var got []content
		for _, r := range response.GetRecords() {
			c := content{r.GetOffset(), r.GetEventTimeMs(), r.GetKey(), r.GetValue(), nil}
			for _, header := range r.GetHeaders() {
				c.Headers = append(c.Headers, kgo.RecordHeader{Key: header.GetKey(), Value: header.GetValue()})
			}
			got = append(got, c)
		}
		if !reflect.DeepEqual(got, samples()) {
			t.Errorf("%s: gRPC read %+v", topic, got)
		}
	}
}

func TestKafkaReadsWhatGRPCWrites(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	for _, c := range samples() {
		record := &api.Record{Key: c.Key, Value: c.Value, EventTimeMs: &c.TimeMs}
		for _, header := range c.Headers {
			record.Headers = append(record.Headers, &api.Header{Key: header.Key, Value: header.Value})
		}
		_, err := n.grpc.Produce(testkit.Context(t), &api.ProduceRequest{Topic: "t", Records: []*api.Record{record}})
		testkit.Must(t, err)
	}
	expectSamplesOverKafka(t, n, "t")
}

func sequenced(epoch int16, sequence int32) []byte {
	return batchOf(batch.Options{Producer: batch.Producer{ID: 7, Epoch: epoch, Sequence: sequence}}, "v", 1, 2)
}

func TestAProducersSequencesAndEpochsFollowKafkasRules(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	for _, step := range []struct {
		what   string
		data   []byte
		offset int64
		code   *kerr.Error
	}{
		{"a new producer", sequenced(0, 0), 0, nil},
		{"the next batch", sequenced(0, 2), 2, nil},
		{"a duplicate", sequenced(0, 0), 0, nil},
		{"a gap", sequenced(0, 9), -1, kerr.OutOfOrderSequenceNumber},
		{"a new epoch that does not start at 0", sequenced(1, 4), -1, kerr.OutOfOrderSequenceNumber},
		{"a new epoch", sequenced(1, 0), 4, nil},
		{"a stale epoch", sequenced(0, 4), -1, kerr.InvalidProducerEpoch},
		{"an unknown producer in mid-sequence", batchOf(batch.Options{Producer: batch.Producer{ID: 8, Sequence: 40}}, "v", 1), 6, nil},
	} {
		answer := produced(w.ask(produceRequest("t", 0, step.data)))
		expectCode(t, step.what, answer.ErrorCode, step.code)
		if answer.BaseOffset != step.offset || answer.LogStartOffset != 0 {
			t.Errorf("%s: got offset %d and log start %d, want %d and 0", step.what, answer.BaseOffset, answer.LogStartOffset, step.offset)
		}
	}
}

func TestABadWriteGetsKafkasCodeAndStoresNothing(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	n.create("small", 1, "max.message.bytes=500")
	n.create("table", 1, "cleanup.policy=compact")
	changed := func(at int, value byte) []byte {
		data := plain("value")
		data[at] = value
		return data
	}
	miscounted := changed(batch.HeaderBytes-1, 2)
	batch.SetProducer(miscounted, batch.NoProducer)
	as := func(version, acks int16, data []byte) *kmsg.ProduceRequest {
		request := produceRequest("t", 0, data)
		request.Version, request.Acks = version, acks
		return request
	}
	marker := produceRequest("t", 0, batch.Marker(7, 0, true, 1))
	marker.TransactionID = new("x")
	w := n.dial()
	for what, c := range map[string]struct {
		request *kmsg.ProduceRequest
		code    *kerr.Error
	}{
		"unknown topic":       {produceRequest("nope", 0, plain("v")), kerr.UnknownTopicOrPartition},
		"unknown partition":   {produceRequest("t", 1, plain("v")), kerr.UnknownTopicOrPartition},
		"over the default":    {produceRequest("t", 0, plain(strings.Repeat("x", 3<<20))), kerr.MessageTooLarge},
		"over the setting":    {produceRequest("small", 0, plain(strings.Repeat("x", 480))), kerr.MessageTooLarge},
		"flipped bit":         {produceRequest("t", 0, changed(batch.HeaderBytes+7, '!')), kerr.CorruptMessage},
		"false count":         {produceRequest("t", 0, miscounted), kerr.InvalidRecord},
		"old format":          {produceRequest("t", 0, changed(16, 1)), kerr.InvalidRecord},
		"no batch":            {produceRequest("t", 0, nil), kerr.InvalidRecord},
		"two batches":         {produceRequest("t", 0, slices.Concat(plain("a"), plain("b"))), kerr.InvalidRecord},
		"control batch":       {marker, kerr.InvalidRecord},
		"no transactional id": {produceRequest("t", 0, batchOf(batch.Options{Transactional: true}, "v", 1)), kerr.TransactionalIDAuthorizationFailed},
		"no key to compact":   {produceRequest("table", 0, plain("v")), kerr.InvalidRecord},
		"acks=2":              {as(11, 2, plain("v")), kerr.InvalidRequiredAcks},
		"zstd in version six": {as(6, 1, batchOf(batch.Options{Codec: batch.Zstd}, strings.Repeat("x", 999), 1)), kerr.UnsupportedCompressionType},
	} {
		answer := produced(w.ask(c.request))
		expectCode(t, what, answer.ErrorCode, c.code)
		if answer.BaseOffset != -1 {
			t.Errorf("%s: got offset %d", what, answer.BaseOffset)
		}
	}
	if answer := produced(w.ask(as(11, 1, sequenced(0, 0)))); answer.ErrorCode != 0 || answer.BaseOffset != 0 {
		t.Errorf("the first good write, with acks=1, got %+v", answer)
	}
}

func TestPipelinedWritesEnterInOrderAndAcksZeroIsNotAnswered(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	const count = 200
	for i := range int32(count) {
		request := produceRequest("t", 0, sequenced(0, 2*i))
		request.Acks = int16(-(i % 2))
		w.send(request)
	}
	for i := int64(1); i < count; i += 2 {
		if answer := produced(w.receive(produceRequest("t", 0, nil))); answer.ErrorCode != 0 || answer.BaseOffset != 2*i {
			t.Fatalf("write %d got %+v", i, answer)
		}
	}

	failing := produceRequest("nope", 0, plain("v"))
	failing.Acks = 0
	w.send(failing)
	if _, err := w.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("after a failed write with acks=0, the connection gave %v", err)
	}
}

func TestATopicOnTheAppendClockShowsKafkaThatTime(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1, "message.timestamp.type=LogAppendTime")
	w := n.dial()
	appendMs := w.write("t", 0, plain("v")).LogAppendTime
	response, err := n.grpc.Fetch(testkit.Context(t), &api.FetchRequest{Topic: "t"})
	testkit.Must(t, err)
	if r := response.GetRecords()[0]; r.GetAppendTimeMs() != appendMs || r.GetEventTimeMs() != 1 {
		t.Errorf("the producer was told %d, and gRPC reads %v", appendMs, r)
	}
	if r := poll(t, n.client(kgo.ConsumeTopics("t")), 1)[0]; r.Timestamp.UnixMilli() != appendMs || r.Attrs.TimestampType() != 1 {
		t.Errorf("the producer was told %d, and the consumer reads %d of type %d", appendMs, r.Timestamp.UnixMilli(), r.Attrs.TimestampType())
	}
	for _, timestamp := range []int64{appendMs, -3} {
		if answer := listed(w.ask(offsetsRequest("t", timestamp))); answer.Offset != 0 || answer.Timestamp != appendMs {
			t.Errorf("timestamp %d finds %+v", timestamp, answer)
		}
	}
}

func TestANewProducersSecondBatchCannotOvertakeItsRefusedFirst(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	// Damage in transit is one refusal that clients retry; a leader that is not ready is another.
	damaged := sequenced(0, 0)
	damaged[len(damaged)-1] ^= 1
	expectCode(t, "the first batch", produced(w.ask(produceRequest("t", 0, damaged))).ErrorCode, kerr.CorruptMessage)
	header, err := batch.ParseHeader(damaged)
	testkit.Must(t, err)
	expectCode(t, "the second batch", produced(w.ask(produceRequest("t", 0, sequenced(0, header.Count)))).ErrorCode, kerr.OutOfOrderSequenceNumber)
	for _, sequence := range []int32{0, header.Count} {
		if got := w.write("t", 0, sequenced(0, sequence)); got.BaseOffset != int64(sequence) {
			t.Errorf("the retry of sequence %d got offset %d", sequence, got.BaseOffset)
		}
	}
}
