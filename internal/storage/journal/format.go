package journal

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// A journal file is a run of sectors, each of which can be judged alone. Little-endian:
//
//	0     4       12      16      20           24      512
//	| crc | epoch | first | count | tableBytes | payload |
//
// crc covers the rest, and starts from the sector's number. A sector belongs to the write of count
// sectors that begins at sector first. Every sector of a file is written before the file is used,
// so one that a power cut kept a write from reaching is intact and has an earlier epoch, while one
// whose checksum fails is damaged.
//
// The payloads of a write, joined, hold a table of its records, their bytes, zeros, and the table
// again. The two tables share no sector, so a damaged sector does not hide whose bytes it held.
// An entry of the table is:
//
//	0      4         12       20      24          25
//	| salt | segment | offset | bytes | nameBytes | name |
//
// The first headerSectors are copies of the header. Its epoch is that of the writes that count, its
// count is the number of sectors that may hold them, and its payload begins with the magic.
const (
	sectorBytes       = 512
	sectorHeaderBytes = 24
	payloadBytes      = sectorBytes - sectorHeaderBytes
	// A write is whole blocks, so that it never touches a page or a physical sector that holds an earlier one.
	blockSectors    = 8
	blockBytes      = blockSectors * sectorBytes
	headerSectors   = 2 * blockSectors
	entryFixedBytes = 25
	magic           = "MPJL"
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	byteOrder  = binary.LittleEndian
)

// Record says that a segment file holds certain bytes.
type Record struct {
	// Log is the name of the log's directory, and Salt tells the log from others that have had that name.
	// A record that has been voided has VoidSalt.
	Log  string
	Salt uint32
	// Segment is the segment's first index.
	Segment       uint64
	Offset, Bytes int64
	// Data is the bytes, in pieces. It is nil in a record whose bytes were found damaged.
	Data [][]byte
}

func (r *Record) entryBytes() int { return entryFixedBytes + len(r.Log) }

// label is what a sector says of itself.
type label struct {
	epoch                    uint64
	first, count, tableBytes int
}

// seal labels the sectors in b, which are those from the given number on, and sums them.
func (l label) seal(b []byte, number int) {
	for sector := range slices.Chunk(b, sectorBytes) {
		byteOrder.PutUint64(sector[4:], l.epoch)
		byteOrder.PutUint32(sector[12:], uint32(l.first))
		byteOrder.PutUint32(sector[16:], uint32(l.count))
		byteOrder.PutUint32(sector[20:], uint32(l.tableBytes))
		byteOrder.PutUint32(sector, crc32.Update(uint32(number), castagnoli, sector[4:]))
		number++
	}
}

// labelOf reads a sector of the file whose bytes are image. It fails if the sector is damaged or missing.
func labelOf(image []byte, number int) (label, bool) {
	if (number+1)*sectorBytes > len(image) {
		return label{}, false
	}
	sector := image[number*sectorBytes:][:sectorBytes]
	return label{
		epoch: byteOrder.Uint64(sector[4:]), first: int(byteOrder.Uint32(sector[12:])),
		count: int(byteOrder.Uint32(sector[16:])), tableBytes: int(byteOrder.Uint32(sector[20:])),
	}, byteOrder.Uint32(sector) == crc32.Update(uint32(number), castagnoli, sector[4:])
}

// header is the state of a file. The zero header is that of a file which has none.
type header struct {
	epoch uint64
	// sectors is how many follow the header.
	sectors int
}

func (h header) end() int { return headerSectors + h.sectors }

func (h header) encode(b []byte) {
	clear(b)
	for sector := range slices.Chunk(b, sectorBytes) {
		copy(sector[sectorHeaderBytes:], magic)
	}
	label{epoch: h.epoch, count: h.sectors}.seal(b, 0)
}

// decodeHeader returns the newest copy. They differ only if a write of them was interrupted, and either is then true.
func decodeHeader(image []byte) (newest header) {
	for number := range headerSectors {
		l, ok := labelOf(image, number)
		if !ok || string(image[number*sectorBytes+sectorHeaderBytes:][:len(magic)]) != magic || l.count%blockSectors != 0 {
			continue
		}
		if l.epoch > newest.epoch || l.epoch == newest.epoch && l.count > newest.sectors {
			newest = header{epoch: l.epoch, sectors: l.count}
		}
	}
	return newest
}

// sectorsFor returns the length of a write.
func sectorsFor(tableBytes, dataBytes int) int {
	const blockPayloadBytes = blockSectors * payloadBytes
	return (2*tableBytes + dataBytes + blockPayloadBytes - 1) / blockPayloadBytes * blockSectors
}

// encodeWrite fills b, which has l.count sectors.
func encodeWrite(b []byte, l label, records []Record) {
	table := make([]byte, 0, l.tableBytes)
	for _, r := range records {
		table = byteOrder.AppendUint32(table, r.Salt)
		table = byteOrder.AppendUint64(table, r.Segment)
		table = byteOrder.AppendUint64(table, uint64(r.Offset))
		table = byteOrder.AppendUint32(table, uint32(r.Bytes))
		table = append(append(table, byte(len(r.Log))), r.Log...)
	}
	clear(b)
	at := putPayload(b, 0, table)
	for _, r := range records {
		for _, piece := range r.Data {
			at = putPayload(b, at, piece)
		}
	}
	putPayload(b, l.count*payloadBytes-len(table), table)
	l.seal(b, l.first)
}

// putPayload copies data to a place in the joined payloads of b, and returns the place after it.
func putPayload(b []byte, at int, data []byte) int {
	for len(data) > 0 {
		sector := b[at/payloadBytes*sectorBytes:][:sectorBytes]
		n := copy(sector[sectorHeaderBytes+at%payloadBytes:], data)
		at, data = at+n, data[n:]
	}
	return at
}

// decodeTable returns records without their Data.
func decodeTable(table []byte) (records []Record, ok bool) {
	for len(table) > 0 {
		if len(table) < entryFixedBytes || len(table) < entryFixedBytes+int(table[24]) {
			return nil, false
		}
		r := Record{
			Salt: byteOrder.Uint32(table), Segment: byteOrder.Uint64(table[4:]), Offset: int64(byteOrder.Uint64(table[12:])),
			Bytes: int64(byteOrder.Uint32(table[20:])), Log: string(table[entryFixedBytes:][:table[24]]),
		}
		if r.Offset < 0 || r.Offset+r.Bytes < 0 {
			return nil, false
		}
		records, table = append(records, r), table[r.entryBytes():]
	}
	return records, true
}
