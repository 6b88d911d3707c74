package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-log/millpond/backup"
	"github.com/millpond-log/millpond/test/cluster"
)

const (
	// followShare is the part of the peak load that a backup has to keep up with.
	followShare = 1.0 / 3
	// lagInterval is the most by which the samples can miss the worst lag, which is just before a round ends.
	lagInterval = 50 * time.Millisecond

	worstLag = "s behind, max"
	usualLag = "s behind, p50"
	peakRate = "MB/s at the peak, with no backup"
	loadRate = "MB/s under the backup"
)

// measureFollow finds the peak load in half the duration, and then runs a share of it under a following backup.
func measureFollow(ctx context.Context, duration time.Duration, o options) (figures []figure, err error) {
	ctx, cancel := context.WithTimeout(ctx, 5*duration+patience)
	defer cancel()
	dir, err := cluster.TempDir()
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	err = onNewCluster(ctx, system{start: startMillpond}, o, func(bed *testbed) error {
		peak, err := bed.peakRate(ctx, duration/2)
		if err != nil {
			return err
		}
		if err := bed.clear(ctx); err != nil { // Or the backup would begin with a backlog.
			return err
		}
		s, err := bed.newStream(ctx, usualPartitions, usualRecordBytes, forThroughput)
		if err != nil {
			return err
		}
		defer s.close()

		url := fileURL(dir)
		var lags []float64
		var load float64
		stop := make(chan struct{})
		both, bothCtx := errgroup.WithContext(ctx)
		var backupUsed footprint
		both.Go(func() (err error) {
			backupUsed, err = bed.runCLI(bothCtx, stop, "backup", "run", "--to", url, "--follow")
			return err
		})
		both.Go(func() (err error) {
			if lags, load, err = loadUnderBackup(bothCtx, s, url, followShare*peak, duration); err == nil {
				close(stop)
			}
			return err
		})
		if err := both.Wait(); err != nil {
			return err
		}
		figures = []figure{
			{worstLag, slices.Max(lags)}, {usualLag, median(lags)}, {peakRate, peak}, {loadRate, load}, {backupMemory, backupUsed.peakMegabytes},
		}
		return errors.Join(checkCount(ctx, bed, s.topic, s.written), checkCopied(ctx, url, s.megabytes(s.written)))
	})
	return figures, err
}

// peakRate is the headline figure of [bulk], without the reads.
func (bed *testbed) peakRate(ctx context.Context, duration time.Duration) (megabytesPerSecond float64, err error) {
	s, err := bed.newStream(ctx, usualPartitions, usualRecordBytes, forThroughput)
	if err != nil {
		return 0, err
	}
	defer s.close()
	flushDisks()
	before, began := s.written, time.Now()
	if err := s.flood(ctx, duration, bed.floodMegabytes); err != nil {
		return 0, err
	}
	settled, err := bed.settle(ctx, s.topic)
	if err != nil {
		return 0, err
	}
	return s.megabytes(s.written-before) / settled.Sub(began).Seconds(), checkCount(ctx, bed, s.topic, s.written)
}

// loadUnderBackup offers a rate in MB/s, and returns the rate that was acknowledged. It samples
// the lag, in seconds, until the last record can be restored: a backlog is worst after the load.
func loadUnderBackup(ctx context.Context, s *stream, url string, offered float64, duration time.Duration) (lags []float64, achieved float64, err error) {
	if err := await(ctx, "the backup's first round", func() error {
		status, err := backup.ReadStatus(ctx, url)
		if err == nil && status.Newest.IsZero() {
			err = errors.New("nothing can be restored yet")
		}
		return err
	}); err != nil {
		return nil, 0, err
	}
	ended := make(chan time.Time, 1)
	both, ctx := errgroup.WithContext(ctx)
	both.Go(func() error {
		first, began := s.written, time.Now()
		recordSeconds := s.megabytes(1) / offered
		if err := s.pace(ctx, first+1+int64(duration.Seconds()/recordSeconds), func(n int64) time.Time {
			// Waking for each record would take the CPU from what is measured.
			return began.Add(time.Duration(float64(n-first) * recordSeconds * float64(time.Second)).Truncate(time.Millisecond))
		}); err != nil {
			return err
		}
		achieved = s.megabytes(s.written-first) / time.Since(began).Seconds()
		ended <- time.Now()
		return nil
	})
	both.Go(func() (err error) {
		lags, err = sampleLag(ctx, url, ended)
		return err
	})
	err = both.Wait()
	return lags, achieved, err
}

// sampleLag goes on until the backup has reached the time that comes from ended.
func sampleLag(ctx context.Context, url string, ended <-chan time.Time) (lags []float64, _ error) {
	ticks := time.Tick(lagInterval)
	for end := (time.Time{}); ; {
		status, err := backup.ReadStatus(ctx, url)
		if err != nil {
			return nil, fmt.Errorf("read the backup's status: %w", err)
		}
		lags = append(lags, time.Since(status.Newest).Seconds())
		if !end.IsZero() && !status.Newest.Before(end) {
			return lags, nil
		}
		select {
		case end = <-ended:
		case <-ticks:
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the backup, which is %.1f s behind: %w", lags[len(lags)-1], context.Cause(ctx))
		}
	}
}

// checkCopied fails if a backup kept up by leaving records out.
func checkCopied(ctx context.Context, url string, megabytes float64) error {
	status, err := backup.ReadStatus(ctx, url)
	if err == nil && (status.GapCount > 0 || float64(status.Bytes)/1e6 < megabytes) {
		err = fmt.Errorf("%g MB were written, but the backup has %d bytes and %d gaps", megabytes, status.Bytes, status.GapCount)
	}
	return err
}
