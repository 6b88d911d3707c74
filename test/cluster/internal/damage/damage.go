// Package damage flips bits in a broker's files, on a real disk or a simulated one.
package damage

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"path/filepath"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Files lists the paths below dir whose names match a pattern, sorted.
func Files(disk vfs.FS, dir, pattern string) (paths []string) {
	// This fails for a file, and for a directory that a running broker has just removed.
	names, _ := disk.ReadDir(dir)
	for _, name := range names {
		path := filepath.Join(dir, name)
		if matches, _ := filepath.Match(pattern, name); matches {
			paths = append(paths, path)
		}
		paths = append(paths, Files(disk, path, pattern)...)
	}
	return paths
}

// A Flip is one bit that was changed in a file.
type Flip struct {
	Path   string
	Offset int64

	disk vfs.FS
	// damaged is the byte after the change, behind some of those before it: other
	// data that is later written here is unlikely to match them all.
	damaged []byte
}

const flipContextBytes = 32

// Repaired reports whether the damaged byte has been overwritten or removed.
func (f Flip) Repaired() bool {
	file, err := f.disk.Open(f.Path, vfs.ReadOnly)
	if err != nil {
		return errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	now := make([]byte, len(f.damaged))
	_, err = file.ReadAt(now, f.Offset+1-int64(len(now)))
	return errors.Is(err, io.EOF) || err == nil && !bytes.Equal(now, f.damaged)
}

// FlipBit changes one bit, 0 to 7, of the byte at offset. A negative offset counts from the end.
func FlipBit(disk vfs.FS, path string, offset int64, bit int) (Flip, error) {
	file, err := disk.Open(path, vfs.ReadWrite)
	if err != nil {
		return Flip{}, err
	}
	defer file.Close()
	if offset < 0 {
		size, err := file.Size()
		if err != nil {
			return Flip{}, err
		}
		offset += size
	}
	before := max(min(offset, flipContextBytes), 0)
	data := make([]byte, before+1)
	if _, err := file.ReadAt(data, offset-before); err != nil {
		return Flip{}, fmt.Errorf("read byte %d of %s: %w", offset, path, err)
	}
	data[before] ^= 1 << bit
	return Flip{Path: path, Offset: offset, disk: disk, damaged: data}, file.WriteAt([][]byte{data[before:]}, offset)
}

// PickByte returns an offset in a file. In a Bolt file, which is mostly empty,
// it is that of a byte that is not zero. An empty file gives io.EOF.
func PickByte(disk vfs.FS, path string, random *rand.Rand) (int64, error) {
	data, err := vfs.ReadFile(disk, path)
	if err != nil {
		return 0, err
	}
	var offsets []int64
	isBolt := filepath.Ext(path) == ".db"
	for offset, b := range data {
		if b != 0 || !isBolt {
			offsets = append(offsets, int64(offset))
		}
	}
	if len(offsets) == 0 {
		return 0, fmt.Errorf("%s has nothing to damage: %w", path, io.EOF)
	}
	return offsets[random.IntN(len(offsets))], nil
}
