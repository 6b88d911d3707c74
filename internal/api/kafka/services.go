package kafka

import (
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/partition/served"
)

// Services is the parts of a broker that the handlers use.
type Services struct {
	Metadata     *cluster.Metadata
	Topics       *cluster.Topics
	Writes       *served.Writes
	Reads        *served.Reads
	Retention    *served.Retention
	Groups       *coordinator.Groups
	Offsets      *coordinator.Offsets
	Transactions *coordinator.Transactions
}
