package faultfs

import (
	"bytes"
	"errors"
	"os"
	"slices"

	"github.com/millpond-log/millpond/internal/storage/vfs"
)

const (
	pageBytes   = vfs.BoltPageBytes
	headerBytes = 2 * pageBytes
)

// boltFile gives Bolt a copy of a file, in which nothing fails or waits. After each
// transaction it makes Bolt's changes to the file itself, with the calls of Bolt's
// Tx.Commit in their order: grow and sync, write pages and sync, write a header and
// sync. By then Bolt holds none of its mutexes.
//
// Bolt does not hear of a failure, so it must not be used after one.
type boltFile struct {
	file *file
	copy *os.File
	// image is what the copy holds between transactions. Spare is room for another.
	image, spare []byte
}

// OpenBolt implements vfs.FS.
func (f *FS) OpenBolt(path string, mode vfs.Mode) (vfs.BoltFile, error) {
	file, err := f.open(path, mode)
	if err != nil {
		return nil, err
	}
	file.writeUnit = pageBytes // The kernel copies a page whole, or not at all.
	b := &boltFile{file: file}
	if b.copy, err = namelessFile(); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.copies[b.copy] = struct{}{}
	return b, nil
}

func (b *boltFile) Descriptor() (*os.File, bool) { return b.copy, true }

func (b *boltFile) Transact(use func() error) error {
	lost, err := b.refresh()
	if err != nil {
		return err
	}
	if err := use(); err != nil {
		return err
	}
	info, err := b.copy.Stat()
	if err != nil {
		return err
	}
	before, after := b.image, slices.Grow(b.spare[:0], int(info.Size()))[:info.Size()]
	if _, err := b.copy.ReadAt(after, 0); err != nil {
		return err
	}
	b.image, b.spare = after, before
	return b.commit(before, after, lost)
}

// refresh shows Bolt the damage that was done to the file behind its back, as its
// mapping would. It returns the ranges that a failed sync has lost.
func (b *boltFile) refresh() (lost []extent, err error) {
	err = b.file.fs.powered(OpRead, b.file.path, func() (err error) {
		lost = slices.Clone(b.file.node.stale)
		for _, e := range b.file.node.edits {
			if e.lost {
				lost = append(lost, e.extent)
			}
		}
		b.spare, err = vfs.ReadAll(b.file.real, b.spare)
		return err
	})
	if err != nil || bytes.Equal(b.spare, b.image) {
		return lost, err
	}
	b.image, b.spare = b.spare, b.image
	_, err = b.copy.WriteAt(b.image, 0)
	return lost, errors.Join(err, b.copy.Truncate(int64(len(b.image))))
}

func (b *boltFile) commit(before, after []byte, lost []extent) error {
	headers := changedPages(before, after, 0, min(headerBytes, len(after)))
	if len(headers) == 0 {
		return nil
	}
	if len(headers) > 1 && len(before) > 0 {
		return errors.New("faultfs: Bolt committed more than once in one Transact")
	}
	if len(after) > len(before) {
		if err := b.file.Truncate(int64(len(after))); err != nil {
			return err
		}
		if err := b.file.Sync(); err != nil {
			return err
		}
	}
	pages := changedPages(before, after, headerBytes, len(after))
	// A page that reads as before may still have been written, if a lost transaction is repeated.
	for _, e := range lost {
		for at := max(int(e.offset)/pageBytes*pageBytes, headerBytes); at < min(int(e.end()), len(after)); at += pageBytes {
			pages = append(pages, at)
		}
	}
	if err := b.writeSynced(after, pages); err != nil {
		return err
	}
	return b.writeSynced(after, headers)
}

// changedPages returns the offsets of the pages that differ. Past its end, before counts as zeros.
func changedPages(before, after []byte, from, to int) (offsets []int) {
	var zeros [pageBytes]byte
	for at := from; at < to; at += pageBytes {
		old := zeros[:]
		if at < len(before) {
			old = pageAt(before, at)
		}
		if !bytes.Equal(old, pageAt(after, at)) {
			offsets = append(offsets, at)
		}
	}
	return offsets
}

func pageAt(image []byte, offset int) []byte { return image[offset:min(offset+pageBytes, len(image))] }

func (b *boltFile) writeSynced(image []byte, offsets []int) error {
	for _, at := range offsets {
		if err := b.file.WriteAt([][]byte{pageAt(image, at)}, int64(at)); err != nil {
			return err
		}
	}
	return b.file.Sync()
}

func (b *boltFile) Close() error {
	f := b.file.fs
	f.mu.Lock()
	delete(f.copies, b.copy)
	f.mu.Unlock()
	_ = b.copy.Close() // Bolt has usually closed it.
	return b.file.Close()
}
