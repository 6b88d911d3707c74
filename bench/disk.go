package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/test/cluster"
)

const appendBytes = 1 << 20

// measureDisk finds the payload that three replicas could store on one disk if
// they did nothing but append and sync. The second figure is harder to reach: it
// has a file for each replica of each partition, and keeps nothing in the page cache.
func measureDisk(ctx context.Context, duration time.Duration, _ options) ([]figure, error) {
	limit, err := writeFiles(ctx, duration, replicas, false)
	if err != nil {
		return nil, err
	}
	flushDisks()
	wide, err := writeFiles(ctx, duration, replicas*usualPartitions, true)
	return []figure{{throughput, limit}, {wideThroughput, wide}}, err
}

func writeFiles(ctx context.Context, duration time.Duration, files int, evicting bool) (megabytesPerSecond float64, err error) {
	dir, err := cluster.TempDir()
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)

	runCtx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	var written atomic.Int64
	start := time.Now()
	err = inParallel(files, func(i int) error {
		return appendAndSync(runCtx, filepath.Join(dir, fmt.Sprint(i)), evicting, &written)
	})
	return float64(written.Load()) / replicas / 1e6 / time.Since(start).Seconds(), errors.Join(ctx.Err(), err)
}

func appendAndSync(ctx context.Context, path string, evicting bool, written *atomic.Int64) error {
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	for ctx.Err() == nil {
		if _, err := f.Write(noise[:appendBytes]); err != nil {
			return err
		}
		if err := syncData(f); err != nil {
			return err
		}
		if evicting {
			if err := evict(f); err != nil {
				return err
			}
		}
		written.Add(appendBytes)
	}
	return nil
}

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
