package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// stamp is the time of every file in an archive. GNU tar warns of the Unix epoch itself.
var stamp = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// pack returns a .tar.gz of one directory, which holds the programs in bin and the common
// files. Nothing in it depends on the machine, the user or the time.
func pack(directory, bin string, common map[string][]byte) ([]byte, error) {
	files := maps.Clone(common)
	for _, program := range programs {
		data, err := os.ReadFile(filepath.Join(bin, program))
		if err != nil {
			return nil, err
		}
		files["bin/"+program] = data
	}

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: directory + "/" + name, Size: int64(len(files[name])), Mode: 0o644, ModTime: stamp}
		if path.Dir(name) == "bin" {
			header.Mode = 0o755
		}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}
