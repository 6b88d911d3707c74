package kafka

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/partition/served"
)

// A consumer that names its rack reads from a replica in that rack (KIP-392). It begins at the leader, whose
// answer names the follower in place of records. A follower that cannot serve it names the leader in the same way.
//
// The leader does not know whether the consumer reaches that follower, or why it has come back. Sending it there
// each time could keep it from reading for good. So one that is back at the same offset stays for a while.
//
// A consumer that sends no leader epoch, such as librdkafka 2.0, reads from the leader. Nothing that a broker says would make it
// leave a follower that has died, and on a follower it would not learn that its topic was deleted: see places.go.

// stayAtLeaderFor is that while.
const stayAtLeaderFor = 15 * time.Second

// referrals has the partitions for which a connection's consumer has been sent to a follower.
type referrals map[metadata.PartitionID]referral

type referral struct {
	offset int64
	// stayUntil is zero until the consumer is back.
	stayUntil time.Time
}

// allow reports whether to send a consumer at an offset to a follower, and notes the answer.
func (rs referrals) allow(id metadata.PartitionID, offset int64, now time.Time) bool {
	last, known := rs[id]
	switch {
	case known && last.stayUntil.IsZero() && last.offset == offset:
		rs[id] = referral{offset, now.Add(stayAtLeaderFor)}
		return false
	case now.Before(last.stayUntil):
		return false
	case !known && len(rs) >= maxElements:
		clear(rs)
	}
	rs[id] = referral{offset: offset}
	return true
}

// selectedRack returns the rack in which a request may read from followers, or "".
func (c *call) selectedRack(request *kmsg.FetchRequest) string {
	if request.Rack == "" || !c.service.Metadata.View().Settings().RackAware {
		return ""
	}
	return request.Rack
}

func (r *read) sendsEpoch() bool { return r.currentEpoch > noEpoch }

// referToFollowers comes before the reading. It passes over idle partitions, which cost nothing where they are.
func (f *fetching) referToFollowers(rack string) {
	if rack == "" {
		return
	}
	view, now := f.service.Metadata.View(), time.Now()
	if rack == view.Broker(f.service.Metadata.Self.Node).GetRack() {
		return
	}
	for _, r := range f.session.active {
		r.look()
		// A follower would send the consumer back if the object store failed, and it would never see the error.
		if r.Err != nil || r.OnFollower() || !r.sendsEpoch() || r.request.Offset < r.Tiers().LocalStart || r.request.Offset > r.result.HighWatermark {
			continue
		}
		id := metadata.PartitionID{TopicID: r.Topic.GetId(), Partition: r.Partition}
		if near := f.inSyncIn(view, id, rack); len(near) > 0 && f.conn.referrals.allow(id, r.request.Offset, now) {
			f.refer(r, view.Broker(near[int(r.Partition)%len(near)]))
		}
	}
}

// refer tells the leader, which begins a new epoch if the follower dies.
func (f *fetching) refer(r *read, follower *statepb.Broker) {
	if g := f.service.Metadata.Host.Group(r.Topic.GroupID(r.Partition)); g != nil {
		if leader := g.Leading(); leader != nil {
			leader.Refer(metadata.Member(follower))
			r.preferred = follower.GetId()
		}
	}
}

// inSyncIn returns the brokers in a rack that keep up with a partition, and can serve Kafka's clients.
func (f *fetching) inSyncIn(view *metadata.View, id metadata.PartitionID, rack string) (near []int32) {
	info, _ := f.service.Metadata.Host.LeaderOf(id.RaftGroup())
	for _, node := range info.InSync {
		if broker := view.Broker(node); broker.GetRack() == rack && broker.GetKafkaAddress() != "" {
			near = append(near, node)
		}
	}
	return near
}

// referToLeaders comes after the reading. An error is enough to bring Java and librdkafka back to
// the leader, but franz-go stays with a follower until it is given another replica or leader epoch.
func (f *fetching) referToLeaders(rack string, answers []*read) {
	if rack == "" || f.service.Metadata.View().Broker(f.service.Metadata.Self.Node).GetRack() == "" {
		return
	}
	for _, r := range answers {
		if r.Err == nil || !r.sendsEpoch() {
			continue
		}
		if errors.Is(r.Err, served.ErrFollowerBehind) {
			r.Err = refuse(kerr.OffsetNotAvailable, "%v", r.Err)
		}
		r.preferred = noBroker
		switch errorCode(r.Err) {
		case kerr.NotLeaderForPartition.Code, kerr.OffsetNotAvailable.Code, kerr.FencedLeaderEpoch.Code, kerr.UnknownLeaderEpoch.Code:
			r.preferred = f.likelyLeader(r)
		}
	}
}

// likelyLeader returns another broker that leads a partition, or else one of its replicas that this broker does not reach.
// If it reaches them all there is an election, whose new epoch moves the consumer.
//
// Without the selector it names one only to a consumer that was sent here before: one that is at a follower in the leader's own epoch.
func (f *fetching) likelyLeader(r *read) int32 {
	if r.Topic == nil {
		return noBroker
	}
	node := f.service.Metadata
	view := node.View()
	info, led := node.Host.LeaderOf(r.Topic.GroupID(r.Partition))
	referred := view.Settings().RackAware || (led && r.currentEpoch == r.epochOf(info.Term))
	switch {
	case !referred || (led && info.Leader == node.Self):
		return noBroker
	case led:
		return info.Leader.Node
	}
	lost := slices.DeleteFunc(slices.Clone(r.Topic.GetPartitions()[r.Partition].GetReplicas()), func(id int32) bool {
		return node.Host.Alive(metadata.Member(view.Broker(id)))
	})
	if len(lost) == 0 {
		return noBroker
	}
	// The last leader either still leads, or a new epoch moves the consumer. Nothing would bring franz-go back from another that is dead.
	if g := node.Host.Group(r.Topic.GroupID(r.Partition)); g != nil {
		if last := g.LastContact(); slices.Contains(lost, last) {
			return last
		}
	}
	return lost[rand.IntN(len(lost))]
}
