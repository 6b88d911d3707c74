package client

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/rawcall"
	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// retryPause separates attempts at anything that waits for a leader. It is
// short, because it adds to every failover.
const retryPause = 25 * time.Millisecond

// method is a unary call of pb.BrokerServiceClient, as a method expression.
type method[Req, Resp any] func(pb.BrokerServiceClient, context.Context, Req, ...grpc.CallOption) (Resp, error)

// callKind says how a call treats brokers that are slow or fail.
type callKind struct {
	hedgeAfter time.Duration // with one broker, before also asking the next
	writes     bool
	rotates    bool   // so that a broker that is cut off cannot be the only source
	discovers  bool   // the call is the one that learns of the brokers
	first      string // the broker to ask first, unless it has just failed
}

var (
	reading     = callKind{hedgeAfter: 500 * time.Millisecond}
	writing     = callKind{hedgeAfter: time.Second, writes: true}
	discovering = callKind{hedgeAfter: reading.hedgeAfter, discovers: true}
	refreshing  = callKind{hedgeAfter: 100 * time.Millisecond, rotates: true}
)

// call makes a request that is safe to repeat, until some broker gives a final
// answer or the timeout passes. A slow broker looks the same as a paused one, so
// it is left to work while the next is asked as well.
func call[Req, Resp any](ctx context.Context, c *Client, kind callKind, m method[Req, Resp], req Req) (Resp, error) {
	var none Resp
	if c.life.Err() != nil {
		return none, errClientClosed
	}
	ctx, cancel := c.bound(ctx)
	defer cancel()
	if !kind.discovers {
		if err := c.discover(ctx); err != nil {
			return none, err
		}
	}
	r := hedgedCall[Resp]{
		brokers:    c.brokers,
		kind:       kind,
		addresses:  c.brokers.order(kind.first, kind.rotates),
		waiting:    map[string]bool{},
		causes:     map[string]string{},
		mismatched: map[string]bool{},
		results:    make(chan attempt[Resp]),
		send: func(broker pb.BrokerServiceClient, o grpc.CallOption) (Resp, error) {
			// With each attempt, since a client may be started before its brokers.
			if err := c.brokers.checkSeeds(ctx, broker); err != nil {
				return none, err
			}
			return m(broker, ctx, req, o)
		},
	}
	resp, err := r.run(ctx)
	cancel()
	for len(r.waiting) > 0 {
		r.note(<-r.results)
	}
	switch {
	case err == nil:
		return resp, nil
	case c.life.Err() != nil:
		err = errClientClosed
	case errors.Is(err, context.DeadlineExceeded):
		err = r.timedOut()
	}
	// These two refusals hold for every attempt alike.
	if kind.writes && r.inDoubt && !errors.Is(err, ErrInvalid) && !errors.Is(err, ErrTopicExists) {
		err = unknownOutcome(err)
	}
	return none, err
}

// callRaw is the client's [rawcall.Retrier].
func (c *Client) callRaw(ctx context.Context, first string, send rawcall.Send) (proto.Message, error) {
	attempt := func(broker pb.BrokerServiceClient, ctx context.Context, _ struct{}, options ...grpc.CallOption) (proto.Message, error) {
		return send(ctx, broker, options...)
	}
	return call(ctx, c, callKind{hedgeAfter: 4 * time.Second, first: first}, attempt, struct{}{})
}

// newRequestID lets a coordinator know the copies of a request, of which one may arrive late.
func newRequestID() uint64 { return rand.Uint64() | 1 }

// attempt is the result of asking one broker.
type attempt[Resp any] struct {
	address string
	resp    Resp
	err     error
	sent    bool // the request reached a connection
}

// hedgedCall is the state of one call. At most one attempt waits on each broker.
type hedgedCall[Resp any] struct {
	brokers   *brokerPool
	kind      callKind
	send      func(pb.BrokerServiceClient, grpc.CallOption) (Resp, error)
	addresses []string
	turns     int
	waiting   map[string]bool
	results   chan attempt[Resp]

	causes map[string]string // why each broker that was asked did not answer
	// mismatched has the brokers with which TLS cannot work. Once any has answered, that
	// is waited out like an outage, since certificates are being replaced.
	mismatched map[string]bool
	refusal    error // the last error that came from a broker
	inDoubt    bool  // a failed attempt may have taken effect
}

func (r *hedgedCall[Resp]) run(ctx context.Context) (none Resp, err error) {
	r.askNext()
	timer := time.NewTimer(r.kind.hedgeAfter)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return none, ctx.Err()
		case <-timer.C:
			r.askNext()
			timer.Reset(r.kind.hedgeAfter)
		case a := <-r.results:
			r.note(a)
			switch {
			case a.err == nil:
				for overtaken := range r.waiting {
					r.brokers.suspect(overtaken)
				}
				r.brokers.answered(a.address, !r.kind.rotates)
				return a.resp, nil
			case !worthRetrying(a.err):
				return none, a.err
			case len(r.mismatched) == len(r.addresses) && r.brokers.neverAnswered():
				return none, failure("TLS failed with every broker: "+r.tried(), ErrNoBroker, ErrUnavailable)
			case r.turns < len(r.addresses):
				timer.Reset(0)
			default:
				timer.Reset(retryPause)
			}
			if ctx.Err() == nil {
				r.brokers.suspect(a.address)
			}
		}
	}
}

func (r *hedgedCall[Resp]) askNext() {
	for range r.addresses {
		address := r.addresses[r.turns%len(r.addresses)]
		r.turns++
		if !r.waiting[address] {
			r.waiting[address] = true
			go func() { r.results <- r.ask(address) }()
			return
		}
	}
}

func (r *hedgedCall[Resp]) ask(address string) attempt[Resp] {
	broker, err := r.brokers.get(address)
	if err != nil {
		return attempt[Resp]{address: address, err: err}
	}
	defer broker.watch()()
	var reached peer.Peer
	resp, err := r.send(broker, grpc.Peer(&reached))
	return attempt[Resp]{address: address, resp: resp, err: fromStatus(err), sent: reached.Addr != nil}
}

func (r *hedgedCall[Resp]) note(a attempt[Resp]) {
	delete(r.waiting, a.address)
	if codeOf(a.err) != pb.ErrorCode_ERROR_CODE_UNSPECIFIED {
		r.refusal = a.err
		r.inDoubt = r.inDoubt || errors.Is(a.err, ErrOutcomeUnknown)
		return
	}
	r.inDoubt = r.inDoubt || a.sent
	switch {
	case status.Code(a.err) == codes.Unavailable:
		r.causes[a.address] = networkCause(a.err)
		if tlsMismatch(a.err) {
			r.mismatched[a.address] = true
		}
	case r.causes[a.address] != "": // the deadline says less than an earlier failure
	case a.sent:
		r.causes[a.address] = "connected, but no answer: it may be waiting for a leader or a majority"
	default:
		r.causes[a.address] = "no answer"
	}
}

func (r *hedgedCall[Resp]) timedOut() error {
	if r.refusal != nil {
		return failure("timed out: "+r.refusal.Error(), ErrUnavailable, context.DeadlineExceeded)
	}
	return failure("no broker answered in time; tried "+r.tried(), ErrNoBroker, ErrUnavailable, context.DeadlineExceeded)
}

func (r *hedgedCall[Resp]) tried() string {
	var tried []string
	for _, address := range slices.Sorted(maps.Keys(r.causes)) {
		tried = append(tried, fmt.Sprintf("%s (%s)", address, r.causes[address]))
	}
	return strings.Join(tried, ", ")
}

func worthRetrying(err error) bool {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		return true
	default:
		return transient(err)
	}
}

// subject is a topic, or a partition of it, that a request needs.
type subject struct {
	topic     string
	id        string // any topic of the name when empty
	partition int32
}

// callAbout is call for a request that names topics. A broker may not have heard
// of a new topic or partition yet, so its word that one is unknown is checked
// against the metadata.
func callAbout[Req, Resp any](ctx context.Context, c *Client, kind callKind, m method[Req, Resp], req Req, subjects ...subject) (Resp, error) {
	ctx, cancel := c.bound(ctx)
	defer cancel()
	for {
		resp, err := call(ctx, c, kind, m, req)
		if !notFound(err) || errors.Is(err, ErrOutcomeUnknown) {
			return resp, err
		}
		if err := c.confirm(ctx, subjects); err != nil {
			return resp, err
		}
		if !wait.Sleep(ctx, retryPause) {
			return resp, failure("gave up: "+err.Error(), ErrUnavailable, ctx.Err())
		}
	}
}

// confirm returns an error unless every subject exists.
func (c *Client) confirm(ctx context.Context, subjects []subject) error {
	topics := map[string]*pb.Topic{}
	for _, s := range subjects {
		t := topics[s.topic]
		if t == nil {
			var err error
			if t, _, err = c.topicMetadata(ctx, s.topic); err != nil {
				return err
			}
			topics[s.topic] = t
		}
		if s.id != "" && s.id != t.GetId() {
			return topicDeleted(s.topic)
		}
		if count := len(t.GetPartitions()); s.partition < 0 || int(s.partition) >= count {
			return noSuchPartition(s.topic, s.partition, count)
		}
	}
	return nil
}
