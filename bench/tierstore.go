//go:build !release

package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millpond-log/millpond/internal/storage/objectstore"
	"github.com/millpond-log/millpond/internal/storage/tier"
)

// The store's own rates are those of this process alone, with the brokers' S3 client.
const (
	storeWriters = 12 // As many as three brokers have.
	rangeBytes   = 1 << 20
)

// storeReaders are the numbers of parallel reads to try. The best counts.
var storeReaders = []int{16, 128}

// rateOf has each worker repeat a request of so many bytes, numbered across them all, and returns the MB/s.
func rateOf(workers, bytes int, duration time.Duration, request func(worker, n int) error) (float64, error) {
	var requests atomic.Int64
	began := time.Now()
	err := inParallel(workers, func(worker int) (err error) {
		for first := true; err == nil && (first || time.Since(began) < duration); first = false {
			err = request(worker, int(requests.Add(1)))
		}
		return err
	})
	return float64(requests.Load()) * float64(bytes) / 1e6 / time.Since(began).Seconds(), err
}

func storeWrites(ctx context.Context, url string, duration time.Duration) (megabytesPerSecond float64, err error) {
	store, err := objectstore.Open(url, objectstore.WithCRC32C())
	if err != nil {
		return 0, err
	}
	defer store.Close()
	part := noise[:tier.ObjectBytes/8]
	return rateOf(storeWriters, tier.ObjectBytes, duration, func(_, n int) error {
		return store.Put(ctx, fmt.Sprint(n), part, part, part, part, part, part, part, part)
	})
}

// storeReads reads ranges of the full objects that the brokers have stored in a folder.
func storeReads(ctx context.Context, url, folder string, duration time.Duration) (megabytesPerSecond float64, err error) {
	store, err := objectstore.Open(url)
	if err != nil {
		return 0, err
	}
	defer store.Close()
	const rangesPerObject = tier.ObjectBytes/rangeBytes - 1
	var names []string
	for name, err := range store.List(ctx, "", "") {
		if err != nil {
			return 0, err
		}
		if strings.Contains(name, folder) && store.ReadAt(ctx, name, make([]byte, 1), rangesPerObject*rangeBytes) == nil {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return 0, fmt.Errorf("%s has no full object in %s", store, folder)
	}
	for _, readers := range storeReaders {
		buffers := make([]byte, readers*rangeBytes)
		rate, err := rateOf(readers, rangeBytes, duration, func(reader, n int) error {
			return store.ReadAt(ctx, names[n/rangesPerObject%len(names)], buffers[reader*rangeBytes:][:rangeBytes], int64(n%rangesPerObject*rangeBytes))
		})
		if err != nil {
			return 0, err
		}
		megabytesPerSecond = max(megabytesPerSecond, rate)
	}
	return megabytesPerSecond, nil
}
