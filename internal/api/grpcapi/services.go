package grpcapi

import (
	"context"

	"github.com/millpond-log/millpond/internal/api/grpcapi/budget"
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/internal/security/access"
	"github.com/millpond-log/millpond/partition/served"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Services is the jobs that answer the calls of BrokerService, each with a method of the call's name.
type Services struct {
	*cluster.Metadata
	*cluster.Topics
	*cluster.Configs
	*cluster.Users
	*cluster.ACLs
	*cluster.Holds
	*cluster.Moves
	*cluster.Leaders
	*cluster.Disks
	*cluster.Restores
	*cluster.Surveys
	*cluster.Status
	*served.Writes
	*served.Reads
	*served.Retention
	*served.Backups
	*coordinator.Groups
	*coordinator.Offsets
	*coordinator.Lag
	*coordinator.Transactions
	*coordinator.OffsetBackups
}

// methods is BrokerService for one call. A method goes straight to the service's method of the same name, unless it is
// defined here. So a new RPC needs a method on a service, which the compiler asks for, and a case in authorize.
type methods struct {
	api.UnsafeBrokerServiceServer // gives up the stubs, which would hide a missing method
	*Services
	server *server
}

var _ api.BrokerServiceServer = (*methods)(nil)

func (m *methods) Metadata(ctx context.Context, r *api.MetadataRequest) (*api.MetadataResponse, error) {
	return m.Describe(ctx, r)
}

func (m *methods) Fetch(ctx context.Context, r *api.FetchRequest) (*api.FetchResponse, error) {
	response, err := m.server.polls.fetch(ctx, m.Services, r)
	// A long poll may have outlasted the permission.
	if denied := authorize(access.RequestOf(ctx), r); denied != nil {
		return nil, denied
	}
	return response, err
}

func (m *methods) ExportPartition(ctx context.Context, r *api.ExportPartitionRequest) (*api.ExportPartitionResponse, error) {
	if err := m.WarmExport(ctx, r); err != nil {
		return nil, err
	}
	return budget.Build(ctx, defaultFetchBytes, func() (*api.ExportPartitionResponse, error) { return m.Services.ExportPartition(ctx, r) })
}
