package kafka_test

import (
	"testing"

	"github.com/millpond-log/millpond/broker"
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func TestARetryIsRecognisedAfterTenThousandOtherProducers(t *testing.T) {
	const others = 10_001
	n := start(t, broker.Config{})
	n.create("t", 1)
	w := n.dial()
	plain := &api.ProduceRequest{Topic: "t", Records: []*api.Record{{Value: []byte("v")}}, Sequence: &api.Sequence{ProducerId: 8}}
	send := func() {
		t.Helper()
		if got := w.write("t", 0, sequenced(0, 0)); got.ErrorCode != 0 || got.BaseOffset != 0 {
			t.Errorf("the Kafka producer's batch got offset %d and code %d, want offset 0", got.BaseOffset, got.ErrorCode)
		}
		if got, err := n.grpc.Produce(testkit.Context(t), plain); err != nil || got.GetOffset() != 2 {
			t.Errorf("the gRPC producer's batch got {%v} and %v, want offset 2", got, err)
		}
	}
	send()

	stream, err := n.grpc.ProduceStream(testkit.Context(t))
	testkit.Must(t, err)
	sent := make(chan error, 1)
	go func() {
		var err error
		for id := int64(0); id < others && err == nil; id++ {
			data := batchOf(batch.Options{Producer: batch.Producer{ID: 100 + id}}, "v", 1)
			err = stream.Send(&api.ProduceStreamRequest{Produce: &api.ProduceRequest{Topic: "t", Batch: data}})
		}
		sent <- err
	}()
	for range others {
		response, err := stream.Recv()
		if err != nil || response.GetError() != nil {
			t.Fatalf("another producer got {%v} and %v", response, err)
		}
	}
	testkit.Must(t, <-sent)
	send()
}

func TestABatchStatesTheGreatestTimeOfItsRecords(t *testing.T) {
	n := start(t, broker.Config{})
	n.create("t", 1)
	data := batchOf(batch.Options{Producer: batch.NoProducer}, "v", 5000, 9000, 1000)
	const maxTimeAt = 35
	copy(data[maxTimeAt:], "\xff\xff\xff\xff\xff\xff\xff\xff")
	batch.SetProducer(data, batch.NoProducer) // for its checksum
	if got := n.dial().write("t", 0, data); got.ErrorCode != 0 {
		t.Fatalf("the batch got code %d", got.ErrorCode)
	}
	response, err := n.grpc.Fetch(testkit.Context(t), &api.FetchRequest{Topic: "t", Encoding: api.Encoding_ENCODING_BATCHES})
	testkit.Must(t, err)
	if header, err := batch.VerifiedHeader(response.GetBatches()[0].GetData()); err != nil || header.MaxTimeMs != 9000 {
		t.Errorf("the batch states the time %d (%v), want 9000", header.MaxTimeMs, err)
	}
}
