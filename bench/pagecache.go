package main

import (
	"errors"
	"io/fs"
	"os"
)

// emptyCache drops the files under dirs from the page cache.
func emptyCache(dirs ...string) (err error) {
	flushDisks()
	eachFile(dirs, func(path string, _ fs.FileInfo) {
		if failure := evictFile(path); !errors.Is(failure, fs.ErrNotExist) { // A running server deletes files.
			err = errors.Join(err, failure)
		}
	})
	return err
}

func evictFile(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return evict(f)
}
