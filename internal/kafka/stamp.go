package kafka

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/millpond-log/millpond/internal/batch"
	"github.com/millpond-log/millpond/internal/partition"
)

// Where a batch has the fields that only Kafka's clients need changed. The checksum covers the attributes and all after them.
const (
	checksumAt    = 17
	attributesAt  = 21
	maxTimeAt     = 35
	appendTimeBit = 0x08
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// stampedCopy joins batches, with what the log knows of each written into its header.
func stampedCopy(batches []partition.Batch, logAppendTime bool) []byte {
	bytes := 0
	for _, b := range batches {
		bytes += len(b.Data)
	}
	joined := make([]byte, 0, bytes)
	for _, b := range batches {
		joined = append(joined, b.Data...)
		data := joined[len(joined)-len(b.Data):]
		batch.Stamp(data, b.Offset, leaderEpoch(b.Term))
		if logAppendTime {
			binary.BigEndian.PutUint16(data[attributesAt:], uint16(b.Header.Attributes|appendTimeBit))
			binary.BigEndian.PutUint64(data[maxTimeAt:], uint64(b.AppendTimeMs))
			binary.BigEndian.PutUint32(data[checksumAt:], crc32.Checksum(data[attributesAt:], castagnoli))
		}
	}
	return joined
}

// intact reports whether a batch with a whole header passes its checksum.
func intact(data []byte) bool {
	return binary.BigEndian.Uint32(data[checksumAt:]) == crc32.Checksum(data[attributesAt:], castagnoli)
}
