package damage

import (
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// The layout of a journal file, from docs/storage.md.
const (
	journalSectorBytes = 512
	journalHeaderBytes = 8192
	// JournalBlockBytes is the unit of a journal's writes.
	JournalBlockBytes = 4096
)

// PickJournalByte returns a byte that the journal in a data directory has written since it was last emptied,
// and that is not padding. Half of the time it is in the last block. With no such byte, it gives io.EOF.
func PickJournalByte(disk vfs.FS, dir string, random *rand.Rand) (path string, offset int64, err error) {
	for _, path := range shuffled(Files(disk, filepath.Join(dir, "journal"), "[01]"), random) {
		data, err := vfs.ReadFile(disk, path)
		if err != nil {
			return "", 0, err
		}
		epoch := func(sector int) uint64 { return binary.LittleEndian.Uint64(data[sector+4:]) }
		from, end := journalHeaderBytes, journalHeaderBytes
		for end+journalSectorBytes <= len(data) && epoch(end) == epoch(0) {
			end += journalSectorBytes
		}
		if end == from {
			continue
		}
		if random.IntN(2) == 0 {
			from = max(from, end-JournalBlockBytes)
		}
		for { // Each sector has its epoch, which is not zero.
			if offset := from + random.IntN(end-from); data[offset] != 0 {
				return path, int64(offset), nil
			}
		}
	}
	return "", 0, fmt.Errorf("the journal in %s has nothing to damage: %w", dir, io.EOF)
}

func shuffled(paths []string, random *rand.Rand) []string {
	random.Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	return paths
}
