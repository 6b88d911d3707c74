package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	// fetcherRefresh is how soon a fetcher notices that the leader of a silent
	// stream was replaced, or that a partition was added.
	fetcherRefresh = time.Second
	// readAheadBytes is the credit that the partitions of a fetcher share.
	readAheadBytes   = 16 << 20
	minCreditBytes   = 4 << 10
	maxResponseBytes = 1 << 20

	// At its end, a partition has credit for up to maxSpareResponses like its last, each of up to
	// spareResponseBytes. It has no more than the caller would get through, for all partitions, in spareTime.
	maxSpareResponses  = 16
	spareResponseBytes = 4 << 10
	spareTime          = 20 * time.Millisecond
)

var errNoLeader = errors.New("it has no leader")

// fetcher follows a changing set of partitions. One goroutine calls next; any
// may assign and unassign.
//
// It buffers nothing itself: responses wait in the streams until next takes
// them. Credit shares those streams fairly among partitions. It cannot bound
// them, since each partition may overdraw by a batch, but the streams' windows do.
//
// A partition gets no more credit than its backlog needs, and at its end only enough for one
// response. With more, its leader would send each append by itself, and a caller with a cost for each
// batch, such as a commit, would fall behind. This way what is appended meanwhile comes in one piece.
// Only a caller that has been quick gets more, which spares it and the leader a message for each response.
type fetcher struct {
	client    *Client
	router    *router
	isolation Isolation
	idleAfter time.Duration

	life       context.Context
	end        context.CancelFunc
	goroutines sync.WaitGroup
	events     chan linkEvent // unbuffered, so that links take turns
	changed    chan struct{}  // the routes or the assignment

	mu      sync.Mutex
	cursors map[TopicPartition]*cursor
	links   map[string]*fetchLink // by address
	lastID  uint64
	retry   *time.Timer // signals changed
	retryOn bool
	// waited is the time spent in next. Timeouts use it, so that a slow consumer
	// is not mistaken for a slow broker.
	waited time.Duration
	pace   pace
}

// pace is how long the caller takes over a fetch, on average.
type pace struct {
	perFetch time.Duration
	// lastAt and lastWaited are the time, and the fetcher's waited clock, at the last fetch.
	lastAt     time.Time
	lastWaited time.Duration
}

func (p *pace) noteFetch(now time.Time, waited time.Duration) {
	// One long pause counts for no more than it takes to end the spare credit.
	busy := min(now.Sub(p.lastAt)-(waited-p.lastWaited), 8*spareTime)
	p.perFetch += (busy - p.perFetch) / 8
	p.lastAt, p.lastWaited = now, waited
}

// spareResponses is how many each partition may send unasked.
func (p *pace) spareResponses(partitions int) int64 {
	return min(int64(spareTime/max(p.perFetch*time.Duration(partitions), 1)), maxSpareResponses)
}

// cursor is the position of a fetcher in one partition.
type cursor struct {
	TopicPartition
	offset int64
	idle   bool // in the last fetch
	rackChoice

	link        *fetchLink // nil while there is no subscription
	id          uint64
	creditBytes int64
	// backlog is how many offsets the leader held beyond its last response, and offsetBytes what each took in that.
	backlog, offsetBytes int64
	responseBytes        int64 // what that response cost

	// trouble is why the partition is not being served, and nil while it is.
	trouble      error
	troubleSince time.Duration // on the fetcher's waited clock
}

func newFetcher(c *Client, isolation Isolation, idleAfter time.Duration) *fetcher {
	f := &fetcher{
		client: c, events: make(chan linkEvent), changed: make(chan struct{}, 1),
		cursors: map[TopicPartition]*cursor{}, links: map[string]*fetchLink{},
		isolation: isolation, idleAfter: cmp.Or(idleAfter, watermark.DefaultIdleAfter),
	}
	f.life, f.end = context.WithCancel(c.life)
	f.router = newRouter(c, f.interrupt)
	f.retry = time.AfterFunc(0, f.interrupt)
	f.goroutines.Go(func() { f.router.run(f.life, fetcherRefresh) })
	return f
}

// close must not run at the same time as next.
func (f *fetcher) close() {
	f.end()
	f.retry.Stop()
	f.goroutines.Wait()
}

// interrupt makes next look at the routes and return.
func (f *fetcher) interrupt() { wait.Notify(f.changed) }

// assign starts on a partition that the router knows, or moves to another offset
// in it. What was fetched from the old offset is dropped.
func (f *fetcher) assign(tp TopicPartition, offset int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unsubscribe(f.cursors[tp])
	f.cursors[tp] = &cursor{TopicPartition: tp, offset: offset}
	f.interrupt()
}

// unassign stops on a partition. No call of next that begins later returns its records.
func (f *fetcher) unassign(tp TopicPartition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.unsubscribe(f.cursors[tp])
	delete(f.cursors, tp)
}

// follows reports whether a partition is assigned, and has not been given up on.
func (f *fetcher) follows(tp TopicPartition) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.cursors[tp] != nil
}

// next returns the next fetch of any partition, or nil when the routes may have
// changed. A fetch may be empty if it is the first from a leader, or if the partition
// has fallen idle or woken. After an error about a partition, such as an
// *OutOfRangeError, that partition is unassigned and the others go on.
func (f *fetcher) next(ctx context.Context) (*completedFetch, error) {
	cf, err := f.receive(ctx)
	if cf != nil {
		f.askForMore(cf.TopicPartition)
	}
	return cf, err
}

// receive is next for a caller that keeps fetches. It must call askForMore when it runs out of a partition's.
func (f *fetcher) receive(ctx context.Context) (*completedFetch, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		began := time.Now()
		select {
		case <-ctx.Done():
		case <-f.life.Done():
			return nil, errClientClosed
		case <-f.changed:
			return nil, f.reconcile(time.Since(began))
		case e := <-f.events:
			if cf, err := f.handle(e, time.Since(began)); cf != nil || err != nil {
				return cf, err
			}
		}
	}
}

// poll is receive that does not wait.
func (f *fetcher) poll() (*completedFetch, error) {
	select {
	case <-f.changed:
		return nil, f.reconcile(0)
	case e := <-f.events:
		return f.handle(e, 0)
	default:
		return nil, nil
	}
}

// askForMore renews a partition's credit, and returns how many more offsets its leader is known to have.
func (f *fetcher) askForMore(tp TopicPartition) (backlog int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := f.cursors[tp]
	if c == nil {
		return 0
	}
	if c.link != nil {
		f.topUp(c)
	}
	return c.backlog
}

// topUp aims at half of the backlog, since credit cannot be taken back if the estimate was high.
// It waits until half of the credit is spent, which spares a message for most responses.
func (f *fetcher) topUp(c *cursor) {
	backlogBytes := min(c.backlog, 2*readAheadBytes) * c.offsetBytes
	spareBytes := f.pace.spareResponses(len(f.cursors)) * min(c.responseBytes, spareResponseBytes)
	if want := min(max(backlogBytes/2, spareBytes)+1, f.share()); c.creditBytes <= want/2 {
		c.link.grant(&pb.Credit{Id: c.id, Bytes: want - c.creditBytes})
		c.creditBytes = want
	}
}

// reconcile subscribes each partition at its leader, or at a follower in the client's rack.
func (f *fetcher) reconcile(waited time.Duration) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waited += waited
	f.retryOn = false
	if err := f.router.unreachable(); err != nil {
		return err
	}
	for _, c := range f.cursors {
		route := f.router.route(c.Topic)
		if route.gone != nil {
			return f.giveUp(c, route.gone)
		}
		if c.onFollower && c.trouble != nil && f.waited-c.troubleSince >= min(followerPatience, f.client.timeout) {
			f.retryLater(c, c.trouble)
		}
		if c.trouble != nil && f.waited-c.troubleSince >= f.client.timeout {
			return f.giveUp(c, c.wrap(failure(fmt.Sprintf("out of reach for %v: %v", f.client.timeout, c.trouble), ErrUnavailable)))
		}
		address, follower := c.sourceOf(route)
		c.onFollower = follower
		switch {
		case address == "":
			f.retryLater(c, errNoLeader)
		case c.link == nil || c.link.address != address:
			f.unsubscribe(c)
			f.subscribe(c, route, f.link(address))
		case c.trouble != nil && f.waited-c.troubleSince >= stallAfter:
			f.router.refreshSoon()
		}
		if c.trouble != nil {
			f.retrySoon()
		}
	}
	return nil
}

func (f *fetcher) handle(e linkEvent, waited time.Duration) (*completedFetch, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.waited += waited
	if e.broke != nil {
		cause := streamBroke(e.link.address, e.broke)
		for _, c := range e.link.cursors {
			f.retryLater(c, cause)
		}
		if errors.Is(cause, ErrUnauthenticated) {
			return nil, cause
		}
		return nil, nil
	}
	c := e.link.cursors[e.response.GetId()]
	if c == nil {
		return nil, nil // cancelled
	}
	result := e.response.GetResult()
	if result == nil {
		return nil, f.subscriptionFailed(c, &brokerError{e.response.GetError()})
	}

	if c.endStay() {
		f.interrupt()
	}
	first := c.trouble != nil
	c.trouble = nil
	c.responseBytes = e.response.GetCostBytes()
	c.creditBytes -= c.responseBytes
	visible := f.isolation.visibleEnd(PartitionOffsets{StableOffset: result.GetStableOffset(), EndOffset: result.GetEndOffset()})
	c.backlog = max(visible-result.GetNextOffset(), 0)
	c.offsetBytes = c.responseBytes / max(result.GetNextOffset()-c.offset, 1)
	if !first && result.GetIdle() == c.idle && result.GetNextOffset() <= c.offset {
		f.topUp(c)
		return nil, nil
	}
	cf := &completedFetch{
		TopicPartition: c.TopicPartition, topicID: f.router.route(c.Topic).id, batches: result.GetBatches(),
		from: c.offset, to: max(result.GetNextOffset(), c.offset), endOffset: result.GetEndOffset(),
		fetched: watermark.Partition{Ms: watermark.FromOptional(result.WatermarkMs), Idle: result.GetIdle()},
	}
	c.offset, c.idle = cf.to, result.GetIdle()
	f.pace.noteFetch(time.Now(), f.waited)
	return cf, nil
}

func (f *fetcher) subscriptionFailed(c *cursor, err error) error {
	if transient(err) || notFound(err) || c.onFollower {
		f.retryLater(c, err)
		return nil
	}
	if e := asOutOfRange(err, c.TopicPartition); e != nil {
		return f.giveUp(c, e)
	}
	return f.giveUp(c, c.wrap(err))
}

func (f *fetcher) giveUp(c *cursor, err error) error {
	f.unsubscribe(c)
	delete(f.cursors, c.TopicPartition)
	f.interrupt() // reconcile may have been cut short
	return err
}

// retryLater ends a subscription that is to be tried again.
func (f *fetcher) retryLater(c *cursor, cause error) {
	f.unsubscribe(c)
	if f.client.rack != "" {
		c.stayAtLeader()
	}
	if c.trouble == nil {
		c.troubleSince = f.waited
	}
	c.trouble = cause
	f.router.refreshSoon()
	f.retrySoon()
}

func (f *fetcher) retrySoon() {
	if !f.retryOn {
		f.retryOn = true
		f.retry.Reset(2 * retryPause)
	}
}

// share is the credit of one partition.
func (f *fetcher) share() int64 {
	return max(readAheadBytes/int64(len(f.cursors)), minCreditBytes)
}

func (f *fetcher) subscribe(c *cursor, route *route, l *fetchLink) {
	f.lastID++
	c.link, c.id, c.creditBytes = l, f.lastID, 1
	l.cursors[c.id] = c
	if c.trouble == nil {
		c.trouble, c.troubleSince = l.silence, f.waited
	}
	l.post(&pb.FetchStreamRequest{Subscribe: []*pb.Subscription{{
		Id: c.id, CreditBytes: c.creditBytes,
		Fetch: &pb.FetchRequest{
			Topic: c.Topic, TopicId: route.id, Partition: c.Partition, Offset: c.offset,
			MaxBytes: int32(min(f.share(), maxResponseBytes)), Isolation: f.isolation.toProto(), Encoding: pb.Encoding_ENCODING_BATCHES,
			IdleAfterMs: millisUp(f.idleAfter), Rack: f.client.rack,
		},
	}}})
}

// unsubscribe ends the subscription of c, if there is one, and its link with the last.
func (f *fetcher) unsubscribe(c *cursor) {
	if c == nil || c.link == nil {
		return
	}
	l := c.link
	c.link = nil
	delete(l.cursors, c.id)
	if len(l.cursors) > 0 {
		l.post(&pb.FetchStreamRequest{Cancel: []uint64{c.id}})
		return
	}
	l.stop()
	delete(f.links, l.address)
}
