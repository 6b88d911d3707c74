package cluster

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/coordinator/coordstate"
	"github.com/millpond-log/millpond/internal/format/peerpb"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/peer"
)

// Reach is who is alive and who leads, for a client that goes to the leaders itself. A client can reach
// brokers that this node cannot, so it adds what the node's peers say of those. No guarantee rests on it.
type Reach struct {
	source *Metadata
	view   *metadata.View
	// lost has the brokers that neither this node nor its peers reach.
	lost []int32
	// relayed has the groups that are led by brokers that only the peers reach.
	relayed map[string]replication.LeaderInfo
}

// Reach sends no message while this node reaches every broker.
func (c *Catalog) Reach(ctx context.Context) *Reach {
	s := c.source
	r := &Reach{source: s, view: c.view, lost: s.down(c.view), relayed: map[string]replication.LeaderInfo{}}
	if len(r.lost) == 0 {
		return r
	}
	ctx, cancel := context.WithTimeout(ctx, quickSyncTimeout)
	defer cancel()
	peers := slices.DeleteFunc(slices.Clone(c.view.Brokers()), func(b *statepb.Broker) bool { return b.GetId() == s.Self.Node || !r.Alive(b.GetId()) })
	question := &peerpb.Call_Relay{Relay: &peerpb.Relay{Nodes: slices.Clone(r.lost)}}
	for _, answer := range forward.Map(peers, func(b *statepb.Broker) *peerpb.Relayed {
		// A peer that is slow, or too old to know the call, adds nothing.
		reply, _ := s.Network.Call(ctx, b.GetId(), peer.Forward, &peerpb.Call{Disk: b.GetDisk(), Body: question})
		return reply.GetRelayed()
	}) {
		r.add(answer)
	}
	return r
}

func (r *Reach) add(answer *peerpb.Relayed) {
	for node, state := range answer.GetNodes() {
		r.lost = slices.DeleteFunc(r.lost, func(id int32) bool { return id == node })
		for _, claim := range state.GetLeaders() {
			if claim.GetTerm() > r.relayed[claim.GetGroup()].Term {
				r.relayed[claim.GetGroup()] = replication.LeaderInfo{Leader: metadata.Member(r.view.Broker(node)), Term: claim.GetTerm(), InSync: claim.GetInSync()}
			}
		}
	}
}

// Relay answers another broker's Reach.
func (s *Metadata) Relay(question *peerpb.Relay) *peerpb.Relayed {
	view, answer := s.View(), &peerpb.Relayed{Nodes: map[int32]*peerpb.NodeState{}}
	for _, broker := range view.Brokers() {
		if slices.Contains(question.GetNodes(), broker.GetId()) && s.Host.Alive(metadata.Member(broker)) {
			answer.Nodes[broker.GetId()] = new(peerpb.NodeState)
		}
	}
	if len(answer.GetNodes()) == 0 {
		return answer
	}
	for _, group := range raftGroups(view) {
		info, _ := s.Host.LeaderOf(group.id)
		if state := answer.GetNodes()[info.Leader.Node]; state != nil {
			state.Leaders = append(state.Leaders, &peerpb.Claim{Group: group.id, Term: info.Term, InSync: info.InSync})
		}
	}
	return answer
}

// Alive reports whether this node or one of its peers reaches a broker.
func (r *Reach) Alive(id int32) bool { return !slices.Contains(r.lost, id) }

// CutOff reports whether most of the metadata's voters are lost. They may well be serving without this node.
func (r *Reach) CutOff() bool {
	voters, lost := r.view.OwnPlacement().Voters, 0
	for _, voter := range voters {
		if !r.Alive(voter.Node) {
			lost++
		}
	}
	return 2*lost >= len(voters)
}

func (r *Reach) leaderOf(group string) (replication.LeaderInfo, bool) {
	info, led := r.source.Host.LeaderOf(group)
	if relayed := r.relayed[group]; relayed.Term > info.Term {
		return relayed, true
	}
	return info, led
}

// Brokers describes the cluster's brokers.
func (r *Reach) Brokers() []*api.Broker {
	brokers := r.source.describeBrokers(r.view)
	for _, b := range brokers {
		b.Alive = r.Alive(b.GetId())
	}
	return brokers
}

// Describe adds to a topic who leads its partitions.
func (r *Reach) Describe(topic *metadata.Topic) *api.Topic { return describeTopic(topic, r.leaderOf) }

// Guess returns one of the candidates that are lost, if this node is cut off. A client that
// is sent there finds the leader or a broker that knows it, and each try has a new guess.
func (r *Reach) Guess(candidates []int32) (id int32, ok bool) {
	lost := slices.DeleteFunc(slices.Clone(candidates), r.Alive)
	if len(lost) == 0 || !r.CutOff() {
		return 0, false
	}
	return lost[rand.IntN(len(lost))], true
}

// Controller returns where to send administration. That is this node unless it could not pass it on, and another might.
func (r *Reach) Controller() int32 {
	if _, led := r.source.Host.LeaderOf(metadata.GroupID); !led {
		if info, led := r.leaderOf(metadata.GroupID); led {
			return info.Leader.Node
		}
		if id, ok := r.Guess(r.lost); ok {
			return id
		}
	}
	return r.source.Self.Node
}

// Coordinator returns the broker that leads the coordinator of a group or a transactional id, a Guess at it, or nil.
func (r *Reach) Coordinator(name string) *statepb.Broker {
	coordinators := r.view.Coordinators()
	number := coordstate.Of(name, len(coordinators.GetPartitions()))
	if info, led := r.leaderOf(coordinators.GroupID(number)); led {
		return r.view.Broker(info.Leader.Node)
	}
	if id, ok := r.Guess(coordinators.GetPartitions()[number].GetReplicas()); ok {
		return r.view.Broker(id)
	}
	return nil
}
