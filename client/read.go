package client

import (
	"context"
	"errors"
	"iter"
	"slices"
	"time"

	pb "github.com/millpond-log/millpond/proto/millpond/v1"
)

// Start says where to begin reading each partition. The zero value is [Earliest].
type Start struct {
	kind startKind
	n    int64
	time time.Time
}

type startKind int

const (
	fromEarliest startKind = iota
	fromLatest
	fromOffset
	fromLast
	fromTime
)

var (
	// Earliest begins at the oldest record that is still kept.
	Earliest = Start{kind: fromEarliest}
	// Latest begins with the next record to become visible: under [ReadCommitted],
	// at the oldest open transaction, so that none is read in part.
	Latest = Start{kind: fromLatest}
)

// AtOffset begins at an offset.
func AtOffset(offset int64) Start { return Start{kind: fromOffset, n: offset} }

// Last begins with the last n records of each partition, or at its start if it has fewer.
func Last(n int64) Start {
	if n == 0 {
		return Latest
	}
	return Start{kind: fromLast, n: n}
}

// AtTime leaves out the records from before t on the read's Clock.
func AtTime(t time.Time) Start { return Start{kind: fromTime, time: t} }

// query asks for what offset needs to know.
func (from Start) query(topic string, partitions []int32, clock Clock, isolation Isolation) OffsetQuery {
	q := OffsetQuery{Topic: topic, Partitions: partitions, Time: from.time, Clock: clock, Isolation: isolation}
	if from.kind == fromLast {
		q.Last = from.n
	}
	return q
}

func (from Start) offset(o PartitionOffsets, isolation Isolation) int64 {
	switch {
	case from.kind == fromLatest:
		return isolation.visibleEnd(o)
	case from.kind == fromOffset:
		return from.n
	case from.kind == fromLast:
		return o.AtLast
	case !from.time.IsZero():
		return o.AtTime
	}
	return o.StartOffset
}

// Isolation says how a read treats transactions.
type Isolation int

const (
	// ReadCommitted leaves out aborted transactions, and waits at open ones.
	ReadCommitted Isolation = iota
	// ReadUncommitted returns every record.
	ReadUncommitted
)

func (i Isolation) toProto() pb.Isolation {
	if i == ReadUncommitted {
		return pb.Isolation_ISOLATION_UNCOMMITTED
	}
	return pb.Isolation_ISOLATION_COMMITTED
}

// Reset says what a read does at an offset that a partition does not hold.
type Reset int

const (
	// ResetNever ends the read with an [OutOfRangeError].
	ResetNever Reset = iota
	// ResetEarliest goes on from the oldest record that is still kept.
	ResetEarliest
	// ResetLatest goes on from the end.
	ResetLatest
)

// DataLoss reports a reset.
type DataLoss struct {
	Topic     string
	Partition int32
	// From is the offset that was due, and To the one at which the read goes on.
	From, To int64
	// Lost is how many offsets the read passes over, and so the most records that it misses.
	Lost int64
}

// ReadConfig says what to read.
type ReadConfig struct {
	// Topic and Topics together name the topics.
	Topic  string
	Topics []string
	// Partitions narrows each topic to these. By default all are read, and those
	// that are added later are read from their start.
	Partitions []int32

	From Start
	// Group makes the read begin at the group's committed offsets, and at From
	// only where it has none. The read commits nothing: see [Batch.Next].
	Group string

	// StopAtEnd ends the read at the end of the partitions as it was when the
	// read began. Otherwise the read waits for new records. A read that ends waits for the
	// transactions before its end, and after the client's Timeout fails with [ErrOpenTransaction].
	StopAtEnd bool
	// StopAtStable is StopAtEnd for a reader that wants only what is visible at once: each partition ends at its
	// first open transaction, and the records behind that are left out.
	StopAtStable bool
	// Until, unless it is zero, leaves out the records at or after it on Clock.
	// The read ends once that time has come and the earlier records are read.
	Until time.Time
	// Clock applies to Until and [AtTime].
	Clock Clock

	Isolation Isolation

	// Lateness holds the records' Watermark back by this much.
	Lateness time.Duration
	// IdleAfter is how long a partition that has been read to its end goes without an
	// append before it stops holding the Watermark back. The default is a minute.
	IdleAfter time.Duration

	// Reset needs OnDataLoss, unless it is ResetNever. OnDataLoss is called by
	// the reading goroutine, before the records that follow the reset.
	Reset      Reset
	OnDataLoss func(DataLoss)
}

func (cfg *ReadConfig) topics() []string {
	topics := slices.Clone(cfg.Topics)
	if cfg.Topic != "" {
		topics = append(topics, cfg.Topic)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

func (cfg *ReadConfig) check() error {
	switch {
	case len(cfg.topics()) == 0:
		return invalid("a read needs a topic")
	case cfg.From.n < 0:
		return invalid("a read cannot start from the negative offset or count %d", cfg.From.n)
	case cfg.Lateness < 0 || cfg.IdleAfter < 0:
		return invalid("Lateness and IdleAfter cannot be negative")
	case cfg.Reset < ResetNever || cfg.Reset > ResetLatest:
		return invalid("reset %d is not one of ResetNever, ResetEarliest and ResetLatest", cfg.Reset)
	case cfg.Reset != ResetNever && cfg.OnDataLoss == nil:
		return invalid("a read that resets needs OnDataLoss, to be told what it missed")
	case cfg.Group != "" && cfg.Clock == EventClock && !cfg.Until.IsZero():
		return invalid("a group cannot read until an event time: event times are not in order, " +
			"so its offsets would pass records that it left out; use the append clock")
	}
	return nil
}

// Read yields records, each partition's in order, taking the partitions in turn.
// It follows leader changes. An error is the last thing that it yields: that of
// ctx, or [ErrUnavailable] if a partition stays out of reach for the client's
// Timeout. Breaking out of the loop releases everything.
func (c *Client) Read(ctx context.Context, cfg ReadConfig) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		err := c.read(ctx, cfg, func(cf *completedFetch) error {
			return cf.each(func(r *Record) bool { return yield(*r, nil) })
		})
		if err != nil && !errors.Is(err, errLoopEnded) {
			yield(Record{}, err)
		}
	}
}

// errLoopEnded unwinds a read whose caller has broken out of its loop.
var errLoopEnded = errors.New("loop ended")

// These cut a batch short, because compressed records can expand a long way.
const (
	maxBatchRecords = 8192
	maxBatchBytes   = 4 << 20
)

// ReadBatches is [Client.Read] for callers that flush or commit once for many
// records. It never waits to fill a batch.
func (c *Client) ReadBatches(ctx context.Context, cfg ReadConfig) iter.Seq2[Batch, error] {
	return func(yield func(Batch, error) bool) {
		err := c.read(ctx, cfg, func(cf *completedFetch) error { return yieldBatches(cf, yield) })
		if err != nil && !errors.Is(err, errLoopEnded) {
			yield(Batch{}, err)
		}
	}
}

func yieldBatches(cf *completedFetch, yield func(Batch, error) bool) error {
	var records []Record
	var decodedBytes int
	flush := func(next int64, watermark time.Time) bool {
		b := Batch{
			Topic: cf.Topic, Partition: cf.Partition, Records: records, EndOffset: cf.endOffset, Watermark: watermark,
			Next: GroupOffset{Topic: cf.Topic, TopicID: cf.topicID, Partition: cf.Partition, Offset: next},
		}
		records, decodedBytes = nil, 0
		return yield(b, nil)
	}
	err := cf.each(func(r *Record) bool {
		if (len(records) == maxBatchRecords || decodedBytes >= maxBatchBytes) && !flush(r.Offset, records[len(records)-1].Watermark) {
			return false
		}
		if records == nil {
			records = make([]Record, 0, min(max(cf.to-r.Offset, 1), maxBatchRecords))
		}
		records = append(records, *r)
		decodedBytes += r.decodedBytes()
		return true
	})
	if len(records) == 0 {
		return err
	}
	// The records before a damaged batch are good, but the rest of the fetch was not read.
	next, watermark := cf.to, cf.watermark.time
	if last := &records[len(records)-1]; err != nil {
		next, watermark = last.Offset+1, last.Watermark
	}
	if !flush(next, watermark) {
		return errLoopEnded
	}
	return err
}
