package batch

import (
	"bytes"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/millpond-log/millpond/internal/testkit"
)

var allCodecs = []Codec{None, Gzip, Snappy, LZ4, Zstd}

func drawField(t *rapid.T, label string) []byte {
	if rapid.IntRange(0, 4).Draw(t, label+" is nil") == 0 {
		return nil
	}
	unit := rapid.SliceOfN(rapid.Byte(), 0, 8).Draw(t, label)
	return append([]byte{}, bytes.Repeat(unit, rapid.IntRange(1, 3000).Draw(t, label+" repeats"))...)
}

func drawRecords(t *rapid.T) []Record {
	records := make([]Record, rapid.IntRange(1, 70).Draw(t, "count"))
	for i := range records {
		r := Record{OffsetDelta: int32(i), TimeMs: rapid.Int64().Draw(t, "time"), Key: drawField(t, "key"), Value: drawField(t, "value")}
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			r.Headers = append(r.Headers, RecordHeader{rapid.String().Draw(t, "name"), drawField(t, "header")})
		}
		records[i] = r
	}
	return records
}

func build(o Options, records ...Record) []byte {
	var b Builder
	for _, r := range records {
		b.Add(r)
	}
	return b.Finish(o)
}

func collect(b []byte) (records []Record, err error) {
	for r, err := range Records(b) {
		if err != nil {
			return records, err
		}
		record := Record{OffsetDelta: r.OffsetDelta, TimeMs: r.TimeMs, Key: r.Key, Value: r.Value}
		for key, value := range r.Headers.All() {
			record.Headers = append(record.Headers, RecordHeader{string(key), value})
		}
		records = append(records, record)
	}
	return records, nil
}

func TestRecordsSurviveARoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := drawRecords(t)
		o := Options{
			Codec:         rapid.SampledFrom(allCodecs).Draw(t, "codec"),
			Producer:      Producer{rapid.Int64().Draw(t, "id"), rapid.Int16().Draw(t, "epoch"), rapid.Int32().Draw(t, "sequence")},
			Transactional: rapid.Bool().Draw(t, "transactional"),
		}
		var b Builder
		wantMaxMs := want[0].TimeMs
		for _, r := range want {
			predicted := b.SizeWith(r)
			if rapid.Bool().Draw(t, "move") {
				b.MoveTo(bytes.Repeat([]byte{0xff}, 100))
			}
			b.Add(r)
			if b.Size() != predicted {
				t.Fatalf("size is %d, predicted %d", b.Size(), predicted)
			}
			wantMaxMs = max(wantMaxMs, r.TimeMs)
		}
		size := b.Size()
		data := b.Finish(o)
		if len(data) > size || b.count != 0 {
			t.Fatalf("encoded %d bytes from %d, leaving %d records", len(data), size, b.count)
		}

		h, times, err := Validate(data, 0)
		if err != nil || times.MaxMs != wantMaxMs || h.MaxTimeMs != wantMaxMs || h.Control() || h.Transactional() != o.Transactional ||
			(Producer{h.ProducerID, h.ProducerEpoch, h.BaseSequence}) != o.Producer {
			t.Fatalf("Validate = %+v, %d, %v", h, times, err)
		}
		if got, err := collect(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("decoded %v, %v; want %v", got, err, want)
		}
	})
}

func kafkaEncoding(records []Record) (body []byte) {
	for _, r := range records {
		k := kmsg.Record{TimestampDelta64: r.TimeMs - records[0].TimeMs, OffsetDelta: r.OffsetDelta, Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			k.Headers = append(k.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
		k.Length = int32(len(k.AppendTo(nil)) - 1) // less the one byte that a length of 0 takes
		body = k.AppendTo(body)
	}
	return body
}

func kafkaBatch(k kmsg.RecordBatch) []byte {
	k.Magic = 2
	k.Length = int32(49 + len(k.Records))
	k.CRC = int32(crc32.Checksum(k.AppendTo(nil)[21:], crc32.MakeTable(crc32.Castagnoli)))
	return k.AppendTo(nil)
}

func TestAKafkaClientReadsOurBatches(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := drawRecords(t)
		data := build(Options{Codec: rapid.SampledFrom(allCodecs).Draw(t, "codec"), Producer: NoProducer}, records...)
		SetProducer(data, Producer{7, 8, 9})
		Stamp(data, 1000, 5)

		var k kmsg.RecordBatch
		testkit.Must(t, k.ReadFrom(data))
		if k.FirstOffset != 1000 || k.PartitionLeaderEpoch != 5 || k.ProducerID != 7 || k.ProducerEpoch != 8 || k.FirstSequence != 9 ||
			int(k.NumRecords) != len(records) || k.LastOffsetDelta != k.NumRecords-1 || k.FirstTimestamp != records[0].TimeMs {
			t.Fatalf("header is %+v", k)
		}
		if !bytes.Equal(kafkaBatch(k), data) {
			t.Fatal("magic, length or checksum differs")
		}
		body, err := kgo.DefaultDecompressor().Decompress(k.Records, kgo.CompressionCodecType(k.Attributes&7))
		if err != nil || !bytes.Equal(body, kafkaEncoding(records)) {
			t.Fatalf("records differ (%v)", err)
		}
	})
}

func TestWeReadAKafkaClientsBatches(t *testing.T) {
	text := bytes.Repeat([]byte("several xerial blocks "), 5000)
	want := []Record{
		{OffsetDelta: 0, TimeMs: 50, Value: text},
		{OffsetDelta: 1, TimeMs: 70, Key: []byte{}, Headers: []RecordHeader{{"h", nil}}},
	}
	body := kafkaEncoding(want)
	with := func(c kgo.CompressionCodec) []byte {
		compressor, err := kgo.DefaultCompressor(c)
		testkit.Must(t, err)
		out, _ := compressor.Compress(new(bytes.Buffer), body)
		return slices.Clone(out)
	}
	for name, tc := range map[string]struct {
		codec Codec
		body  []byte
	}{
		"none": {None, body}, "gzip": {Gzip, with(kgo.GzipCompression())},
		"snappy": {Snappy, with(kgo.SnappyCompression())}, "xerial": {Snappy, xerial.Encode(nil, body)},
		"lz4": {LZ4, with(kgo.Lz4Compression())}, "zstd": {Zstd, with(kgo.ZstdCompression())},
	} {
		data := kafkaBatch(kmsg.RecordBatch{
			Attributes: int16(tc.codec), LastOffsetDelta: 1, NumRecords: 2, FirstTimestamp: 50, MaxTimestamp: 9999, Records: tc.body,
		})
		if _, times, err := Validate(data, 0); err != nil || times.MaxMs != 70 {
			t.Errorf("%s: Validate = %d, %v; want the records' latest time, not the header's", name, times.MaxMs, err)
		}
		if got, err := collect(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: records differ (%v)", name, err)
		}
	}
}

func TestCompressionIsUsedOnlyWhereItHelps(t *testing.T) {
	for _, c := range allCodecs {
		if parsed, ok := ParseCodec(c.String()); !ok || parsed != c {
			t.Errorf("ParseCodec(%q) = %v, %v", c, parsed, ok)
		}
		for size, want := range map[int]Codec{0: None, 5000: c} {
			h, err := ParseHeader(build(Options{Codec: c}, Record{Value: make([]byte, size)}))
			if err != nil || h.Codec() != want {
				t.Errorf("%d bytes with %s were stored with %s (%v)", size, c, h.Codec(), err)
			}
		}
	}
}

func TestATimeAboveTheLimitHidesNoOther(t *testing.T) {
	data := build(Options{Producer: NoProducer}, Record{TimeMs: 30}, Record{TimeMs: 9000}, Record{TimeMs: 50}, Record{TimeMs: 40})
	for limitMs, want := range map[int64]int64{29: math.MinInt64, 49: 40, 50: 50, 8999: 50, 9000: 9000} {
		if _, times, err := Validate(data, limitMs); err != nil || times != (EventTimes{9000, want}) {
			t.Errorf("with a limit of %d, Validate = %+v, %v; want %d", limitMs, times, err, want)
		}
	}
}

func TestMarkerIsAKafkaControlBatch(t *testing.T) {
	for commit, want := range map[bool]kmsg.ControlRecordKeyType{false: kmsg.ControlRecordKeyTypeAbort, true: kmsg.ControlRecordKeyTypeCommit} {
		data := Marker(7, 3, commit, 1234)
		h, times, err := Validate(data, 0)
		if err != nil || !h.Control() || !h.Transactional() || h.ProducerID != 7 || h.ProducerEpoch != 3 || h.Count != 1 || times.MaxMs != 1234 {
			t.Fatalf("Validate = %+v, %d, %v", h, times, err)
		}
		var (
			r     kmsg.Record
			key   kmsg.ControlRecordKey
			value kmsg.EndTxnMarker
		)
		if r.ReadFrom(data[HeaderBytes:]) != nil || key.ReadFrom(r.Key) != nil || value.ReadFrom(r.Value) != nil || key.Type != want {
			t.Errorf("commit=%v gives record %+v", commit, r)
		}
	}
}

func TestValidateDoesNotAllocateWithoutCompression(t *testing.T) {
	data := build(Options{}, Record{Key: []byte("k"), Headers: []RecordHeader{{"name", []byte("value")}}})
	allocs := testing.AllocsPerRun(10, func() {
		if _, _, err := Validate(data, 0); err != nil {
			t.Fatal(err)
		}
	})
	if allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}

func BenchmarkValidate(b *testing.B) {
	data := build(Options{}, slices.Repeat([]Record{{Value: make([]byte, 100)}}, 5000)...)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		if _, _, err := Validate(data, 0); err != nil {
			b.Fatal(err)
		}
	}
}
