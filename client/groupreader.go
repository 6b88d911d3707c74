package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
)

// readyWait is how long a batch that has arrived may take to come off its stream.
const readyWait = time.Millisecond

// errEndReached ends the reading of a member with StopAtEnd or Until.
var errEndReached = errors.New("end reached")

// groupReader turns a member's claims into batches. It works only while the
// caller is asking for one, so a seek never overlaps with processing.
type groupReader struct {
	group   *Group
	fetcher *fetcher
	// starts is where From was in each partition at the join. It never changes.
	starts map[topicPartition]int64

	mu        sync.Mutex                  // keeps close from running during next; taken before the group's
	ends      map[topicPartition]*readEnd // nil while the reading has no end
	owners    ownerWatch
	inboxes   []*inbox
	heldBytes int        // in the inboxes, as fetched
	problem   error      // for next to return
	losses    []DataLoss // for next to report, with no lock held

	watermark *readerWatermark
	standings standings // guarded by the group's lock
}

func newGroupReader(ctx context.Context, g *Group) (*groupReader, error) {
	r := &groupReader{group: g, fetcher: newFetcher(g.client, g.cfg.Isolation, g.cfg.IdleAfter), watermark: newReaderWatermark(g.cfg.Lateness)}
	if err := r.survey(ctx); err != nil {
		r.fetcher.close()
		return nil, err
	}
	return r, nil
}

func (r *groupReader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.discard(func(*inbox) bool { return true })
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
		if b.claim != nil {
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
		} else if b, wait := r.take(); b.claim != nil {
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

// fetch files the next span, and reports whether one came before other news. A patience of 0 has no limit.
func (r *groupReader) fetch(ctx context.Context, patience time.Duration) bool {
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	s, err := r.fetcher.receive(ctx)
	switch {
	case s != nil:
		r.file(s)
	case err == nil:
		for _, topic := range r.group.cfg.Topics {
			// The group takes a deleted topic's partitions away without saying why.
			r.problem = cmp.Or(r.problem, r.fetcher.router.route(topic).gone)
		}
	case ctx.Err() == nil || !errors.Is(err, ctx.Err()):
		r.fetchFailed(err)
	}
	return s != nil
}

// fileArrivals files the spans that have arrived, as far as there is room.
func (r *groupReader) fileArrivals() {
	for range r.inboxes { // a bound, since spans may never stop coming
		if r.heldBytes >= maxHeldBytes {
			return
		}
		s, err := r.fetcher.poll()
		if err != nil {
			r.fetchFailed(err)
		}
		if s == nil {
			return
		}
		r.file(s)
	}
}

func (r *groupReader) fetchFailed(err error) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, c := range g.claims {
		if !c.fetching || c.inbox.cutOff || r.fetcher.follows(c.topicPartition) {
			continue
		}
		if c.inbox.open != nil {
			c.inbox.cutOff = true
			return
		}
		c.fetching = false
		if e, ok := errors.AsType[*OutOfRangeError](err); ok {
			c.outOfRange, c.resetID = e, newRequestID()
		}
	}
	g.unprepared = true
	if !errors.Is(err, ErrOutOfRange) {
		r.problem = err
	}
}

// follow starts to fetch for a claim, from where it stands. It needs the group's lock.
func (r *groupReader) follow(c *claim) {
	if c.inbox != nil {
		r.discard(func(in *inbox) bool { return in == c.inbox })
	}
	c.fetching, c.inbox = true, newInbox(c)
	r.inboxes = append(r.inboxes, c.inbox)
	r.fetcher.assign(c.topicPartition, c.scanned)
}

func (r *groupReader) discard(unwanted func(*inbox) bool) {
	r.inboxes = slices.DeleteFunc(r.inboxes, func(in *inbox) bool {
		if !unwanted(in) {
			return false
		}
		r.heldBytes -= in.heldBytes()
		if in.open != nil {
			in.open.stop()
		}
		in.open, in.queued = nil, nil
		return true
	})
}

// holdsRecords drops the inboxes of claims that were revoked, lost, rewound or read to
// their ends, and reports whether any other has records.
func (r *groupReader) holdsRecords() bool {
	r.group.mu.Lock()
	defer r.group.mu.Unlock()
	r.discard(func(in *inbox) bool { return !in.claim.fetching })
	return slices.ContainsFunc(r.inboxes, func(in *inbox) bool { return in.open != nil })
}

func (r *groupReader) file(s *span) {
	g := r.group
	g.mu.Lock()
	c := g.claims[s.topicPartition]
	wanted := c != nil && c.fetching // or it was fetched for a claim that has just ended
	if wanted {
		c.answered, c.floating = true, false
	}
	g.mu.Unlock()
	if wanted {
		c.inbox.queued, c.inbox.awaitedSince = append(c.inbox.queued, s), time.Time{}
		r.heldBytes += s.sizeBytes()
		r.advance(c.inbox)
	}
}

// advance brings an inbox to its next record, past the spans that are used up or have none.
func (r *groupReader) advance(in *inbox) {
	for in.open == nil || in.open.head == nil {
		if in.open != nil && !r.closeSpan(in) {
			return
		}
		if len(in.queued) == 0 {
			return
		}
		r.openSpan(in)
	}
}

func (r *groupReader) openSpan(in *inbox) {
	g, c, s := r.group, in.claim, in.queued[0]
	in.queued = slices.Delete(in.queued, 0, 1)
	if len(in.queued) == 0 {
		in.noteBacklog(r.fetcher.askForMore(s.topicPartition), time.Now())
	}
	s.window = window{clock: g.cfg.Clock, from: c.since, until: g.cfg.Until}
	if r.ends != nil {
		s.stopAt(r.stop(s.topicPartition))
	}
	g.mu.Lock()
	standing := r.standings.of(s.topicPartition)
	standing.Idle = standing.Idle && !c.fetching
	ownMs := standing.Ms
	g.mu.Unlock()
	in.open = decodeFirst(s, ownMs)
}

// closeSpan accounts for a span that has no more records, and reports whether its claim reads on.
func (r *groupReader) closeSpan(in *inbox) bool {
	g, c, s := r.group, in.claim, in.open
	in.open = nil
	r.heldBytes -= s.sizeBytes()
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !c.fetching:
	case s.err != nil:
		c.stopFetching()
		r.problem, g.unprepared = s.err, true
	default:
		*r.standings.of(c.topicPartition) = s.own
		r.watermark.advance(s.own, r.standings.besides(c.topicPartition))
		c.scanned = s.to
		if c.scanned > c.committed && c.committed >= c.delivered {
			wait.Notify(g.skipped)
		}
		c.done = s.passedUntil || r.atStop(c)
		if c.done {
			c.stopFetching()
		} else if in.cutOff && len(in.queued) == 0 {
			c.stopFetching()
			g.unprepared = true
		}
	}
	return c.fetching
}

// take returns the batch that is due, or how long to wait for an earlier one, or neither if it
// should be called again. Some inbox must hold records.
func (r *groupReader) take() (_ Batch, wait time.Duration) {
	g := r.group
	g.mu.Lock()
	ordered := g.loop == runLoop
	g.mu.Unlock()
	if ordered {
		r.fileArrivals()
		if !r.holdsRecords() {
			return Batch{}, 0
		}
	}
	in, lastMs := earliest(r.inboxes, g.cfg.TimeSlice)
	if ordered && r.heldBytes < maxHeldBytes {
		if wait := holdBack(r.inboxes, in, g.cfg.TimeSlice, time.Now()); wait > 0 {
			return Batch{}, wait
		}
	}
	c := in.claim
	g.mu.Lock()
	others := r.standings.besides(c.topicPartition)
	g.mu.Unlock()
	b, own := in.open.cut(lastMs, r.watermark, others)

	g.mu.Lock()
	if !c.fetching { // it was revoked or lost meanwhile
		g.mu.Unlock()
		return Batch{}, 0
	}
	*r.standings.of(c.topicPartition) = own
	b = c.handOut(b)
	g.mu.Unlock()
	r.advance(in)
	return b, 0
}
