package served

import (
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/cluster/topicconfig"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/batch"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// noTimeMs is the event time of a Kafka record that has none.
const noTimeMs = -1

// checkRecords holds each record of a valid batch to its topic's settings. The error lists the records at fault (KIP-467).
func checkRecords(topic *metadata.Topic, header batch.Header, data []byte, nowMs int64) error {
	settings := &topic.Settings
	earliestMs, latestMs := int64(math.MinInt64), int64(math.MaxInt64)
	if !settings.LogAppendTime && settings.TimestampBeforeMaxMs < math.MaxInt64 {
		earliestMs = nowMs - settings.TimestampBeforeMaxMs
	}
	if !settings.LogAppendTime {
		latestMs = nowMs + min(settings.TimestampAfterMaxMs, math.MaxInt64-nowMs)
	}
	sized := header.Codec() != batch.None && settings.MaxDecompressedBytes < batch.MaxDecompressedBytes
	if !settings.Compact && !sized && earliestMs == math.MinInt64 && latestMs == math.MaxInt64 {
		return nil
	}
	var keyless, mistimed faulty
	for record, err := range batch.Scan(data) {
		switch {
		case err != nil:
			return errcode.New(errcode.CorruptBatch, "%v", err)
		case sized && int64(record.Bytes) > settings.MaxDecompressedBytes:
			return errcode.New(errcode.Invalid, "record %d takes %d bytes once decompressed: topic %q has max.decompressed.message.bytes=%d",
				record.OffsetDelta, record.Bytes, topic.GetName(), settings.MaxDecompressedBytes)
		case settings.Compact && record.Key == nil: // Compaction could never remove it.
			keyless.add(record.OffsetDelta)
		case record.TimeMs != noTimeMs && (record.TimeMs < earliestMs || record.TimeMs > latestMs):
			mistimed.add(record.OffsetDelta)
		}
	}
	var causes []string
	if keyless.count > 0 {
		causes = append(causes, fmt.Sprintf("topic %q is compacted, so every record needs a key: %d of the batch's %d have none",
			topic.GetName(), keyless.count, header.Count))
	}
	if mistimed.count > 0 {
		causes = append(causes, fmt.Sprintf("the event times of %d of the batch's %d records are too far from the broker's clock, %d: topic %q has %s",
			mistimed.count, header.Count, nowMs, topic.GetName(), timeBounds(settings)))
	}
	if len(causes) == 0 {
		return nil
	}
	refusal := &api.Error{Code: errcode.Invalid, Message: strings.Join(causes, "; ")}
	refusal.InvalidRecords = &api.InvalidRecords{Keyless: keyless.listed, OutOfTime: mistimed.listed}
	return errcode.FromProto(refusal)
}

// faulty is the records of a batch that have one fault.
type faulty struct {
	count  int
	listed []int32
}

func (f *faulty) add(index int32) {
	f.count++
	if f.count <= maxListedRecords {
		f.listed = append(f.listed, index)
	}
}

func timeBounds(settings *topicconfig.Config) string {
	var bounds []string
	if settings.TimestampBeforeMaxMs < math.MaxInt64 {
		bounds = append(bounds, fmt.Sprint("message.timestamp.before.max.ms=", settings.TimestampBeforeMaxMs))
	}
	if settings.TimestampAfterMaxMs < math.MaxInt64 {
		bounds = append(bounds, fmt.Sprint("message.timestamp.after.max.ms=", settings.TimestampAfterMaxMs))
	}
	return strings.Join(bounds, " and ")
}

// recompress returns a valid batch in its topic's compression.type. As in Kafka, one in that codec is left alone, whatever its level.
func (s *Writes) recompress(ctx context.Context, topic *metadata.Topic, header batch.Header, data []byte) ([]byte, error) {
	to := batch.Compression{Codec: header.Codec()}
	switch settings := &topic.Settings; settings.Compression {
	case topicconfig.Uncompressed:
		to = batch.Compression{Codec: batch.None}
	case topicconfig.Gzip:
		to = batch.Compression{Codec: batch.Gzip, Level: int(settings.GzipLevel)}
	case topicconfig.Snappy:
		to = batch.Compression{Codec: batch.Snappy}
	case topicconfig.LZ4:
		to = batch.Compression{Codec: batch.LZ4, Level: int(settings.LZ4Level)}
	case topicconfig.Zstd:
		to = batch.Compression{Codec: batch.Zstd, Level: int(settings.ZstdLevel)}
	case topicconfig.AsProduced:
	}
	if to.Codec == header.Codec() {
		return data, nil
	}
	if s.inflating.Acquire(ctx, 1) != nil {
		return nil, errTooBusy
	}
	defer s.inflating.Release(1)
	data, err := batch.Recompress(data, to, int(topic.Settings.MaxMessageBytes+batch.FramingBytes))
	if err != nil {
		return nil, tooLarge(topic, err.Error()) // A valid batch can fail in no other way.
	}
	return data, nil
}

// copiesFor returns Proposal.Copies for a write with acks=all. As in Kafka 4, no more are wanted than the partition has replicas.
func copiesFor(topic *metadata.Topic, number int32) int {
	replicas := len(topic.GetPartitions()[number].GetReplicas())
	if copies := min(int(topic.Settings.MinInSyncReplicas), replicas); copies > replicas/2+1 {
		return copies
	}
	return 0
}
