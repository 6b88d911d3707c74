package served

import (
	"context"

	"github.com/millpond-log/millpond/internal/errcode"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	api "github.com/millpond-log/millpond/proto/millpond/v1"
)

// PipelineCheckpoints returns, by pipeline, the last checkpoint in each control partition that
// this node leads. It counts those that it could not read, or that are beyond the limit.
func (s *Reads) PipelineCheckpoints(ctx context.Context, limit int) (checkpoints map[string]*statepb.PipelineCheckpoint, omitted int) {
	checkpoints = map[string]*statepb.PipelineCheckpoint{}
	for _, topic := range s.Metadata.View().Topics() {
		name, ok := pipelinelog.PipelineOf(topic.GetName())
		if !ok || s.Host.Leading(topic.GroupID(pipelinelog.ControlPartition)) == nil {
			continue
		}
		if len(checkpoints) == limit || ctx.Err() != nil {
			omitted++
		} else if checkpoint, err := s.lastCheckpoint(ctx, topic.GetName()); err != nil {
			omitted++
		} else if checkpoint != nil {
			checkpoints[name] = checkpoint
		}
	}
	return checkpoints, omitted
}

// checkpointReach is how many records from the end of a control partition hold its last
// checkpoint. Only a batch's report, the next plan and a definition can follow that.
const checkpointReach = 8

// lastCheckpoint returns nil for a pipeline that has yet to write one.
func (s *Reads) lastCheckpoint(ctx context.Context, topic string) (*statepb.PipelineCheckpoint, error) {
	listed, err := s.ListOffsets(ctx, &api.ListOffsetsRequest{Topic: topic, Partitions: []int32{pipelinelog.ControlPartition}, LastRecords: new(int64(checkpointReach))})
	if err != nil {
		return nil, err
	}
	bounds := listed.GetPartitions()[0]
	if err := errcode.FromProto(bounds.GetError()); err != nil {
		return nil, err
	}
	var control pipelinelog.Control
	for next := bounds.GetLastRecordsOffset(); next < bounds.GetStableOffset() && ctx.Err() == nil; {
		fetched, err := s.Fetch(ctx, &api.FetchRequest{Topic: topic, Partition: pipelinelog.ControlPartition, Offset: next})
		if err != nil {
			return nil, err
		}
		for _, r := range fetched.GetRecords() {
			if err := control.Apply(r.GetKey(), r.GetValue()); err != nil {
				return nil, err
			}
		}
		next = fetched.GetNextOffset()
	}
	return control.Checkpoint, ctx.Err()
}
