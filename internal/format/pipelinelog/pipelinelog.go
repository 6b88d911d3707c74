// Package pipelinelog is the stored form of a pipeline: the keys and values of
// its compacted topic. It does no I/O, so that a client and a broker can share it.
//
//	partition 0   "definition", "checkpoint", "plan", and a ring of "batch/N"
//	partition 1   a record for each entry of state
//
// Only the first is needed to describe a pipeline. Readers must be read-committed.
package pipelinelog

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/millpond-log/millpond/internal/format/protoitems"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
)

// The partitions of a pipeline's topic.
const (
	ControlPartition int32 = iota
	StatePartition
	Partitions
)

const (
	version = 1
	// checkpointVersion 2 keeps closed windows. A process that knows only version 1 would drop
	// them and leave the checkpoint saying that they are whole, so it must refuse to go on.
	checkpointVersion = 2

	topicPrefix   = "__pipeline."
	latePrefix    = "__late."
	recentBatches = 20

	// maxItems is above a checkpoint of every partition that a cluster can have, and the most headers that fit an entry of state.
	maxItems = 800_000
)

// Topic returns the name of a pipeline's topic.
func Topic(pipeline string) string { return topicPrefix + pipeline }

// DefaultLateTopic returns the name of the topic that a pipeline provides for its late records.
func DefaultLateTopic(pipeline string) string { return latePrefix + pipeline }

// PipelineOf is the inverse of Topic.
func PipelineOf(topic string) (pipeline string, ok bool) {
	return strings.CutPrefix(topic, topicPrefix)
}

// Record is a record of a pipeline's topic. A nil Value deletes the key.
type Record struct {
	Partition  int32
	Key, Value []byte
}

func encode(partition int32, key []byte, r *statepb.PipelineRecord) (Record, error) {
	r.Version = version
	if r.GetCheckpoint() != nil {
		r.Version = checkpointVersion
	}
	value, err := proto.Marshal(r)
	return Record{partition, key, value}, err
}

func decode(value []byte) (*statepb.PipelineRecord, error) {
	r := new(statepb.PipelineRecord)
	// Brokers read these too, and any producer may have written one.
	switch err := protoitems.Unmarshal(value, r, maxItems); {
	case errors.Is(err, protoitems.ErrTooMany):
		return nil, err
	case err != nil || r.GetVersion() == 0:
		return nil, fmt.Errorf("a pipeline did not write the value %.40q", value)
	case r.GetVersion() > checkpointVersion:
		return nil, fmt.Errorf("it has format version %d, and this program reads only up to version %d", r.GetVersion(), checkpointVersion)
	}
	return r, nil
}

// Update is what one transaction writes to the control partition. What is nil stays as it was.
type Update struct {
	Definition *statepb.PipelineDefinition
	Plan       *statepb.PipelinePlan
	Checkpoint *statepb.PipelineCheckpoint
	// Batch needs the Checkpoint that finishes it.
	Batch *statepb.PipelineBatch
}

// Records encodes the update.
func (u Update) Records() (records []Record, err error) {
	add := func(present bool, key string, r *statepb.PipelineRecord) {
		if present && err == nil {
			var record Record
			record, err = encode(ControlPartition, []byte(key), r)
			records = append(records, record)
		}
	}
	add(u.Definition != nil, "definition", &statepb.PipelineRecord{Kind: &statepb.PipelineRecord_Definition{Definition: u.Definition}})
	add(u.Plan != nil, "plan", &statepb.PipelineRecord{Kind: &statepb.PipelineRecord_Plan{Plan: u.Plan}})
	add(u.Checkpoint != nil, "checkpoint", &statepb.PipelineRecord{Kind: &statepb.PipelineRecord_Checkpoint{Checkpoint: u.Checkpoint}})
	slot := fmt.Sprint("batch/", u.Checkpoint.GetBatches()%recentBatches)
	add(u.Batch != nil, slot, &statepb.PipelineRecord{Kind: &statepb.PipelineRecord_Batch{Batch: u.Batch}})
	return records, err
}

// Control is what the control partition amounts to. Checkpoint is nil until the pipeline has first started.
type Control struct {
	Definition *statepb.PipelineDefinition
	Checkpoint *statepb.PipelineCheckpoint
	plan       *statepb.PipelinePlan
	batches    map[string]*statepb.PipelineBatch
}

// Apply takes the next record of the control partition.
func (c *Control) Apply(key, value []byte) error {
	r, err := decode(value)
	if err != nil {
		return err
	}
	switch kind := r.GetKind().(type) {
	case *statepb.PipelineRecord_Definition:
		c.Definition = kind.Definition
	case *statepb.PipelineRecord_Plan:
		c.plan = kind.Plan
	case *statepb.PipelineRecord_Checkpoint:
		for _, source := range kind.Checkpoint.GetSources() {
			if len(source.GetNext()) != len(source.GetOrigin()) {
				return fmt.Errorf("the checkpoint's lists for topic %q differ in length", source.GetTopic())
			}
		}
		c.Checkpoint = kind.Checkpoint
		if r.GetVersion() == 1 { // which forgot each window as it closed
			upTo := max(c.Checkpoint.GetWatermarkMs(), c.Checkpoint.GetSinceMs())
			c.Checkpoint.FinalMs, c.Checkpoint.GenerationSinceMs, c.Checkpoint.UntrackedMs = c.Checkpoint.GetWatermarkMs(), upTo, watermark.None
		}
	case *statepb.PipelineRecord_Batch:
		if c.batches == nil {
			c.batches = map[string]*statepb.PipelineBatch{}
		}
		c.batches[string(key)] = kind.Batch
	default:
		return fmt.Errorf("the record with key %.40q does not belong in the control partition", key)
	}
	return nil
}

// Unfinished returns the plan that has no checkpoint yet, or nil.
func (c *Control) Unfinished() *statepb.PipelinePlan {
	if c.plan.GetGeneration() == c.Checkpoint.GetGeneration() && c.plan.GetNumber() == c.Checkpoint.GetNumber()+1 {
		return c.plan
	}
	return nil
}

// Begun reports whether a batch has been planned since the pipeline was created or reset.
func (c *Control) Begun() bool { return c.Checkpoint.GetNumber() > 0 || c.Unfinished() != nil }

// Recent returns the last finished batches, oldest first.
func (c *Control) Recent() []*statepb.PipelineBatch {
	return slices.SortedFunc(maps.Values(c.batches), func(a, b *statepb.PipelineBatch) int {
		x, y := a.GetPlan(), b.GetPlan()
		return cmp.Or(cmp.Compare(x.GetGeneration(), y.GetGeneration()), cmp.Compare(x.GetNumber(), y.GetNumber()))
	})
}
