package journal

import (
	"errors"
	"path/filepath"
	"strconv"
	"syscall"
	"unsafe"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const (
	fileCount = 2
	// formatSectors is how much of a file's growth is written at a time: little enough not to hold up a commit.
	formatSectors = 2048
)

func pathOf(dir string, i int) string { return filepath.Join(dir, strconv.Itoa(i)) }

// file writes one of the journal's files. It is not safe for concurrent use.
type file struct {
	fs   vfs.FS
	path string
	// handle is nil until the first reset.
	handle vfs.File
	// header is the last that was read or written. After a failure its epoch may be ahead of the disk's.
	header header
	buffer []byte
}

// sectors returns room for n sectors, aligned for direct I/O, until the next call.
func (f *file) sectors(n int) []byte {
	size := n * sectorBytes
	if size > len(f.buffer) {
		room := make([]byte, max(size, 2*len(f.buffer))+blockBytes)
		skip := int(-uintptr(unsafe.Pointer(&room[0])) % blockBytes)
		f.buffer = room[skip:][:len(room)-blockBytes]
	}
	return f.buffer[:size]
}

func (f *file) open() (err error) {
	exists, err := f.fs.Exists(f.path)
	if err == nil && !exists {
		err = f.create()
	}
	// A process that was killed may have left a name that is not durable yet.
	if err == nil && f.header.epoch == 0 {
		err = f.fs.SyncDir(filepath.Dir(f.path))
	}
	if err == nil {
		f.handle, err = f.fs.Open(f.path, vfs.Direct)
	}
	return err
}

func (f *file) create() error {
	if err := vfs.MkdirDurable(f.fs, filepath.Dir(f.path)); err != nil {
		return err
	}
	created, err := f.fs.Open(f.path, vfs.Create)
	if err != nil {
		return err
	}
	f.header = header{}
	return created.Close()
}

func (f *file) close() error {
	if f.handle == nil {
		return nil
	}
	return f.handle.Close()
}

// put writes sectors, from the given number on.
func (f *file) put(b []byte, number int) error {
	err := f.handle.WriteAt([][]byte{b}, int64(number)*sectorBytes)
	if !errors.Is(err, syscall.EINVAL) {
		return err
	}
	// Some file systems accept direct I/O only until it is tried.
	cached, err := f.fs.Open(f.path, vfs.ReadWrite)
	if err != nil {
		return err
	}
	_ = f.handle.Close() // It has written nothing that is unsynced.
	f.handle = cached
	return f.handle.WriteAt([][]byte{b}, int64(number)*sectorBytes)
}

// write makes records durable in the count sectors from first on.
func (f *file) write(first, count, tableBytes int, records []Record) error {
	b := f.sectors(count)
	encodeWrite(b, label{epoch: f.header.epoch, first: first, count: count, tableBytes: tableBytes}, records)
	if err := f.put(b, first); err != nil {
		return err
	}
	return f.handle.Sync()
}

func (f *file) writeHeader(h header) error {
	b := f.sectors(headerSectors)
	h.encode(b)
	if err := f.put(b, 0); err != nil {
		return err
	}
	return f.handle.Sync()
}

// reset durably empties the file. A spoilt one, whose sectors may not all be intact, is left with none.
func (f *file) reset(spoilt bool) error {
	if f.handle == nil {
		if err := f.open(); err != nil {
			return err
		}
	}
	f.header.epoch++
	if spoilt {
		f.header.sectors = 0
	}
	return f.writeHeader(f.header)
}

// grow gives an empty file this many sectors. After a failure it has to be reset.
func (f *file) grow(sectors int) error {
	grown := header{epoch: f.header.epoch, sectors: sectors}
	var err error
	for number := f.header.end(); number < grown.end() && err == nil; number += formatSectors {
		b := f.sectors(min(formatSectors, grown.end()-number))
		clear(b)
		label{}.seal(b, number)
		err = f.put(b, number)
	}
	if err == nil {
		err = f.handle.Sync()
	}
	if err != nil {
		_ = f.handle.Truncate(int64(f.header.end()) * sectorBytes) // Only to give the space back.
		return err
	}
	if err := f.writeHeader(grown); err != nil {
		return err
	}
	f.header = grown
	return nil
}
