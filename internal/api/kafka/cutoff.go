package kafka

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/api/listen"
	"github.com/millpond-log/millpond/internal/cluster"
)

// A broker that is cut off from its peers still answers clients, and they keep asking it. Java's clients ask
// a listed broker to which they are connected and have nothing in flight. librdkafka asks the connection that
// it used last. franz-go picks among the listed brokers, but only every 5 s for a producer. All forget a broker
// that the last answer left out, so "one broker, and no leader" would hold them for as long as the cut lasts.
//
// Closing the connection without an answer is no cure: a client whose only seed this is would never hear
// of the others, nor of the partitions that still serve here.

var errDismissed = errors.New("the client must ask another broker")

// lingerWait is how long a dismissed client has to close its end, once it has had every answer.
const lingerWait = time.Second

// dismissal ends a connection so that every request is either answered or never begun. A write that was begun
// may be stored, and a producer without sequences that gets no answer to it would store it again.
//
// The reader counts a request as unanswered and then looks at begun. The answering goroutine sets begun and
// then looks at the count. So a request that misses the dismissal is waited for.
type dismissal struct {
	begun atomic.Bool
	// These belong to the answering goroutine.
	timer *time.Timer
	ended bool
}

func (d *dismissal) stopTimer() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

// beginDismissal comes before the answer that sends the client away, so what it sends after that is not begun.
func (c *connection) beginDismissal() {
	if !c.dismissal.begun.Swap(true) {
		c.dismissal.timer = time.AfterFunc(c.server.limits.dismissal, func() { c.cancel(errDismissed) })
	}
}

// endAnswers closes only this side of the connection at first. To close a socket
// that has requests unread, or still gets some, resets it, which drops the answers on their way.
func (c *connection) endAnswers() {
	if c.dismissal.ended {
		return
	}
	c.dismissal.ended = true
	c.dismissal.timer.Reset(lingerWait)
	if listen.CloseWrite(c.socket) != nil {
		c.cancel(errDismissed)
	}
}

// leadAway amends a cut-off broker's answer, which lists every broker, so that the client ends up with one that
// knows more. It reports whether to close the connection afterwards.
func leadAway(response *kmsg.MetadataResponse, reach *cluster.Reach) (dismiss bool) {
	var leaderless []*kmsg.MetadataResponseTopicPartition
	serves := false
	for _, topic := range response.Topics {
		for i, p := range topic.Partitions {
			if p.Leader == noBroker {
				leaderless = append(leaderless, &topic.Partitions[i])
			} else {
				serves = true
			}
		}
	}
	if !serves && (len(leaderless) > 0 || hasUnsureTopic(response)) {
		// The client has no use for this side of the cut.
		others := slices.DeleteFunc(slices.Clone(response.Brokers), func(b kmsg.MetadataResponseBroker) bool { return reach.Alive(b.NodeID) })
		if len(others) > 0 {
			response.Brokers = others
		}
		return true
	}
	// The client needs this side too, so it stays listed and connected. Only a leader makes it connect to the other.
	// A guess has no leader epoch, so the truth replaces it.
	for _, p := range leaderless {
		id, ok := reach.Guess(p.Replicas)
		if ok && slices.ContainsFunc(response.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == id }) {
			p.Leader, p.LeaderEpoch, p.ErrorCode = id, noEpoch, 0
		}
	}
	return false
}

// hasUnsureTopic reports whether the answer has a topic of which this broker could not learn whether it exists.
func hasUnsureTopic(response *kmsg.MetadataResponse) bool {
	return slices.ContainsFunc(response.Topics, func(t kmsg.MetadataResponseTopic) bool { return t.ErrorCode == kerr.LeaderNotAvailable.Code })
}
