package faults

import (
	"context"
	"time"

	"github.com/millpond-log/millpond/internal/storage/vfs"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
	"github.com/millpond-log/millpond/test/cluster"
)

// A Cluster is what faults are inflicted on: [Processes], or a simulated cluster.
// The methods are those of [cluster.Cluster].
type Cluster interface {
	IDs(except ...int) []int
	Running() []int
	Forget(id int)
	API(id int) api.BrokerServiceClient
	CheckHealth(ctx context.Context, ids ...int) error

	Kill(ids ...int)
	Stop(ctx context.Context, id int) error
	Pause(id int)
	Resume(id int)
	PowerCut(ids ...int) error
	Restart(ctx context.Context, ids ...int) error
	SkewClock(id int, skew time.Duration)

	Isolate(ids ...int)
	Cut(a, b int)
	CutOneWay(from, to int)
	CutCalls(from, to int)
	DropReplies(id int)
	HealAll()

	Disk(id int) vfs.FS
	Dir(id int) string
	FlipBit(id int, path string, offset int64, bit int) (cluster.Flip, error)
	Wipe(id int) error
	SetFreeBytes(id int, n int64)
	FailWrites(id int, pathPart string)
	FailSyncs(id int, pathPart string)
	HealDisk(id int)
}

// Processes is a cluster of real processes.
type Processes struct{ *cluster.Cluster }

// Disk returns the real one.
func (Processes) Disk(int) vfs.FS { return vfs.OS }
