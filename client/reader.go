package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/format/watermark"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// reader carries out one ReadConfig: it decides where each partition begins and
// ends, and leaves the fetching to a fetcher.
type reader struct {
	client  *Client
	cfg     ReadConfig
	fetcher *fetcher
	active  map[TopicPartition]*progress
	started map[string]int // how many partitions of each topic have been dealt with
	bounded bool           // every partition has its stop, and no more are picked up

	partitions partitionWatermarks
	watermark  *readerWatermark
}

// progress is how far the read of one partition has come.
type progress struct {
	next   int64
	end    readEnd
	window window
	// floating means that the caller asked for whatever is kept, and the leader
	// has yet to answer. If the start moves on meanwhile, nothing is lost.
	floating bool
}

// read passes fetches to consume until the read is complete or either fails.
func (c *Client) read(ctx context.Context, cfg ReadConfig, consume func(*completedFetch) error) error {
	if err := cfg.check(); err != nil {
		return err
	}
	cfg.Partitions = slices.Compact(slices.Sorted(slices.Values(cfg.Partitions)))
	r := &reader{
		client: c, cfg: cfg, fetcher: newFetcher(c, cfg.Isolation, cfg.IdleAfter), watermark: newReaderWatermark(cfg.Lateness),
		active: map[TopicPartition]*progress{}, started: map[string]int{},
		bounded: cfg.StopAtEnd || cfg.StopAtStable || (!cfg.Until.IsZero() && !time.Now().Before(cfg.Until)),
	}
	defer r.fetcher.close()
	for _, topic := range cfg.topics() {
		route, err := r.fetcher.router.lookup(ctx, topic)
		if err != nil {
			return err
		}
		if err := r.begin(ctx, route, cfg.Partitions, cfg.From); err != nil {
			return err
		}
	}

	if !r.bounded && !cfg.Until.IsZero() {
		if err := r.followUntil(ctx, consume); err != nil {
			return err
		}
	}
	for !r.bounded || len(r.active) > 0 {
		if err := c.awaitEnds(ctx, r.unfinished); err != nil {
			return err
		}
		if err := r.step(ctx, consume); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) unfinished(yield func(int64, *readEnd) bool) {
	for _, p := range r.active {
		if !yield(p.next, &p.end) {
			return
		}
	}
}

// followUntil reads until the time Until comes, and then sets the stops.
func (r *reader) followUntil(ctx context.Context, consume func(*completedFetch) error) error {
	var due atomic.Bool
	alarm := time.AfterFunc(time.Until(r.cfg.Until), func() {
		due.Store(true)
		r.fetcher.interrupt()
	})
	defer alarm.Stop()
	for !due.Load() {
		if err := r.step(ctx, consume); err != nil {
			return err
		}
	}
	if err := r.pickUpPartitions(ctx); err != nil {
		return err
	}
	r.bounded = true
	for topic := range r.started {
		ends, err := r.ends(ctx, topic, r.cfg.Partitions)
		if err != nil {
			return err
		}
		for tp, end := range ends {
			if p := r.active[tp]; p != nil {
				p.end = *end
				if p.next >= end.stop {
					r.drop(tp)
				}
			}
		}
	}
	return nil
}

func (r *reader) ends(ctx context.Context, topic string, partitions []int32) (map[TopicPartition]*readEnd, error) {
	return r.client.findEnds(ctx, OffsetQuery{Topic: topic, Partitions: partitions, Time: r.cfg.Until, Clock: r.cfg.Clock, Isolation: r.cfg.Isolation})
}

func (r *reader) step(ctx context.Context, consume func(*completedFetch) error) error {
	cf, err := r.fetcher.next(ctx)
	if e, ok := errors.AsType[*OutOfRangeError](err); ok {
		return r.reset(e)
	}
	if err != nil {
		return err
	}
	if cf == nil {
		return r.pickUpPartitions(ctx)
	}
	p := r.active[cf.TopicPartition]
	cf.window = p.window
	cf.stopAt(p.end.stop)
	cf.countIn(r.watermark, &r.partitions)
	if err := consume(cf); err != nil {
		return err
	}
	p.next, p.floating = cf.to, false
	*r.partitions.of(cf.TopicPartition) = cf.own
	if cf.passedUntil || p.next >= p.end.stop {
		r.drop(cf.TopicPartition)
	}
	return nil
}

// begin starts on some partitions of a topic, or on all.
func (r *reader) begin(ctx context.Context, route *route, partitions []int32, from Start) error {
	if len(partitions) == 0 {
		for p := r.started[route.topic]; p < len(route.leaders); p++ {
			partitions = append(partitions, int32(p))
		}
	}
	for _, p := range partitions {
		if p < 0 || int(p) >= len(route.leaders) {
			return noSuchPartition(route.topic, p, len(route.leaders))
		}
	}
	r.started[route.topic] = len(route.leaders)

	// Committed offsets come first, or one could be past the end listed below.
	committed, err := r.committed(ctx, route.topic, partitions)
	if err != nil {
		return err
	}
	query := from.query(route.topic, partitions, r.cfg.Clock, r.cfg.Isolation)
	if len(committed) == len(partitions) {
		query.Last = 0 // it reads the log, and nothing would start there
	}
	offsets, err := r.client.ListOffsets(ctx, query)
	if err != nil {
		return err
	}
	var ends map[TopicPartition]*readEnd
	if r.bounded && !r.cfg.Until.IsZero() {
		if ends, err = r.ends(ctx, route.topic, partitions); err != nil {
			return err
		}
	} else if r.bounded {
		ends = endsOf(route.topic, offsets, r.cfg.Isolation)
	}
	for _, o := range offsets {
		tp := TopicPartition{route.topic, o.Partition}
		p := &progress{end: *cmp.Or(ends[tp], &endless), window: window{clock: r.cfg.Clock, until: r.cfg.Until}}
		if r.cfg.StopAtStable {
			p.end.stop = min(p.end.stop, p.end.visible)
		}
		var resumed bool
		if p.next, resumed = committed[o.Partition]; !resumed {
			p.next, p.window.from = from.offset(o, r.cfg.Isolation), from.time
			p.floating = from.kind != fromOffset && from.kind != fromLatest
		}
		r.active[tp], *r.partitions.of(tp) = p, unreadPartition
		if p.next >= o.StableOffset {
			*r.partitions.of(tp) = watermark.Partition{Ms: watermark.Millis(o.Watermark), Idle: p.next == o.EndOffset && o.IdleFor >= r.fetcher.idleAfter}
		}
		if p.next >= o.StartOffset && p.next <= o.EndOffset {
			r.seek(tp, p.next)
		} else if err := r.reset(&OutOfRangeError{tp.Topic, tp.Partition, p.next, o.StartOffset, o.EndOffset}); err != nil {
			return err
		}
	}
	return nil
}

// committed waits for stable offsets: a transaction that has committed may still lack its marker.
func (r *reader) committed(ctx context.Context, topic string, partitions []int32) (map[int32]int64, error) {
	committed := map[int32]int64{}
	if r.cfg.Group == "" {
		return committed, nil
	}
	req := &pb.FetchOffsetsRequest{Group: r.cfg.Group, Topics: []string{topic}, Stable: true}
	for _, p := range partitions {
		req.Partitions = append(req.Partitions, &pb.TopicPartition{Topic: topic, Partition: p})
	}
	resp, err := callAbout(ctx, r.client, reading, pb.BrokerServiceClient.FetchOffsets, req, subject{topic: topic})
	for _, o := range resp.GetOffsets() {
		committed[o.GetPartition()] = o.GetOffset()
	}
	return committed, err
}

// pickUpPartitions starts on partitions that were added after the read began.
// All that they hold is new, so none of it may be skipped.
func (r *reader) pickUpPartitions(ctx context.Context) error {
	if r.bounded || len(r.cfg.Partitions) > 0 {
		return nil
	}
	from := AtOffset(0)
	if r.cfg.From.kind == fromTime {
		from = r.cfg.From
	}
	for topic, count := range r.started {
		if route := r.fetcher.router.route(topic); len(route.leaders) > count {
			if err := r.begin(ctx, route, nil, from); err != nil {
				return err
			}
		}
	}
	return nil
}

// reset applies the read's policy to an offset that is out of range.
func (r *reader) reset(e *OutOfRangeError) error {
	tp := TopicPartition{e.Topic, e.Partition}
	*r.partitions.of(tp) = unreadPartition
	if r.active[tp].floating && e.Lost() > 0 {
		r.seek(tp, e.StartOffset)
		return nil
	}
	if r.cfg.Reset == ResetNever {
		return e
	}
	loss := r.cfg.Reset.after(e)
	r.cfg.OnDataLoss(loss)
	r.seek(tp, loss.To)
	return nil
}

// after returns what a policy other than ResetNever makes of e.
func (r Reset) after(e *OutOfRangeError) DataLoss {
	to := e.StartOffset
	if r == ResetLatest {
		to = e.EndOffset
	}
	return DataLoss{Topic: e.Topic, Partition: e.Partition, From: e.Offset, To: to, Lost: max(to-e.Offset, 0)}
}

func (r *reader) seek(tp TopicPartition, offset int64) {
	p := r.active[tp]
	p.next = offset
	if offset >= p.end.stop {
		r.drop(tp)
	} else {
		r.fetcher.assign(tp, offset)
	}
}

func (r *reader) drop(tp TopicPartition) {
	delete(r.active, tp)
	r.partitions.of(tp).Idle = true
	r.fetcher.unassign(tp)
}
