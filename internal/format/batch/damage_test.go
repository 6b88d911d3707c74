package batch

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy/xerial"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func sample(c Codec) []byte {
	return build(Options{Codec: c, Producer: NoProducer},
		Record{TimeMs: 5, Key: []byte("key"), Value: bytes.Repeat([]byte("value"), 30)},
		Record{TimeMs: 3, Headers: []RecordHeader{{"name", []byte("value")}}})
}

func TestEveryFlippedBitAndTruncationIsCaught(t *testing.T) {
	data := sample(None)
	for i := range data {
		if _, _, err := Validate(data[:i], 0); !errors.Is(err, ErrCorrupt) {
			t.Fatalf("cut to %d bytes: %v", i, err)
		}
		if stamped := i < lengthAt || (i >= leaderEpochAt && i < magicAt); stamped {
			continue
		}
		for bit := range 8 {
			damaged := slices.Clone(data)
			damaged[i] ^= 1 << bit
			_, _, err := Validate(damaged, 0)
			records, readErr := collect(damaged)
			if !errors.Is(err, ErrCorrupt) || !errors.Is(readErr, ErrCorrupt) || len(records) > 0 {
				t.Fatalf("bit %d of byte %d: Validate: %v; Records: %d, %v", bit, i, err, len(records), readErr)
			}
		}
	}
}

func TestMalformedBatchWithAGoodChecksumIsRefused(t *testing.T) {
	one := kafkaEncoding([]Record{{}})
	single := func(attributes int16, body ...byte) []byte {
		return kafkaBatch(kmsg.RecordBatch{Attributes: attributes, NumRecords: 1, Records: body})
	}
	if _, _, err := Validate(single(0, one...), 0); err != nil {
		t.Fatalf("the batch that the cases vary is refused: %v", err)
	}
	for name, data := range map[string][]byte{
		"no records":           kafkaBatch(kmsg.RecordBatch{LastOffsetDelta: -1}),
		"fewer than stated":    kafkaBatch(kmsg.RecordBatch{NumRecords: 2, LastOffsetDelta: 1, Records: one}),
		"wrong last delta":     kafkaBatch(kmsg.RecordBatch{NumRecords: 1, LastOffsetDelta: 4, Records: one}),
		"more than stated":     single(0, slices.Concat(one, one)...),
		"gap in offsets":       single(0, kafkaEncoding([]Record{{OffsetDelta: 1}})...),
		"two batches":          slices.Concat(sample(None), sample(None)),
		"append time":          single(appendTimeBit, one...),
		"unknown codec":        single(5, one...),
		"not gzip":             single(int16(Gzip), one...),
		"not snappy":           single(int16(Snappy), one...),
		"not lz4":              single(int16(LZ4), one...),
		"not zstd":             single(int16(Zstd), one...),
		"short xerial block":   single(int16(Snappy), xerial.Encode(nil, one)[:xerialHeaderBytes+6]...),
		"key past the record":  single(0, 12, 0, 0, 0, 40, 1, 0),
		"key of length -2":     single(0, 12, 0, 0, 0, 3, 1, 0),
		"negative headers":     single(0, 12, 0, 0, 0, 1, 1, 1),
		"nil header name":      single(0, 16, 0, 0, 0, 1, 1, 2, 1, 1),
		"slack in the record":  single(0, 14, 0, 0, 0, 1, 1, 0, 0),
		"overlong offset code": single(0, 22, 0, 0, 0x80, 0x80, 0x80, 0x80, 0x80, 0, 1, 1, 0),
	} {
		if _, _, err := Validate(data, 0); !errors.Is(err, ErrCorrupt) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestDecompressionStopsAtTheLimit(t *testing.T) {
	zeros := make([]byte, MaxDecompressedBytes+1)
	check := func(name string, c Codec, body []byte) {
		data := kafkaBatch(kmsg.RecordBatch{Attributes: int16(c), NumRecords: 1, Records: body})
		if _, _, err := Validate(data, 0); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for _, c := range allCodecs[1:] {
		check(c.String(), c, compress(c, nil, zeros))
	}
	check("xerial", Snappy, xerial.Encode(nil, zeros))
	check("many zstd frames", Zstd, bytes.Repeat(compress(Zstd, nil, zeros[:1<<20]), 65))
}

// The fuzzer's input is given a correct length and checksum, or it would never get past them.
func FuzzValidateAgreesWithRecords(f *testing.F) {
	for _, c := range allCodecs {
		f.Add(sample(c))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if data = slices.Clone(data); len(data) >= HeaderBytes {
			be.PutUint32(data[lengthAt:], uint32(len(data)-leaderEpochAt))
			be.PutUint32(data[crcAt:], checksum(data))
		}
		records, readErr := collect(data)
		h, _, err := Validate(data, 0)
		if err != nil {
			if !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrTooLarge) {
				t.Fatalf("error of no known kind: %v", err)
			}
			return
		}
		if readErr != nil || len(records) != int(h.Count) {
			t.Fatalf("a valid batch of %d gave %d records and %v", h.Count, len(records), readErr)
		}
	})
}
