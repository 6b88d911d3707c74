package client

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wake"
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

	mu      sync.Mutex                  // keeps close from running during next; taken before the group's
	ends    map[topicPartition]*readEnd // nil while the reading has no end
	open    *openSpan
	problem error      // for next to return
	losses  []DataLoss // for next to report, with no lock held

	watermark *readerWatermark
	standings standings // guarded by the group's lock
}

// openSpan is a span that is being handed out.
type openSpan struct {
	*span
	claim *claim
	pull  func() (Batch, error, bool)
	stop  func()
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
	r.closeSpan()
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
	case r.open != nil:
		return r.take(), nil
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
		if r.open == nil {
			if r.fetch(ctx, readyWait); r.open == nil {
				break
			}
		}
		if b := r.take(); b.claim != nil {
			return b, true
		}
	}
	return Batch{}, false
}

// fetch opens the next span, if one comes before other news. A patience of 0 has no limit.
func (r *groupReader) fetch(ctx context.Context, patience time.Duration) {
	if patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	s, err := r.fetcher.next(ctx)
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case s != nil:
		r.openSpan(s)
	case err == nil:
		for _, topic := range g.cfg.Topics {
			// The group takes a deleted topic's partitions away without saying why.
			r.problem = cmp.Or(r.problem, r.fetcher.router.route(topic).gone)
		}
	case ctx.Err() == nil || !errors.Is(err, ctx.Err()):
		r.fetchFailed(err)
	}
}

func (r *groupReader) fetchFailed(err error) {
	g := r.group
	g.unprepared = true
	if e, ok := errors.AsType[*OutOfRangeError](err); !ok {
		r.problem = err
	} else if c := g.claims[topicPartition{e.Topic, e.Partition}]; c != nil && c.fetching {
		c.outOfRange, c.resetID = e, newRequestID()
	}
	for _, c := range g.claims {
		c.fetching = c.fetching && r.fetcher.follows(c.topicPartition)
	}
}

func (r *groupReader) openSpan(s *span) {
	cfg, c := &r.group.cfg, r.group.claims[s.topicPartition]
	if c == nil || !c.fetching {
		return // it was fetched for a claim that has just ended
	}
	c.answered, c.floating = true, false
	s.window = window{clock: cfg.Clock, from: c.since, until: cfg.Until}
	if r.ends != nil {
		s.stopAt(r.stop(s.topicPartition))
	}
	s.countIn(r.watermark, &r.standings)
	r.open = &openSpan{span: s, claim: c}
	r.open.pull, r.open.stop = iter.Pull2(func(yield func(Batch, error) bool) {
		if err := yieldBatches(s, yield); err != nil && !errors.Is(err, errLoopEnded) {
			yield(Batch{}, err)
		}
	})
}

// take returns the open span's next batch, or else closes the span and returns the zero Batch.
func (r *groupReader) take() Batch {
	g, s, c := r.group, r.open, r.open.claim
	b, err, more := s.pull()
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case !c.fetching: // it was revoked, lost or rewound
	case err != nil:
		c.stopFetching()
		r.problem, g.unprepared = err, true
	case more:
		return c.handOut(b)
	default:
		*r.standings.of(c.topicPartition) = s.own
		if c.scanned = s.to; c.scanned > c.committed && c.committed >= c.delivered {
			wake.Poke(g.skipped)
		}
		if c.done = s.passedUntil || r.atStop(c); c.done {
			c.stopFetching()
		}
	}
	r.closeSpan()
	return Batch{}
}

func (r *groupReader) closeSpan() {
	if r.open != nil {
		r.open.stop()
		r.open = nil
	}
}
