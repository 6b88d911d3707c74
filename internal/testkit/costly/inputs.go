// Package costly makes small inputs that could cost a decoder a great deal, and measures what they do cost.
package costly

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// TimeMs is the event time of every record made here.
const TimeMs = 1_700_000_000_000

// Zstd is that codec's number in a batch.
const Zstd = 4

// Batch frames records, already compressed with a codec, under a good checksum.
func Batch(codec int16, count int32, records []byte) []byte {
	const lengthToRecords, checkedFrom = 49, 21
	b := kmsg.RecordBatch{
		Length: int32(lengthToRecords + len(records)), Magic: 2, Attributes: codec, LastOffsetDelta: count - 1, NumRecords: count,
		FirstTimestamp: TimeMs, MaxTimestamp: TimeMs, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, Records: records,
	}
	b.CRC = int32(crc32.Checksum(b.AppendTo(nil)[checkedFrom:], crc32.MakeTable(crc32.Castagnoli)))
	return b.AppendTo(nil)
}

// recordStart is the first record of a batch up to the end of its key. The record goes on with fields and then zeros.
func recordStart(key string, fields []byte, zeros int) []byte {
	start := append(binary.AppendVarint([]byte{0, 0, 0}, int64(len(key))), key...)
	return slices.Concat(binary.AppendVarint(nil, int64(len(start)+len(fields)+zeros)), start, fields)
}

// ManyHeaders returns a zstd batch of one record with so many empty headers. 33 million take 2 KB.
func ManyHeaders(key string, count int) []byte {
	start := recordStart(key, binary.AppendVarint([]byte{0}, int64(count)), 2*count)
	return Batch(Zstd, 1, ZstdFrame(start, 2*count))
}

// LargeValue returns a zstd batch of one record whose value is so many zeros.
func LargeValue(key string, valueBytes int) []byte {
	start := recordStart(key, binary.AppendVarint(nil, int64(valueBytes)), valueBytes+1)
	return Batch(Zstd, 1, ZstdFrame(start, valueBytes+1))
}

// ManyFrames returns a zstd batch of one record whose value is spread over so many frames, 255 bytes in each.
func ManyFrames(key string, frames int) []byte {
	const frameBytes = 255
	start := recordStart(key, binary.AppendVarint(nil, int64(frames*frameBytes-1)), frames*frameBytes)
	// A single segment that states its size in one byte.
	frame := append(zstdBlockHeader(append(zstdMagic(), 0x20, frameBytes), rleBlock, frameBytes, true), 0)
	return Batch(Zstd, 1, append(ZstdFrame(start, 0), bytes.Repeat(frame, frames)...))
}

const rawBlock, rleBlock = 0, 1

func zstdMagic() []byte { return []byte{0x28, 0xb5, 0x2f, 0xfd} }

func zstdBlockHeader(dst []byte, kind, size int, last bool) []byte {
	header := size<<3 | kind<<1
	if last {
		header |= 1
	}
	return append(dst, byte(header), byte(header>>8), byte(header>>16))
}

// ZstdFrame holds a short start and then so many zeros. Like Java's, it does not state its size (RFC 8878, 3.1.1).
func ZstdFrame(start []byte, zeros int) []byte {
	const blockBytes, windowOf1MiB = 128 << 10, 10 << 3
	frame := append(zstdBlockHeader(append(zstdMagic(), 0, windowOf1MiB), rawBlock, len(start), zeros == 0), start...)
	for ; zeros > 0; zeros -= blockBytes {
		frame = append(zstdBlockHeader(frame, rleBlock, min(zeros, blockBytes), zeros <= blockBytes), 0)
	}
	return frame
}

// Empty returns so many empty elements of a field, as they are encoded.
func Empty(field protowire.Number, count int) []byte { return bytes.Repeat(Nested(field, nil), count) }

// Nested returns a field that holds encoded.
func Nested(field protowire.Number, encoded []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, field, protowire.BytesType), encoded)
}

// WithEmpty makes m encode with so many empty elements of a field, which the sender need not build.
func WithEmpty[M proto.Message](m M, field protoreflect.Name, count int) M {
	m.ProtoReflect().SetUnknown(Empty(m.ProtoReflect().Descriptor().Fields().ByName(field).Number(), count))
	return m
}
