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

	"golang.org/x/sys/unix"

	"github.com/millpond-log/millpond/test/cluster"
)

const appendBytes = 1 << 20

// A diskWay is a way to append to a file and sync it. Which is the fastest depends on the machine.
type diskWay struct {
	figure string
	create func(path string) (*os.File, error)
	// evicting drops what is synced from the page cache.
	evicting bool
}

var diskWays = []diskWay{
	{"MB/s through a growing page cache", os.Create, false},
	{"MB/s with direct I/O", createDirect, false},
	{"MB/s buffered, and dropped once synced", os.Create, true},
}

// measureDisk finds the payload that three replicas could store on one disk if they
// did nothing but append and sync. The limit is the best of the ways that the file system has.
func measureDisk(ctx context.Context, duration time.Duration, o options) ([]figure, error) {
	// Direct I/O needs aligned memory, and a mapping is aligned to a page.
	data, err := unix.Mmap(-1, 0, appendBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	defer func() { _ = unix.Munmap(data) }() // It fails only for bad arguments.
	copy(data, noise)
	figures := []figure{{throughput, 0}}
	for _, way := range diskWays {
		flushDisks()
		rate, err := way.measure(ctx, data, duration, 1000*o.floodGB)
		if errors.Is(err, errors.ErrUnsupported) {
			continue
		}
		if err != nil {
			return nil, err
		}
		figures[0].value = max(figures[0].value, rate)
		figures = append(figures, figure{way.figure, rate})
	}
	return figures, nil
}

// measure writes a file for each replica, for the duration or up to the size, as a flood does.
func (way diskWay) measure(ctx context.Context, data []byte, duration time.Duration, megabytes float64) (megabytesPerSecond float64, err error) {
	dir, err := cluster.TempDir()
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(dir)

	var appends atomic.Int64
	written := func() float64 { return float64(appends.Load()) * float64(len(data)) / replicas / 1e6 }
	began := time.Now()
	err = inParallel(replicas, func(i int) error {
		f, err := way.create(filepath.Join(dir, fmt.Sprint(i)))
		if err != nil {
			return err
		}
		defer f.Close()
		for {
			if err := way.appendAndSync(f, data); err != nil {
				return err
			}
			appends.Add(1)
			if ctx.Err() != nil || time.Since(began) >= duration || written() >= megabytes {
				return ctx.Err()
			}
		}
	})
	return written() / time.Since(began).Seconds(), err
}

func (way diskWay) appendAndSync(f *os.File, data []byte) error {
	if _, err := f.Write(data); err != nil {
		return err
	}
	if err := syncData(f); err != nil || !way.evicting {
		return err
	}
	return evict(f)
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
