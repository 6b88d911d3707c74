package grpcapi

import (
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/partition/served"
)

// Services is the jobs that answer the calls of BrokerService, each with a method of the call's name.
type Services struct {
	*cluster.Metadata
	*cluster.Topics
	*cluster.Users
	*cluster.Holds
	*cluster.Moves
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
