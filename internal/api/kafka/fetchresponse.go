package kafka

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/format/batch"
	"github.com/millpond-log/millpond/internal/storage/segment"
)

// A partition's batches are sent by reference if they have this size on average, and are otherwise
// copied. TLS makes a system call for each piece of a frame, where a bare socket takes them all in one.
const (
	referencedBytes    = 2 << 10
	referencedBytesTLS = 64 << 10
)

// The tags of a partition's leader, and of the response's list of leaders (KIP-951).
const (
	currentLeaderTag = 1
	nodeEndpointsTag = 0
)

// gathered is a response's frame in pieces. They are valid until release.
type gathered struct {
	pieces [][]byte
	bytes  int
	leases []segment.Lease
}

func (g *gathered) add(piece []byte) {
	g.pieces, g.bytes = append(g.pieces, piece), g.bytes+len(piece)
}

// release may be repeated.
func (g *gathered) release() {
	for i := range g.leases {
		g.leases[i].Release()
	}
	*g = gathered{}
}

// bytesBesideRecords is above what a response takes without records and aborted transactions.
func bytesBesideRecords(answers []*read) int {
	bytes := entryBytes * (1 + len(answers))
	for i, r := range answers {
		if i == 0 || r.topic != answers[i-1].topic {
			bytes += len(r.topic.name) + entryBytes
		}
	}
	return bytes
}

// fetchEncoder writes a Fetch response of version 4 to 18. kmsg would copy the records.
type fetchEncoder struct {
	gathered
	call  *call
	hints leaderHints
	// tail is what has been written since the last piece.
	tail            []byte
	version         int16
	flexible        bool
	referencedBytes int
}

// encodeFetch takes over the leases of the batches that it does not copy.
func encodeFetch(c *call, request *kmsg.FetchRequest, sessionID int32, answers []*read) gathered {
	e := fetchEncoder{call: c, version: request.Version, flexible: request.IsFlexible(), referencedBytes: referencedBytes}
	if c.conn.secured {
		e.referencedBytes = referencedBytesTLS
	}
	const abortedBytes = 17
	var topics [][]*read
	room := bytesBesideRecords(answers)
	for from, i := 0, 1; i <= len(answers); i++ {
		r := answers[i-1]
		room += len(r.result.Aborted) * abortedBytes
		if e.references(r) {
			room += len(r.result.Batches) * batch.HeaderBytes
		} else {
			room += r.result.Bytes()
		}
		if i == len(answers) || answers[i].topic != r.topic {
			topics, from = append(topics, answers[from:i]), i
		}
	}

	e.tail = kbin.AppendInt32(make([]byte, sizeBytes, room), c.correlationID)
	e.noTags()
	e.tail = kbin.AppendInt32(e.tail, 0) // the throttle time
	if e.version >= 7 {
		e.tail = kbin.AppendInt32(kbin.AppendInt16(e.tail, 0), sessionID)
	}
	e.length(len(topics))
	for _, partitions := range topics {
		e.topic(partitions[0].topic)
		e.length(len(partitions))
		for _, r := range partitions {
			e.partition(r)
		}
		e.noTags()
	}
	e.leaderAddresses()
	e.add(e.tail)
	binary.BigEndian.PutUint32(e.pieces[0], uint32(e.bytes-sizeBytes))
	return e.gathered
}

func (e *fetchEncoder) references(r *read) bool {
	return len(r.result.Batches) > 0 && r.result.Bytes() >= len(r.result.Batches)*e.referencedBytes
}

// length begins an array or a string of bytes, which is null if n is -1.
func (e *fetchEncoder) length(n int) {
	if e.flexible {
		e.tail = kbin.AppendUvarint(e.tail, uint32(n+1))
	} else {
		e.tail = kbin.AppendInt32(e.tail, int32(n))
	}
}

func (e *fetchEncoder) noTags() {
	if e.flexible {
		e.tail = append(e.tail, 0)
	}
}

// oneTag ends a structure that has one tagged field.
func (e *fetchEncoder) oneTag(tag byte, value []byte) {
	e.tail = append(kbin.AppendUvarint(append(e.tail, 1, tag), uint32(len(value))), value...)
}

func (e *fetchEncoder) topic(topic topicRef) {
	switch {
	case e.version >= firstTopicIDVersion:
		e.tail = append(e.tail, topic.id[:]...)
	case e.flexible:
		e.tail = kbin.AppendCompactString(e.tail, topic.name)
	default:
		e.tail = kbin.AppendString(e.tail, topic.name)
	}
}

// currentLeader ends a partition.
func (e *fetchEncoder) currentLeader(r *read) {
	if r.Err != nil && e.version >= firstHintedFetchVersion {
		if leader, found := e.hints.find(e.call, r.Topic, r.Partition, errorCode(r.Err)); found {
			e.oneTag(currentLeaderTag, append(kbin.AppendInt32(kbin.AppendInt32(nil, leader.LeaderID), leader.LeaderEpoch), 0))
			return
		}
	}
	e.noTags()
}

// leaderAddresses ends the response.
func (e *fetchEncoder) leaderAddresses() {
	if len(e.hints.brokers) == 0 {
		e.noTags()
		return
	}
	list := kbin.AppendCompactArrayLen(nil, len(e.hints.brokers))
	for _, b := range e.hints.brokers {
		list = kbin.AppendInt32(kbin.AppendCompactString(kbin.AppendInt32(list, b.NodeID), b.Host), b.Port)
		list = append(kbin.AppendCompactNullableString(list, b.Rack), 0)
	}
	e.oneTag(nodeEndpointsTag, list)
}

func (e *fetchEncoder) partition(r *read) {
	result := &r.result
	if r.Err != nil {
		r.dropBatches()
		result.HighWatermark, result.LastStable, result.LogStart = -1, -1, -1
	}
	e.tail = kbin.AppendInt16(kbin.AppendInt32(e.tail, r.Partition), errorCode(r.Err))
	e.tail = kbin.AppendInt64(kbin.AppendInt64(e.tail, result.HighWatermark), result.LastStable)
	if e.version >= 5 {
		e.tail = kbin.AppendInt64(e.tail, result.LogStart)
	}
	if r.Err == nil && r.request.Committed {
		e.length(len(result.Aborted))
		for _, aborted := range result.Aborted {
			e.tail = kbin.AppendInt64(kbin.AppendInt64(e.tail, aborted.ProducerID), aborted.FirstOffset)
			e.noTags()
		}
	} else {
		e.length(-1)
	}
	if e.version >= 11 {
		e.tail = kbin.AppendInt32(e.tail, r.preferred)
	}
	e.length(result.Bytes()) // never null, which librdkafka cannot read
	e.batches(r)
	e.currentLeader(r)
}

// batches writes what the log knows of each batch into a copy of its header.
func (e *fetchEncoder) batches(r *read) {
	referenced := e.references(r)
	for i := range r.result.Batches {
		b := &r.result.Batches[i]
		records := b.Data[batch.HeaderBytes:]
		e.tail = append(e.tail, b.Data[:batch.HeaderBytes]...)
		header := e.tail[len(e.tail)-batch.HeaderBytes:]
		batch.Stamp(header, b.Offset, r.epochOf(b.Term))
		if r.Topic.Settings.LogAppendTime {
			batch.SetAppendTime(header, records, b.AppendTimeMs) // KIP-32
		}
		if referenced {
			e.add(e.tail)
			e.add(records)
			e.tail = e.tail[len(e.tail):]
		} else {
			e.tail = append(e.tail, records...)
		}
	}
	if referenced {
		e.leases, r.result.Lease = append(e.leases, r.result.Lease), segment.Lease{}
	}
}
