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

// measureDisk finds the most payload that three replicas could store on one
// disk, if they did nothing but append and sync.
func measureDisk(ctx context.Context, duration time.Duration, _ options) ([]figure, error) {
	dir, err := cluster.TempDir()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	block := noise[:appendBytes]

	runCtx, cancel := context.WithTimeout(ctx, duration)
	defer cancel()
	var (
		writers sync.WaitGroup
		written [replicas]int64
		errs    [replicas]error
	)
	start := time.Now()
	for i := range replicas {
		writers.Go(func() { written[i], errs[i] = appendAndSync(runCtx, filepath.Join(dir, fmt.Sprint(i)), block) })
	}
	writers.Wait()
	seconds := time.Since(start).Seconds()

	var totalBytes int64
	for _, n := range written {
		totalBytes += n
	}
	return []figure{{throughput, float64(totalBytes) / replicas / 1e6 / seconds}}, errors.Join(ctx.Err(), errors.Join(errs[:]...))
}

func appendAndSync(ctx context.Context, path string, block []byte) (written int64, err error) {
	f, err := os.Create(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	for ctx.Err() == nil {
		if _, err := f.Write(block); err != nil {
			return written, err
		}
		if err := syncData(f); err != nil {
			return written, err
		}
		written += int64(len(block))
	}
	return written, nil
}
