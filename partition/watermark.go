package partition

import (
	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// The watermark is the greatest committed event time that was within the topic's
// tolerance. Each entry says what it adds, so reading on from any Mark gives the
// values that Apply saw, whatever the tolerance has become.

// eventTimes is what a stored entry adds to a Mark.
type eventTimes struct{ maxMs, watermarkMs int64 }

func eventTimesOf(command *statepb.PartitionCommand, header batch.Header) eventTimes {
	times := eventTimes{noTime, watermark.None}
	if appended := command.GetAppend(); appended != nil {
		times.maxMs = appended.GetMaxEventTimeMs()
		if !header.Transactional() {
			times.watermarkMs = withinTolerance(appended)
		}
	} else if marker := command.GetMarker(); marker.GetCommit() {
		times.watermarkMs = watermark.FromOptional(marker.WatermarkMs)
	} else if imported := command.GetImportBatch(); imported != nil {
		times = eventTimes{imported.GetMaxEventTimeMs(), watermark.FromOptional(imported.WatermarkMs)}
	}
	return times
}

// SetEventTimes puts what the leader found in a batch into the batch's command.
func SetEventTimes(command *statepb.AppendBatch, times batch.EventTimes) {
	command.MaxEventTimeMs, command.BeyondWatermarkMs = times.MaxMs, times.MaxMs-times.MaxWithinMs
}

func withinTolerance(command *statepb.AppendBatch) int64 {
	return command.GetMaxEventTimeMs() - command.GetBeyondWatermarkMs()
}

// CommitWatermark returns the watermark for the marker that commits a producer's
// transaction. It covers every batch that has been acknowledged.
func (p *Partition) CommitWatermark(producerID int64) int64 {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if t := p.producers.open.byProducer[producerID]; t != nil {
		return t.commitWatermarkMs
	}
	return watermark.None
}

// Status is a partition's bounds and times at one moment.
type Status struct {
	Offsets
	// StableWatermarkMs leaves out what follows an open transaction, which a reader has yet to see.
	StableWatermarkMs int64
	// LastAppendMs means nothing while HighWatermark is 0.
	LastAppendMs int64
}

// Status returns the partition's bounds and times.
func (p *Partition) Status() Status {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.status()
}

func (p *Partition) status() Status {
	s := Status{p.offsets(), p.active.end.watermarkMs, p.active.end.appendTimeMs}
	if t := p.producers.open.oldest(); t != nil {
		s.StableWatermarkMs = min(s.StableWatermarkMs, t.openWatermarkMs)
	}
	return s
}

// Watermarks returns the partition's watermark on either side of the batch.
func (b Batch) Watermarks() (beforeMs, afterMs int64) {
	return b.before.watermarkMs, b.after.watermarkMs
}
