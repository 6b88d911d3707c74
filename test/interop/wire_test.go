//go:build interop

package interop

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millpond-log/millpond/internal/testkit"
)

// A wire is a connection on which requests go out exactly as written. A client
// library would retry, or repair, the mistakes that the edge cases are about.
type wire struct {
	t    *testing.T
	conn net.Conn
	sent int32
}

func dial(t *testing.T, addr string) *wire {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	return &wire{t: t, conn: conn}
}

// exchange sends a request at a version and waits for its response.
func exchange[Response kmsg.Response](w *wire, version int16, request kmsg.Request) Response {
	w.t.Helper()
	w.sent++
	request.SetVersion(version)
	testkit.Must(w.t, w.conn.SetDeadline(time.Now().Add(patience)))
	_, err := w.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("edges")).AppendRequest(nil, request, w.sent))
	testkit.Must(w.t, err)

	var header struct{ SizeBytes, CorrelationID int32 }
	if err := binary.Read(w.conn, binary.BigEndian, &header); err != nil || header.CorrelationID != w.sent {
		w.t.Fatalf("%s request %d got the header %+v: %v", kmsg.NameForKey(request.Key()), w.sent, header, err)
	}
	body := make([]byte, header.SizeBytes-4)
	_, err = io.ReadFull(w.conn, body)
	testkit.Must(w.t, err)
	response := request.ResponseKind()
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:] // The header's count of tags, which is 0.
	}
	testkit.Must(w.t, response.ReadFrom(body))
	return response.(Response)
}

// A producer is the identity that a batch carries.
type producer struct {
	id    int64
	epoch int16
}

var anonymous = producer{-1, -1}

// Bits of a batch's attributes.
const (
	transactionalBit = 0x10
	controlBit       = 0x20
)

// encodeBatch returns a batch of one record with a value of valueBytes.
func encodeBatch(p producer, sequence int32, attributes int16, valueBytes int) []byte {
	record := kmsg.Record{Value: make([]byte, valueBytes)}
	record.Length = int32(len(record.AppendTo(nil)) - 1) // A length of 0 took one byte.
	now := time.Now().UnixMilli()
	batch := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, Attributes: attributes, FirstTimestamp: now, MaxTimestamp: now,
		ProducerID: p.id, ProducerEpoch: p.epoch, FirstSequence: sequence, NumRecords: 1, Records: record.AppendTo(nil),
	}
	const lengthAt, crcAt = 8, 17 // Each covers what follows it.
	data := batch.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-lengthAt-4))
	binary.BigEndian.PutUint32(data[crcAt:], crc32.Checksum(data[crcAt+4:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}
