package console

import (
	"context"
	"fmt"
	"slices"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

const (
	maxSampledPipelines = 200
	// maxControlBytes bounds what is kept of one pipeline, whatever was written to its topic.
	maxControlBytes = 2 << 20
	// keyBytes is charged for each key on top of its value.
	keyBytes = 256
)

// pipelineSamples is a sample of every pipeline that has run.
type pipelineSamples struct {
	byName  map[string]pipelineSample
	omitted int
}

type pipelineSample struct {
	// log belongs to the sampler, and goes from round to round. Requests use the rest.
	log        *controlLog
	problem    string
	definition *statepb.PipelineDefinition
	checkpoint *statepb.PipelineCheckpoint
	batches    []*statepb.PipelineBatch
	unfinished *statepb.PipelinePlan
	processes  []string
}

// belongsToPipeline reports whether a name is that of a pipeline's own topic, or of the group that elects its process.
func belongsToPipeline(name string) bool {
	_, ok := pipelinelog.PipelineOf(name)
	return ok
}

func samplePipelines(ctx context.Context, s *Services, last *pipelineSamples) (*pipelineSamples, int) {
	view := s.Metadata.View()
	var names []string
	for _, topic := range view.Topics() {
		if name, ok := pipelinelog.PipelineOf(topic.GetName()); ok {
			names = append(names, name)
		}
	}
	sampled := names[:min(len(names), maxSampledPipelines)]
	byName := askEach(ctx, sampled, func(ctx context.Context, name string) pipelineSample {
		topic, log := view.Topic(pipelinelog.Topic(name)), last.byName[name].log
		if log == nil || log.topicID != topic.GetId() {
			log = &controlLog{topic: topic.GetName(), topicID: topic.GetId(), sizes: map[string]int{}}
		}
		return samplePipeline(ctx, s, log)
	})
	const questionsEach = 6
	return &pipelineSamples{byName, len(names) - len(sampled)}, questionsEach * len(sampled)
}

// samplePipeline keeps what it has read before if it fails, so that the lineage outlasts an outage.
func samplePipeline(ctx context.Context, s *Services, log *controlLog) pipelineSample {
	err := log.catchUp(ctx, s)
	c := &log.control
	sample := pipelineSample{log: log, definition: c.Definition, checkpoint: c.Checkpoint, batches: c.Recent(), unfinished: c.Unfinished()}
	if err == nil {
		sample.processes, err = processesOf(ctx, s, log.topic)
	} else if errcode.CodeOf(err) == errcode.Unavailable {
		err = fmt.Errorf("topic %q partition %d cannot be read: %w", log.topic, pipelinelog.ControlPartition, err)
	}
	sample.problem = problemOf(err)
	return sample
}

// processesOf returns the members of the group that elects a pipeline's process, the active one first.
func processesOf(ctx context.Context, s *Services, group string) (names []string, _ error) {
	described, err := s.Lag.DescribeGroup(ctx, &api.DescribeGroupRequest{Group: group})
	if errcode.CodeOf(err) == errcode.UnknownGroup {
		return nil, nil
	}
	for _, m := range described.GetMembers() {
		at := len(names)
		if slices.ContainsFunc(described.GetPartitions(), func(p *api.GroupPartition) bool {
			return p.GetPartition() == pipelinelog.ControlPartition && p.GetOwner() == m.GetId()
		}) {
			at = 0
		}
		names = slices.Insert(names, at, m.GetClientName())
	}
	return names, err
}

// controlLog follows a pipeline's control partition.
type controlLog struct {
	topic, topicID string
	next           int64
	control        pipelinelog.Control
	// sizes has the last value of each key.
	sizes map[string]int
}

func (l *controlLog) catchUp(ctx context.Context, s *Services) error {
	bounds, err := boundsOf(ctx, s, &api.ListOffsetsRequest{Topic: l.topic, Partitions: []int32{pipelinelog.ControlPartition}})
	if err != nil {
		return err
	}
	for l.next = max(l.next, bounds.GetStartOffset()); l.next < bounds.GetStableOffset(); {
		response, err := s.Reads.Fetch(ctx, &api.FetchRequest{Topic: l.topic, TopicId: l.topicID, Partition: pipelinelog.ControlPartition, Offset: l.next})
		if err != nil {
			return err
		}
		for _, r := range response.GetRecords() {
			l.next = r.GetOffset()
			if !l.hasRoom(r) {
				return fmt.Errorf("topic %q holds more than the console keeps of a pipeline; use 'client pipeline describe'", l.topic)
			} else if err := l.control.Apply(r.GetKey(), r.GetValue()); err != nil {
				return fmt.Errorf("topic %q offset %d: %w", l.topic, l.next, err)
			}
		}
		l.next = response.GetNextOffset()
		if ctx.Err() != nil {
			return fmt.Errorf("still reading topic %q", l.topic)
		}
	}
	return nil
}

func (l *controlLog) hasRoom(r *api.Record) bool {
	l.sizes[string(r.GetKey())] = keyBytes + len(r.GetKey()) + len(r.GetValue())
	total := 0
	for _, size := range l.sizes {
		total += size
	}
	return total <= maxControlBytes
}
