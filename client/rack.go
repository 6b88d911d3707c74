package client

import (
	"time"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// A client with a rack reads from a follower there (KIP-392). Only the records come from it: where a read begins and
// ends is asked of the leader, and so is the meaning of any failure. A follower that falls behind ends its subscriptions.

const (
	// stayAtLeaderFor is how long a partition is read from its leader after a failure.
	stayAtLeaderFor = 15 * time.Second
	// followerPatience is how long a follower has to answer a subscription.
	followerPatience = 2 * time.Second
)

// followerIn returns the address of a follower in a rack that is in sync, unless the leader is in that rack too.
func followerIn(rack string, p *pb.Partition, brokers map[int32]*pb.Broker) string {
	if rack == "" || brokers[p.GetLeader()].GetRack() == rack {
		return ""
	}
	var near []string
	for _, id := range p.GetInSync() {
		if brokers[id].GetRack() == rack {
			near = append(near, brokers[id].GetAddress())
		}
	}
	if len(near) == 0 {
		return ""
	}
	return near[int(p.GetPartition())%len(near)]
}

// rackChoice is a cursor's choice between a follower and the leader.
type rackChoice struct {
	// onFollower says that the last subscription was made at one.
	onFollower bool
	// leaderUntil is zero unless a failure keeps the cursor at the leader.
	leaderUntil time.Time
}

// sourceOf returns the address at which to read a partition, or "".
func (c *cursor) sourceOf(r *route) (address string, follower bool) {
	if near := r.leaders[c.Partition].near; near != "" && c.leaderUntil.IsZero() {
		return near, true
	}
	return r.leaderOf(c.Partition), false
}

// stayAtLeader follows a failure. A follower's does not count towards the timeout, since the leader has yet to be tried.
func (c *cursor) stayAtLeader() {
	if c.onFollower {
		c.trouble = nil
	}
	c.onFollower, c.leaderUntil = false, time.Now().Add(stayAtLeaderFor)
}

// endStay follows a response from the leader, and reports whether a follower may now be tried again.
func (c *cursor) endStay() bool {
	if c.leaderUntil.IsZero() || time.Now().Before(c.leaderUntil) {
		return false
	}
	c.leaderUntil = time.Time{}
	return true
}
