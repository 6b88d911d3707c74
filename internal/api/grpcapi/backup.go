package grpcapi

import (
	"context"

	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

func (s *server) Survey(ctx context.Context, r *api.SurveyRequest) (*api.SurveyResponse, error) {
	return unary(ctx, s, r, (*Services).Survey)
}

func (s *server) ExportPartition(ctx context.Context, r *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
	return unary(ctx, s, r, func(svc *Services, ctx context.Context, r *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
		return budget.Build(ctx, defaultFetchBytes, func() (*api.ExportPartitionResponse, error) { return svc.ExportPartition(ctx, r) })
	})
}

func (s *server) ExportOffsets(ctx context.Context, r *api.ExportOffsetsRequest) (*api.ExportOffsetsResponse, error) {
	return unary(ctx, s, r, (*Services).ExportOffsets)
}

func (s *server) ReportBackup(ctx context.Context, r *api.ReportBackupRequest) (*api.ReportBackupResponse, error) {
	return unary(ctx, s, r, (*Services).ReportBackup)
}

func (s *server) BeginRestore(ctx context.Context, r *api.BeginRestoreRequest) (*api.BeginRestoreResponse, error) {
	return unary(ctx, s, r, (*Services).BeginRestore)
}

func (s *server) ImportPartition(ctx context.Context, r *api.ImportPartitionRequest) (*api.ImportPartitionResponse, error) {
	return unary(ctx, s, r, (*Services).ImportPartition)
}

func (s *server) ImportOffsets(ctx context.Context, r *api.ImportOffsetsRequest) (*api.ImportOffsetsResponse, error) {
	return unary(ctx, s, r, (*Services).ImportOffsets)
}

func (s *server) FinishRestore(ctx context.Context, r *api.FinishRestoreRequest) (*api.FinishRestoreResponse, error) {
	return unary(ctx, s, r, (*Services).FinishRestore)
}

func (s *server) AbandonRestore(ctx context.Context, r *api.AbandonRestoreRequest) (*api.AbandonRestoreResponse, error) {
	return unary(ctx, s, r, (*Services).AbandonRestore)
}
