package datadir

import "path/filepath"

// SizeOf returns the size of a file, or of all the files below a directory.
// It leaves out what it cannot look at, since files come and go meanwhile.
func (d *Dir) SizeOf(path string) (bytes int64) {
	info, _ := d.fs.Stat(path)
	if !info.IsDir {
		return info.Size
	}
	names, _ := d.fs.ReadDir(path)
	for _, name := range names {
		bytes += d.SizeOf(filepath.Join(path, name))
	}
	return bytes
}
