package stream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millpond-log/millpond/client"
	"github.com/millpond-log/millpond/internal/format/statepb"
)

const (
	// recordOverheadBytes stands for the memory that a record takes besides its payload.
	recordOverheadBytes = 256
	// parallelReads bounds the partitions that are read at once, each of which fetches some MiB ahead.
	parallelReads = 8
)

// feed is where a pipeline stands in its sources.
type feed struct {
	client  *client.Client
	sources []*source // by name
}

type source struct {
	topic, id string
	cursors   []*cursor // by partition
	reached   []int64   // as the checkpoint has it
}

// cursor is where a pipeline stands in one partition. next <= scanned, and ahead holds the records between.
type cursor struct {
	source *source
	// PartitionOffsets is from the last survey. Reading stops at its Stable, so its Watermark fits.
	client.PartitionOffsets
	origin, next, scanned int64
	ahead                 []client.Record
}

func newFeed(c *client.Client, checkpoint *statepb.PipelineCheckpoint) *feed {
	f := &feed{client: c}
	for _, stored := range checkpoint.GetSources() {
		s := &source{topic: stored.GetTopic(), id: stored.GetTopicId(), reached: stored.GetReached()}
		for i, next := range stored.GetNext() {
			s.cursors = append(s.cursors, &cursor{source: s, origin: stored.GetOrigin()[i], next: next, scanned: next})
		}
		f.sources = append(f.sources, s)
	}
	return f
}

// positions returns the feed as a checkpoint stores it.
func (f *feed) positions() (sources []*statepb.PipelineSource) {
	for _, s := range f.sources {
		stored := &statepb.PipelineSource{Topic: s.topic, TopicId: s.id, Reached: s.reached}
		for _, c := range s.cursors {
			stored.Next, stored.Origin = append(stored.Next, c.next), append(stored.Origin, c.origin)
		}
		sources = append(sources, stored)
	}
	return sources
}

func (f *feed) cursors() (all []*cursor) {
	for _, s := range f.sources {
		all = append(all, s.cursors...)
	}
	return all
}

// survey learns how far each partition reaches. One that is new is read from its start.
func (f *feed) survey(ctx context.Context) error {
	for _, s := range f.sources {
		offsets, err := f.client.ListOffsets(ctx, client.OffsetQuery{Topic: s.topic})
		if err != nil {
			return s.explain(err)
		}
		for i, o := range offsets {
			if i == len(s.cursors) {
				s.cursors = append(s.cursors, &cursor{source: s})
			}
			c := s.cursors[i]
			c.PartitionOffsets = o
			if c.next < o.StartOffset || c.next > o.EndOffset {
				if err := f.confirm(ctx); err != nil {
					return err
				}
				return s.explain(&client.OutOfRangeError{Topic: s.topic, Partition: o.Partition, Offset: c.next, StartOffset: o.StartOffset, EndOffset: o.EndOffset})
			}
		}
		if len(offsets) < len(s.cursors) {
			return s.replaced()
		}
	}
	return nil
}

// ends returns where a run with StopAtEnd stops, after a survey. It waits until all before that can be read.
func (f *feed) ends(ctx context.Context) (map[*cursor]int64, error) {
	ends := map[*cursor]int64{}
	for _, s := range f.sources {
		var offsets []client.PartitionOffsets
		for _, c := range s.cursors {
			offsets, ends[c] = append(offsets, c.PartitionOffsets), c.EndOffset
		}
		if err := f.client.AwaitStable(ctx, s.topic, offsets); err != nil {
			return nil, s.explain(err)
		}
	}
	return ends, nil
}

// confirm checks that no source has been replaced, which a survey cannot tell.
func (f *feed) confirm(ctx context.Context) error {
	for _, s := range f.sources {
		topic, err := f.client.DescribeTopic(ctx, s.topic)
		if err != nil {
			return s.explain(err)
		}
		if topic.ID != s.id {
			return s.replaced()
		}
	}
	return nil
}

func (s *source) replaced() error {
	return failure(ErrSourceGone, "source topic %q was deleted and created again; reset the pipeline to read the new one", s.topic)
}

func (s *source) explain(err error) error {
	switch {
	case errors.Is(err, client.ErrUnknownTopic):
		return failure(ErrSourceGone, "source topic %q was deleted; create it again, and reset the pipeline", s.topic)
	case errors.Is(err, client.ErrOutOfRange):
		return failure(errors.Join(ErrSourceGone, err), "%v; reset the pipeline to go on without them, and name it in the topic's protect.groups to have records kept until it has read them", err)
	}
	return fmt.Errorf("read topic %q: %w", s.topic, err)
}

// fill reads on towards stop, until it has about maxBytes.
func (c *cursor) fill(ctx context.Context, from *client.Client, stop int64, maxBytes int) error {
	cfg := client.ReadConfig{Topic: c.source.topic, Partitions: []int32{c.Partition}, From: client.AtOffset(c.scanned), StopAtStable: true}
	for batch, err := range from.ReadBatches(ctx, cfg) {
		if err != nil {
			return c.source.explain(err)
		}
		if batch.Next.TopicID != c.source.id {
			return c.source.replaced()
		}
		for _, r := range batch.Records {
			if r.Offset >= stop || maxBytes <= 0 {
				c.scanned = min(r.Offset, stop)
				return nil
			}
			c.ahead = append(c.ahead, detach(r))
			maxBytes -= sizeOf(&r)
		}
		if batch.Next.Offset >= stop {
			break
		}
	}
	c.scanned = stop // markers and aborted records may end the range
	return nil
}

// detach copies a record out of its response, which it would otherwise keep in memory.
func detach(r client.Record) client.Record {
	r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
	for i, h := range r.Headers {
		r.Headers[i].Value = bytes.Clone(h.Value)
	}
	return r
}

func sizeOf(r *client.Record) int {
	const headerOverheadBytes = 40
	size := recordOverheadBytes + len(r.Key) + len(r.Value) + len(r.Headers)*headerOverheadBytes
	for _, h := range r.Headers {
		size += len(h.Key) + len(h.Value)
	}
	return size
}
