package served

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/wait"
)

// coordinatorWait is how long writes wait for a coordinator, counted from the
// question and not for each write. Other partitions wait behind them on their stream.
const coordinatorWait = 200 * time.Millisecond

// committedOffsets are a group's committed offsets. A partition that has none reads as 0.
type committedOffsets map[metadata.PartitionID]int64

// committedOffsetCache is where this node last saw the protected groups. It asks only when
// a write needs to know, and all of its partitions share the answer.
type committedOffsetCache struct {
	env     *env
	mu      sync.Mutex
	byGroup map[string]*cachedOffsets
}

type cachedOffsets struct {
	offsets committedOffsets
	// current means that the last question was answered, at answeredAt.
	current    bool
	answeredAt time.Time
	// asking is closed when the question asked at askedAt is over. It is nil while there is none.
	asking  chan struct{}
	askedAt time.Time
}

func (c *committedOffsetCache) prune(view *metadata.View) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.byGroup, func(group string, _ *cachedOffsets) bool { return len(view.Protecting(group)) == 0 })
}

// slowestGroup is the protected group that is furthest behind in a partition.
type slowestGroup struct {
	group  string
	offset int64
	// started means that the group has an offset there.
	started bool
	// current is false while its coordinator does not answer. The offset is then the last one seen, or 0.
	current bool
}

// slowest asks again about the groups that were last seen more than maxAge ago, and may wait for the answers.
func (c *committedOffsetCache) slowest(ctx context.Context, topic *metadata.Topic, partition int32, maxAge time.Duration, block bool) slowestGroup {
	c.mu.Lock()
	defer c.mu.Unlock()
	seen := make([]*cachedOffsets, len(topic.Protected))
	for i, group := range topic.Protected {
		seen[i] = c.refresh(group, maxAge)
	}
	var slowest slowestGroup
	for i, cached := range seen {
		// A coordinator that has just failed to answer is not waited for again.
		worthWaiting := block && (cached.current || cached.answeredAt.IsZero())
		if asking := cached.asking; asking != nil && worthWaiting && time.Since(cached.answeredAt) > maxAge {
			patience := coordinatorWait - time.Since(cached.askedAt)
			c.mu.Unlock()
			wait.For(ctx, asking, patience)
			c.mu.Lock()
		}
		if offset, started := cached.offsets[metadata.PartitionID{TopicID: topic.GetId(), Partition: partition}]; i == 0 || offset < slowest.offset {
			slowest = slowestGroup{topic.Protected[i], offset, started, cached.current}
		}
	}
	return slowest
}

// refresh needs the lock.
func (c *committedOffsetCache) refresh(group string, maxAge time.Duration) *cachedOffsets {
	cached := c.byGroup[group]
	if cached == nil {
		cached = new(cachedOffsets)
		c.byGroup[group] = cached
	}
	if cached.asking != nil || time.Since(cached.answeredAt) <= maxAge {
		return cached
	}
	cached.asking, cached.askedAt = make(chan struct{}), time.Now()
	c.env.Tasks.Go(func(ctx context.Context) {
		offsets, err := c.env.coordinators.Offsets.Committed(ctx, group)
		c.mu.Lock()
		defer c.mu.Unlock()
		cached.current = err == nil
		if cached.current {
			cached.offsets = offsets
		}
		close(cached.asking)
		cached.asking, cached.answeredAt = nil, time.Now()
	})
	return cached
}
