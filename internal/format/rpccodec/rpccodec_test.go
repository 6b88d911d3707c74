package rpccodec

import (
	"bytes"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/testkit"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func drawBytes(t *rapid.T) []byte {
	size := rapid.SampledFrom([]int{0, 1, 300, bulkBytes - 4, bulkBytes - 1, bulkBytes, 3 * bulkBytes}).Draw(t, "size")
	return bytes.Repeat([]byte{rapid.Byte().Draw(t, "fill")}, size)
}

func drawMessage(t *rapid.T) proto.Message {
	exchange, produce := &peerpb.ExchangeRequest{}, &api.ProduceRequest{Topic: "t", Partition: 3, Batch: drawBytes(t)}
	for id := range rapid.IntRange(0, 3).Draw(t, "calls") {
		appended := &peerpb.Append{Term: 7, Commit: 9}
		for range rapid.IntRange(0, 3).Draw(t, "entries") {
			appended.Entries = append(appended.Entries, &peerpb.Entry{Term: 7, Head: drawBytes(t), Body: drawBytes(t), Checksum: 5})
		}
		exchange.Calls = append(exchange.Calls, &peerpb.Call{Id: uint64(id), Group: "g", Body: &peerpb.Call_Append{Append: appended}})
		produce.Records = append(produce.Records, &api.Record{Key: []byte{}, Value: drawBytes(t)})
	}
	produce.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 99, protowire.BytesType), drawBytes(t)))
	reply := &peerpb.Reply{Id: 1, Body: &peerpb.Reply_Forwarded{Forwarded: drawBytes(t)}}
	return rapid.SampledFrom([]proto.Message{exchange, produce, reply}).Draw(t, "message")
}

func inFrames(wire []byte) (frames mem.BufferSlice) {
	for frame := range slices.Chunk(wire, 5000) {
		frames = append(frames, mem.SliceBuffer(frame))
	}
	return frames
}

func TestTheLibraryReadsWhatIsWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sent := drawMessage(t)
		pieces, err := Codec{}.Marshal(sent)
		received := sent.ProtoReflect().New().Interface()
		if err == nil {
			err = proto.Unmarshal(pieces.Materialize(), received)
		}
		if err != nil || !proto.Equal(sent, received) {
			t.Fatalf("the message changed; error: %v", err)
		}
	})
}

func TestReadsAsTheLibraryDoesWhateverTheInput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Joined messages merge, and messages of another type are full of surprises.
		first := drawMessage(t)
		wire, _ := proto.Marshal(first)
		if rapid.Bool().Draw(t, "joined") {
			wire, _ = proto.MarshalOptions{}.MarshalAppend(wire, drawMessage(t))
		}
		if len(wire) > 0 && rapid.Bool().Draw(t, "damaged") {
			wire[rapid.IntRange(0, min(len(wire)-1, 40)).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
			wire = wire[:len(wire)-rapid.IntRange(0, 1).Draw(t, "cut")]
		}
		want, got := first.ProtoReflect().New().Interface(), proto.Clone(first)
		wantErr, err := proto.Unmarshal(wire, want), Codec{}.Unmarshal(inFrames(wire), got)
		clear(wire) // as gRPC reuses its frames
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(want, got) {
			t.Fatalf("the results differ; the library's error: %v; ours: %v", wantErr, err)
		}
	})
}

func TestABatchIsSentByReference(t *testing.T) {
	batch := make([]byte, bulkBytes)
	pieces, err := Codec{}.Marshal(&api.ProduceStreamRequest{Id: 1, Produce: &api.ProduceRequest{Batch: batch}})
	if err != nil || !slices.ContainsFunc(pieces, func(p mem.Buffer) bool { return p.Len() > 0 && &p.ReadOnlyData()[0] == &batch[0] }) {
		t.Fatalf("no piece is the batch itself; error: %v", err)
	}
}

func TestASmallBatchDoesNotHoldOnToALargeMessage(t *testing.T) {
	wire, _ := proto.Marshal(&api.ProduceRequest{Batch: make([]byte, 16<<20)})
	wire, _ = proto.MarshalOptions{}.MarshalAppend(wire, &api.ProduceRequest{Batch: make([]byte, bulkBytes)})
	liveBytes := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before, request := liveBytes(), new(api.ProduceRequest)
	testkit.Must(t, (Codec{}).Unmarshal(inFrames(wire), request))
	if held := liveBytes() - before; held > 1<<20 || len(request.GetBatch()) != bulkBytes {
		t.Errorf("a batch of %d bytes holds %d, from a message of %d", len(request.GetBatch()), held, len(wire))
	}
	runtime.KeepAlive(wire)
}
