package segment

import (
	"errors"
	"io"
	"path/filepath"
	"slices"

	"github.com/millpond-log/millpond/internal/storage/journal"
	"github.com/millpond-log/millpond/internal/storage/vfs"
)

// Overlay returns a view for Inspect, in which the segments of the logs in logsDir read as they
// will once a journal's contents have been redone. Nothing may be written through it.
func Overlay(fs vfs.FS, logsDir string, contents []journal.Contents) vfs.FS {
	o := overlayFS{FS: fs, records: map[string][]journal.Record{}, lost: map[string]bool{}}
	for _, c := range contents {
		for name, records := range c.Records {
			d := directory{fs: fs, path: filepath.Join(logsDir, name)}
			base, err := d.readBase()
			if err != nil {
				continue // Inspect reports it.
			}
			for first, records := range recordsOf(base, records) {
				o.records[d.segmentPath(first)] = append(o.records[d.segmentPath(first)], records...)
				if exists, err := fs.Exists(d.segmentPath(first)); err == nil && !exists {
					o.lost[d.path] = true
				}
			}
		}
	}
	return o
}

type overlayFS struct {
	vfs.FS
	// records is by the path of their segment.
	records map[string][]journal.Record
	// lost has the logs that lack such a segment.
	lost map[string]bool
}

func (o overlayFS) ReadDir(dir string) ([]string, error) {
	names, err := o.FS.ReadDir(dir)
	if i, found := slices.BinarySearch(names, lostName); err == nil && o.lost[dir] && !found {
		names = slices.Insert(names, i, lostName)
	}
	return names, err
}

func (o overlayFS) Open(path string, mode vfs.Mode) (vfs.File, error) {
	file, err := o.FS.Open(path, mode)
	if records := o.records[path]; err == nil && records != nil {
		return overlayFile{File: file, records: records}, nil
	}
	return file, err
}

type overlayFile struct {
	vfs.File
	records []journal.Record
}

func (f overlayFile) Size() (int64, error) {
	size, err := f.File.Size()
	for _, r := range f.records {
		size = max(size, r.Offset+r.Bytes)
	}
	return size, err
}

func (f overlayFile) ReadUncached(b []byte, offset int64) (int, error) { return f.ReadAt(b, offset) }

func (f overlayFile) ReadAt(b []byte, offset int64) (int, error) {
	size, err := f.Size()
	if err != nil {
		return 0, err
	}
	within := b[:max(min(int64(len(b)), size-offset), 0)]
	n, err := f.File.ReadAt(within, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, err
	}
	clear(within[n:])
	for _, r := range f.records {
		at := r.Offset - offset
		for _, piece := range r.Data {
			if at < int64(len(within)) && -at < int64(len(piece)) {
				copy(within[max(at, 0):], piece[max(-at, 0):])
			}
			at += int64(len(piece))
		}
	}
	if len(within) < len(b) {
		return len(within), io.EOF
	}
	return len(b), nil
}
