package kafka

import (
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// layouts has the shape of every request, in the versions that are served. It lets
// a request's items be counted before kmsg allocates for them. A test holds it to what kmsg encodes.
var layouts = func() map[kmsg.Key][]field {
	i8, i16, i32, i64, id := fixed(1), fixed(2), fixed(4), fixed(8), fixed(16)
	text, blob := sized(2), sized(4)
	return map[kmsg.Key][]field{
		kmsg.AddOffsetsToTxn:    {text, i64, i16, text},
		kmsg.AddPartitionsToTxn: {text, i64, i16, structs(text, array(i32))},
		kmsg.ApiVersions:        {since(3, text), since(3, text)},
		kmsg.CreatePartitions:   {structs(text, i32, structs(array(i32))), i32, i8},
		kmsg.CreateTopics:       {structs(text, i32, i16, structs(i32, array(i32)), structs(text, text)), i32, i8},
		kmsg.DeleteGroups:       {array(text)},
		kmsg.DeleteRecords:      {structs(text, structs(i32, i64)), i32},
		kmsg.DeleteTopics:       {until(5, array(text)), since(6, structs(text, id)), i32},
		kmsg.DescribeCluster:    {i8, since(1, i8), since(2, i8)},
		kmsg.DescribeConfigs:    {structs(i8, text, array(text)), i8, since(3, i8)},
		kmsg.DescribeGroups:     {array(text), since(3, i8)},
		kmsg.EndTxn:             {text, i64, i16, i8},
		kmsg.Fetch: {
			i32, i32, i32, i32, i8, since(7, i32), since(7, i32), structs(text, structs(i32, since(9, i32), i64, since(12, i32), since(5, i64), i32)), since(7, structs(text, array(i32))), since(11, text)},
		kmsg.FindCoordinator:         {until(3, text), since(1, i8), since(4, array(text))},
		kmsg.Heartbeat:               {text, i32, text, since(3, text)},
		kmsg.IncrementalAlterConfigs: {structs(i8, text, structs(text, i8, text)), i8},
		kmsg.InitProducerID:          {text, i32, since(3, i64), since(3, i16)},
		kmsg.JoinGroup:               {text, i32, since(1, i32), text, since(5, text), text, structs(text, blob), since(8, text)},
		kmsg.LeaveGroup:              {text, until(2, text), since(3, structs(text, text, since(5, text)))},
		kmsg.ListGroups:              {since(4, array(text))},
		kmsg.ListOffsets:             {i32, since(2, i8), structs(text, structs(i32, since(4, i32), i64))},
		kmsg.Metadata:                {structs(since(10, id), text), since(4, i8), since(8, until(10, i8)), since(8, i8)},
		kmsg.OffsetCommit:            {text, i32, text, since(7, text), until(4, i64), structs(text, structs(i32, i64, since(6, i32), text))},
		kmsg.OffsetDelete:            {text, structs(text, structs(i32))},
		kmsg.OffsetFetch:             {until(7, text), until(7, structs(text, array(i32))), since(8, structs(text, structs(text, array(i32)))), since(7, i8)},
		kmsg.OffsetForLeaderEpoch:    {since(3, i32), structs(text, structs(i32, i32, i32))},
		kmsg.Produce:                 {since(3, text), i16, i32, structs(text, structs(i32, blob))},
		kmsg.SASLAuthenticate:        {blob},
		kmsg.SASLHandshake:           {text},
		kmsg.SyncGroup:               {text, i32, text, since(3, text), since(5, text), since(5, text), structs(text, blob)},
		kmsg.TxnOffsetCommit:         {text, text, i64, i16, since(3, i32), since(3, text), since(3, text), structs(text, structs(i32, i64, since(2, i32), text))},
	}
}()

// field steps over one field of a request.
type field func(*walker)

func fixed(bytes int) field { return func(w *walker) { w.take(bytes) } }

// sized is a string or bytes, whose length takes lengthBytes in versions that are not flexible.
func sized(lengthBytes int) field { return func(w *walker) { w.take(w.length(lengthBytes)) } }

func array(item field) field { return func(w *walker) { w.repeat(w.length(4), item) } }

func structs(fields ...field) field { return array(func(w *walker) { w.structure(fields) }) }

func since(version int16, f field) field {
	return func(w *walker) {
		if w.version >= version {
			f(w)
		}
	}
}

func until(version int16, f field) field {
	return func(w *walker) {
		if w.version <= version {
			f(w)
		}
	}
}

// A few bytes on the wire can become a struct of dozens, or for a tag a map of
// hundreds. So a request's elements (topics, partitions, tags) are limited as well as its bytes.
const (
	maxElements = 50_000
	// tagElements is what a tag counts for, besides one for each of its bytes, which may hold more tags.
	tagElements = 4
)

// walker steps over a request and counts its elements, without allocating. Once it is bad it holds no more bytes.
type walker struct {
	rest     []byte
	version  int16
	flexible bool
	elements int
	bad      bool
}

func (w *walker) fail() { w.rest, w.bad = nil, true }

func (w *walker) take(count int) []byte {
	if count > len(w.rest) {
		w.fail()
		return nil
	}
	taken := w.rest[:count]
	w.rest = w.rest[count:]
	return taken
}

func (w *walker) uvarint() int {
	value, size := binary.Uvarint(w.rest)
	if size <= 0 || size > binary.MaxVarintLen32 || value >= 1<<31 {
		w.fail()
		return 0
	}
	w.rest = w.rest[size:]
	return int(value)
}

// length reads that of a string, an array or bytes. Null is 0.
func (w *walker) length(lengthBytes int) int {
	if w.flexible {
		return max(w.uvarint()-1, 0)
	}
	switch b := w.take(lengthBytes); len(b) {
	case 2:
		return max(int(int16(binary.BigEndian.Uint16(b))), 0)
	case 4:
		return max(int(int32(binary.BigEndian.Uint32(b))), 0)
	}
	return 0
}

// repeat stops early once there are too many elements.
func (w *walker) repeat(count int, item field) {
	if count > len(w.rest) {
		w.fail()
		return
	}
	for w.elements += count; count > 0 && !w.bad && w.elements <= maxElements; count-- {
		item(w)
	}
}

func (w *walker) structure(fields []field) {
	for _, f := range fields {
		f(w)
	}
	w.tags()
}

func (w *walker) tags() {
	if w.flexible {
		w.repeat(w.uvarint(), func(w *walker) {
			w.uvarint()
			w.elements += tagElements - 1 + len(w.take(w.uvarint()))
		})
	}
}
