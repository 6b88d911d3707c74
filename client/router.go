package client

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/wait"
	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// mismatchesToBelieve is how many answers in a row must give a topic another id
// before it counts as deleted. One answer could come from a broker that is
// behind, and describe an earlier topic of the same name.
const mismatchesToBelieve = 3

const (
	pausePerPartition = 40 * time.Microsecond
	maxRefreshPause   = 500 * time.Millisecond
)

// route is what is known of one topic. It is replaced, never changed.
type route struct {
	topic            string
	id               string
	maxMessageBytes  int
	batchRecordLimit int32
	leaders          []leader // by partition
	gone             error    // set for good once the topic is deleted
}

type leader struct {
	address string // empty until one is known
	epoch   uint64
	// near is the address of a follower to read from, or empty.
	near string
}

// leaderOf returns the address to use for a partition, or "".
func (r *route) leaderOf(partition int32) string {
	if r.gone != nil {
		return ""
	}
	return r.leaders[partition].address
}

// with returns r brought up to date. Brokers hear of elections at different
// times, so a leader gives way only to one whose epoch is not older.
func (r route) with(t *pb.Topic, brokers []*pb.Broker, rack string) *route {
	byID := map[int32]*pb.Broker{}
	for _, b := range brokers {
		byID[b.GetId()] = b
	}
	leaders := make([]leader, max(len(r.leaders), len(t.GetPartitions())))
	copy(leaders, r.leaders)
	for _, p := range t.GetPartitions() {
		i, address := int(p.GetPartition()), byID[p.GetLeader()].GetAddress()
		if address != "" && i >= 0 && i < len(leaders) && p.GetLeaderEpoch() >= leaders[i].epoch {
			leaders[i] = leader{address, p.GetLeaderEpoch(), followerIn(rack, p, byID)}
		}
	}
	r.leaders, r.maxMessageBytes, r.batchRecordLimit = leaders, int(t.GetMaxMessageBytes()), batchRecordLimit(t.GetMaxLag())
	return &r
}

// router keeps the routes of the topics that one producer or fetcher uses. A
// name stays tied to the topic that had it when it was first looked up.
type router struct {
	client   *Client
	onChange func() // called with no lock held
	wanted   chan struct{}

	mu         sync.Mutex
	routes     map[string]*route
	mismatches map[string]int
	outage     error // set while no broker has answered for the whole timeout
}

func newRouter(c *Client, onChange func()) *router {
	return &router{client: c, onChange: onChange, wanted: make(chan struct{}, 1), routes: map[string]*route{}, mismatches: map[string]int{}}
}

// route returns the route of a topic that was looked up.
func (r *router) route(topic string) *route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.routes[topic]
}

func (r *router) unreachable() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.outage
}

// lookup asks for a topic's route now, and keeps it fresh from then on.
func (r *router) lookup(ctx context.Context, topic string) (*route, error) {
	t, resp, err := r.client.topicMetadata(ctx, topic)
	if err != nil {
		return nil, err
	}
	if r.merge(t, resp.GetBrokers()) {
		r.onChange()
	}
	return r.route(topic), nil
}

// refreshSoon asks for fresh routes. Any number of requests cost one call.
func (r *router) refreshSoon() { wait.Notify(r.wanted) }

// run refreshes the routes on request and at every interval, until ctx ends.
func (r *router) run(ctx context.Context, interval time.Duration) {
	for wait.For(ctx, r.wanted, interval) {
		if topics := r.liveTopics(); len(topics) > 0 && r.refresh(ctx, topics) {
			r.onChange()
		}
		wait.Sleep(ctx, r.refreshPause())
	}
}

// refreshPause grows with the answer. Otherwise, when thousands of partitions elect
// leaders, describing them over and over would take the CPU that the elections need.
func (r *router) refreshPause() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	partitions := 0
	for _, route := range r.routes {
		partitions += len(route.leaders)
	}
	return min(max(retryPause, time.Duration(partitions)*pausePerPartition), maxRefreshPause)
}

func (r *router) liveTopics() (topics []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for topic, route := range r.routes {
		if route.gone == nil {
			topics = append(topics, topic)
		}
	}
	return topics
}

func (r *router) refresh(ctx context.Context, topics []string) (changed bool) {
	resp, err := r.client.metadata(ctx, refreshing, &pb.MetadataRequest{Topics: topics})
	if (errors.Is(err, ErrUnknownTopic) || errors.Is(err, ErrDenied)) && len(topics) > 1 {
		// The error does not say which topic it was.
		for _, topic := range topics {
			changed = r.refresh(ctx, []string{topic}) || changed
		}
		return changed
	}
	for _, t := range resp.GetTopics() {
		changed = r.merge(t, resp.GetBrokers()) || changed
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.outage = nil
	switch {
	case errors.Is(err, ErrNoBroker):
		r.outage = err
		return true
	case errors.Is(err, ErrUnknownTopic):
		r.markGone(topics[0])
		return true
	}
	return changed
}

func (r *router) merge(t *pb.Topic, brokers []*pb.Broker) (changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	topic := t.GetName()
	old := r.routes[topic]
	if old == nil {
		old = &route{topic: topic, id: t.GetId()}
	}
	if t.GetId() != old.id {
		r.mismatches[topic]++
		if r.mismatches[topic] < mismatchesToBelieve {
			r.refreshSoon()
			return false
		}
		r.markGone(topic)
		return true
	}
	delete(r.mismatches, topic)
	fresh := old.with(t, brokers, r.client.rack)
	r.routes[topic] = fresh
	return fresh.maxMessageBytes != old.maxMessageBytes || fresh.batchRecordLimit != old.batchRecordLimit || !slices.Equal(fresh.leaders, old.leaders)
}

func (r *router) markGone(topic string) {
	gone := *r.routes[topic]
	gone.gone = topicDeleted(topic)
	r.routes[topic] = &gone
}

func (c *Client) metadata(ctx context.Context, kind callKind, req *pb.MetadataRequest) (*pb.MetadataResponse, error) {
	resp, err := call(ctx, c, kind, pb.BrokerServiceClient.Metadata, req)
	c.brokers.pin.learn(resp)
	c.brokers.learn(resp.GetBrokers())
	return resp, err
}

// topicMetadata returns a topic, which has at least one partition.
func (c *Client) topicMetadata(ctx context.Context, topic string) (*pb.Topic, *pb.MetadataResponse, error) {
	if topic == "" {
		return nil, nil, invalid("the topic name is empty")
	}
	req := &pb.MetadataRequest{Topics: []string{topic}}
	resp, err := c.metadata(ctx, reading, req)
	if err != nil {
		return nil, nil, err
	}
	if resp.GetUnconfirmed() {
		resp = c.secondOpinion(ctx, req, resp)
	}
	for _, t := range resp.GetTopics() {
		if t.GetName() == topic && len(t.GetPartitions()) > 0 {
			return t, resp, nil
		}
	}
	return nil, nil, fmt.Errorf("the broker's answer does not describe topic %q", topic)
}
