package segment

import (
	"encoding/binary"
	"hash/crc32"
)

// A segment file is a run of frames and nothing else. Little-endian:
//
//	0     4     5    6    8      16    24      32       36       40       44
//	| crc | ver |kind|zero| index | term | synced | headLen | bodyLen | payCRC | head | body |
//
// crc covers bytes 4 to 44 and starts from the log's salt, which no client
// knows, so that payload bytes cannot pass for a header.
const (
	headerBytes   = 44
	versionOffset = 4
	frameVersion  = 1
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	byteOrder  = binary.LittleEndian
)

type header struct {
	index, term uint64
	// synced is the last index known to be durable when the frame was written.
	synced               uint64
	headBytes, bodyBytes uint32
	payloadCRC           uint32
	kind                 uint8
}

func headerOf(e Entry, synced uint64) header {
	return header{
		index: e.Index, term: e.Term, synced: synced, kind: e.Kind,
		headBytes: uint32(len(e.Head)), bodyBytes: uint32(len(e.Body)),
		payloadCRC: e.Sum(),
	}
}

func (h header) Position() Position { return Position{Term: h.term, Index: h.index} }

func (h header) frameBytes() int64 { return headerBytes + int64(h.headBytes) + int64(h.bodyBytes) }

func (e Entry) frameBytes() int64 { return headerBytes + int64(len(e.Head)) + int64(len(e.Body)) }

func (h header) appendTo(b []byte, salt uint32) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0, frameVersion, h.kind, 0, 0)
	b = byteOrder.AppendUint64(b, h.index)
	b = byteOrder.AppendUint64(b, h.term)
	b = byteOrder.AppendUint64(b, h.synced)
	b = byteOrder.AppendUint32(b, h.headBytes)
	b = byteOrder.AppendUint32(b, h.bodyBytes)
	b = byteOrder.AppendUint32(b, h.payloadCRC)
	byteOrder.PutUint32(b[start:], crc32.Update(salt, castagnoli, b[start+versionOffset:]))
	return b
}

// headerVersion returns the version of the header that b starts with, or 0 if
// its checksum fails.
func headerVersion(b []byte, salt uint32) uint8 {
	if len(b) < headerBytes || byteOrder.Uint32(b) != crc32.Update(salt, castagnoli, b[versionOffset:headerBytes]) {
		return 0
	}
	return b[versionOffset]
}

func decodeHeader(b []byte, salt uint32) (header, bool) {
	if headerVersion(b, salt) != frameVersion || byteOrder.Uint16(b[6:]) != 0 {
		return header{}, false
	}
	h := header{
		kind:       b[5],
		index:      byteOrder.Uint64(b[8:]),
		term:       byteOrder.Uint64(b[16:]),
		synced:     byteOrder.Uint64(b[24:]),
		headBytes:  byteOrder.Uint32(b[32:]),
		bodyBytes:  byteOrder.Uint32(b[36:]),
		payloadCRC: byteOrder.Uint32(b[40:]),
	}
	return h, h.frameBytes() <= headerBytes+MaxEntryBytes
}

// decodePayload returns the entry that h and payload make. It aliases payload.
func decodePayload(h header, payload []byte) (Entry, bool) {
	if int64(len(payload)) != h.frameBytes()-headerBytes || crc32.Checksum(payload, castagnoli) != h.payloadCRC {
		return Entry{}, false
	}
	return Entry{
		Index: h.index, Term: h.term, Kind: h.kind, Checksum: h.payloadCRC,
		Head: clipped(payload[:h.headBytes]), Body: clipped(payload[h.headBytes:]),
	}, true
}

// clipped returns b such that appending to it cannot overwrite its neighbours.
func clipped(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	return b[:len(b):len(b)]
}

// encodeFrames returns the buffers of one vectored write. Bodies are not copied.
func encodeFrames(entries []Entry, salt uint32, synced uint64) [][]byte {
	size := 0
	for _, e := range entries {
		size += headerBytes + len(e.Head)
	}
	small := make([]byte, 0, size)
	buffers := make([][]byte, 0, 2*len(entries))
	for _, e := range entries {
		start := len(small)
		small = append(headerOf(e, synced).appendTo(small, salt), e.Head...)
		buffers = append(buffers, small[start:], e.Body)
	}
	return buffers
}
