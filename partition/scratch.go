package partition

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"slices"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Scratch is a directory for what a compaction cannot hold in memory. One run uses it at a
// time. Nothing there is synced or outlives its run, so its owner clears it after a crash.
type Scratch struct {
	FS  vfs.FS
	Dir string
	// SpareBytes returns how much of the disk a run may take.
	SpareBytes func() int64
}

// Clear removes the directory.
func (s Scratch) Clear() error { return s.FS.RemoveAll(s.Dir) }

func (s Scratch) create(name string) (*scratchFile, error) {
	if err := s.FS.MkdirAll(s.Dir); err != nil {
		return nil, err
	}
	file, err := s.FS.Open(filepath.Join(s.Dir, name), vfs.Create)
	if err != nil {
		return nil, err
	}
	return &scratchFile{File: file}, nil
}

// scratchFile holds the blocks of any number of stacks.
type scratchFile struct {
	vfs.File
	size int64
}

func (f *scratchFile) empty() error {
	f.size = 0
	return f.Truncate(0)
}

// block is where some bytes of a stack are. The zero value is no block.
type block struct {
	position int64
	length   uint32
	checksum uint32
}

// A block ends with the position (8), length (4) and checksum (4) of the one below it.
const blockLinkBytes = 16

var errScratchDamaged = errors.New("the compaction's scratch file is damaged")

// stack is a pile of offsets in a scratch file, each with a tag of one fixed size. Only its
// top block is in memory, so it takes the same room however high it is. A copy of a
// stack that has been flushed can be popped without disturbing the original.
//
// An item is its tag, and its distance from the offset below it as a varint whose bytes are reversed.
type stack struct {
	file       *scratchFile
	blockBytes int
	top        []byte
	below      block
	// offset is that of the top item.
	offset int64
}

func (s *stack) isEmpty() bool { return len(s.top) == 0 && s.below.length == 0 }

func (s *stack) push(offset int64, tag []byte) error {
	if s.top == nil {
		s.top = make([]byte, 0, s.blockBytes+len(tag)+binary.MaxVarintLen64+blockLinkBytes)
	}
	var varint [binary.MaxVarintLen64]byte
	s.top = append(s.top, tag...)
	for i := binary.PutVarint(varint[:], offset-s.offset); i > 0; i-- {
		s.top = append(s.top, varint[i-1])
	}
	s.offset = offset
	if len(s.top) < s.blockBytes {
		return nil
	}
	return s.writeTop()
}

func (s *stack) writeTop() error {
	le := binary.LittleEndian
	data := le.AppendUint32(le.AppendUint32(le.AppendUint64(s.top, uint64(s.below.position)), s.below.length), s.below.checksum)
	if err := s.file.WriteAt([][]byte{data}, s.file.size); err != nil {
		return fmt.Errorf("write the compaction's scratch file: %w", err)
	}
	s.below, s.top = block{s.file.size, uint32(len(data)), crc32.ChecksumIEEE(data)}, data[:0]
	s.file.size += int64(len(data))
	return nil
}

// flush writes the top block, and frees its memory.
func (s *stack) flush() (err error) {
	if len(s.top) > 0 {
		err = s.writeTop()
	}
	s.top = nil
	return err
}

// pop removes the top item of a stack that is not empty, and fills tag.
func (s *stack) pop(tag []byte) (offset int64, err error) {
	if len(s.top) == 0 {
		if err := s.readTop(); err != nil {
			return 0, err
		}
	}
	var varint [binary.MaxVarintLen64]byte
	for i := 0; i == 0 || varint[i-1] >= 0x80; i++ {
		varint[i], s.top = s.top[len(s.top)-1], s.top[:len(s.top)-1]
	}
	distance, _ := binary.Varint(varint[:])
	rest := len(s.top) - len(tag)
	copy(tag, s.top[rest:])
	offset = s.offset
	s.top, s.offset = s.top[:rest], offset-distance
	return offset, nil
}

func (s *stack) readTop() error {
	data := slices.Grow(s.top, int(s.below.length))[:s.below.length]
	if _, err := s.file.ReadAt(data, s.below.position); err != nil {
		return fmt.Errorf("read the compaction's scratch file: %w", err)
	}
	if crc32.ChecksumIEEE(data) != s.below.checksum {
		return errScratchDamaged
	}
	le, link := binary.LittleEndian, data[len(data)-blockLinkBytes:]
	s.top, s.below = data[:len(data)-blockLinkBytes], block{int64(le.Uint64(link)), le.Uint32(link[8:]), le.Uint32(link[12:])}
	return nil
}
