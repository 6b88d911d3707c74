package compat_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/millpond-log/millpond/internal/testkit"
)

// pack returns a directory's files as a .tar.zst, whose window is wide enough to store replicas only once.
func pack(t *testing.T, dir string) []byte {
	var packed bytes.Buffer
	compressor, err := zstd.NewWriter(&packed, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	testkit.Must(t, err)
	archive := tar.NewWriter(compressor)
	files := os.DirFS(dir)
	testkit.Must(t, fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := fs.ReadFile(files, name)
		testkit.Must(t, err)
		testkit.Must(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(data)), Mode: 0o600, ModTime: writtenAt}))
		_, err = archive.Write(data)
		return err
	}))
	testkit.Must(t, errors.Join(archive.Close(), compressor.Close()))
	return packed.Bytes()
}

// unpack returns a new directory with the files of an archive.
func unpack(t *testing.T, path string) string {
	packed, err := os.ReadFile(path)
	testkit.Must(t, err)
	decompressor, err := zstd.NewReader(bytes.NewReader(packed))
	testkit.Must(t, err)
	defer decompressor.Close()
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	testkit.Must(t, err)
	defer root.Close()
	for archive := tar.NewReader(decompressor); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return dir
		}
		testkit.Must(t, err)
		data, err := io.ReadAll(archive)
		testkit.Must(t, err)
		testkit.Must(t, root.MkdirAll(filepath.Dir(header.Name), 0o700))
		testkit.Must(t, root.WriteFile(header.Name, data, 0o600))
	}
}
