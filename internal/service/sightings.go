package service

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	askOffsetsTimeout = 2 * time.Second
	// sightingPatience is how long writes wait for a coordinator, counted from the
	// question and not for each write. Other partitions wait behind them on their stream.
	sightingPatience = 200 * time.Millisecond
)

// groupOffsets are a group's committed offsets. A partition that has none reads as 0.
type groupOffsets map[partitionID]int64

// askOffsets returns offsets that hold every commit acknowledged before the call.
func (s *Service) askOffsets(ctx context.Context, group string) (groupOffsets, error) {
	ctx, cancel := context.WithTimeout(ctx, askOffsetsTimeout)
	defer cancel()
	at, err := s.coordinatorFor(ctx, "group name", group)
	if err != nil {
		return nil, err
	}
	result, err := s.queryCoordinator(ctx, at.group, &statepb.CoordinatorQuery{Kind: &statepb.CoordinatorQuery_OffsetsOf{OffsetsOf: group}})
	if err != nil {
		return nil, err
	}
	offsets := groupOffsets{}
	for _, o := range result.GetGroup().GetOffsets() {
		offsets[partitionID{o.GetTopicId(), o.GetPartition()}] = o.GetOffset()
	}
	return offsets, nil
}

// sightings is where this node last saw the protected groups. It asks only when
// a write needs to know, and all of its partitions share the answer.
type sightings struct {
	mu      sync.Mutex
	byGroup map[string]*sighting
}

type sighting struct {
	offsets groupOffsets
	// confirmed means that the last question was answered, at answeredAt.
	confirmed  bool
	answeredAt time.Time
	// asking is closed when the question asked at askedAt is over. It is nil while there is none.
	asking  chan struct{}
	askedAt time.Time
}

func (all *sightings) prune(view *metadata.View) {
	all.mu.Lock()
	defer all.mu.Unlock()
	maps.DeleteFunc(all.byGroup, func(group string, _ *sighting) bool { return len(view.Protecting(group)) == 0 })
}

// laggard is the protected group that is furthest behind in a partition.
type laggard struct {
	group  string
	offset int64
	// started means that the group has an offset there.
	started bool
	// confirmed is false while its coordinator does not answer. The offset is then the last one seen, or 0.
	confirmed bool
}

// laggardOf asks again about the groups that were last seen more than maxAge ago, and may wait for the answers.
func (s *Service) laggardOf(ctx context.Context, topic *metadata.Topic, partition int32, maxAge time.Duration, patient bool) laggard {
	all := &s.sightings
	all.mu.Lock()
	defer all.mu.Unlock()
	seen := make([]*sighting, len(topic.Protected))
	for i, group := range topic.Protected {
		seen[i] = s.refresh(group, maxAge)
	}
	var last laggard
	for i, sight := range seen {
		// A coordinator that has just failed to answer is not waited for again.
		worthWaiting := patient && (sight.confirmed || sight.answeredAt.IsZero())
		if asking := sight.asking; asking != nil && worthWaiting && time.Since(sight.answeredAt) > maxAge {
			patience := sightingPatience - time.Since(sight.askedAt)
			all.mu.Unlock()
			wait.For(ctx, asking, patience)
			all.mu.Lock()
		}
		if offset, started := sight.offsets[partitionID{topic.GetId(), partition}]; i == 0 || offset < last.offset {
			last = laggard{topic.Protected[i], offset, started, sight.confirmed}
		}
	}
	return last
}

// refresh needs the lock of the sightings.
func (s *Service) refresh(group string, maxAge time.Duration) *sighting {
	all := &s.sightings
	if all.byGroup == nil {
		all.byGroup = map[string]*sighting{}
	}
	sight := all.byGroup[group]
	if sight == nil {
		sight = new(sighting)
		all.byGroup[group] = sight
	}
	if sight.asking != nil || time.Since(sight.answeredAt) <= maxAge {
		return sight
	}
	sight.asking, sight.askedAt = make(chan struct{}), time.Now()
	s.spawn(func(ctx context.Context) {
		offsets, err := s.askOffsets(ctx, group)
		all.mu.Lock()
		defer all.mu.Unlock()
		if sight.confirmed = err == nil; sight.confirmed {
			sight.offsets = offsets
		}
		close(sight.asking)
		sight.asking, sight.answeredAt = nil, time.Now()
	})
	return sight
}
