package kafka

import (
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/partition"
)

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
			batch.SetAppendTime(data, b.AppendTimeMs) // KIP-32
		}
	}
	return joined
}
