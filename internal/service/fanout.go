package service

import (
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxFanOut = 128
	// fanOutTimeout bounds a call that asks many leaders, some of which may be missing.
	fanOutTimeout = 8 * time.Second
)

// inParallel runs work for 0 to count-1, and starts no more after an error.
func inParallel(count int, work func(i int) error) error {
	var workers errgroup.Group
	var failed atomic.Bool
	workers.SetLimit(maxFanOut)
	for i := 0; i < count && !failed.Load(); i++ {
		workers.Go(func() error {
			err := work(i)
			failed.CompareAndSwap(false, err != nil)
			return err
		})
	}
	return workers.Wait()
}
