package console

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// maxSampledGroups are described in a round, if they have no more than maxSampledPartitions between them.
const maxSampledGroups = 1000

// groupSamples is a sample of every group.
type groupSamples struct {
	// names is sorted, and lacks the groups that only elect a pipeline's process.
	names  []string
	byName map[string]groupSample
	// problem is why names may be incomplete.
	problem string
}

type groupSample struct {
	// at is zero until the group has had its turn.
	at time.Time
	// described is nil if the coordinator did not answer.
	described              *api.DescribeGroupResponse
	lag, ingest, processed series
}

func sampleGroups(ctx context.Context, s *Services, last *groupSamples) (*groupSamples, int) {
	listing, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	listed, err := s.Lag.ListGroups(listing, &api.ListGroupsRequest{})
	names := slices.DeleteFunc(listed.GetGroups(), belongsToPipeline)
	if err != nil {
		// A group does not vanish with its coordinator.
		names = slices.Compact(slices.Sorted(slices.Values(append(names, last.names...))))
	}
	var questions atomic.Int64
	due := stalestFirst(names, func(name string) time.Time { return last.byName[name].at })
	byName := askEach(ctx, due[:min(len(due), maxSampledGroups)], func(ctx context.Context, name string) groupSample {
		if questions.Load() >= maxSampledPartitions {
			return last.byName[name]
		}
		described, _ := s.Lag.DescribeGroup(ctx, &api.DescribeGroupRequest{Group: name}) // A failure shows as a gap.
		questions.Add(int64(len(described.GetPartitions()) + 2))
		return last.byName[name].next(time.Now(), described)
	})
	for _, name := range due[len(byName):] {
		byName[name] = last.byName[name]
	}
	return &groupSamples{names, byName, problemOf(err)}, int(questions.Load())
}

func (last groupSample) next(at time.Time, described *api.DescribeGroupResponse) groupSample {
	var lag, ingest, processed *float64
	if described != nil && described.Lag != nil {
		lag, ingest, processed = new(float64(described.GetLag())), new(described.GetPace().GetIngestRate()), new(described.GetPace().GetProcessRate())
	}
	return groupSample{at, described, last.lag.with(at, lag), last.ingest.with(at, ingest), last.processed.with(at, processed)}
}

// lagOf is nil if any partition's lag is unknown: a part of the sum would look like progress.
func lagOf(partitions []*api.GroupPartition) *exact {
	var sum exact
	for _, p := range partitions {
		if p.GetLag() < 0 {
			return nil
		}
		sum += exact(p.GetLag())
	}
	return &sum
}

// readersOf gives each group's lag in that topic alone.
func (g *groupSamples) readersOf(topic string) (readers []groupRow) {
	for _, name := range g.names {
		described := g.byName[name].described
		partitions := slices.DeleteFunc(slices.Clone(described.GetPartitions()), func(p *api.GroupPartition) bool { return p.GetTopic() != topic })
		if len(partitions) > 0 {
			readers = append(readers, groupRow{Name: name, Described: true, State: described.GetState().String(), Lag: lagOf(partitions)})
		}
	}
	return readers
}
