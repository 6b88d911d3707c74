package kafka

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/internal/wait"
)

// A fetch session (KIP-227) lets a request name only the partitions whose position has changed, and a response
// only those with news. A fetch then costs in proportion to those, however many its consumer reads.
//
// A session belongs to a connection, and so to one user, and ends with it. Clients begin a new one after any
// broken connection anyway. A connection has one at most, which only its answering goroutine uses.
//
// A partition passes the read barrier as a gRPC subscription does: when it enters the session, and again after a
// seek, an error or a change of the expected epoch. That is enough for these reasons:
//
//   - Offsets only grow, so no end that is reported is older than a write acknowledged before that request.
//   - Between seeks the client's position is one that this leader gave it, so it is never past the end here.
//     One below the log start is so for every later leader too.
//   - A leader that has been replaced steps down within the time that it takes to notice a failure.
//     The end of its term wakes the fetch, which fails. So does a follower that no longer keeps up.
//
// A full fetch passes the barrier for all its partitions. Without a session, it has one that ends with it.

// These epochs make a fetch a full one. The first asks for a session.
const (
	initialEpoch = 0
	finalEpoch   = -1
)

// sessionEntryBytes is about what a session holds for a partition, and for a topic besides its name.
const sessionEntryBytes = 768

type fetchSession struct {
	// id is 0 if the session ends with its first response. epoch is that of the next request.
	id, epoch int32
	committed bool
	// byID says that its requests give topics by id. They cannot change to names, or back.
	byID bool
	// topics is nil if id is 0. heldBytes is what it has taken of the server's room for sessions.
	topics    map[topicRef]map[int32]*read
	heldBytes int64
	// active has the partitions that may have something to say, in the order in which they get room in a response.
	// Each of the others is at the end that the client last heard, or else in news.
	active []*read
	news   news

	// unwritten says that a response is on its way to the socket, and writtenAt is when the last got there.
	unwritten bool
	writtenAt time.Time
	// aheadBytes is how much to read into ahead after that.
	aheadBytes int
	ahead      *readAhead
}

// news has the partitions that have changed since they were last looked at.
type news struct {
	arrived chan struct{}
	mu      sync.Mutex
	reads   []*read
}

func (n *news) add(r *read) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !r.queued {
		r.queued, n.reads = true, append(n.reads, r)
		wait.Notify(n.arrived)
	}
}

func (n *news) take(each func(*read)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.reads {
		r.queued = false
		each(r)
	}
	clear(n.reads)
	n.reads = n.reads[:0]
}

// beginSession takes in a full fetch, and returns its partitions in order. If there are none, there is no session.
func (c *connection) beginSession(request *kmsg.FetchRequest) (s *fetchSession, named []*read) {
	if c.session != nil && (request.SessionEpoch == initialEpoch || request.SessionID == c.session.id) {
		c.endSession()
	}
	s = &fetchSession{committed: request.IsolationLevel == readCommitted, byID: request.Version >= firstTopicIDVersion, topics: map[topicRef]map[int32]*read{}}
	s.takeIn(request.Topics)
	if s.active == nil {
		return nil, nil
	}
	s.news.arrived = make(chan struct{}, 1)
	if request.SessionEpoch == initialEpoch && c.server.sessionBytes.TryAcquire(s.heldBytes) {
		c.session, s.id, s.epoch = s, 1+rand.Int32N(math.MaxInt32), 1
	} else {
		s.topics = nil
	}
	return s, slices.Clone(s.active)
}

// continueSession takes in an incremental fetch. There is no session if it is refused, or leaves no partition.
func (c *connection) continueSession(request *kmsg.FetchRequest) (*fetchSession, error) {
	s := c.session
	if s == nil || request.SessionID != s.id {
		return nil, refuse(kerr.FetchSessionIDNotFound, "the connection has no such fetch session")
	}
	if request.SessionEpoch != s.epoch {
		return nil, refuse(kerr.InvalidFetchSessionEpoch, "the fetch session's epoch is %d", s.epoch)
	}
	if s.byID != (request.Version >= firstTopicIDVersion) {
		return nil, refuse(kerr.FetchSessionTopicIDError, "a fetch session gives its topics either by name or by id")
	}
	s.epoch = s.epoch%math.MaxInt32 + 1
	paidBytes := s.heldBytes
	s.update(request)
	if grown := s.heldBytes - paidBytes; grown < 0 {
		c.server.sessionBytes.Release(-grown)
	} else if grown > 0 && !c.server.sessionBytes.TryAcquire(grown) {
		s.heldBytes = paidBytes
		c.endSession()
		return nil, refuse(kerr.FetchSessionIDNotFound, "there is no room for the fetch session to grow")
	}
	if len(s.topics) == 0 {
		c.endSession()
		return nil, nil
	}
	return s, nil
}

// endFetch follows a response.
func (c *connection) endFetch(s *fetchSession, answers []*read) {
	for _, r := range answers {
		r.answered()
		if r.Err == nil && (s.id == 0 || !s.byID) {
			c.places.note(r)
		}
		if s.id == 0 {
			r.unwatch()
		}
	}
	if s.id != 0 {
		s.rotate()
	}
}

func (c *connection) endSession() {
	if c.session == nil {
		return
	}
	for _, partitions := range c.session.topics {
		for _, r := range partitions {
			r.unwatch()
		}
	}
	c.session.claimAhead().drop()
	c.server.sessionBytes.Release(c.session.heldBytes)
	c.session = nil
}

func (s *fetchSession) add(r *read) {
	if s.topics[r.topic] == nil {
		s.topics[r.topic] = map[int32]*read{}
		s.heldBytes += int64(len(r.topic.name) + sessionEntryBytes)
	}
	for _, other := range s.topics[r.topic] {
		r.topic, r.TopicName = other.topic, other.TopicName // one copy of the name is paid for
		break
	}
	s.topics[r.topic][r.Partition] = r
	s.heldBytes += sessionEntryBytes
}

func (s *fetchSession) forget(topic topicRef, number int32) {
	partitions := s.topics[topic]
	r := partitions[number]
	if r == nil {
		return
	}
	r.unwatch()
	r.forgotten = true
	delete(partitions, number)
	s.heldBytes -= sessionEntryBytes
	if len(partitions) == 0 {
		delete(s.topics, topic)
		s.heldBytes -= int64(len(topic.name) + sessionEntryBytes)
	}
}

func (s *fetchSession) activate(r *read) {
	r.cold = false
	if !r.active && !r.forgotten {
		r.active, s.active = true, append(s.active, r)
	}
}

// takeIn adds or updates the partitions that a request names. Of one that is named twice, the last entry counts, as in Kafka.
func (s *fetchSession) takeIn(topics []kmsg.FetchRequestTopic) {
	for _, t := range topics {
		topic := topicRef{t.Topic, t.TopicID}
		for i, p := range t.Partitions {
			r := s.topics[topic][p.Partition]
			if r == nil {
				r = newRead(topic, p.Partition)
				s.add(r)
			}
			r.update(&t.Partitions[i])
			s.activate(r)
		}
	}
}

// update forgets last, as Kafka does.
func (s *fetchSession) update(request *kmsg.FetchRequest) {
	s.takeIn(request.Topics)
	for _, t := range request.ForgottenTopics {
		for _, number := range t.Partitions {
			s.forget(topicRef{t.Topic, t.TopicID}, number)
		}
	}
	s.active = slices.DeleteFunc(s.active, func(r *read) bool { return r.forgotten })
	if committed := request.IsolationLevel == readCommitted; committed != s.committed {
		s.committed = committed
		for _, partitions := range s.topics {
			s.reopen(partitions)
		}
	}
}

func (s *fetchSession) reopen(partitions map[int32]*read) {
	for _, r := range partitions {
		r.confirmed = false
		s.activate(r)
	}
}

// open checks the permissions of the whole session, and takes through the read barrier the partitions that need it.
func (s *fetchSession) open(ctx context.Context, c *call, rack string) {
	for _, partitions := range s.topics {
		for _, r := range partitions {
			if !c.Caller.Allows(access.Read, access.Topic(r.TopicName)) {
				s.reopen(partitions)
			}
			break // they have one name
		}
	}
	wanted := logSet{rack: rack}
	var opening []*read
	permission, catalog := readPermission{call: c}, c.service.Metadata.Catalog()
	for _, r := range s.active {
		if !r.confirmed || r.Err != nil || (rack == "" && r.OnFollower()) {
			r.unwatch()
			name, err := r.topic.name, error(nil)
			if s.byID {
				var topic *metadata.Topic
				if topic, err = topicWithID(ctx, c, catalog, r.topic.id); err == nil {
					name = topic.GetName()
				}
			}
			if err == nil {
				err = permission.check(name)
			}
			r.partitionLog = wanted.add(name, r.Partition, r.currentEpoch, err)
			opening = append(opening, r)
		}
	}
	if opening == nil {
		return
	}
	wanted.open(ctx, c)
	for _, r := range opening {
		if r.topic.isGone(r.Topic, r.Err) {
			r.Err = unknownTopicID(r.topic.id)
		}
		if r.Err == nil {
			r.confirmed, r.sentEnd, r.told = true, r.request.Offset, untold
			r.request.Committed, r.request.Resume = s.committed, c.conn.places.resume(r)
			r.stopWatching = r.Watch(func() { s.news.add(r) })
		}
	}
}

// await returns once a partition has records or an error to send, or ctx has ended.
func (s *fetchSession) await(ctx context.Context) {
	for {
		ended, due := ctx.Err() != nil, false
		s.news.take(s.activate)
		for _, r := range s.active {
			hasNews := r.look()
			r.active, due = hasNews || r.boundsMoved(), due || hasNews
		}
		s.active = slices.DeleteFunc(s.active, func(r *read) bool { return !r.active })
		if due || ended {
			return
		}
		select {
		case <-s.news.arrived:
		case <-ctx.Done():
		}
	}
}

// rotate sends the partitions that have just had records to the back, so that none starves.
func (s *fetchSession) rotate() {
	var served []*read
	waiting := s.active[:0]
	for _, r := range s.active {
		switch {
		case r.forgotten:
		case r.served:
			served = append(served, r)
		default:
			waiting = append(waiting, r)
		}
		r.served = false
	}
	clear(s.active[len(waiting):])
	s.active = append(s.active[:len(waiting)], served...)
}
