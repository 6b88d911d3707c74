package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/replication/forward"
	"github.com/millpond-log/millpond/replication/statemachine"
)

const (
	// electionsTimeout bounds a request's elections. Those that are left then fail, and are still reported.
	electionsTimeout = 25 * time.Second
	// takeOverWait is how long a successor has to be ready, once the leader has stepped down for it.
	takeOverWait = 3 * time.Second
)

// Leaders hands partitions to their preferred leaders, and reports on the metadata's own Raft group.
type Leaders struct {
	*env
	transfer forward.Method[*statepb.LeadershipTransfer, *statepb.LeadershipTransferred]
	quorum   forward.Method[*api.DescribeQuorumRequest, *api.DescribeQuorumResponse]
}

func newLeaders(e *env) *Leaders {
	return &Leaders{e, forward.Register(e.Router, forward.Repeatable, serveTransfer), forward.Register(e.Router, forward.Reads, serveQuorum)}
}

// ElectLeaders is Kafka's preferred leader election (KIP-183). Leaders do the same unasked, but only
// once the preferred replica has been in sync for a while.
func (s *Leaders) ElectLeaders(ctx context.Context, request *api.ElectLeadersRequest) (*api.ElectLeadersResponse, error) {
	if request.GetAll() && len(request.GetPartitions()) > 0 {
		return nil, errcode.New(errcode.Invalid, "name partitions or ask for all, and not both")
	}
	view, err := s.Metadata.Sync(ctx)
	if err != nil {
		return nil, err
	}
	partitions := request.GetPartitions()
	if request.GetAll() {
		partitions = s.notPreferred(view)
	}
	limit := electionsTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = min(limit, time.Until(deadline)*3/4)
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return &api.ElectLeadersResponse{Elections: forward.Map(partitions, func(p *api.TopicPartition) *api.Election {
		election := &api.Election{Topic: p.GetTopic(), Partition: p.GetPartition()}
		topic, err := view.Find(p.GetTopic(), "", p.GetPartition())
		if err == nil {
			election.PreferredLeader = topic.GetPartitions()[p.GetPartition()].GetReplicas()[0]
			election.Elected, err = s.elect(ctx, topic.GroupID(p.GetPartition()), metadata.Member(view.Broker(election.GetPreferredLeader())))
		}
		election.Error = errcode.ToProto(err)
		return election
	})}, nil
}

func (s *Leaders) notPreferred(view *metadata.View) (partitions []*api.TopicPartition) {
	for _, topic := range view.Topics() {
		for i, placement := range topic.GetPartitions() {
			if info, _ := s.Host.LeaderOf(topic.GroupID(int32(i))); info.Leader.Node != placement.GetReplicas()[0] {
				partitions = append(partitions, &api.TopicPartition{Topic: topic.GetName(), Partition: int32(i)})
			}
		}
	}
	return partitions
}

// elect returns once the preferred replica serves the group, and reports whether it had to take over.
func (s *Leaders) elect(ctx context.Context, group string, preferred statemachine.Member) (elected bool, err error) {
	if info, _ := s.Host.LeaderOf(group); info.Leader == preferred {
		return false, nil
	}
	if !s.Host.Alive(preferred) {
		return false, errcode.New(errcode.Unavailable, "broker %d is down", preferred.Node)
	}
	if _, err := s.transfer(ctx, group, &statepb.LeadershipTransfer{To: &statepb.Member{Node: preferred.Node, Disk: preferred.Disk}}); err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, takeOverWait)
	defer cancel()
	for {
		changed := s.Host.LeadersChanged()
		if info, _ := s.Host.LeaderOf(group); info.Leader == preferred && len(info.InSync) > 0 {
			return true, nil
		}
		if !wait.For(ctx, changed, takeOverWait) {
			return false, errcode.New(errcode.Unavailable, "the leader stepped down, and broker %d has not taken over", preferred.Node)
		}
	}
}

func serveTransfer(ctx context.Context, leader forward.Leader, request *statepb.LeadershipTransfer) (*statepb.LeadershipTransferred, error) {
	return new(statepb.LeadershipTransferred), leader.TransferTo(ctx, statemachine.MemberFrom(request.GetTo()))
}

// DescribeQuorum asks the metadata's leader how far each member of its group has got.
func (s *Leaders) DescribeQuorum(ctx context.Context, _ *api.DescribeQuorumRequest) (*api.DescribeQuorumResponse, error) {
	response, err := s.quorum(ctx, metadata.GroupID, new(api.DescribeQuorumRequest))
	if errcode.CodeOf(err) == errcode.Invalid {
		return nil, errcode.New(errcode.Unavailable, "the metadata's leader is too old to describe its quorum: %v", err)
	}
	return response, err
}

func serveQuorum(ctx context.Context, leader forward.Leader, _ *api.DescribeQuorumRequest) (*api.DescribeQuorumResponse, error) {
	var view *metadata.View
	if err := forward.TermOf[Replica](leader).Read(ctx, func(replica Replica) error {
		view = replica.View()
		return nil
	}); err != nil {
		return nil, err
	}
	commitIndex, members := leader.Progress()
	response := &api.DescribeQuorumResponse{Term: leader.Term(), CommitIndex: commitIndex}
	for _, m := range members {
		if m.Leads {
			response.Leader = m.Node
		}
		response.Members = append(response.Members, &api.QuorumMember{
			Broker: m.Node, Disk: m.Disk, Address: view.Broker(m.Node).GetAddress(), Voter: m.Voter,
			LastIndex: m.Match, SeenMs: max(m.SeenAt.UnixMilli(), 0), CaughtUpMs: max(m.CaughtUpAt.UnixMilli(), 0),
		})
	}
	slices.SortStableFunc(response.GetMembers(), func(a, b *api.QuorumMember) int { return cmp.Compare(a.GetBroker(), b.GetBroker()) })
	return response, nil
}
