package metrics

import (
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/partition/served"
)

// Services is the parts of a broker that a scrape asks.
type Services struct {
	Metadata      *cluster.Metadata
	Status        *cluster.Status
	Reads         *served.Reads
	Lag           *coordinator.Lag
	Transactions  *coordinator.Transactions
	OffsetBackups *coordinator.OffsetBackups
}
