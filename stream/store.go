package stream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/pipelinelog"
	"github.com/millpond-log/millpond/internal/format/statepb"
	"github.com/millpond-log/millpond/internal/format/watermark"
	"github.com/millpond-log/millpond/internal/wait"
)

const (
	pollInterval = 20 * time.Millisecond
	// settleTimeout bounds the wait for the markers of the last writer's transaction.
	settleTimeout = 30 * time.Second
	// progressRecords is how many records of state are loaded between signs of life.
	progressRecords = 1024
)

// store is a pipeline's topic. Its name is also that of the transactional id that
// writes it, and of the group that elects the writer.
type store struct {
	client         *client.Client
	pipeline       string
	topic, topicID string
}

func storeOf(c *client.Client, topic client.Topic) store {
	pipeline, _ := pipelinelog.PipelineOf(topic.Name)
	return store{c, pipeline, topic.Name, topic.ID}
}

// openStore creates a pipeline's topic unless it exists.
func openStore(ctx context.Context, c *client.Client, pipeline string) (store, error) {
	name := pipelinelog.Topic(pipeline)
	topic, err := ensureTopic(ctx, c, client.TopicSpec{Name: name, Partitions: pipelinelog.Partitions, Config: map[string]string{
		"cleanup.policy":    "compact",
		"max.message.bytes": strconv.Itoa(2 * maxEntryBytes),
		// Small segments keep what a start or a description must read small.
		"segment.bytes": strconv.Itoa(1 << 20),
		// A reader must not find a record gone for one that is past the end of its read.
		"min.compaction.lag.ms": "10000",
		// Every window leaves tombstones, and every start reads them.
		"delete.retention.ms": "600000",
	}})
	if err != nil {
		return store{}, err
	}
	if topic.ConfigHidden {
		return store{}, errConfigHidden(topic)
	}
	if len(topic.Partitions) != int(pipelinelog.Partitions) || topic.Config["cleanup.policy"] != "compact" {
		return store{}, invalid("topic %q holds its checkpoints, and must have %d partitions and cleanup.policy=compact", name, pipelinelog.Partitions)
	}
	return storeOf(c, topic), nil
}

func ensureTopic(ctx context.Context, c *client.Client, spec client.TopicSpec) (client.Topic, error) {
	topic, err := c.DescribeTopic(ctx, spec.Name)
	if errors.Is(err, client.ErrUnknownTopic) {
		topic, err = c.CreateTopic(ctx, spec)
	}
	if errors.Is(err, client.ErrTopicExists) {
		return c.DescribeTopic(ctx, spec.Name)
	}
	return topic, err
}

// confirm checks that the topic is still the one that was opened.
func (s store) confirm(ctx context.Context) error {
	topic, err := s.client.DescribeTopic(ctx, s.topic)
	if errors.Is(err, client.ErrUnknownTopic) || (err == nil && topic.ID != s.topicID) {
		return failure(client.ErrUnknownTopic, "topic %q, which held its checkpoints, was deleted", s.topic)
	}
	return err
}

// read does not wait for a commit in progress, which a protected output can hold up for as long as it likes.
func (s store) read(ctx context.Context, partition int32, apply func(key, value []byte) error) error {
	for r, err := range s.client.Read(ctx, client.ReadConfig{Topic: s.topic, Partitions: []int32{partition}, StopAtStable: true}) {
		if err != nil {
			return err
		}
		if err := apply(r.Key, r.Value); err != nil {
			return fmt.Errorf("topic %q partition %d offset %d: %w", s.topic, partition, r.Offset, err)
		}
	}
	return nil
}

func (s store) readControl(ctx context.Context) (*pipelinelog.Control, error) {
	control := new(pipelinelog.Control)
	return control, s.read(ctx, pipelinelog.ControlPartition, control.Apply)
}

// readState calls progress now and then. It leaves out what the checkpoint has made
// final, so it does not matter if those tombstones expired before they were read or copied.
func (s store) readState(ctx context.Context, checkpoint *statepb.PipelineCheckpoint, tables []tableSpec, progress func(context.Context) error) (*state, error) {
	loaded, records := newState(tables, checkpoint.GetWatermarkMs()), 0
	err := s.read(ctx, pipelinelog.StatePartition, func(key, value []byte) error {
		k, entry, present, err := pipelinelog.DecodeEntry(key, value)
		if err != nil {
			return err
		}
		if int(k.Table) < len(loaded.tables) { // or else it is of other code, from before a reset
			t, finalMs := loaded.tables[k.Table], checkpoint.GetFinalMs()
			if final := watermark.Late(k.TimeMs, finalMs, t.size) || (k.Member && k.TimeMs < finalMs); present && !final {
				t.set(k, entry)
			} else {
				t.unset(k)
			}
		}
		records++
		if records%progressRecords == 0 {
			return progress(ctx)
		}
		return nil
	})
	held, want := loaded.open, usage{checkpoint.GetStateEntries() + checkpoint.GetClosedEntries(), checkpoint.GetStateBytes() + checkpoint.GetClosedBytes()}
	held.add(loaded.closed)
	if err == nil && held != want {
		err = failure(client.ErrDamaged, "topic %q holds %d entries of state in %d bytes, where the checkpoint has %d in %d: it was trimmed or written to; reset the pipeline",
			s.topic, held.entries, held.bytes, want.entries, want.bytes)
	}
	return loaded, err
}

// writer is the one process that can write a store, until another takes it over.
type writer struct {
	store
	producer *client.TransactionalProducer
}

// takeOver fences the last writer, and returns once all that it committed can be read.
// A commit may take as long as a batch, since a stored plan cannot be made smaller.
func (s store) takeOver(ctx context.Context, batchTimeout time.Duration) (*writer, error) {
	timeout := max(batchTimeout, time.Minute)
	producer, err := s.client.NewTransactionalProducer(ctx, client.TransactionConfig{ID: s.topic, Timeout: timeout, Partitioner: func(r client.Record, _ int) int32 {
		if r.Topic == s.topic {
			return r.Partition
		}
		return client.AnyPartition
	}})
	if err != nil {
		return nil, err
	}
	if err = s.awaitMarkers(ctx); err == nil {
		err = s.confirm(ctx)
	}
	if err != nil {
		producer.Close()
		return nil, err
	}
	return &writer{s, producer}, nil
}

// awaitMarkers is needed because a transaction is decided before every partition has heard.
func (s store) awaitMarkers(ctx context.Context) error {
	for deadline := time.Now().Add(settleTimeout); time.Now().Before(deadline); {
		offsets, err := s.client.ListOffsets(ctx, client.OffsetQuery{Topic: s.topic})
		if err != nil || !slices.ContainsFunc(offsets, func(o client.PartitionOffsets) bool { return o.StableOffset < o.EndOffset }) {
			return err
		}
		if !wait.Sleep(ctx, pollInterval) {
			return context.Cause(ctx)
		}
	}
	return failure(client.ErrUnavailable, "a transaction in topic %q did not end within %v", s.topic, settleTimeout)
}

// change is one transaction.
type change struct {
	pipelinelog.Update
	state   []pipelinelog.Record
	outputs []client.Record
	offsets []client.GroupOffset
}

func (w *writer) commit(ctx context.Context, c change) error {
	control, err := c.Records()
	if err != nil {
		return err
	}
	return w.producer.Transact(ctx, func(tx *client.Txn) error {
		for _, r := range c.outputs {
			if _, err := tx.Enqueue(ctx, r); err != nil {
				return err
			}
		}
		for _, r := range slices.Concat(c.state, control) {
			if _, err := tx.Enqueue(ctx, client.Record{Topic: w.topic, Partition: r.Partition, Key: r.Key, Value: r.Value}); err != nil {
				return err
			}
		}
		return tx.CommitGroupOffsets(ctx, w.pipeline, c.offsets...)
	})
}

// seekGroup brings the pipeline's group into line with a checkpoint, which is the truth.
func (w *writer) seekGroup(ctx context.Context, checkpoint *statepb.PipelineCheckpoint) error {
	committed, err := w.client.FetchOffsets(ctx, w.pipeline)
	if err != nil {
		return err
	}
	current := map[client.GroupOffset]bool{}
	for _, o := range committed {
		current[o] = true
	}
	if stale := slices.DeleteFunc(groupOffsets(checkpoint), func(o client.GroupOffset) bool { return current[o] }); len(stale) > 0 {
		if _, err := w.client.SeekGroup(ctx, w.pipeline, stale...); err != nil {
			return fmt.Errorf("move group %q to the checkpoint: %w", w.pipeline, err)
		}
	}
	return nil
}

func groupOffsets(checkpoint *statepb.PipelineCheckpoint) (offsets []client.GroupOffset) {
	for _, s := range checkpoint.GetSources() {
		for partition, next := range s.GetNext() {
			offsets = append(offsets, client.GroupOffset{Topic: s.GetTopic(), TopicID: s.GetTopicId(), Partition: int32(partition), Offset: next})
		}
	}
	return offsets
}
