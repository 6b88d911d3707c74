package client

import (
	"cmp"
	"time"
)

// Record is one entry of a partition.
type Record struct {
	Topic string
	// Partition is set by reads. A producer ignores it, unless its Partitioner
	// is [ExplicitPartition].
	Partition int32
	// Offset is set by reads.
	Offset int64
	// A nil Key or Value differs from an empty one. In a record that was read,
	// they are the caller's to keep, but share memory with neighbouring records:
	// copy what will be kept for long.
	Key, Value []byte
	Headers    []Header
	// EventTime is kept to the millisecond. A producer replaces the zero value
	// with the present.
	EventTime time.Time
	// AppendTime is when the broker stored the record. It is set by reads, and
	// never goes backwards within a partition.
	AppendTime time.Time
	// Watermark is how far event time has come for the reader, with this record
	// counted: the least watermark of its partitions that are not idle, less its
	// Lateness. It is set by reads, is zero while there is none, and never goes back.
	Watermark time.Time
}

// Header is a named value attached to a record. Names may repeat. A record has at most 65,536.
type Header struct {
	Key   string
	Value []byte
}

// payloadBytes is the size that a topic's max.message.bytes limits.
func (r *Record) payloadBytes() int {
	n := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

// decodedBytes is the payload and the list of headers, which can be 20 times their size in a batch.
func (r *Record) decodedBytes() int {
	const headerBytes = 40
	return r.payloadBytes() + len(r.Headers)*headerBytes
}

// Clock chooses one of a record's two times.
type Clock int

// The clocks.
const (
	AppendClock Clock = iota
	EventClock
)

func (c Clock) timeOf(r *Record) time.Time {
	if c == EventClock {
		return r.EventTime
	}
	return r.AppendTime
}

// TopicPartition names one partition.
type TopicPartition struct {
	Topic     string
	Partition int32
}

func (tp TopicPartition) compare(other TopicPartition) int {
	return cmp.Or(cmp.Compare(tp.Topic, other.Topic), cmp.Compare(tp.Partition, other.Partition))
}
