package grpcapi

import (
	"context"

	"github.com/millpond-log/millpond/internal/security/access"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (s *server) Produce(ctx context.Context, r *api.ProduceRequest) (*api.ProduceResponse, error) {
	return unary(ctx, s, r, (*Services).Produce)
}

func (s *server) Fetch(ctx context.Context, r *api.FetchRequest) (*api.FetchResponse, error) {
	response, err := unary(ctx, s, r, func(svc *Services, ctx context.Context, r *api.FetchRequest) (*api.FetchResponse, error) {
		return s.polls.fetch(ctx, svc, r)
	})
	// A long poll may have outlasted the permission.
	if denied := authorize(access.RequestOf(ctx), r); denied != nil {
		return nil, toStatus(denied)
	}
	return response, err
}

func (s *server) ListOffsets(ctx context.Context, r *api.ListOffsetsRequest) (*api.ListOffsetsResponse, error) {
	return unary(ctx, s, r, (*Services).ListOffsets)
}

func (s *server) Metadata(ctx context.Context, r *api.MetadataRequest) (*api.MetadataResponse, error) {
	return unary(ctx, s, r, (*Services).Describe)
}

func (s *server) CreateTopic(ctx context.Context, r *api.CreateTopicRequest) (*api.CreateTopicResponse, error) {
	return unary(ctx, s, r, (*Services).CreateTopic)
}

func (s *server) AlterTopic(ctx context.Context, r *api.AlterTopicRequest) (*api.AlterTopicResponse, error) {
	return unary(ctx, s, r, (*Services).AlterTopic)
}

func (s *server) DeleteTopic(ctx context.Context, r *api.DeleteTopicRequest) (*api.DeleteTopicResponse, error) {
	return unary(ctx, s, r, (*Services).DeleteTopic)
}

func (s *server) TrimPartition(ctx context.Context, r *api.TrimPartitionRequest) (*api.TrimPartitionResponse, error) {
	return unary(ctx, s, r, (*Services).TrimPartition)
}

func (s *server) ClusterStatus(ctx context.Context, r *api.ClusterStatusRequest) (*api.ClusterStatusResponse, error) {
	return unary(ctx, s, r, (*Services).ClusterStatus)
}

func (s *server) CommitOffsets(ctx context.Context, r *api.CommitOffsetsRequest) (*api.CommitOffsetsResponse, error) {
	return unary(ctx, s, r, (*Services).CommitOffsets)
}

func (s *server) FetchOffsets(ctx context.Context, r *api.FetchOffsetsRequest) (*api.FetchOffsetsResponse, error) {
	return unary(ctx, s, r, (*Services).FetchOffsets)
}

func (s *server) SeekGroup(ctx context.Context, r *api.SeekGroupRequest) (*api.SeekGroupResponse, error) {
	return unary(ctx, s, r, (*Services).SeekGroup)
}

func (s *server) ListGroups(ctx context.Context, r *api.ListGroupsRequest) (*api.ListGroupsResponse, error) {
	return unary(ctx, s, r, (*Services).ListGroups)
}

func (s *server) DescribeGroup(ctx context.Context, r *api.DescribeGroupRequest) (*api.DescribeGroupResponse, error) {
	return unary(ctx, s, r, (*Services).DescribeGroup)
}

func (s *server) DeleteGroup(ctx context.Context, r *api.DeleteGroupRequest) (*api.DeleteGroupResponse, error) {
	return unary(ctx, s, r, func(svc *Services, ctx context.Context, r *api.DeleteGroupRequest) (*api.DeleteGroupResponse, error) {
		return svc.DeleteGroup(ctx, r, access.RequestOf(ctx).HidesTopic)
	})
}

func (s *server) Heartbeat(ctx context.Context, r *api.HeartbeatRequest) (*api.HeartbeatResponse, error) {
	return unary(ctx, s, r, (*Services).Heartbeat)
}

func (s *server) LeaveGroup(ctx context.Context, r *api.LeaveGroupRequest) (*api.LeaveGroupResponse, error) {
	return unary(ctx, s, r, (*Services).LeaveGroup)
}

func (s *server) InitTransactions(ctx context.Context, r *api.InitTransactionsRequest) (*api.InitTransactionsResponse, error) {
	return unary(ctx, s, r, (*Services).InitTransactions)
}

func (s *server) AddPartitions(ctx context.Context, r *api.AddPartitionsRequest) (*api.AddPartitionsResponse, error) {
	return unary(ctx, s, r, (*Services).AddPartitions)
}

func (s *server) EndTransaction(ctx context.Context, r *api.EndTransactionRequest) (*api.EndTransactionResponse, error) {
	return unary(ctx, s, r, (*Services).EndTransaction)
}

func (s *server) ListTransactions(ctx context.Context, r *api.ListTransactionsRequest) (*api.ListTransactionsResponse, error) {
	return unary(ctx, s, r, (*Services).ListTransactions)
}

func (s *server) AbortTransaction(ctx context.Context, r *api.AbortTransactionRequest) (*api.AbortTransactionResponse, error) {
	return unary(ctx, s, r, (*Services).AbortTransaction)
}

func (s *server) DecommissionBroker(ctx context.Context, r *api.DecommissionBrokerRequest) (*api.DecommissionBrokerResponse, error) {
	return unary(ctx, s, r, (*Services).DecommissionBroker)
}

func (s *server) Rebalance(ctx context.Context, r *api.RebalanceRequest) (*api.RebalanceResponse, error) {
	return unary(ctx, s, r, (*Services).Rebalance)
}

func (s *server) ListMoves(ctx context.Context, r *api.ListMovesRequest) (*api.ListMovesResponse, error) {
	return unary(ctx, s, r, (*Services).ListMoves)
}
