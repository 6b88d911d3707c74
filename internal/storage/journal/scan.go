package journal

import (
	"errors"
	"io"
	"io/fs"
	"slices"
	"syscall"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Contents is what one file of a journal holds.
type Contents struct {
	// Records has each log's records, oldest first.
	Records map[string][]Record
	// Incomplete says that the file may have held other records, of any log.
	Incomplete bool
	// Damaged says that some of the file is unreadable or missing, though perhaps nothing that mattered.
	Damaged bool

	header header
	// writes has the same records as they lie in the file.
	writes []storedWrite
}

type storedWrite struct {
	label
	records []Record
}

// Read returns the contents of the files of the journal in dir, and changes nothing. Unless the
// journal is required (see Config), a file without records is taken for one that was never finished.
func Read(files vfs.FS, dir string, required bool) (all [fileCount]Contents, err error) {
	for i := range all {
		if all[i], err = readContents(files, pathOf(dir, i), required); err != nil {
			break
		}
	}
	return all, err
}

func readContents(files vfs.FS, path string, required bool) (Contents, error) {
	image, err := readImage(files, path)
	if err != nil {
		return Contents{}, err
	}
	c := scan(image)
	if !required && len(c.Records) == 0 {
		return Contents{}, nil
	}
	return c, nil
}

// readImage returns a file's bytes, with zeros for those that the disk cannot read. A missing file has none.
func readImage(files vfs.FS, path string) ([]byte, error) {
	file, err := files.Open(path, vfs.ReadOnly)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	size, err := file.Size()
	if err != nil {
		return nil, err
	}
	defer file.Uncache(size)
	image := make([]byte, size)
	if _, err = file.ReadAt(image, 0); !errors.Is(err, syscall.EIO) {
		return image, err
	}
	offset := int64(0)
	for block := range slices.Chunk(image, blockBytes) {
		if _, err := file.ReadAt(block, offset); errors.Is(err, syscall.EIO) {
			clear(block)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		offset += blockBytes
	}
	return image, nil
}

type sectorState uint8

const (
	damaged sectorState = iota
	// stale is intact, and has not been written in this epoch.
	stale
	current
)

// scan reads a file's bytes. It rearranges them, and the records alias them.
//
// Writes follow one another, each begun only once the one before is durable. So all but the last were
// acknowledged, and the last may have been unless one of its sectors is stale.
func scan(image []byte) Contents {
	c := Contents{Records: map[string][]Record{}, header: decodeHeader(image)}
	if c.header.epoch == 0 {
		c.Incomplete, c.Damaged = true, true
		return c
	}
	states, writes := survey(image, c.header)
	c.Damaged = len(states) < c.header.end() || slices.Contains(states[headerSectors:], damaged)
	next := headerSectors
	for i, w := range writes {
		c.Incomplete = c.Incomplete || w.first != next
		next = w.first + w.count
		if next > len(states) {
			// The file is cut short within this write.
			c.Incomplete = true
			return c
		}
		own := states[w.first:next]
		if i == len(writes)-1 && slices.Contains(own, stale) {
			return c
		}
		records, ok := decodeWrite(image[w.first*sectorBytes:next*sectorBytes], w.tableBytes, own)
		c.Incomplete = c.Incomplete || !ok
		c.writes = append(c.writes, storedWrite{w, records})
		for _, r := range records {
			c.Records[r.Log] = append(c.Records[r.Log], r)
		}
	}
	// Only a stale sector shows that no write follows.
	following := states[next:min(next+blockSectors, len(states))]
	c.Incomplete = c.Incomplete || next < c.header.end() && !slices.Contains(following, stale)
	return c
}

// survey judges the sectors that a file has, and lists the writes that the current ones belong to.
func survey(image []byte, h header) (states []sectorState, writes []label) {
	states = make([]sectorState, max(min(h.end(), len(image)/sectorBytes), headerSectors))
	last := label{first: headerSectors}
	for number := headerSectors; number < len(states); number++ {
		l, intact := labelOf(image, number)
		switch {
		case !intact || l.epoch > h.epoch:
		case l.epoch < h.epoch:
			states[number] = stale
		case number >= l.first+l.count:
		case l == last:
			states[number] = current
		case last.first+last.count <= l.first && l.first <= number:
			states[number], last, writes = current, l, append(writes, l)
		}
	}
	return states, writes
}

// decodeWrite returns the records of the write whose sectors are b. It fails if neither table is readable.
func decodeWrite(b []byte, tableBytes int, states []sectorState) ([]Record, bool) {
	payload := b[:0]
	for sector := range slices.Chunk(b, sectorBytes) {
		payload = append(payload, sector[sectorHeaderBytes:]...)
	}
	// part returns nil unless all of it is intact.
	part := func(from, to int) []byte {
		if slices.ContainsFunc(states[from/payloadBytes:(to+payloadBytes-1)/payloadBytes], func(s sectorState) bool { return s != current }) {
			return nil
		}
		return payload[from:to:to]
	}
	dataEnd := len(payload) - tableBytes
	if dataEnd < tableBytes {
		return nil, false
	}
	table := part(0, tableBytes)
	if table == nil {
		table = part(dataEnd, len(payload))
	}
	records, ok := decodeTable(table)
	if table == nil || !ok {
		return nil, false
	}
	at := tableBytes
	for i, r := range records {
		end := at + int(r.Bytes)
		if end > dataEnd {
			return nil, false
		}
		if data := part(at, end); data != nil {
			records[i].Data = [][]byte{data}
		}
		at = end
	}
	return records, true
}
