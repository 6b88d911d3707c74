package partition

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/format/batch"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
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

// sizeWait is how long Size waits for the manifest. After that it may count trimmed batches of the oldest object or page.
const sizeWait = 500 * time.Millisecond

// Size measures the retained batches. Those in the object store count in whole blocks.
func (p *Partition) Size(ctx context.Context, history statemachine.History) (*api.PartitionSize, error) {
	return inspect(ctx, p, history, func(v *view) (*api.PartitionSize, error) {
		all, end := func(Mark) bool { return true }, v.active.end.totalBytes
		b, found, err := v.firstLocalBatch(all)
		if err != nil {
			return nil, err
		}
		localFrom := end
		if found {
			localFrom = b.after.totalBytes - int64(len(b.Data))
		}
		var cancel context.CancelFunc
		v.ctx, cancel = context.WithTimeout(ctx, sizeWait)
		defer cancel()
		from := localFrom
		if extent, _, _ := (remote{view: v}).find(all); extent != nil {
			from = extent.GetFirstTotalBytes()
		}
		size := &api.PartitionSize{TotalBytes: end - from, LocalBytes: end - localFrom}
		if roots := v.tiered.GetExtents(); len(roots) > 0 {
			size.RemoteBytes = roots[len(roots)-1].GetTotalBytes() - from
		}
		return size, nil
	})
}
