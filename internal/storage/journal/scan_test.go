package journal

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
)

// sampleSizes has the sizes of the records of each write of the sample.
var sampleSizes = [][]int{{10}, {600, 1, 3000, 700}, {100, 1500}}

// sample returns a file in its second epoch, before and after its last write, which ends at the sector end.
func sample() (before, after []byte, records []Record, end int) {
	h := header{epoch: 2, sectors: 6 * blockSectors}
	after = make([]byte, h.end()*sectorBytes)
	h.encode(after[:headerSectors*sectorBytes])
	// One write of the first epoch filled it.
	old := makeRecord(99, 20_000)
	encodeWrite(after[headerSectors*sectorBytes:], label{1, headerSectors, h.sectors, old.entryBytes()}, []Record{old})
	end = headerSectors
	for _, sizes := range sampleSizes {
		before = slices.Clone(after)
		b := batch{half: &half{file: file{header: h}}, first: end}
		for _, size := range sizes {
			records = append(records, makeRecord(len(records), size))
			b.add(records[len(records)-1])
		}
		encodeWrite(after[end*sectorBytes:][:b.sectors()*sectorBytes], label{h.epoch, end, b.sectors(), b.tableBytes}, b.records)
		end += b.sectors()
	}
	return before, after, records, end
}

// count returns how many of the records are intact in c, and how many are named but damaged. It fails on any other.
func count(t *testing.T, c Contents, records []Record) (intact, damaged int) {
	t.Helper()
	for _, want := range records {
		got := c.Records[want.Log]
		if len(got) == 1 && got[0].Data == nil {
			want.Data = nil
			damaged++
		} else if len(got) > 0 {
			intact++
		}
		if len(got) > 0 && !reflect.DeepEqual(got, []Record{want}) {
			t.Fatalf("the record of %s has changed", want.Log)
		}
	}
	if intact+damaged != len(c.Records) {
		t.Fatalf("%d logs have records, and %d of them should", len(c.Records), intact+damaged)
	}
	return intact, damaged
}

func TestATornWriteIsNoDamage(t *testing.T) {
	before, after, records, end := sample()
	const all = 1<<blockSectors - 1
	for landed := range all + 1 {
		image := slices.Clone(before)
		for i := range blockSectors {
			if at := (end - blockSectors + i) * sectorBytes; landed&(1<<i) != 0 {
				copy(image[at:], after[at:][:sectorBytes])
			}
		}
		want := len(records)
		if landed != all {
			want -= len(sampleSizes[len(sampleSizes)-1])
		}
		c := scan(image)
		if intact, damaged := count(t, c, records); intact != want || damaged > 0 || c.Damaged || c.Incomplete {
			t.Fatalf("with the sectors %08b, %d records are intact and %d damaged; incomplete: %t", landed, intact, damaged, c.Incomplete)
		}
	}
}

func TestAFlippedBitCostsOnlyTheRecordsInItsSectorAndNamesThem(t *testing.T) {
	_, good, records, _ := sample()
	hits := 0
	for offset := 0; offset < len(good); offset += 23 {
		image := slices.Clone(good)
		image[offset] ^= 1 << (offset % 8)
		c := scan(image)
		intact, damaged := count(t, c, records)
		if intact+damaged != len(records) || damaged > 3 || c.Incomplete || c.Damaged != (offset >= headerSectors*sectorBytes) {
			t.Fatalf("after a flip in byte %d, %d records are intact and %d damaged; incomplete: %t", offset, intact, damaged, c.Incomplete)
		}
		hits += damaged
	}
	if hits == 0 {
		t.Error("no flip hit a record")
	}
}

func TestNoRecordVanishesUnnoticed(t *testing.T) {
	_, good, records, end := sample()
	check := func(what string, number int, image []byte) {
		t.Helper()
		c := scan(image)
		if intact, damaged := count(t, c, records); intact+damaged < len(records) && !c.Incomplete {
			t.Fatalf("%s at sector %d passes for a file of %d records", what, number, intact+damaged)
		}
	}
	for number := range len(good) / sectorBytes {
		check("an end", number, slices.Clone(good[:number*sectorBytes]))
		for _, length := range []int{1, blockSectors, 3 * blockSectors} {
			image := slices.Clone(good)
			clear(image[number*sectorBytes : min((number+length)*sectorBytes, len(image))])
			check("a run of zeros", number, image)
		}
		if headerSectors <= number && number < end-2*blockSectors {
			image := slices.Clone(good)
			label{epoch: 1}.seal(image[number*sectorBytes:][:blockBytes], number)
			check("a write that the disk dropped", number, image)
		}
	}
}

// The sectors are summed after the change, or few inputs would get past their checksums.
func FuzzScan(f *testing.F) {
	_, good, _, _ := sample()
	for _, offset := range []int{4, 16, 8192 + 12, 8192 + 16, 8192 + 20, 8192 + 24 + 20, 12288 + 24 + 24} {
		f.Add(uint16(offset), []byte{0xff, 0xff, 0xff, 0x7f}, uint8(8), uint16(len(good)))
	}
	f.Fuzz(func(t *testing.T, offset uint16, change []byte, sectors uint8, length uint16) {
		image := bytes.Clone(good)
		for at := int(offset); at < len(image) && sectors > 0; at, sectors = at+sectorBytes, sectors-1 {
			copy(image[at:], change)
		}
		for number := range len(image) / sectorBytes {
			l, _ := labelOf(image, number)
			l.seal(image[number*sectorBytes:][:sectorBytes], number)
		}
		for _, records := range scan(image[:min(int(length), len(image))]).Records {
			for _, r := range records {
				if r.Offset < 0 || r.Data != nil && int64(len(r.Data[0])) != r.Bytes {
					t.Fatalf("a record of %d bytes at %d has other data", r.Bytes, r.Offset)
				}
			}
		}
	})
}
