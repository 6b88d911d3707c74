package served

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
	"github.com/millpond-log/millpond/partition"
	"github.com/millpond-log/millpond/replication"
	"github.com/millpond-log/millpond/replication/forward"
)

// Partition is a partition for one term of this node's leadership. What it keeps
// beside the replicated state ends with the term, and the next leader does without it.
type Partition struct {
	*env
	leader   *forward.Term[*partition.Partition]
	share    share
	throttle lagThrottle
	ends     pastEnds
	losses   losses
	tiering  tiering
	// acknowledgedEnd follows the last batch that this term has committed. Only checkCommitted keeps it.
	acknowledgedEnd atomic.Int64
	fullFollower    atomic.Pointer[fullFollower]
	// These belong to the goroutine that compacts.
	compactAfter      time.Time
	compactionBackoff wait.Backoff
	// compactionPatience is 0 unless a run has given up on a commit since the last that succeeded.
	compactionPatience time.Duration
}

func (p *Partition) commit(ctx context.Context, command *statepb.PartitionCommand, body []byte) (*statepb.PartitionResult, error) {
	return replication.Commit[*statepb.PartitionResult](ctx, p.leader, command, body)
}

// noRoom is the refusal of a leader without enough room. It is final only if nothing but space will cure it,
// so not for a topic that uploads: its producers, or its restore, may merely be faster than the store.
func noRoom(room replication.Room, partition string, uploads bool) error {
	if room == replication.Elsewhere {
		return errcode.New(errcode.NotLeader, "the leader of %s has a full disk, and is handing over", partition)
	}
	if room == replication.OutOfReach {
		return errcode.New(errcode.Unavailable, "a replica of %s has a full disk, and another is down or behind", partition)
	}
	if uploads {
		return errcode.New(errcode.Unavailable, "the disks that hold %s are full until records have moved to the object store: "+
			"if that lasts, check the store, lower local.retention.bytes, or add space", partition)
	}
	return errcode.New(errcode.DiskFull, "the disks that hold %s are full: trim or delete a topic, or add space", partition)
}
