// Package batch encodes, checks and decodes Kafka's RecordBatch v2, the form in
// which records travel and are stored.
package batch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
)

const (
	// HeaderBytes is the size of the part of a batch that precedes its records.
	HeaderBytes = 61
	// MaxDecompressedBytes bounds the records of one batch after decompression.
	MaxDecompressedBytes = 64 << 20
	// MaxRecords bounds the records of one batch. The largest batch that is not compressed holds fewer.
	MaxRecords = 2_000_000
	// MaxHeaders bounds the headers of one record. Two bytes of a batch make one, and readers spend 40 or more on it.
	MaxHeaders = 65_536
	// FramingBytes is how far an encoded batch may exceed max.message.bytes, so
	// that a record whose payload is exactly at the limit still fits.
	FramingBytes = 1024
)

var (
	// ErrCorrupt means that a batch fails its checksum or is malformed.
	ErrCorrupt = errors.New("corrupt batch")
	// ErrTooLarge means that a batch is past MaxDecompressedBytes, MaxRecords or MaxHeaders.
	ErrTooLarge = errors.New("batch too large")
)

// Where each header field begins. Integers are big-endian.
const (
	baseOffsetAt      = 0  // int64
	lengthAt          = 8  // int32, of everything after this field
	leaderEpochAt     = 12 // int32
	magicAt           = 16 // int8
	crcAt             = 17 // uint32, CRC-32C of everything after this field
	attributesAt      = 21 // int16
	lastOffsetDeltaAt = 23 // int32
	firstTimeAt       = 27 // int64
	maxTimeAt         = 35 // int64
	producerIDAt      = 43 // int64
	producerEpochAt   = 51 // int16
	baseSequenceAt    = 53 // int32
	countAt           = 57 // int32
)

const magic = 2

// Bits of Header.Attributes.
const (
	codecMask        = 0x07
	appendTimeBit    = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Header is the fixed part of a batch.
type Header struct {
	BaseOffset      int64
	LeaderEpoch     int32
	Attributes      int16
	LastOffsetDelta int32
	FirstTimeMs     int64
	MaxTimeMs       int64
	ProducerID      int64
	ProducerEpoch   int16
	BaseSequence    int32
	Count           int32
}

// Transactional reports whether the batch is part of a transaction.
func (h Header) Transactional() bool { return h.Attributes&transactionalBit != 0 }

// Control reports whether the batch is a transaction marker rather than data.
func (h Header) Control() bool { return h.Attributes&controlBit != 0 }

// Codec returns the compression of the batch's records.
func (h Header) Codec() Codec { return Codec(h.Attributes & codecMask) }

// Producer identifies a batch for deduplication.
type Producer struct {
	ID       int64
	Epoch    int16
	Sequence int32 // of the first record
}

// NoProducer marks a batch that is not idempotent.
var NoProducer = Producer{-1, -1, -1}

// ParseHeader reads the header of b, which must be exactly one batch. It checks
// the magic byte and the length, but not the checksum.
func ParseHeader(b []byte) (Header, error) {
	if len(b) > magicAt && b[magicAt] != magic {
		return Header{}, corrupt("format version is %d, and only %d is supported", b[magicAt], magic)
	}
	if len(b) < HeaderBytes {
		return Header{}, corrupt("%d bytes is less than a header", len(b))
	}
	if stated := int64(be.Uint32(b[lengthAt:])) + leaderEpochAt; stated != int64(len(b)) {
		return Header{}, corrupt("header states %d bytes, but there are %d", stated, len(b))
	}
	return Header{
		BaseOffset:      int64(be.Uint64(b[baseOffsetAt:])),
		LeaderEpoch:     int32(be.Uint32(b[leaderEpochAt:])),
		Attributes:      int16(be.Uint16(b[attributesAt:])),
		LastOffsetDelta: int32(be.Uint32(b[lastOffsetDeltaAt:])),
		FirstTimeMs:     int64(be.Uint64(b[firstTimeAt:])),
		MaxTimeMs:       int64(be.Uint64(b[maxTimeAt:])),
		ProducerID:      int64(be.Uint64(b[producerIDAt:])),
		ProducerEpoch:   int16(be.Uint16(b[producerEpochAt:])),
		BaseSequence:    int32(be.Uint32(b[baseSequenceAt:])),
		Count:           int32(be.Uint32(b[countAt:])),
	}, nil
}

// Stamp sets the two fields of a well-formed batch that its checksum leaves out.
func Stamp(b []byte, baseOffset int64, leaderEpoch int32) {
	be.PutUint64(b[baseOffsetAt:], uint64(baseOffset))
	be.PutUint32(b[leaderEpochAt:], uint32(leaderEpoch))
}

// SetProducer gives a well-formed batch another producer and a checksum to match.
func SetProducer(b []byte, p Producer) {
	be.PutUint64(b[producerIDAt:], uint64(p.ID))
	be.PutUint16(b[producerEpochAt:], uint16(p.Epoch))
	be.PutUint32(b[baseSequenceAt:], uint32(p.Sequence))
	be.PutUint32(b[crcAt:], checksum(b))
}

// SetAppendTime makes the header of a well-formed batch say that its records' time is when they were appended.
// The records may lie apart from it, and are only read.
func SetAppendTime(header, records []byte, timeMs int64) {
	be.PutUint16(header[attributesAt:], be.Uint16(header[attributesAt:])|appendTimeBit)
	be.PutUint64(header[maxTimeAt:], uint64(timeMs))
	be.PutUint32(header[crcAt:], crc32.Update(checksum(header[:HeaderBytes]), castagnoli, records))
}

// WithMaxTime returns a copy of a well-formed batch that states another greatest event time.
func WithMaxTime(b []byte, timeMs int64) []byte {
	b = slices.Clone(b)
	be.PutUint64(b[maxTimeAt:], uint64(timeMs))
	be.PutUint32(b[crcAt:], checksum(b))
	return b
}

// Intact reports whether a batch with a whole header passes its checksum.
func Intact(b []byte) bool { return be.Uint32(b[crcAt:]) == checksum(b) }

func checksum(b []byte) uint32 { return crc32.Checksum(b[attributesAt:], castagnoli) }

// VerifiedHeader is ParseHeader with the checksum.
func VerifiedHeader(b []byte) (Header, error) {
	h, err := ParseHeader(b)
	if err != nil {
		return Header{}, err
	}
	if stated, actual := be.Uint32(b[crcAt:]), checksum(b); stated != actual {
		return Header{}, corrupt("checksum is %08x, but the header states %08x", actual, stated)
	}
	return h, nil
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}
