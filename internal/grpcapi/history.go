package grpcapi

import (
	"cmp"
	"context"
	"fmt"
	"net"

	"google.golang.org/grpc/peer"

	"github.com/millpond-log/millpond/internal/budget"
	"github.com/millpond-log/millpond/internal/service"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// signature adds what the broker knows of a caller to what it says of itself.
func signature(ctx context.Context, claimed string) string {
	claimed = cmp.Or(claimed, "unknown")
	if name := callerOf(ctx).Name(); name != "" {
		claimed = fmt.Sprintf("%s (%s)", name, claimed)
	}
	if p, ok := peer.FromContext(ctx); ok {
		if host, _, err := net.SplitHostPort(p.Addr.String()); err == nil {
			return claimed + " from " + host
		}
	}
	return claimed
}

func (s *server) AddHold(ctx context.Context, r *api.AddHoldRequest) (*api.AddHoldResponse, error) {
	r.By = signature(ctx, r.GetBy())
	return unary(ctx, s, r, (*service.Service).AddHold)
}

func (s *server) ReleaseHold(ctx context.Context, r *api.ReleaseHoldRequest) (*api.ReleaseHoldResponse, error) {
	r.By = signature(ctx, r.GetBy())
	return unary(ctx, s, r, (*service.Service).ReleaseHold)
}

func (s *server) ListHolds(ctx context.Context, r *api.ListHoldsRequest) (*api.ListHoldsResponse, error) {
	return unary(ctx, s, r, (*service.Service).ListHolds)
}

func (s *server) Survey(ctx context.Context, r *api.SurveyRequest) (*api.SurveyResponse, error) {
	return unary(ctx, s, r, (*service.Service).Survey)
}

func (s *server) ExportPartition(ctx context.Context, r *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
	return unary(ctx, s, r, func(svc *service.Service, ctx context.Context, r *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
		return budget.Build(ctx, defaultFetchBytes, func() (*api.ExportPartitionResponse, error) { return svc.ExportPartition(ctx, r) })
	})
}

func (s *server) ExportOffsets(ctx context.Context, r *api.ExportOffsetsRequest) (*api.ExportOffsetsResponse, error) {
	return unary(ctx, s, r, (*service.Service).ExportOffsets)
}

func (s *server) ReportBackup(ctx context.Context, r *api.ReportBackupRequest) (*api.ReportBackupResponse, error) {
	return unary(ctx, s, r, (*service.Service).ReportBackup)
}

func (s *server) BeginRestore(ctx context.Context, r *api.BeginRestoreRequest) (*api.BeginRestoreResponse, error) {
	return unary(ctx, s, r, (*service.Service).BeginRestore)
}

func (s *server) ImportPartition(ctx context.Context, r *api.ImportPartitionRequest) (*api.ImportPartitionResponse, error) {
	return unary(ctx, s, r, (*service.Service).ImportPartition)
}

func (s *server) ImportOffsets(ctx context.Context, r *api.ImportOffsetsRequest) (*api.ImportOffsetsResponse, error) {
	return unary(ctx, s, r, (*service.Service).ImportOffsets)
}

func (s *server) FinishRestore(ctx context.Context, r *api.FinishRestoreRequest) (*api.FinishRestoreResponse, error) {
	return unary(ctx, s, r, (*service.Service).FinishRestore)
}

func (s *server) AbandonRestore(ctx context.Context, r *api.AbandonRestoreRequest) (*api.AbandonRestoreResponse, error) {
	return unary(ctx, s, r, (*service.Service).AbandonRestore)
}
