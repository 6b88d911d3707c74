package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// readyWait is how long a batch that has arrived may take to come off its stream.
const readyWait = time.Millisecond

// errEndReached ends the reading of a member with StopAtEnd or Until.
var errEndReached = errors.New("end reached")

// groupReader turns a member's assignments into batches. It works only while the
// caller is asking for one, so a seek never overlaps with processing.
type groupReader struct {
	group   *Group
	fetcher *fetcher
	// starts is where From was in each partition at the join. It never changes.
	starts map[TopicPartition]int64

	mu        wait.Lock                   // keeps close from running during next; taken before the group's
	ends      map[TopicPartition]*readEnd // nil while the reading has no end
	owners    ownerWatch
	buffers   []*fetchBuffer
	heldBytes int        // in the buffers, as fetched
	problem   error      // for next to return
	losses    []DataLoss // for next to report, with no lock held

	watermark  *readerWatermark
	partitions partitionWatermarks // guarded by the group's lock
}

func newGroupReader(ctx context.Context, g *Group) (*groupReader, error) {
	r := &groupReader{group: g, fetcher: newFetcher(g.client, g.cfg.Isolation, g.cfg.IdleAfter), watermark: newReaderWatermark(g.cfg.Lateness)}
	if err := r.findBounds(ctx); err != nil {
		r.fetcher.close()
		return nil, err
	}
	return r, nil
}

func (r *groupReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.discard(func(*fetchBuffer) bool { return true })
	r.fetcher.close()
}

// next waits for a batch. Calling it means that the earlier ones are finished.
func (r *groupReader) next(caller context.Context) (Batch, error) {
	g := r.group
	g.putDown()
	g.stopClock()
	defer g.resumeClock()
	ctx, cancel := either(caller, g.life)
	defer cancel()
	for {
		b, err := r.step(ctx)
		if b.assignment != nil {
			return b, nil
		}
		r.reportLosses()
		if err != nil {
			return Batch{}, cmp.Or(g.failure(), caller.Err(), err)
		}
	}
}

// step returns a batch, or does one thing towards the next.
func (r *groupReader) step(ctx context.Context) (Batch, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.group
	g.mu.Lock()
	leased, unprepared, trouble := g.leased(), g.unprepared, g.trouble
	g.mu.Unlock()
	if err := cmp.Or(g.failure(), ctx.Err(), trouble); err != nil {
		return Batch{}, err
	}
	switch problem := r.problem; {
	case problem != nil:
		r.problem = nil
		return Batch{}, problem
	case !leased:
		select {
		case <-g.news:
		case <-ctx.Done():
		}
		return Batch{}, nil
	case unprepared:
		return Batch{}, r.prepare(ctx)
	case r.holdsRecords():
		b, wait := r.take()
		if wait > 0 {
			r.fetch(ctx, wait)
		}
		return b, nil
	}
	patience, err := r.checkEnd(ctx)
	if err == nil {
		r.fetch(ctx, patience)
	}
	return Batch{}, err
}

// ready returns a batch if one has already arrived. The earlier ones stay in hand.
func (r *groupReader) ready(ctx context.Context) (Batch, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	g := r.group
	for r.problem == nil && ctx.Err() == nil && g.life.Err() == nil {
		g.mu.Lock()
		free := g.leased() && !g.unprepared
		g.mu.Unlock()
		if !free {
			break
		}
		if !r.holdsRecords() {
			if !r.fetch(ctx, readyWait) {
				break
			}
		} else if b, wait := r.take(); b.assignment != nil {
			return b, true
		} else if wait > 0 && !r.fetch(ctx, readyWait) {
			break
		}
	}
	return Batch{}, false
}

// needsTurn reports whether ready will give nothing until next has been called.
func (r *groupReader) needsTurn() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.group.mu.Lock()
	defer r.group.mu.Unlock()
	return r.problem != nil || r.group.unprepared
}

// fetch buffers the next response, and reports whether one came before other news. A patience of 0 has no limit.
func (r *groupReader) fetch(ctx context.Context, patience time.Duration) bool {
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	cf, err := r.fetcher.receive(ctx)
	switch {
	case cf != nil:
		r.enqueue(cf)
	case err == nil:
		for _, topic := range r.group.cfg.Topics {
			// The group takes a deleted topic's partitions away without saying why.
			r.problem = cmp.Or(r.problem, r.fetcher.router.route(topic).gone)
		}
	case ctx.Err() == nil || !errors.Is(err, ctx.Err()):
		r.fetchFailed(err)
	}
	return cf != nil
}

// enqueueArrivals buffers the fetches that have arrived, as far as there is room.
func (r *groupReader) enqueueArrivals() {
	for range r.buffers { // a bound, since fetches may never stop coming
		if r.heldBytes >= maxHeldBytes {
			return
		}
		cf, err := r.fetcher.poll()
		if err != nil {
			r.fetchFailed(err)
		}
		if cf == nil {
			return
		}
		r.enqueue(cf)
	}
}

func (r *groupReader) fetchFailed(err error) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, a := range g.assignments {
		if !a.fetching || a.buffer.cutOff || r.fetcher.follows(a.TopicPartition) {
			continue
		}
		if a.buffer.open != nil {
			a.buffer.cutOff = true
			return
		}
		a.fetching = false
		if e, ok := errors.AsType[*OutOfRangeError](err); ok {
			a.outOfRange, a.resetID = e, newRequestID()
		}
	}
	g.unprepared = true
	if !errors.Is(err, ErrOutOfRange) {
		r.problem = err
	}
}

// follow starts to fetch for an assignment, from where it stands. It needs the group's lock.
func (r *groupReader) follow(a *assignment) {
	if a.buffer != nil {
		r.discard(func(buf *fetchBuffer) bool { return buf == a.buffer })
	}
	a.fetching, a.buffer = true, newFetchBuffer(a)
	r.buffers = append(r.buffers, a.buffer)
	r.fetcher.assign(a.TopicPartition, a.scanned)
}

func (r *groupReader) discard(unwanted func(*fetchBuffer) bool) {
	r.buffers = slices.DeleteFunc(r.buffers, func(buf *fetchBuffer) bool {
		if !unwanted(buf) {
			return false
		}
		r.heldBytes -= buf.heldBytes()
		if buf.open != nil {
			buf.open.stop()
		}
		buf.open, buf.queued = nil, nil
		return true
	})
}

// holdsRecords drops the buffers of assignments that were revoked, lost, rewound or read to
// their ends, and reports whether any other has records.
func (r *groupReader) holdsRecords() bool {
	r.group.mu.Lock()
	defer r.group.mu.Unlock()
	r.discard(func(buf *fetchBuffer) bool { return !buf.assignment.fetching })
	return slices.ContainsFunc(r.buffers, func(buf *fetchBuffer) bool { return buf.open != nil })
}

func (r *groupReader) enqueue(cf *completedFetch) {
	g := r.group
	g.mu.Lock()
	a := g.assignments[cf.TopicPartition]
	wanted := a != nil && a.fetching // or it was fetched for an assignment that has just ended
	if wanted {
		a.answered, a.floating = true, false
	}
	g.mu.Unlock()
	if wanted {
		a.buffer.queued, a.buffer.awaitedSince = append(a.buffer.queued, cf), time.Time{}
		r.heldBytes += cf.sizeBytes()
		r.advance(a.buffer)
	}
}

// advance brings a buffer to its next record, past the fetches that are used up or have none.
func (r *groupReader) advance(buf *fetchBuffer) {
	for buf.open == nil || buf.open.head == nil {
		if buf.open != nil && !r.closeFetch(buf) {
			return
		}
		if len(buf.queued) == 0 {
			return
		}
		r.openNextFetch(buf)
	}
}

func (r *groupReader) openNextFetch(buf *fetchBuffer) {
	g, a, cf := r.group, buf.assignment, buf.queued[0]
	buf.queued = slices.Delete(buf.queued, 0, 1)
	if len(buf.queued) == 0 {
		buf.noteBacklog(r.fetcher.askForMore(cf.TopicPartition), time.Now())
	}
	cf.window = window{clock: g.cfg.Clock, from: a.since, until: g.cfg.Until}
	if r.ends != nil {
		cf.stopAt(r.stop(cf.TopicPartition))
	}
	g.mu.Lock()
	own := r.partitions.of(cf.TopicPartition)
	own.Idle = own.Idle && !a.fetching
	ownMs := own.Ms
	g.mu.Unlock()
	buf.open = decodeFirst(cf, ownMs)
}

// closeFetch accounts for a fetch that has no more records, and reports whether its assignment reads on.
func (r *groupReader) closeFetch(buf *fetchBuffer) bool {
	g, a, cf := r.group, buf.assignment, buf.open
	buf.open = nil
	r.heldBytes -= cf.sizeBytes()
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !a.fetching:
	case cf.err != nil:
		a.stopFetching()
		r.problem, g.unprepared = cf.err, true
	default:
		*r.partitions.of(a.TopicPartition) = cf.own
		r.watermark.advance(cf.own, r.partitions.besides(a.TopicPartition))
		a.scanned = cf.to
		if a.scanned > a.committed && a.committed >= a.delivered {
			wait.Notify(g.skipped)
		}
		a.done = cf.passedUntil || r.atStop(a)
		if a.done {
			a.stopFetching()
		} else if buf.cutOff && len(buf.queued) == 0 {
			a.stopFetching()
			g.unprepared = true
		}
	}
	return a.fetching
}

// take returns the batch that is due, or how long to wait for an earlier one, or neither if it
// should be called again. Some buffer must hold records.
func (r *groupReader) take() (_ Batch, wait time.Duration) {
	g := r.group
	g.mu.Lock()
	ordered := g.loop == runLoop
	g.mu.Unlock()
	if ordered {
		r.enqueueArrivals()
		if !r.holdsRecords() {
			return Batch{}, 0
		}
	}
	buf, lastMs := earliest(r.buffers, g.cfg.TimeSlice)
	if ordered && r.heldBytes < maxHeldBytes {
		if wait := holdBack(r.buffers, buf, g.cfg.TimeSlice, time.Now()); wait > 0 {
			return Batch{}, wait
		}
	}
	a := buf.assignment
	g.mu.Lock()
	others := r.partitions.besides(a.TopicPartition)
	g.mu.Unlock()
	b, own := buf.open.cut(lastMs, r.watermark, others)

	g.mu.Lock()
	if !a.fetching { // it was revoked or lost meanwhile
		g.mu.Unlock()
		return Batch{}, 0
	}
	*r.partitions.of(a.TopicPartition) = own
	b = a.handOut(b)
	g.mu.Unlock()
	r.advance(buf)
	return b, 0
}
