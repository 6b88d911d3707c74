package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

func emptyCache(s servers) (err error) {
	flushDisks()
	eachFile(s, func(path string, _ fs.FileInfo) {
		if failure := evictFile(path); !errors.Is(failure, fs.ErrNotExist) { // A running server deletes files.
			err = errors.Join(err, failure)
		}
	})
	return err
}

func evictTree(dir string) error {
	flushDisks()
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return evictFile(path)
	})
}

func evictFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return evict(f)
}
