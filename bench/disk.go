package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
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
	var writers sync.WaitGroup
	written, errs := make([]int64, files), make([]error, files)
	start := time.Now()
	for i := range files {
		writers.Go(func() { written[i], errs[i] = appendAndSync(runCtx, filepath.Join(dir, fmt.Sprint(i)), evicting) })
	}
	writers.Wait()
	seconds := time.Since(start).Seconds()

	var totalBytes int64
	for _, n := range written {
		totalBytes += n
	}
	return float64(totalBytes) / replicas / 1e6 / seconds, errors.Join(ctx.Err(), errors.Join(errs...))
}

func appendAndSync(ctx context.Context, path string, evicting bool) (written int64, err error) {
	f, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	for ctx.Err() == nil {
		if _, err := f.Write(noise[:appendBytes]); err != nil {
			return written, err
		}
		if err := syncData(f); err != nil {
			return written, err
		}
		if evicting {
			if err := evict(f); err != nil {
				return written, err
			}
		}
		written += appendBytes
	}
	return written, nil
}
