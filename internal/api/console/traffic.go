package console

import (
	"context"
	"maps"
	"time"

	"github.com/millpond-log/millpond/internal/cluster/metadata"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// These bound one round.
const (
	maxSampledTopics     = 2000
	maxSampledPartitions = 20_000
)

// traffic is a sample of the offsets of every topic, by id.
type traffic struct{ topics map[string]topicSample }

type topicSample struct {
	at time.Time
	// partitions lacks those that did not answer.
	partitions map[int32]partitionSample
	// appended is offsets per second, over the partitions that answered twice running.
	appended series
}

type partitionSample struct {
	offsets  *api.PartitionOffsets
	appended *float64
}

func sampleTraffic(ctx context.Context, s *Services, last *traffic) (_ *traffic, questions int) {
	view := s.Metadata.View()
	var all, ids []string
	for _, topic := range view.Topics() {
		all = append(all, topic.GetId())
	}
	next := &traffic{map[string]topicSample{}}
	for _, id := range stalestFirst(all, func(id string) time.Time { return last.topics[id].at }) {
		if count := len(view.TopicByID(id).GetPartitions()); len(ids) < maxSampledTopics && questions+count <= maxSampledPartitions {
			ids, questions = append(ids, id), questions+count
		} else {
			next.topics[id] = last.topics[id]
		}
	}
	maps.Copy(next.topics, askEach(ctx, ids, func(ctx context.Context, id string) topicSample {
		return last.topics[id].next(offsetsOf(ctx, s, view.TopicByID(id)))
	}))
	return next, questions
}

// offsetsOf does not wait for a partition that has no leader.
func offsetsOf(ctx context.Context, s *Services, topic *metadata.Topic) (at time.Time, _ []*api.PartitionOffsets) {
	request := &api.ListOffsetsRequest{Topic: topic.GetName()}
	for i := range int32(len(topic.GetPartitions())) {
		if _, led := s.Metadata.Host.LeaderOf(topic.GroupID(i)); led {
			request.Partitions = append(request.Partitions, i)
		}
	}
	at = time.Now()
	if len(request.Partitions) == 0 {
		return at, nil
	}
	response, _ := s.Reads.ListOffsets(ctx, request) // It fails as a whole only for a topic that is gone.
	return at, response.GetPartitions()
}

func (last topicSample) next(at time.Time, answers []*api.PartitionOffsets) topicSample {
	next := topicSample{at: at, partitions: map[int32]partitionSample{}}
	var total *float64
	for _, offsets := range answers {
		if offsets.GetError() != nil {
			continue
		}
		sample := partitionSample{offsets: offsets}
		if before, ok := last.partitions[offsets.GetPartition()]; ok {
			sample.appended = new(float64(max(offsets.GetEndOffset()-before.offsets.GetEndOffset(), 0)) / at.Sub(last.at).Seconds())
			total = plus(total, *sample.appended)
		}
		next.partitions[offsets.GetPartition()] = sample
	}
	if !last.at.IsZero() {
		next.appended = last.appended.with(at, total)
	}
	return next
}

// plus adds to a sum that is nil until it has a term.
func plus[N float64 | exact](sum *N, term N) *N {
	if sum != nil {
		term += *sum
	}
	return &term
}
