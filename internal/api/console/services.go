package console

import (
	"github.com/millpond-log/millpond/internal/cluster"
	"github.com/millpond-log/millpond/internal/coordinator"
	"github.com/millpond-log/millpond/partition/served"
)

// Services is the parts of a broker that the console asks.
type Services struct {
	Metadata *cluster.Metadata
	Status   *cluster.Status
	Reads    *served.Reads
	Lag      *coordinator.Lag
}
