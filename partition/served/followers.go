package served

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/counters"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/statemachine"
)

// A reader that names this broker's rack may read from its followers (KIP-392). A follower has the last word
// on nothing: whatever it cannot serve, an offset out of its range included, is for the leader to judge.

var (
	// ErrFollowerBehind sends a reader from a follower back to the leader.
	ErrFollowerBehind = errcode.New(errcode.NotLeader, "this broker follows the partition, and does not have that offset at the moment: read from the leader")
	errFollowerEnded  = errcode.New(errcode.NotLeader, "this broker follows the partition, and no longer knows that it keeps up: read from the leader")
)

// source is the replica behind a Reader: a leader in its term, or a follower while it keeps up.
type source interface {
	Term() uint64
	Done() <-chan struct{}
	AfterTerm(func()) (stop func() bool)
	// AfterRead returns the error to report for a read that ended with err, which may be nil.
	AfterRead(err error) error
	History() statemachine.History
	Now() time.Time
	Counters() *counters.Broker
	TopicCounters() *counters.Topic
}

type followerSource struct{ *replication.ReadReplica }

// AfterRead implements source.
func (f followerSource) AfterRead(err error) error {
	switch {
	case wait.Closed(f.Done()):
		return errFollowerEnded
	case err != nil:
		return ErrFollowerBehind
	}
	return nil
}

// OnFollower reports whether the records come from a follower.
func (r *Reader) OnFollower() bool { return r.leader == nil }

// followed returns the replica from which this node would serve a reader in a rack as a follower, or nil.
func (s *Reads) followed(topic *metadata.Topic, number int32, rack string) *replication.Group {
	if rack == "" {
		return nil
	}
	view, id := s.Metadata.View(), topic.GroupID(number)
	if rack != view.Broker(s.Self.Node).GetRack() || view.FeatureLevel() < metadata.LevelFollowerReads {
		return nil
	}
	if info, led := s.Host.LeaderOf(id); !led || info.Leader == s.Self {
		return nil
	}
	return s.Host.Group(id)
}

// readFollower takes what replication.OpenReadReplicas gave for a partition.
func (s *Reads) readFollower(replica *replication.ReadReplica) (*Reader, error) {
	if replica == nil {
		return nil, ErrFollowerBehind
	}
	return &Reader{&Partition{env: s.env}, followerSource{replica}, replica.Machine().(*partition.Partition), &s.Host.Counters().FetchErrors}, nil
}

// openFollower returns a Reader that is kept going until ctx ends.
func (s *Reads) openFollower(ctx context.Context, g *replication.Group) (*Reader, error) {
	replica := replication.OpenReadReplicas(ctx, []*replication.Group{g})[0]
	if replica != nil {
		context.AfterFunc(ctx, replica.Hold())
	}
	return s.readFollower(replica)
}
