package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const firstAddressedVersion = 5

// greet answers ApiVersions. A client that says which broker it means to reach is sent back to its seeds
// by any other, such as one of another cluster that has taken over the address (KIP-1242).
func (s *Server) greet(ctx context.Context, request *kmsg.ApiVersionsRequest) (kmsg.Response, error) {
	if request.Version < firstAddressedVersion || request.ClusterID == nil && request.NodeID == -1 {
		return s.advertise(ctx, request.Version), nil
	}
	service, err := s.config.Service()
	if err != nil {
		return nil, err
	}
	refusal := request.ResponseKind().(*kmsg.ApiVersionsResponse)
	switch {
	case request.ClusterID == nil || request.NodeID == -1:
		refusal.ErrorCode = kerr.InvalidRequest.Code
	case *request.ClusterID != service.Metadata.ClusterID || request.NodeID != service.Metadata.Self.Node:
		refusal.ErrorCode = kerr.RebootstrapRequired.Code
	default:
		return s.advertise(ctx, request.Version), nil
	}
	return refusal, nil
}
