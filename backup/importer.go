package backup

import (
	"context"
	"fmt"
	"iter"
	"math"
	"sync"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/rawcall"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	maxImports = 16
	// A request stops taking batches at importBytes. One batch may be four times that.
	importBytes    = 4 << 20
	maxQueuedBytes = 32 << 20
	// batchBytes is charged for each batch on top of its size.
	batchBytes = 256
	noEvent    = math.MinInt64
)

// target is a partition that is being restored. The importer's lock guards it.
type target struct {
	*partitionPlan
	topic     *pb.CatalogTopic
	partition int32

	// end follows the last batch that was queued, and sent the last that was sent.
	end, sent int64
	queue     []queued
	// busy is set while a goroutine sends the queue. Only that one uses leader.
	busy   bool
	leader string
}

type queued struct {
	*pb.StoredBatch
	end int64
}

func (q queued) cost() int64 { return int64(len(q.GetData())) + batchBytes }

// importer sends each partition's batches in order, and many partitions' at once.
type importer struct {
	*restore
	senders *errgroup.Group
	room    *semaphore.Weighted

	mu               sync.Mutex
	done, total, put int64
}

// load is the sections of one object that a restore needs, and then their batches.
type load struct {
	extent
	batches [][]*pb.StoredBatch
	// skipped bytes are before a log start.
	skipped int64
}

func (r *restore) importRecords(ctx context.Context) error {
	m := &importer{restore: r, room: semaphore.NewWeighted(maxQueuedBytes)}
	for _, t := range r.targets {
		m.total += t.bytes
	}
	if err := m.inParallel(ctx, m.queueAll); err != nil {
		return err
	}
	if err := m.inParallel(ctx, func(ctx context.Context) error {
		for _, t := range r.targets {
			m.senders.Go(func() error { return m.finish(ctx, t) })
		}
		return nil
	}); err != nil {
		return err
	}
	m.showProgress(m.total-m.done, 0)
	return nil
}

// inParallel returns the first error of start, or of the senders that it starts.
func (m *importer) inParallel(ctx context.Context, start func(context.Context) error) error {
	m.senders, ctx = errgroup.WithContext(ctx)
	m.senders.SetLimit(maxImports + 1)
	m.senders.Go(func() error { return start(ctx) })
	return m.senders.Wait()
}

func (r *restore) loads(ctx context.Context) iter.Seq2[*load, error] {
	return func(yield func(*load, error) bool) {
		for entry, err := range r.chain.entries(ctx) {
			if err != nil {
				yield(nil, err)
				return
			}
			for piece := range entry.pieces {
				if !yield(r.loadOf(piece), nil) {
					return
				}
			}
		}
	}
}

func (r *restore) loadOf(p piece) *load {
	l := &load{extent: extent{object: p.object}}
	for i, s := range p.sections {
		switch t := r.targets[keyOf(s)]; {
		case t == nil || !hasData(s) || s.GetFirstMs() > r.plan.timeMs || !t.has(p.placeOf(i)):
		case s.GetNextOffset() <= t.start:
			l.skipped += int64(s.GetLength())
		default:
			l.sections = append(l.sections, s)
		}
	}
	return l
}

func (r *restore) read(ctx context.Context, l *load) (*load, error) {
	parts, err := r.chain.readExtent(ctx, l.extent)
	if err == nil {
		l.batches, err = r.chain.decode(l.extent, parts)
	}
	return l, err
}

func (m *importer) queueAll(ctx context.Context) error {
	for l, err := range readAhead(ctx, m.loads(ctx), (*load).bytes, m.read) {
		if err != nil {
			return err
		}
		for i, s := range l.sections {
			if err := m.enqueue(ctx, m.targets[keyOf(s)], l.batches[i]); err != nil {
				return err
			}
			m.showProgress(int64(s.GetLength()), 0)
		}
		m.showProgress(l.skipped, 0)
	}
	return nil
}

func (m *importer) showProgress(done, put int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.done, m.put = m.done+done, m.put+put
	if m.cfg.Progress != nil {
		m.cfg.Progress(Progress{Bytes: m.put, Fraction: float64(m.done+1) / float64(m.total+1)})
	}
}

// enqueue takes the batches that are between the log start and the cut.
func (m *importer) enqueue(ctx context.Context, t *target, batches []*pb.StoredBatch) error {
	var taken []queued
	var cost int64
	for _, b := range batches {
		header, err := batch.ParseHeader(b.GetData())
		if err != nil {
			return fmt.Errorf("%w: the batch at offset %d of topic %q partition %d: %w", ErrDamaged, b.GetOffset(), t.topic.GetName(), t.partition, err)
		}
		if q := (queued{b, endOf(b, header)}); q.end > t.start && b.GetAppendTimeMs() <= m.plan.timeMs {
			taken, cost = append(taken, q), cost+q.cost()
			if header.Transactional() {
				batch.SetProducer(b.GetData(), batch.Producer{ID: m.retired(header.ProducerID), Epoch: header.ProducerEpoch, Sequence: header.BaseSequence})
			}
		}
	}
	if len(taken) == 0 {
		return nil
	}
	if cost > maxQueuedBytes {
		return fmt.Errorf("%w: a section of topic %q is larger than any that is written", ErrDamaged, t.topic.GetName())
	}
	if err := m.room.Acquire(ctx, cost); err != nil {
		return err
	}
	m.mu.Lock()
	idle := !t.busy
	t.queue, t.end, t.busy = append(t.queue, taken...), taken[len(taken)-1].end, true
	m.mu.Unlock()
	if idle {
		m.senders.Go(func() error { return m.drain(ctx, t) })
	}
	return nil
}

// retired returns the id that a producer's restored transactions get. One that is open at the cut gets
// no marker, so readers would take it to go on if the producer, still alive, wrote under the same id.
func (m *importer) retired(producerID int64) int64 { return producerID ^ int64(m.request.GetId()>>1) }

func (m *importer) drain(ctx context.Context, t *target) error {
	for {
		request, cost := t.request(), int64(0)
		m.mu.Lock()
		for len(t.queue) > 0 && cost < importBytes {
			q := t.queue[0]
			t.queue[0], t.queue = queued{}, t.queue[1:]
			request.Batches, t.sent, cost = append(request.Batches, q.StoredBatch), q.end, cost+q.cost()
		}
		t.busy = cost > 0
		m.mu.Unlock()
		if cost == 0 {
			return nil
		}
		if err := m.send(ctx, t, request); err != nil {
			return err
		}
		m.room.Release(cost)
		m.showProgress(0, cost-batchBytes*int64(len(request.GetBatches())))
	}
}

func (t *target) request() *pb.ImportPartitionRequest {
	return &pb.ImportPartitionRequest{TopicId: t.topic.GetId(), Partition: t.partition, EndOffset: t.sent}
}

func (m *importer) send(ctx context.Context, t *target, request *pb.ImportPartitionRequest) error {
	response, err := rawcall.Do(ctx, m.client, t.leader, pb.BrokerServiceClient.ImportPartition, request)
	t.leader = response.GetLeaderAddress()
	if err != nil {
		return fmt.Errorf("restore topic %q partition %d: %w", t.topic.GetName(), t.partition, err)
	}
	return nil
}

// finish ends a partition at the cut. The broker aborts the transactions that get no marker here.
func (m *importer) finish(ctx context.Context, t *target) error {
	request, timeMs := t.request(), m.plan.timeMs
	add := func(b *pb.StoredBatch) {
		b.Offset, b.AppendTimeMs, b.MaxEventTimeMs = t.end, timeMs, noEvent
		request.Batches, t.end = append(request.Batches, b), t.end+1
	}
	if t.end < t.start {
		t.end = t.start - 1
		add(&pb.StoredBatch{Data: batch.Empty(timeMs)})
	}
	for _, c := range t.commits {
		add(&pb.StoredBatch{
			Data: batch.Marker(m.retired(c.GetProducerId()), int16(c.GetEpoch()), true, timeMs), Outcome: &pb.Outcome{Committed: true, CommitTimeMs: c.GetCommitTimeMs()},
		})
	}
	request.StartOffset = &t.start
	return m.send(ctx, t, request)
}
