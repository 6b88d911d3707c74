package partition

import (
	"context"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// Tail is what a partition holds from some batch to its end.
type Tail struct {
	Records, Bytes int64
	// FirstBytes is the size of the first batch.
	FirstBytes int64
	// These are append times. In an empty tail both are that of the partition's last batch.
	FirstMs, LastMs int64
	// Whole means that nothing before the tail is retained.
	Whole bool
}

// TailSince returns the batches that were appended at or after a time.
func (p *Partition) TailSince(ctx context.Context, history statemachine.History, timeMs int64) (Tail, error) {
	return p.tail(ctx, history, func(m Mark) bool { return m.appendTimeMs >= timeMs })
}

// TailFrom returns the batches from the one that holds an offset.
func (p *Partition) TailFrom(ctx context.Context, history statemachine.History, offset int64) (Tail, error) {
	return p.tail(ctx, history, func(m Mark) bool { return m.offset > offset })
}

func (p *Partition) tail(ctx context.Context, history statemachine.History, passed func(Mark) bool) (Tail, error) {
	return inspect(ctx, p, history, func(v *view) (Tail, error) {
		end := v.active.end
		tail := Tail{FirstMs: end.appendTimeMs, LastMs: end.appendTimeMs, Whole: v.LogStart == v.HighWatermark}
		// A gauge does not wait for the object store: it takes the smallest extent that is known.
		if extent, _, _ := (remote{v, true}).find(passed); extent != nil {
			first := max(extent.GetFirstOffset(), v.LogStart)
			tail.Records, tail.Bytes = v.HighWatermark-first, end.totalBytes-extent.GetFirstTotalBytes()
			tail.FirstMs, tail.Whole = extent.GetFirstAppendTimeMs(), first == v.LogStart
			return tail, nil
		}
		b, found, err := v.firstLocalBatch(passed)
		if found {
			tail.Records, tail.FirstBytes = v.HighWatermark-b.Offset, int64(len(b.Data))
			tail.Bytes = end.totalBytes - b.after.totalBytes + tail.FirstBytes
			tail.FirstMs, tail.Whole = b.AppendTimeMs, b.Offset <= v.LogStart
		}
		return tail, err
	})
}

// Continues reports whether a batch is a retry of one that is stored, or belongs to a transaction that is open here.
func (p *Partition) Continues(header batch.Header) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	writer, known := p.producers.table.get(header.ProducerID)
	if !known {
		return false
	}
	original, _ := p.producers.check(&writer, header)
	return original != nil || (p.producers.open.byProducer[writer.id] != nil && header.Transactional())
}
